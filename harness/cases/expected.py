"""Expected tensors from files, one step at a time. Their values are settled before any engine runs."""

import math
from dataclasses import replace

import numpy as np

from harness.cases.binding import BoundTensor
from harness.cases.inputs import in_model_dtype, padded, read_bound
from harness.cases.keys import configured_keys, table_in_file
from harness.comparison.compare import Expected, has_no_finite_value
from harness.errors import BadInput
from harness.models.model import Model
from harness.tensors.dims import StepDims, count_over, format_dims, format_step_dims, what_would_fit
from harness.tensors.files import FileTensor, read_container
from harness.tensors.signature import Array, TensorInfo, describe
from harness.tensors.tables import reordered
from harness.tensors.words import DECIMAL_COMMAS, has_decimal_commas


class ExpectedFile:
    """One output's file. `steps` is None unless the case is a stream."""

    def __init__(
        self,
        name: str,
        bound: BoundTensor,
        model: Model,
        steps: int | None,
        pad: bool,
        clamp: tuple[float, float] | None,
    ) -> None:
        self.warnings: list[str] = []
        self._path = bound.require(f"output {name!r}")
        self._dims, self._signature, self._steps, self._pad = bound.spec.dims, model.signature, steps, pad
        self._clamp, self._spec = clamp, bound.spec
        self._offset = 0
        self._shapes: set[tuple[int, ...]] = set()
        dtype = None if self._path.suffix == ".pb" else model.dtype_of(name)
        table = table_in_file(name, self._path, model)
        if container := model.container_of(name):
            if steps:
                raise BadInput(f"{name} is no tensor, so it cannot be checked at each step", self._path)
            stored = FileTensor(read_container(self._path, container), True)
        elif table is not None:
            stored = FileTensor(table, True)
        else:
            stored = read_bound(bound, "output", dtype)
        configured = configured_keys(name, bound.spec, model)
        # Maps have keys of their own, by which they were put in the model's order.
        self._keys, self._models_keys = configured if table is None else None, model.keys_of(name)
        if stored.values.dtype == np.uint16:
            stored = replace(stored, values=in_model_dtype(stored.values, model.dtype_of(name), model.signature))
        self._stored = stored
        self._is_untyped = dtype is None and not stored.is_self_describing
        if has_no_finite_value(stored.values):
            self.warnings.append(f"{self._path}: no value is finite, so this checks little")
        if self._dims is not None and stored.is_self_describing:
            dims = (steps, *self._dims) if steps else self._dims
            if stored.values.shape != dims:
                cause = f"holds {describe(stored.values)}, but the config gives dims {format_dims(dims)}"
                raise BadInput(cause, self._path)
        if steps and stored.is_self_describing and stored.values.ndim != 1 and stored.values.shape[:1] != (steps,):
            raise self._first_axis_fault()
        if bound.spec.all_dims and not (container or pad):
            self._check_the_count(bound.spec.all_dims, model.signature.outputs.get(name, TensorInfo()).dims)

    @property
    def first(self) -> Array:
        return reordered(self._stored.values, self._keys, self._models_keys)

    @property
    def size(self) -> int:
        return self._stored.values.size

    def at_step(self, step: int, actual: Array) -> Expected:
        """Returns the expected tensor of a step.

        Steps come in order, since a state that grows makes each step's size depend on the engine's output.
        """
        expected = self._at_step(step, actual)
        return replace(expected, values=reordered(expected.values, self._keys, self._models_keys), clamp=self._clamp)

    def _at_step(self, step: int, actual: Array) -> Expected:
        values, is_self_describing = self._stored.values, self._stored.is_self_describing
        if is_self_describing and not self._signature.strict_dtypes:
            values = in_model_dtype(values, actual.dtype, self._signature)
        if is_self_describing and self._steps is None:
            return Expected(values)
        if is_self_describing and values.shape[:1] == (self._steps,) and values.ndim > min(actual.ndim, 1):
            return Expected(values[step, ...])
        dims = self._spec.dims_at(step)
        size = actual.size if dims is None else math.prod(dims)
        start = self._offset if step else 0
        is_last = step + 1 == (self._steps or 1)
        self._offset = start + size
        self._shapes.add(actual.shape)
        if is_self_describing and is_last and len(self._shapes) == 1:  # only an output that grows has a flat file
            raise self._first_axis_fault()
        # The last step takes all that is left, so that a file that is too long fails.
        values = values.reshape(-1)[start : None if is_last else self._offset]
        if self._pad and values.size != size:
            values = padded(values, size, self._path, self.warnings)
        if dims is not None and values.size == size:
            return Expected(values.reshape(dims), True, is_self_describing, self._is_untyped)
        return Expected(values, False, is_self_describing, self._is_untyped)

    def _check_the_count(self, dims: StepDims, declared: tuple[int | str, ...] | None) -> None:
        """Raises BadInput where the file contradicts the config, which no engine can be blamed for."""
        if (needed := count_over(dims, self._steps or 1)) == self.size:
            return
        shown = format_step_dims(dims, self._steps or 1)
        holds = f"holds {self.size:,} values" if self.size else "is empty"
        cause = f"{holds}, but the config gives dims {shown}, which need {needed:,}"
        if not self._stored.is_self_describing and has_decimal_commas(self._path, needed, self._stored.values.dtype):
            cause += f"; {DECIMAL_COMMAS}"
        raise BadInput(cause + what_would_fit(self.size, dims, self._steps or 1, declared), self._path)

    def _first_axis_fault(self) -> BadInput:
        cause = f"holds {describe(self._stored.values)}, but its first axis should count the {self._steps} steps"
        return BadInput(f"{cause}, and the others be the output's dims", self._path)
