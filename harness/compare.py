"""Arrays in, verdict out."""

import math
from dataclasses import dataclass

import numpy as np

from harness.mismatch import describe_mismatch
from harness.results import OutputResult
from harness.signature import Array, DType, describe, is_integer, is_text
from harness.tolerance import Rule, Tolerance

ALL_ZERO_BOUND = 1e-6
# Widening a large tensor whole costs more in fresh memory than in arithmetic.
BLOCK_ELEMENTS = 1 << 15


@dataclass(frozen=True)
class Expected:
    """A text file records neither shape nor dtype, so only its count of elements can be checked."""

    values: Array
    has_shape: bool = True
    has_dtype: bool = True


def compare(name: str, actual: Array, expected: Expected, rule: Rule) -> OutputResult:
    tolerance = rule.tolerance
    if _must_be_equal(expected.values.dtype, rule):
        result = OutputResult(name, False, "equal", 0.0, "its dtype")
    else:
        kind = "elementwise" if tolerance.elementwise else "relative_max_diff"
        result = OutputResult(name, False, kind, tolerance.relative, tolerance.source, tolerance.atol)
    result.shape = list(actual.shape)
    fault = _form_fault(actual, expected) or _value_fault(
        actual, expected.values.reshape(actual.shape), tolerance, result
    )
    result.passed = not fault
    result.message = f"{name}: {fault}" if fault else ""
    return result


def has_no_finite_value(values: Array) -> bool:
    if is_text(values.dtype) or not values.size or np.isfinite(widened(values.flat[:1])[0]):
        return False
    return not np.isfinite(widened(values)).any()


def widened(values: Array) -> Array:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _must_be_equal(dtype: DType, rule: Rule) -> bool:
    exact = dtype.kind == "b" or (is_integer(dtype) and dtype.itemsize >= 4)
    return is_text(dtype) or (exact and not rule.covers_integers)


def _form_fault(actual: Array, expected: Expected) -> str | None:
    wanted = expected.values
    if expected.has_shape and actual.shape != wanted.shape:
        return f"wrong shape: got {list(actual.shape)}, expected {list(wanted.shape)}"
    if actual.size != wanted.size:
        return f"wrong size: got {actual.size:,} elements {list(actual.shape)}, expected {wanted.size:,}"
    both_text = is_text(actual.dtype) and is_text(wanted.dtype)
    one_text = is_text(actual.dtype) != is_text(wanted.dtype)
    if one_text or (expected.has_dtype and actual.dtype != wanted.dtype and not both_text):
        return f"wrong dtype: got {describe(actual)}, expected {describe(wanted)}"
    return None


def _value_fault(actual: Array, wanted: Array, tolerance: Tolerance, result: OutputResult) -> str | None:
    """Says what is wrong with the values, and records the measurements in `result`."""
    got, want = actual.reshape(-1), wanted.reshape(-1)
    if got.dtype != want.dtype and not (is_text(got.dtype) or _are_integers(got, want)):
        got = widened(got)
    unequal = np.asarray(got != want)
    if not unequal.any():
        result.relative_max_diff = None if is_text(want.dtype) else 0.0
        return None
    if is_text(want.dtype):
        error, scale, off, headline = unequal.astype(float), 1.0, unequal, "not equal"
    else:
        error, scale, misplaced = _errors(got, want)
        relative = float(error.max()) / scale if scale else math.inf
        result.relative_max_diff = 0.0 if not error.any() else relative if math.isfinite(relative) else None
        if result.rule == "equal":
            off, headline = unequal, "not equal"
        else:
            off, headline = _over_tolerance(error, want, scale, tolerance)
        if misplaced.any():
            headline = "NaN or infinity out of place"
            error[misplaced] = np.inf
            off |= misplaced
            result.relative_max_diff = None
    if not off.any():
        return None

    result.mismatch = mismatch = describe_mismatch(actual, wanted, error, off, scale)
    worst = mismatch.worst[0]
    fault = (
        f"{headline} at {worst.index}: got {worst.got}, expected {worst.expected}; "
        f"{mismatch.off:,} of {actual.size:,} elements off"
    )
    if result.rule != "equal":
        mismatch.passing_tolerance = passing = _passing_tolerance(error, want, scale, tolerance)
        setting = "atol" if tolerance.elementwise else "tolerance"
        fault += f"; {setting} {passing:g} would pass" if passing else "; no tolerance would pass"
    return fault


def _are_integers(*arrays: Array) -> bool:
    return all(array.dtype.kind in "iu" for array in arrays)


def _errors(got: Array, want: Array) -> tuple[Array, float, Array]:
    """|got - want| where both are finite, max|want| over its finite elements, and where NaN or inf is misplaced."""
    error, scale, misplaced = np.empty(got.size), 0.0, np.empty(got.size, bool)
    for start in range(0, got.size, BLOCK_ELEMENTS):
        block = slice(start, start + BLOCK_ELEMENTS)
        error[block], largest, misplaced[block] = _block_errors(got[block], want[block])
        scale = max(scale, largest)
    return error, scale, misplaced


def _block_errors(got: Array, want: Array) -> tuple[Array, float, Array]:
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
        wide_want[~finite_want] = 0
    return error, float(np.abs(wide_want).max()), misplaced


def _same(first: Array, second: Array) -> Array:
    return (first == second) | (np.isnan(first) & np.isnan(second))


def _over_tolerance(error: Array, want: Array, scale: float, tolerance: Tolerance) -> tuple[Array, str]:
    if tolerance.atol is not None:
        headline = f"outside rtol {tolerance.relative:g}, atol {tolerance.atol:g}"
        return error > tolerance.atol + _relative_allowance(want, tolerance), headline
    if not scale:
        return error > ALL_ZERO_BOUND, f"expected all zeros, max diff {error.max():.3g} over {ALL_ZERO_BOUND:g}"
    with np.errstate(over="ignore"):
        relative = error / scale
    headline = f"relative max diff {_distinct(float(relative.max()), tolerance.relative)} over {tolerance.relative:g}"
    return relative > tolerance.relative, headline


def _relative_allowance(want: Array, tolerance: Tolerance) -> Array:
    return tolerance.relative * np.nan_to_num(np.abs(widened(want)), posinf=0)


def _distinct(value: float, bound: float) -> str:
    """Three digits, or all of them where three would read as the bound itself."""
    short = f"{value:.3g}"
    return short if float(short) > bound else repr(value)


def _passing_tolerance(error: Array, want: Array, scale: float, tolerance: Tolerance) -> float | None:
    if tolerance.elementwise:
        needed, ceiling = float((error - _relative_allowance(want, tolerance)).max()), math.inf
    else:
        needed, ceiling = float(error.max()) / scale if scale else math.inf, 1
    if not 1e-300 < needed < min(ceiling, 1e300):
        return None
    unit = 10.0 ** (math.floor(math.log10(needed)) - 1)
    rounded_up = float(f"{(math.floor(needed / unit * (1 + 1e-9)) + 1) * unit:.2g}")
    return rounded_up if rounded_up < ceiling else needed
