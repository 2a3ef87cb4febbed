"""Chooses the dims and values of a new case's inputs."""

import re
from dataclasses import replace

import numpy as np
import onnx
import xxhash

from harness.authoring.recipe import InputRecipe, Recipe
from harness.authoring.usage import Usage, usages_of
from harness.authoring.values import SPREADS, Spread, seeded_values
from harness.cases.aliases import expanded_state
from harness.cases.binding import Binding, BoundTensor
from harness.cases.case import DataSet, TensorSpec
from harness.cases.inputs import Feed, read_feed
from harness.errors import UsageError, suggestion
from harness.jobs.session import Session
from harness.models.model import Model
from harness.results import Place
from harness.tensors.archives import read_array_for
from harness.tensors.containers import map_tensors
from harness.tensors.dims import checked_dims, format_dims
from harness.tensors.files import dtype_named
from harness.tensors.signature import Array, TensorInfo, is_integer

BATCH, IMAGE_SIDE, CHANNELS, OTHER_DIM = 1, 224, 3, 16
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


class InputMaker:
    """Settles each input's dims and dtype once; `feed` then draws seeded values for them."""

    def __init__(self, recipe: Recipe, model: Model) -> None:
        signature = model.signature_feeding(recipe.inputs)
        self._recipe, self._signature, self._stream = recipe, signature, recipe.stream
        if recipe.stream:
            self._stream = replace(recipe.stream, state=expanded_state(recipe.stream.state, model.signature))
        self.notes: list[str] = []
        for name in recipe.inputs:
            if name not in signature.inputs and name not in signature.weights:
                raise UsageError(f"the model has no input {name!r}; {suggestion(name, signature.inputs)}")
        self._wanted = {name: InputRecipe() for name in signature.inputs} | recipe.inputs
        self._given = self._read_files()
        self._infos = self._choose_dims_and_dtypes()
        self._usages = usages_of(model, self._infos)

    def feed(self, spread: Spread = SPREADS[0], another: bool = False) -> Feed:
        """Returns seeded inputs. `another` draws other values, for all but the inputs that configure the model."""
        feed = replace(self._given, stepped=dict(self._given.stepped), initial=dict(self._given.initial))
        feed.order = list(self._wanted)
        for name, wanted in self._wanted.items():
            usage = self._usages.get(name, Usage())
            if wanted.file and (not another or usage.shape_slot):
                continue
            draw = 2 * SPREADS.index(spread) + another
            rng = np.random.default_rng([self._recipe.seed, draw, xxhash.xxh32_intdigest(name.encode())])
            if self._signature.inputs.get(name, TensorInfo()).container:
                feed.initial[name] = _redrawn(name, feed.initial[name], usage, spread, rng)
            elif name in feed.state.values():
                feed.initial[name] = np.zeros(self._infos[name].static_dims or (), self._infos[name].dtype)
            elif self._stream:
                steps = [self._values(name, usage, spread, rng) for _ in range(feed.steps)]
                feed.stepped = {**feed.stepped, name: steps}
            else:
                feed.initial[name] = self._values(name, usage, spread, rng)
        return feed

    def _values(self, name: str, usage: Usage, spread: Spread, rng: np.random.Generator) -> Array:
        wanted, dims, dtype = self._wanted[name], self._infos[name].static_dims or (), self._infos[name].dtype
        assert dtype is not None
        if wanted.values is not None:
            try:
                return np.broadcast_to(np.array(wanted.values, dtype), dims)
            except (ValueError, TypeError, OverflowError) as error:
                raise UsageError(f"the `values` of {name!r} make no {dtype}{list(dims)}: {error}") from None
        if wanted.range:
            drawn = rng.uniform(*wanted.range, dims)
            return np.asarray(np.floor(drawn) if dtype.kind in "iu" else drawn, dtype)
        if (usual := self._signature.inputs.get(name, TensorInfo()).example_value) is not None:
            return np.full(dims, usual, dtype)
        if re.search("lengths?$", name) and is_integer(dtype) and len(dims) == 1:
            sequences = [info.static_dims for info in self._infos.values() if len(info.dims or ()) > 1]
            if sequences and sequences[0]:
                return np.full(dims, sequences[0][1], dtype)
        return seeded_values(name, dims, dtype, usage, spread, rng)

    def _read_files(self) -> Feed:
        bound = {}
        for name, wanted in self._wanted.items():
            if wanted.file:
                spec = TensorSpec(dims=wanted.dims, dtype=wanted.dtype, file=wanted.file.name)
                values = read_array_for(wanted.file, name) if wanted.file.suffix == ".npz" else None
                bound[name] = BoundTensor(spec, wanted.file, wanted.file.exists(), values=values)
        feed = read_feed(Binding(DataSet(self._recipe.folder), bound, {}), self._signature, self._stream, False)
        self.notes += feed.notes
        return feed

    def _choose_dims_and_dtypes(self) -> dict[str, TensorInfo]:
        declared = {name: self._signature.inputs.get(name) or self._signature.weights[name] for name in self._wanted}
        infos = {name: TensorInfo.of(array) for name, array in self._given.inputs_at(0, {}).items()}
        chosen = {name: wanted.dims for name, wanted in self._wanted.items() if wanted.dims is not None}
        chosen |= {name: info.static_dims or () for name, info in infos.items()}
        # A symbol that one input settles holds for the others.
        symbols = {
            symbol: dim
            for name, dims in chosen.items()
            for symbol, dim in zip(declared[name].dims or (), dims, strict=False)
            if isinstance(symbol, str) and symbol != "?"
        }
        for name, wanted in self._wanted.items():
            info = declared[name]
            if info.container:
                if not wanted.file:
                    cause = f"input {name!r} is a sequence or an optional, and only tensors can be made up"
                    raise UsageError(f"{cause}; give it as ONNX saves it, with --input {name}=FILE.pb")
                continue
            usual = self._parents_dims(name, info, symbols) or info.example_dims or info.dims
            dims = chosen[name] if name in chosen else self._default_dims(name, usual, symbols)
            if self._signature.strict_ranks and info.dims and len(info.dims) != len(dims):
                raise UsageError(f"input {name!r} is {format_dims(info.dims)}, so it cannot be {format_dims(dims)}")
            try:
                dtype = dtype_named(wanted.dtype) if wanted.dtype else info.dtype or np.dtype(np.float32)
                infos.setdefault(name, TensorInfo(dtype, checked_dims(dims)))
                if self._stream and name not in self._stream.state.values():
                    checked_dims((self._stream.steps, *dims))
            except ValueError as error:
                raise UsageError(f"input {name!r}: {error}") from None
        return {name: infos[name] for name in self._wanted}

    def _parents_dims(self, name: str, declared: TensorInfo, symbols: dict[str, int]) -> tuple[int, ...] | None:
        """Returns the input's dims in the parent case, but for the open ones that this data set settles otherwise."""
        if not self._recipe.parent:
            return None
        spec = self._recipe.parent.data_sets[0].inputs.get(name, TensorSpec())
        if spec.dims is None or declared.dims is None or len(spec.dims) != len(declared.dims):
            return spec.dims
        return tuple(symbols.get(str(symbol), dim) for symbol, dim in zip(declared.dims, spec.dims, strict=True))

    def _default_dims(
        self, name: str, declared: tuple[int | str, ...] | None, symbols: dict[str, int]
    ) -> tuple[int, ...]:
        if declared is None:
            raise UsageError(f"the model gives input {name!r} no dims; give them with --dims {name}=1x3x224x224")

        def size(dim: str, axis: int) -> int:
            symbol = f"{axis} of {name}" if dim == "?" else dim
            if self._recipe.decode and name.startswith("past") and axis:  # a decoder's cache starts empty
                return 0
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


def _redrawn(name: str, container: Array, usage: Usage, spread: Spread, rng: np.random.Generator) -> Array:
    """Returns the container with seeded values in each of its tensors."""
    return map_tensors(lambda tensor: seeded_values(name, tensor.shape, tensor.dtype, usage, spread, rng), container)


def _default_dim(symbol: str, axis: int, declared: tuple[int | str, ...]) -> int:
    if re.search("batch", symbol, re.IGNORECASE) or (axis == 0 and len(declared) > 1):
        return BATCH
    if re.search("channel", symbol, re.IGNORECASE):
        return CHANNELS
    is_image = len(declared) == 4 and any(dim in (1, 3) or "channel" in str(dim) for dim in declared[1::2])
    return IMAGE_SIDE if is_image else OTHER_DIM


def with_seeded_draws(feed: Feed, model: Model, session: Session, seed: list[int]) -> Feed:
    """Returns the feed with a seeded output for each node that draws random numbers, to be fed like an input."""
    if not model.signature.feeds_intermediates:
        return feed
    rng = np.random.default_rng(seed)
    # One at a time, since the dims of a draw can depend on the values of an earlier one.
    for node in model.skeleton({}, []).proto.graph.node:
        name = node.output[0]
        is_inside = name in model.signature.intermediates and name not in model.signature.outputs
        if node.op_type.startswith(_RANDOM_OPERATORS) and is_inside and name not in feed.order:
            draws = [_draw(node, step[name], rng) for step in session.steps(feed, [name], Place())]
            feed = replace(feed, order=[*feed.order, name])
            if feed.steps > 1:
                feed.stepped = {**feed.stepped, name: draws}
            else:
                feed.initial = {**feed.initial, name: draws[0]}
    return feed


def _draw(node: onnx.NodeProto, like: Array, rng: np.random.Generator) -> Array:
    given = {attribute.name: attribute.f for attribute in node.attribute}
    if node.op_type.startswith("RandomNormal"):
        return np.asarray(np.round(rng.normal(given.get("mean", 0), given.get("scale", 1), like.shape), 4), like.dtype)
    if node.op_type.startswith("RandomUniform"):
        return np.asarray(rng.uniform(given.get("low", 0), given.get("high", 1), like.shape), like.dtype)
    return like  # what Bernoulli and Multinomial draw depends on their input, so the reference's own draw is kept
