"""How far two tensors are apart, element by element, and which elements a tolerance rejects."""

import math
from dataclasses import dataclass

import numpy as np

from harness.comparison.tolerance import Criteria, Tolerance
from harness.tensors.signature import Array, is_text

ALL_ZERO_BOUND = 1e-6
NEAR = 3  # times the tolerance
_FLOAT32_ROUNDING = 1e-6  # relative to the largest value
# Widening a large tensor whole costs more in fresh memory than in arithmetic.
BLOCK_ELEMENTS = 1 << 15


@dataclass(frozen=True)
class Differences:
    """The error of each element of an output. All arrays are flat."""

    want: Array
    unequal: Array
    error: Array  # |got - want|; infinite where `misplaced`, and 0 where NaN or infinity stands as expected
    misplaced: Array  # where one has NaN or infinity, and the other has something else
    scale: float  # max|want| over its finite elements

    @classmethod
    def between(cls, actual: Array, wanted: Array, tolerance: Tolerance | None) -> "Differences | None":
        """Measures the differences. Returns None if the tensors are equal."""
        got, want = actual.reshape(-1), wanted.reshape(-1)
        if got.dtype != want.dtype and not (is_text(got.dtype) or _are_integers(got, want)):
            got = widened(got)
        unequal = np.asarray(got != want)
        if not unequal.any():
            return None
        if is_text(want.dtype):
            return cls(want, unequal, unequal.astype(float), np.zeros_like(unequal), 1.0)
        error, misplaced = np.empty(got.size), np.empty(got.size, bool)
        scale = tolerance.least_scale if tolerance else 0.0
        for start in range(0, got.size, BLOCK_ELEMENTS):
            block = slice(start, start + BLOCK_ELEMENTS)
            error[block], largest, misplaced[block] = _block_errors(got[block], want[block])
            scale = max(scale, largest)
        return cls(want, unequal, error, misplaced, scale)

    @property
    def relative_max_diff(self) -> float | None:
        """Returns max|got - want| / max|want|, or None where that is not a finite number."""
        if is_text(self.want.dtype):
            return None
        largest = float(self.error.max())
        if not self.scale:
            return None if largest else 0.0
        return largest / self.scale if math.isfinite(largest / self.scale) else None

    def rejected_by(self, criteria: Criteria) -> Array:
        """Marks the elements that are wrong before any other rule is asked."""
        tolerance = criteria.tolerance
        if not tolerance:
            return self.misplaced if criteria.rules else self.unequal
        if tolerance.elementwise or not self.scale:
            return self.error > self.allowance(tolerance)
        with np.errstate(over="ignore"):
            return self.error / self.scale > tolerance.relative

    def headline(self, tolerance: Tolerance | None) -> str:
        """Says why the elements that `rejected_by` marks are wrong."""
        if self.misplaced.any():
            return "NaN or infinity out of place"
        if not tolerance:
            return "not equal"
        if tolerance.elementwise:
            return f"outside rtol {tolerance.relative:g}, atol {tolerance.atol:g}"
        if not self.scale:
            return f"expected all zeros, max diff {self.error.max():.3g} over {ALL_ZERO_BOUND:g}"
        largest = float(self.error.max()) / self.scale
        # Three digits, or all of them where three would read as the bound itself.
        shown = f"{largest:.3g}" if float(f"{largest:.3g}") > tolerance.relative else repr(largest)
        return f"relative max diff {shown} over {tolerance.relative:g}"

    def sizes(self, wrong: Array, tolerance: Tolerance | None) -> dict[str, float]:
        """Measures how far off these elements are, leaving out NaN and infinities.

        `diff` is their relative max diff, or the absolute one if all should be 0. `elementwise` is the largest multiple
        of what that rule allows, in which a large element cannot hide a small one.
        """
        counted = wrong & ~self.misplaced
        sizes = {"diff": float(self.error.max(where=counted, initial=0)) / (self.scale or 1)}
        if tolerance and tolerance.elementwise:
            with np.errstate(all="ignore"):
                multiples = self.error / self.allowance(tolerance)
            sizes["elementwise"] = float(multiples.max(where=counted & np.isfinite(multiples), initial=0))
        return sizes

    def allowance(self, tolerance: Tolerance) -> Array | float:
        """Returns the error that the tolerance allows, for all elements or for each."""
        if tolerance.atol is not None:
            return tolerance.atol + self._relative_allowance(tolerance)
        return tolerance.relative * self.scale if self.scale else ALL_ZERO_BOUND

    def passing_bound(self, tolerance: Tolerance) -> float | None:
        """Returns the least `tolerance`, or `atol`, of two digits that would reject nothing."""
        if tolerance.elementwise:
            needed, ceiling = float((self.error - self._relative_allowance(tolerance)).max()), math.inf
        elif self.scale:
            needed, ceiling = float(self.error.max()) / self.scale, 1
        else:
            return None
        if not 1e-300 < needed < min(ceiling, 1e300):
            return None
        unit = 10.0 ** (math.floor(math.log10(needed)) - 1)
        rounded_up = float(f"{(math.floor(needed / unit * (1 + 1e-9)) + 1) * unit:.2g}")
        return rounded_up if rounded_up < ceiling else needed

    def is_near(self, tolerance: Tolerance) -> bool:
        """Returns whether rounding is a likely cause. For a far larger error, a wider tolerance is bad advice."""
        if tolerance.atol is None:
            return float(self.error.max()) <= NEAR * max(tolerance.relative, _FLOAT32_ROUNDING) * self.scale
        return bool((self.error <= NEAR * np.maximum(self.allowance(tolerance), _FLOAT32_ROUNDING * self.scale)).all())

    def _relative_allowance(self, tolerance: Tolerance) -> Array:
        magnitudes = np.abs(widened(self.want))
        return tolerance.relative * np.where(np.isfinite(magnitudes), magnitudes, 0)


def widened(values: Array) -> Array:
    """Converts a tensor to float64, or to complex128."""
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def widened_for_rules(got: Array, want: Array) -> tuple[Array, Array]:
    """Widens both for a rule. A NaN or an infinity out of place is a fault by itself, and is put right here."""
    got, want = np.atleast_1d(widened(got), widened(want))
    np.copyto(got, want, where=~(np.isfinite(got) & np.isfinite(want)))
    return got, want


def distances(first: Array, second: Array) -> Array:
    """Returns |first - second| for flat arrays. It is infinite where only one has NaN or that infinity."""
    return (first != second).astype(float) if is_text(second.dtype) else _block_errors(first, second)[0]


def _are_integers(*arrays: Array) -> bool:
    return all(array.dtype.kind in "iu" for array in arrays)


def _block_errors(got: Array, want: Array) -> tuple[Array, float, Array]:
    """Returns the errors, max|want| over its finite elements, and where NaN or infinity is misplaced."""
    wide_got, wide_want = widened(got), widened(want)
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(wide_got - wide_want)
    if got.dtype == want.dtype and _are_integers(want):
        # float64 would round away a small difference between large integers.
        error = widened(np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64))
    finite_want = np.isfinite(wide_want)
    special = ~(finite_want & np.isfinite(wide_got))
    misplaced = special
    if special.any():
        misplaced = special & ~(_same(wide_got.real, wide_want.real) & _same(wide_got.imag, wide_want.imag))
        error[special] = 0
        error[misplaced] = np.inf
        wide_want[~finite_want] = 0
    return error, float(np.abs(wide_want).max()), misplaced


def _same(first: Array, second: Array) -> Array:
    return (first == second) | (np.isnan(first) & np.isnan(second))
