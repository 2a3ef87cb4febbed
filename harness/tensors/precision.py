"""How precisely an output is computed, and the tolerance that rounding alone then calls for."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from harness.tensors.signature import DType, is_integer, is_text

FLOAT32_TOLERANCE = 1e-4  # a hundred times the error that a float32 model usually has
QUANTIZED_TOLERANCE = 1e-2  # one step of 8 bits
# A few units in the last place for the short floats.
_FLOATS = {"bfloat16": 3e-2, "float16": 5e-3, "float32": FLOAT32_TOLERANCE, "float64": 1e-9}
_TOLERANCES = _FLOATS | {"complex128": 1e-9, "int8": QUANTIZED_TOLERANCE, "uint8": QUANTIZED_TOLERANCE}


@dataclass(frozen=True)
class Precision:
    """The least precise floats on the way to an output, by name. None where the model shows none."""

    computed_in: str | None = None
    weights_in: str | None = None
    is_quantized: bool = False

    @classmethod
    def of(cls, computed: Iterable[DType | None], weights: Iterable[DType | None], is_quantized: bool) -> "Precision":
        """Works the precision out from the dtypes of the tensors and the weights on the way."""
        names = [{dtype.name for dtype in side if dtype is not None} for side in (computed, weights)]
        has_tiny_floats = any(name.startswith(("float8", "float6", "float4")) for name in names[0] | names[1])
        return cls(least_precise(names[0]), least_precise(names[1]), is_quantized or has_tiny_floats)

    @property
    def is_reduced(self) -> bool:
        """Whether it is less than float32's."""
        return self.is_quantized or least_precise([self.computed_in, self.weights_in]) in ("bfloat16", "float16")


def tolerance_for(dtype: DType, *inside: str | None) -> float | None:
    """Gives the tolerance for an output of this dtype, which has been through the floats that `inside` names.

    None for what must be equal.
    """
    if is_text(dtype) or dtype.kind == "b" or (is_integer(dtype) and dtype.itemsize >= 4):
        return None
    return max([_TOLERANCES.get(dtype.name, FLOAT32_TOLERANCE), *(_FLOATS[name] for name in inside if name)])


def is_halved(ours: DType | None, theirs: DType | None) -> bool:
    """Says whether one is float32, and the other the float16 or bfloat16 that a converter makes of it."""
    names = {dtype.name for dtype in (ours, theirs) if dtype is not None}
    return names in ({"float32", "float16"}, {"float32", "bfloat16"})


def least_precise(names: Collection[str | None]) -> str | None:
    """Picks the least precise float among these dtypes."""
    return next((name for name in _FLOATS if name in names), None)
