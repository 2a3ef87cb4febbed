"""Reads a data set's inputs into arrays of the configured dims."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from harness.cases.binding import Binding, Bound
from harness.cases.case import Stream
from harness.errors import BadInput
from harness.tensors.dims import checked_dims, format_dims
from harness.tensors.files import Stored, dtype_named, read_container, read_stack, read_tensor, records_form
from harness.tensors.signature import Array, DType, Signature, TensorInfo, Tensors, describe, is_text


@dataclass
class Feed:
    """A case that is no stream is one step without state."""

    steps: int = 1
    stepped: Mapping[str, Sequence[Array] | Array] = field(default_factory=dict)  # a tensor for each step
    initial: Tensors = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def given_at(self, step: int) -> Tensors:
        """The inputs as the files have them, with the state as it starts."""
        return self.initial | {name: _at(each, step) for name, each in self.stepped.items()}

    def inputs_at(self, step: int, previous_outputs: Tensors) -> Tensors:
        inputs = self.given_at(step)
        if step:
            inputs |= {fed: previous_outputs[output] for output, fed in self.state.items()}
        return {name: inputs[name] for name in self.order}

    def renamed(self, names: list[str]) -> "Feed":
        """For another model. Where each takes one input, its name does not matter."""
        if len(self.order) != 1 or len(names) != 1 or self.state:
            return self
        stepped = dict(zip(names, self.stepped.values(), strict=False))
        return replace(
            self, stepped=stepped, initial=dict(zip(names, self.initial.values(), strict=False)), order=names
        )


def _at(steps: Sequence[Array] | Array, step: int) -> Array:
    return steps[step, ...] if isinstance(steps, np.ndarray) else steps[step]


def read_feed(binding: Binding, signature: Signature, stream: Stream | None, pad: bool) -> Feed:
    feed = Feed(stream.steps, state=stream.state) if stream else Feed()
    feed.order = list(binding.inputs)
    for name, bound in binding.inputs.items():
        reader = _Reader(name, bound, signature, feed, pad)
        is_state = name in feed.state.values()
        if container := reader.container:
            if stream and not is_state:
                raise BadInput(f"input {name!r} is no tensor, so it cannot change from step to step", bound.path)
            feed.initial[name] = read_container(bound.require(f"input {name!r}"), container)
        elif bound.spec.fill is not None and not bound.spec.file:
            feed.initial[name] = reader.filled(bound.spec.fill)
        elif is_state and not bound.exists and not bound.spec.file:
            feed.initial[name] = reader.filled(0)
        elif stream and not is_state:
            steps = reader.read_uneven(stream.steps) if bound.spec.step_dims else reader.read(steps=(stream.steps,))
            feed.stepped = {**feed.stepped, name: steps}
        else:
            feed.initial[name] = reader.read()
    return feed


def padded(values: Array, size: int, path: Path, warnings: list[str]) -> Array:
    """What MNN's script does without a word."""
    action = "padded with zeros" if values.size < size else "cut"
    warnings.append(f"{path}: {values.size:,} values {action} to {size:,} (--pad-tensors)")
    filler = np.full(max(size - values.size, 0), "" if is_text(values.dtype) else 0, values.dtype)
    return np.concatenate([values[:size], filler])


def in_model_dtype(values: Array, dtype: DType | None, signature: Signature) -> Array:
    """A file's values in the dtype that the model holds them in, where nothing is lost."""
    if values.dtype == np.uint16 and dtype is not None and dtype.name == "bfloat16":
        return values.view(dtype)  # older ONNX tests store its bits so
    if not signature.binding_dtypes and dtype == np.int32 and values.dtype in (np.int64, np.bool_):
        narrowed = values.astype(np.int32)
        return narrowed if (narrowed == values).all() else values
    return values


def read_bound(bound: Bound, role: str, dtype: DType | None) -> Stored:
    """`role` is "input" or "output"."""
    if bound.spec.member is None:
        return read_tensor(bound.path, dtype, bound.store)
    return Stored(read_stack(bound.path, f"{role}s")[bound.spec.member, ...], True)


class _Reader:
    """Reads or fills one input, and checks it against the model."""

    def __init__(self, name: str, bound: Bound, signature: Signature, feed: Feed, pad: bool) -> None:
        self._name, self._bound, self._signature, self._feed, self._pad = name, bound, signature, feed, pad
        self._info: TensorInfo = signature.inputs.get(name) or signature.weights[name]
        if bound.spec.open_dims is not None:
            self._info = replace(self._info, dims=bound.spec.open_dims)
        self.container = self._info.container
        self._dtype = self._choose_dtype()
        if bound.spec.dims is not None and not self._fits_rank(bound.spec.dims):
            raise bound.spec.origin.fault(self._rank_fault(bound.spec.dims))

    def filled(self, value: float) -> Array:
        dims = self._dims()
        if dims is None:
            dims = self._info.usual_dims
        if dims is None and self._bound.spec.open_dims:
            dims = tuple(dim if isinstance(dim, int) else 1 for dim in self._bound.spec.open_dims)
        if dims is None:
            raise self._needs_dims()
        return np.full(dims, value, self._dtype or np.float32)

    def read(self, steps: tuple[int, ...] = ()) -> Array:
        path = self._bound.require(f"input {self._name!r}")
        dtype = np.dtype(np.float32) if self._dtype is None and not records_form(path) else self._dtype
        stored = read_bound(self._bound, "input", dtype)
        if stored.has_form:
            return self._checked(in_model_dtype(stored.values, self._dtype, self._signature), steps, path)
        values, dims = stored.values, self._dims()
        if dims is None:
            dims = self._dims_from_count(values.size // math.prod(steps))
        size = math.prod(steps + dims)
        if values.size != size and self._pad:
            values = padded(values, math.prod(self._within_limits(steps + dims)), path, self._feed.warnings)
        if values.size != size:
            each = f" at each of {steps[0]} steps" if steps else ""
            hint = "; a comma separates values, so write decimals with a point" if values.size == 2 * size else ""
            raise BadInput(
                f"holds {values.size:,} values, but input {self._name!r} with dims {format_dims(dims)}{each} "
                f"needs {size:,}{hint}",
                path,
            )
        return values.reshape(steps + dims)

    def read_uneven(self, steps: int) -> list[Array]:
        """The file is flat, and holds one step after another."""
        path = self._bound.require(f"input {self._name!r}")
        dims = [self._bound.spec.dims_at(step) or () for step in range(steps)]
        if wrong := next((each for each in dims if not self._fits_rank(each)), None):
            raise self._bound.spec.origin.fault(self._rank_fault(wrong))
        values = read_bound(self._bound, "input", self._dtype or np.dtype(np.float32)).values
        ends = np.cumsum([math.prod(each) for each in dims])
        if values.shape != (ends[-1],) or self._dtype not in (None, values.dtype):
            wanted = f"{self._dtype or 'float32'}[{ends[-1]}]"
            raise BadInput(f"holds {describe(values)}, but the step_dims of input {self._name!r} need {wanted}", path)
        return [part.reshape(each) for part, each in zip(np.split(values, ends[:-1]), dims, strict=True)]

    def _checked(self, values: Array, steps: tuple[int, ...], path: Path) -> Array:
        if self._dtype is not None and values.dtype != self._dtype:
            raise BadInput(f"holds {describe(values)}, but input {self._name!r} is {self._dtype.name}", path)
        dims = values.shape[len(steps) :]
        if values.shape[: len(steps)] != steps:
            raise BadInput(f"holds {describe(values)}, but its first axis should count the {steps[0]} steps", path)
        if self._bound.spec.dims not in (None, dims) and not self._bound.spec.inherits_dims:
            configured = format_dims(self._bound.spec.dims or ())
            raise BadInput(f"holds {describe(values)}, but the config gives dims {configured}", path)
        if not self._fits_rank(dims):
            raise BadInput(self._rank_fault(dims), path)
        return values

    def _choose_dtype(self) -> DType | None:
        spec, declared = self._bound.spec, self._info.dtype
        if spec.dtype is None:
            return declared
        try:
            dtype = dtype_named(spec.dtype)
        except ValueError as error:
            raise spec.origin.fault(str(error)) from None
        if declared is not None and dtype != declared and self._signature.binding_dtypes:
            raise spec.origin.fault(f"input {self._name!r} is {declared.name} in the model, not {spec.dtype}")
        return dtype

    def _dims(self) -> tuple[int, ...] | None:
        given = self._bound.spec.dims
        if given == (1,) and self._info.dims == ():  # config.txt as MNN knows it cannot spell a scalar
            return ()
        dims = self._info.static_dims if given is None else given
        return dims and self._within_limits(dims)

    def _within_limits(self, dims: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return checked_dims(dims)
        except ValueError as error:
            raise self._bound.spec.origin.fault(f"input {self._name!r}: {error}") from None

    def _dims_from_count(self, count: int) -> tuple[int, ...]:
        """The count of values leaves no choice where one dim is open, or where every open dim must be 1."""
        if self._info.usual_dims is not None and math.prod(self._info.usual_dims) == count:
            return self._info.usual_dims
        declared = self._info.dims or ()
        known = math.prod(dim for dim in declared if isinstance(dim, int))
        open_count = sum(isinstance(dim, str) for dim in declared)
        if not (open_count and known and count) or count % known or (open_count > 1 and count != known):
            raise self._needs_dims()
        dims = tuple(dim if isinstance(dim, int) else count // known for dim in declared)
        self._feed.notes.append(f"input {self._name} has dims {format_dims(dims)}, by the count of its values")
        return dims

    def _needs_dims(self) -> BadInput:
        declared = "no dims" if self._info.dims is None else f"dims {format_dims(self._info.dims)}"
        return self._bound.spec.origin.fault(f"input {self._name!r} has {declared} in the model; give dims in a config")

    def _fits_rank(self, dims: tuple[int, ...]) -> bool:
        declared = self._info.dims
        if not self._signature.binding_ranks:
            return True
        return declared is None or len(dims) == len(declared) or (dims, declared) == ((1,), ())

    def _rank_fault(self, dims: tuple[int, ...]) -> str:
        declared = self._info.dims or ()
        return (
            f"input {self._name!r} has {len(declared)} dims in the model ({format_dims(declared)}), "
            f"not {len(dims)} ({format_dims(dims)})"
        )
