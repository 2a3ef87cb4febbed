"""`cosine: 0.99`: every vector points nearly the way that it should."""

from harness.comparison.rule import VectorRule
from harness.errors import BadInput
from harness.tensors.signature import Array


class Cosine(VectorRule):
    """Its figure is the least cosine."""

    key = "cosine"

    def __post_init__(self) -> None:
        if not 0 < self.bound <= 1:
            raise ValueError(f"cosine must be above 0, and at most 1; {self.bound:g} would check nothing")

    def measure_vectors(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        import numpy as np

        if (kept & np.isfinite(expected)).sum(-1).max() == 1:
            raise BadInput("cosine would check only signs, as no vector has two finite values that are compared")
        cosines = _cosines(got, expected, kept)
        least, wrong = float(cosines.min()), cosines < self.bound
        if not wrong.any():
            return least, None
        place = [int(index) for index in np.unravel_index(cosines.argmin(), cosines.shape)]
        shown = f"{least:.6g}" if float(f"{least:.6g}") < self.bound else repr(least)
        return least, f"cosine {shown} under {self.bound:g} at {place}; {wrong.sum():,} of {wrong.size:,} vectors off"

    def vector_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        import numpy as np

        cosines = _cosines(got, expected, kept)
        return np.where(cosines < self.bound, 1 - cosines, 0)

    def element_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        ours, theirs = _directions(got, expected, kept)
        return abs(ours - theirs)


def _cosines(got: Array, expected: Array, kept: Array) -> Array:
    import numpy as np

    ours, theirs = _directions(got, expected, kept)
    return np.where((ours == theirs).all(-1), 1, np.minimum((ours * theirs.conj()).sum(-1).real, 1))


def _directions(got: Array, expected: Array, kept: Array) -> list[Array]:
    import numpy as np

    # NaN and infinities are checked before any rule.
    counted = kept & np.isfinite(expected)
    return [_unit_vectors(np.where(counted, values, 0)) for values in (got, expected)]


def _unit_vectors(values: Array) -> Array:
    """Scales each vector to length 1. A zero vector stays one, and so has a cosine of 0 with any other."""
    import numpy as np

    largest = np.abs(values).max(-1, keepdims=True)
    scaled = values / np.where(largest, largest, 1)  # so that squaring neither overflows nor underflows
    return scaled / np.where(largest, np.linalg.norm(scaled, axis=-1, keepdims=True), 1)
