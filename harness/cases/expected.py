"""Expected tensors from files, one step at a time."""

import math

from harness.cases.binding import Bound
from harness.cases.dims import format_dims
from harness.cases.inputs import in_model_dtype, padded
from harness.cases.tensor_files import Stored, read_tensor
from harness.compare import Expected, has_no_finite_value
from harness.errors import BadInput
from harness.signature import Array, DType, Signature, TensorInfo, describe


class ExpectedFile:
    def __init__(self, name: str, bound: Bound, signature: Signature, steps: int | None, pad: bool) -> None:
        self.warnings: list[str] = []
        self._path = bound.require(f"output {name!r}")
        self._dims, self._signature, self._steps, self._pad = bound.spec.dims, signature, steps, pad
        self._stored: Stored | None = None
        self._offset = 0
        # Without a declared dtype, the file is read once the engine has shown one.
        declared = signature.outputs.get(name, TensorInfo()).dtype
        if declared is not None or self._path.suffix == ".pb":
            self._read(declared)

    def at_step(self, step: int, actual: Array) -> Expected:
        """Steps come in order, since a state that grows makes each step's size depend on the engine's output."""
        stored = self._stored or self._read(actual.dtype)
        values = in_model_dtype(stored.values, actual.dtype, self._signature)
        if stored.has_form and self._steps is None:
            return Expected(values)
        if stored.has_form and values.shape[:1] == (self._steps,) and values.ndim > min(actual.ndim, 1):
            return Expected(values[step, ...])

        size = actual.size if self._dims is None else math.prod(self._dims)
        start = self._offset if step else 0
        is_last = step + 1 == (self._steps or 1)
        self._offset = start + size
        # The last step takes all that is left, so that a file that is too long fails.
        values = values.reshape(-1)[start : None if is_last else self._offset]
        if self._pad and values.size != size:
            values = padded(values, size, self._path, self.warnings)
        if self._dims is not None and values.size == size:
            return Expected(values.reshape(self._dims), has_dtype=stored.has_form)
        return Expected(values, has_shape=False, has_dtype=stored.has_form)

    def _read(self, dtype: DType | None) -> Stored:
        self._stored = stored = read_tensor(self._path, dtype)
        if has_no_finite_value(stored.values):
            self.warnings.append(f"{self._path}: no value is finite, so this checks little")
        if self._dims is not None and stored.has_form:
            dims = (self._steps, *self._dims) if self._steps else self._dims
            if stored.values.shape != dims:
                cause = f"holds {describe(stored.values)}, but the config gives dims {format_dims(dims)}"
                raise BadInput(cause, self._path)
        return stored
