"""`cosine: 0.99`: every vector along the last axis points nearly the way that it should."""

from harness.comparison.rule import Rule
from harness.tensors.signature import Array


class Cosine(Rule):
    """Its figure is the least cosine."""

    key = "cosine"

    def __post_init__(self) -> None:
        if not 0 < self.bound <= 1:
            raise ValueError(f"cosine must be above 0, and at most 1; {self.bound:g} would check nothing")

    def measure(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        import numpy as np

        # NaN and infinities have been checked to stand where they should.
        counted = kept & np.isfinite(expected)
        ours, theirs = (_unit_vectors(np.where(counted, values, 0)) for values in (got, expected))
        cosines = np.where((ours == theirs).all(-1), 1, (ours * theirs.conj()).sum(-1).real)
        least, wrong = float(cosines.min(initial=1)), cosines < self.bound
        if not wrong.any():
            return least, None
        place = [int(index) for index in np.unravel_index(cosines.argmin(), cosines.shape)]
        shown = f"{least:.6g}" if float(f"{least:.6g}") < self.bound else repr(least)
        return least, f"cosine {shown} under {self.bound:g} at {place}; {wrong.sum():,} of {wrong.size:,} vectors off"


def _unit_vectors(values: Array) -> Array:
    """A zero vector stays one, and so has a cosine of 0 with any other."""
    import numpy as np

    largest = np.abs(values).max(-1, keepdims=True, initial=0)
    scaled = values / np.where(largest, largest, 1)  # so that squaring neither overflows nor underflows
    return scaled / np.where(largest, np.linalg.norm(scaled, axis=-1, keepdims=True), 1)
