"""Chooses the dims and values of a new case's inputs."""

import re
from dataclasses import replace

import numpy as np
import xxhash

from harness.authoring.recipe import InputRecipe, Recipe
from harness.authoring.usage import Usage, usages_of
from harness.authoring.values import SPREADS, Spread, seeded_values
from harness.cases.binding import Binding, Bound
from harness.cases.case import DataSet, TensorSpec
from harness.cases.inputs import Feed, read_feed
from harness.errors import UsageError, suggestion
from harness.models.model import Model
from harness.tensors.dims import checked_dims, format_dims
from harness.tensors.files import dtype_named
from harness.tensors.signature import Array, TensorInfo, is_integer

BATCH, IMAGE_SIDE, CHANNELS, OTHER_DIM = 1, 224, 3, 16


class InputMaker:
    """Settles each input's dims and dtype once; `feed` then draws seeded values for them."""

    def __init__(self, recipe: Recipe, model: Model, past_length: int | None = None) -> None:
        """`past_length` is for the open dims that a decoder names after the past."""
        signature = model.signature_feeding(recipe.inputs)
        self._recipe, self._signature, self._past_length = recipe, signature, past_length
        self.notes: list[str] = []
        for name in recipe.inputs.keys() - signature.inputs.keys() - signature.weights.keys():
            raise UsageError(f"the model has no input {name!r}; {suggestion(name, signature.inputs)}")
        self._wishes = {name: InputRecipe() for name in signature.inputs} | recipe.inputs
        self._given = self._read_files()
        self.infos = self._choose_forms()
        self._usages = usages_of(model, self.infos)

    def feed(self, spread: Spread = SPREADS[0], another: bool = False) -> Feed:
        """`another` gives other values for all but the inputs that configure the model."""
        feed = replace(self._given, stepped=dict(self._given.stepped), initial=dict(self._given.initial))
        feed.order = list(self._wishes)
        for name, wish in self._wishes.items():
            usage = self._usages.get(name, Usage())
            if wish.file and (not another or usage.shape_slot):
                continue
            draw = 2 * SPREADS.index(spread) + another
            rng = np.random.default_rng([self._recipe.seed, draw, xxhash.xxh32_intdigest(name.encode())])
            if name in feed.state.values():
                feed.initial[name] = np.zeros(self.infos[name].static_dims or (), self.infos[name].dtype)
            elif self._recipe.stream:
                feed.stepped = {
                    **feed.stepped,
                    name: [self._values(name, usage, spread, rng) for _ in range(feed.steps)],
                }
            else:
                feed.initial[name] = self._values(name, usage, spread, rng)
        return feed

    def _values(self, name: str, usage: Usage, spread: Spread, rng: np.random.Generator) -> Array:
        wish, dims, dtype = self._wishes[name], self.infos[name].static_dims or (), self.infos[name].dtype
        assert dtype is not None
        if wish.values is not None:
            return np.broadcast_to(np.array(wish.values, dtype), dims)
        if wish.range:
            drawn = rng.uniform(*wish.range, dims)
            return np.asarray(np.floor(drawn) if dtype.kind in "iu" else drawn, dtype)
        if (usual := self._signature.inputs.get(name, TensorInfo()).usual_value) is not None:
            return np.full(dims, usual, dtype)
        if re.search("lengths?$", name) and is_integer(dtype) and len(dims) == 1:
            sequences = [info.static_dims for info in self.infos.values() if len(info.dims or ()) > 1]
            if sequences and sequences[0]:
                return np.full(dims, sequences[0][1], dtype)
        return seeded_values(name, dims, dtype, usage, spread, rng)

    def _read_files(self) -> Feed:
        bound = {
            name: Bound(
                TensorSpec(dims=wish.dims, dtype=wish.dtype, file=wish.file.name), wish.file, wish.file.exists()
            )
            for name, wish in self._wishes.items()
            if wish.file
        }
        feed = read_feed(Binding(DataSet(self._recipe.folder), bound, {}), self._signature, self._recipe.stream, False)
        self.notes += feed.notes
        return feed

    def _choose_forms(self) -> dict[str, TensorInfo]:
        declared = {name: self._signature.inputs.get(name) or self._signature.weights[name] for name in self._wishes}
        stream = self._recipe.stream
        infos = {name: TensorInfo.of(array) for name, array in self._given.inputs_at(0, {}).items()}
        chosen = {name: wish.dims for name, wish in self._wishes.items() if wish.dims is not None}
        chosen |= {name: info.static_dims or () for name, info in infos.items()}
        # A symbol that one input settles holds for the others.
        symbols = {
            symbol: dim
            for name, dims in chosen.items()
            for symbol, dim in zip(declared[name].dims or (), dims, strict=False)
            if isinstance(symbol, str) and symbol != "?"
        }
        for name, wish in self._wishes.items():
            if declared[name].container:
                raise UsageError(f"input {name!r} is a sequence or an optional, and only tensors can be made up")
            usual = (
                self._like_the_case(name, declared[name], symbols) or declared[name].usual_dims or declared[name].dims
            )
            dims = chosen[name] if name in chosen else self._default_dims(name, usual, symbols)
            if self._signature.binding_ranks and len(declared[name].dims or dims) != len(dims):
                raise UsageError(
                    f"input {name!r} is {format_dims(declared[name].dims or ())}, so it cannot be {format_dims(dims)}"
                )
            try:
                dtype = dtype_named(wish.dtype) if wish.dtype else declared[name].dtype or np.dtype(np.float32)
                infos.setdefault(name, TensorInfo(dtype, checked_dims(dims)))
                if stream and name not in stream.state.values():
                    checked_dims((stream.steps, *dims))
            except ValueError as error:
                raise UsageError(f"input {name!r}: {error}") from None
        return {name: infos[name] for name in self._wishes}

    def _like_the_case(self, name: str, declared: TensorInfo, symbols: dict[str, int]) -> tuple[int, ...] | None:
        """A further data set has its case's dims, but for the open ones that it has settled otherwise."""
        spec = self._recipe.joins and self._recipe.joins.data_sets[0].inputs.get(name)
        if not spec or spec.dims is None or declared.dims is None or len(spec.dims) != len(declared.dims):
            return spec.dims if spec else None
        return tuple(symbols.get(str(symbol), dim) for symbol, dim in zip(declared.dims, spec.dims, strict=True))

    def _default_dims(
        self, name: str, declared: tuple[int | str, ...] | None, symbols: dict[str, int]
    ) -> tuple[int, ...]:
        if declared is None:
            raise UsageError(f"the model gives input {name!r} no dims; give them with --dims {name}=1x3x224x224")

        def size(dim: str, axis: int) -> int:
            symbol = f"{axis} of {name}" if dim == "?" else dim
            if self._past_length is not None and name.startswith("past") and axis:
                return self._past_length
            if symbol in symbols:
                return symbols[symbol]
            if dim.isdecimal():
                return int(dim)
            if "+" in dim:  # exporters name the mask of a decoder `past_sequence_length + sequence_length`
                return sum(size(term.strip(), axis) for term in dim.split("+"))
            symbols[symbol] = _default_dim(dim, axis, declared)
            self.notes.append(f"dim {symbol} is open, and was set to {symbols[symbol]}; --dims changes it")
            return symbols[symbol]

        return tuple(size(dim, axis) if isinstance(dim, str) else dim for axis, dim in enumerate(declared))


def _default_dim(symbol: str, axis: int, declared: tuple[int | str, ...]) -> int:
    if re.search("batch", symbol, re.IGNORECASE) or (axis == 0 and len(declared) > 1):
        return BATCH
    if re.search("channel", symbol, re.IGNORECASE):
        return CHANNELS
    is_image = len(declared) == 4 and any(dim in (1, 3) or "channel" in str(dim) for dim in declared[1::2])
    return IMAGE_SIDE if is_image else OTHER_DIM
