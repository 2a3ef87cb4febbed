"""Reads a data set's inputs into arrays of the configured dims."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import ml_dtypes
import numpy as np

from harness.cases.binding import Binding, BoundTensor
from harness.cases.case import Stream
from harness.cases.input_dims import InputDims, NamedDims
from harness.errors import BadInput
from harness.tensors.archives import read_stack
from harness.tensors.dims import StepDims, count_over, format_dims, format_step_dims, what_would_fit
from harness.tensors.files import FileTensor, dtype_named, read_container, read_tensor
from harness.tensors.signature import (
    Array,
    DType,
    Signature,
    Tensors,
    describe,
    is_integer,
    is_text,
    stores_shape_and_dtype,
)
from harness.tensors.words import DECIMAL_COMMAS, has_decimal_commas


@dataclass
class Feed:
    """The inputs of one data set, at each step. A case that is no stream is one step without state."""

    steps: int = 1
    stepped: Mapping[str, Sequence[Array]] = field(default_factory=dict)  # a tensor for each step
    initial: Tensors = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def given_at(self, step: int) -> Tensors:
        """Returns a step's inputs as the files have them, with the state as it starts."""
        return self.initial | {name: each[step] for name, each in self.stepped.items()}

    def inputs_at(self, step: int, previous_outputs: Tensors) -> Tensors:
        """Returns a step's inputs, with the state that the previous step gave."""
        inputs = self.given_at(step)
        if step:
            inputs |= {fed: previous_outputs[output] for output, fed in self.state.items()}
        return {name: inputs[name] for name in self.order}

    def mapped(self, change: Callable[[Array], Array], names: Collection[str]) -> "Feed":
        """Returns a copy in which these inputs are changed, at every step."""
        stepped = {n: [change(step) for step in self.stepped[n]] for n in names if n in self.stepped}
        initial = {name: change(self.initial[name]) for name in names if name in self.initial}
        return replace(self, stepped={**self.stepped, **stepped}, initial=self.initial | initial)

    def renamed(self, names: list[str]) -> "Feed":
        """Returns the feed for a model with these inputs. Where each takes only one, its name does not matter."""
        if len(self.order) != 1 or len(names) != 1 or self.state:
            return self
        stepped = dict(zip(names, self.stepped.values(), strict=False))
        return replace(
            self, stepped=stepped, initial=dict(zip(names, self.initial.values(), strict=False)), order=names
        )


def read_feed(binding: Binding, signature: Signature, stream: Stream | None, pad: bool) -> Feed:
    """Reads the inputs whose dims are known first, since those settle the same named dims of the others."""
    feed = Feed(stream.steps, state=stream.state) if stream else Feed()
    feed.order = list(binding.inputs)
    named = NamedDims()
    waiting = {name: _Reader(name, bound, signature, feed, pad, named) for name, bound in binding.inputs.items()}
    while waiting:
        name = min(waiting, key=lambda name: waiting[name].uncertainty())
        reader, bound = waiting.pop(name), binding.inputs[name]
        is_state = name in feed.state.values()
        if container := reader.container:
            if stream and not is_state:
                raise BadInput(f"input {name!r} is no tensor, so it cannot change from step to step", bound.path)
            feed.initial[name] = read_container(bound.require(f"input {name!r}"), container)
        elif reader.is_filled:
            feed.initial[name] = reader.filled()
        elif stream and not is_state:
            feed.stepped = {**feed.stepped, name: reader.read_steps(stream.steps)}
        else:
            feed.initial[name] = reader.read()
    return feed


def padded(values: Array, size: int, path: Path, warnings: list[str]) -> Array:
    """Pads or cuts the values to this size, as MNN's script does, and adds a warning."""
    action = "padded with zeros" if values.size < size else "cut"
    warnings.append(f"{path}: {values.size:,} values {action} to {size:,} (--pad-tensors)")
    filler = np.full(max(size - values.size, 0), "" if is_text(values.dtype) else 0, values.dtype)
    return np.concatenate([values[:size], filler])


def in_model_dtype(values: Array, dtype: DType | None, signature: Signature) -> Array:
    """Converts a file's values to the dtype that the model holds them in, where nothing is lost."""
    if values.dtype == np.uint16 and dtype is not None and dtype.name == "bfloat16":
        return values.view(dtype)  # older ONNX tests store its bits so
    if not signature.strict_dtypes and dtype == np.int32 and values.dtype in (np.int64, np.bool_):
        narrowed = values.astype(np.int32)
        return narrowed if (narrowed == values).all() else values
    return values


def read_bound(bound: BoundTensor, role: str, dtype: DType | None) -> FileTensor:
    """Reads a tensor from its file. `role` is "input" or "output"."""
    if bound.values is not None:
        return FileTensor(bound.values, True)
    if bound.spec.npz_index is None:
        return read_tensor(bound.path, dtype, bound.store)
    return FileTensor(read_stack(bound.path, f"{role}s")[bound.spec.npz_index, ...], True)


class _Reader:
    """Reads or fills one input, and checks it against the model."""

    def __init__(
        self, name: str, bound: BoundTensor, signature: Signature, feed: Feed, pad: bool, named: NamedDims
    ) -> None:
        self._name, self._bound, self._signature, self._feed, self._pad = name, bound, signature, feed, pad
        info = signature.inputs.get(name) or signature.weights[name]
        self._dtype = self._choose_dtype(info.dtype)
        self._dims = InputDims(name, bound.spec, info, named, signature.strict_ranks)
        self.container = info.container
        starts_from_zeros = name in feed.state.values() and not bound.exists
        self.is_filled = not bound.spec.file and (bound.spec.fill is not None or starts_from_zeros)

    def uncertainty(self) -> float:
        """Orders the inputs: those with dims of their own, those whose count can settle some, and filled ones."""
        spec = self._bound.spec
        if (spec.all_dims and not spec.inherits_dims) or (
            stores_shape_and_dtype(self._bound.path) and not self.is_filled
        ):
            return -1
        return math.inf if self.is_filled else self._dims.count_open()

    def filled(self) -> Array:
        value, dtype = self._bound.spec.fill or 0, self._dtype or np.dtype(np.float32)
        if is_integer(dtype) and (value % 1 or not ml_dtypes.iinfo(dtype).min <= value <= ml_dtypes.iinfo(dtype).max):
            cause = f"the value of input {self._name!r}, {value:g}, does not fit in {dtype}"
            raise self._bound.spec.origin.fault(cause)
        self._dims.share([dims := self._dims.for_filling()])
        return np.full(dims, value, dtype)

    def read(self) -> Array:
        """Reads an input that has one tensor: any outside a stream, or the start of a state."""
        stored = self._stored()
        if stored.is_self_describing:
            return self._checked(stored.values, ())
        first_steps = [steps[:1] for steps in self._dims.known()]
        return self._cut_into_steps(stored.values, first_steps, 1)[0]

    def read_steps(self, steps: int) -> list[Array]:
        """Reads the input of each step. The file is flat if it is text, or if the steps differ in their dims."""
        stored, known = self._stored(), self._dims.known()
        is_uneven = bool(self._bound.spec.step_dims) or (stored.values.ndim == 1 and any(len(k) > 1 for k in known))
        if stored.is_self_describing and not is_uneven:
            values = self._checked(stored.values, (steps,))
            return [values[step, ...] for step in range(steps)]  # the ellipsis keeps a scalar an array
        if stored.is_self_describing and (stored.values.ndim != 1 or self._dtype not in (None, stored.values.dtype)):
            wanted = f"{self._dtype or 'float32'}[{count_over(known[0], steps)}]"
            cause = f"holds {describe(stored.values)}, but the step_dims of input {self._name!r} need {wanted}"
            raise BadInput(cause, self._bound.path)
        return self._cut_into_steps(stored.values, known, steps)

    def _stored(self) -> FileTensor:
        path = self._bound.require(f"input {self._name!r}")
        dtype = np.dtype(np.float32) if self._dtype is None and not stores_shape_and_dtype(path) else self._dtype
        stored = read_bound(self._bound, "input", dtype)
        if not stored.is_self_describing:
            return stored
        return replace(stored, values=in_model_dtype(stored.values, self._dtype, self._signature))

    def _cut_into_steps(self, values: Array, known: list[StepDims], steps: int) -> list[Array]:
        """Takes the first of the `known` dims that the count of values fits, or else lets that count settle them."""
        dims = next((each for each in known if count_over(each, steps) == values.size), None)
        if dims is None and not self._dims.given():
            dims = self._dims_from_count(values.size // steps)
        if dims is None and not known:
            raise self._dims.missing()
        dims = dims or known[0]
        if (size := count_over(dims, steps)) != values.size:
            if not self._pad or stores_shape_and_dtype(self._bound.path):
                raise self._count_fault(values.size, dims, steps)
            values = padded(values, self._dims.within_limits((size,))[0], self._bound.path, self._feed.warnings)
        self._dims.share(dims)
        each_step = [dims[min(step, len(dims) - 1)] for step in range(steps)]
        parts = np.split(values, np.cumsum([math.prod(each) for each in each_step[:-1]], dtype=np.int64))
        return [part.reshape(each) for part, each in zip(parts, each_step, strict=True)]

    def _dims_from_count(self, count: int) -> StepDims | None:
        if (dims := self._dims.as_saved(count)) is None and (dims := self._dims.from_count(count)):
            self._feed.notes.append(f"input {self._name} has dims {format_dims(dims)}, by the count of its values")
        return None if dims is None else [dims]

    def _count_fault(self, count: int, dims: StepDims, steps: int) -> BadInput:
        size, path = count_over(dims, steps), self._bound.path
        shown = format_step_dims(dims, steps)
        source = "" if dims == self._dims.given() else ", which follow from those of the other inputs,"
        cause = f"holds {count:,} values, but input {self._name!r} with dims {shown}{source} needs {size:,}"
        if not stores_shape_and_dtype(path) and has_decimal_commas(path, size, self._dtype):
            cause += f"; {DECIMAL_COMMAS}"
        return BadInput(cause + what_would_fit(count, dims, steps, self._dims.declared), path)

    def _checked(self, values: Array, steps: tuple[int, ...]) -> Array:
        """Checks the shape and the dtype that a file records."""
        path = self._bound.path
        if self._dtype is not None and values.dtype != self._dtype:
            raise BadInput(f"holds {describe(values)}, but input {self._name!r} is {self._dtype.name}", path)
        dims = values.shape[len(steps) :]
        if values.shape[: len(steps)] != steps:
            raise BadInput(f"holds {describe(values)}, but its first axis should count the {steps[0]} steps", path)
        if self._bound.spec.dims not in (None, dims) and not self._bound.spec.inherits_dims:
            configured = format_dims(self._bound.spec.dims or ())
            raise BadInput(f"holds {describe(values)}, but the config gives dims {configured}", path)
        if cause := self._dims.rank_fault(dims):
            raise BadInput(cause, path)
        self._dims.share([dims])
        return values

    def _choose_dtype(self, declared: DType | None) -> DType | None:
        spec = self._bound.spec
        if spec.dtype is None:
            return declared
        try:
            dtype = dtype_named(spec.dtype)
        except ValueError as error:
            raise spec.origin.fault(str(error)) from None
        if declared is not None and dtype != declared and self._signature.strict_dtypes:
            raise spec.origin.fault(f"input {self._name!r} is {declared.name} in the model, not {spec.dtype}")
        return dtype
