"""Arrays in, verdict out."""

from dataclasses import dataclass, replace

import numpy as np

from harness.comparison.criteria import Criteria
from harness.comparison.differences import Differences, widened
from harness.comparison.mismatch import describe_mismatch, is_localised
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput
from harness.results import Failure, FailureKind, Figure, OutputResult
from harness.tensors.containers import is_container, items_of, kind_of
from harness.tensors.signature import Array, DType, describe, is_integer, is_text


@dataclass(frozen=True)
class Expected:
    """A text file records neither shape nor dtype, so only its count of elements can be checked."""

    values: Array
    has_shape: bool = True
    has_dtype: bool = True
    # Text whose dtype the model does not declare either. It is held in the widest one.
    is_untyped: bool = False
    clamp: tuple[float, float] | None = None  # for floats: the range that the engine's values are cut to first


def compare(
    name: str, actual: Array, expected: Expected, criteria: Criteria, mask: Array | None = None
) -> OutputResult:
    """Checks shape and dtype, then the tolerance, then each other rule.

    `mask` has the output's leading dims, and where it is 0 nothing is compared. Raises BadInput.
    """
    if is_container(actual) or is_container(expected.values):
        return _compare_containers(name, actual, expected.values, criteria)
    actual = clamped(actual, expected.clamp)
    if criteria.tolerance and criteria.tolerance.bfloat16_rtol:
        criteria = replace(criteria, tolerance=criteria.tolerance.for_dtype(expected.values.dtype.name))
    result = _not_yet_passed(name, actual, expected, criteria)
    failure = _form_failure(actual, expected)
    if not failure:
        wanted = expected.values.reshape(actual.shape)
        kept = np.broadcast_to(True, actual.shape) if mask is None else _kept(name, mask, actual.shape)
        if mask is not None:
            actual, wanted = (np.where(kept, values, np.zeros((), values.dtype)) for values in (actual, wanted))
        failure = _value_failure(actual, wanted, criteria, result)
        if failure and expected.is_untyped and _prints_as(actual, wanted):
            return compare(name, actual, Expected(actual), criteria, mask)
        failure = failure or _rule_failure(actual, wanted, kept, criteria, result)
    if failure:
        result.failure = replace(failure, tensor=name)
        result.message = "; ".join([result.failure.text, *_remarks(result, actual.size)])
    result.passed = not failure
    return result


def _kept(name: str, mask: Array, shape: tuple[int, ...]) -> Array:
    if shape[: mask.ndim] != mask.shape:
        raise BadInput(f"the mask of {name} has dims {list(mask.shape)}, which are not the first of its {list(shape)}")
    if not mask.any():
        raise BadInput(f"the mask of {name} is all zeros, and leaves nothing to compare")
    return np.broadcast_to(mask.astype(bool).reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def badness(output: OutputResult) -> tuple[bool, float]:
    """Orders results from the best to the worst."""
    return not output.passed, output.accuracy.error if output.accuracy else 0.0


def clamped(values: Array, clamp: tuple[float, float] | None) -> Array:
    return np.asarray(np.clip(values, *clamp)) if clamp and values.dtype.kind == "f" else values


def _compare_containers(name: str, actual: Array, wanted: Array, criteria: Criteria) -> OutputResult:
    """The result of the worst item, under the container's name."""
    if kind_of(actual) != kind_of(wanted):
        failure = Failure(FailureKind.WRONG_SHAPE, f"got {kind_of(actual)}, expected {kind_of(wanted)}", name)
        return OutputResult(name, False, "equal", 0.0, "its type", message=failure.text, failure=failure)
    pairs = enumerate(zip(items_of(actual), items_of(wanted), strict=True))
    results = [compare(f"{name}[{number}]", got, Expected(want), criteria) for number, (got, want) in pairs]
    worst = max(results, key=badness, default=OutputResult(name, True, "equal", 0.0, "its type"))
    return replace(worst, name=name)


def has_no_finite_value(values: Array) -> bool:
    if is_container(values) or is_text(values.dtype) or not values.size or np.isfinite(widened(values.flat[:1])[0]):
        return False
    return not np.isfinite(widened(values)).any()


def _not_yet_passed(name: str, actual: Array, expected: Expected, criteria: Criteria) -> OutputResult:
    tolerance, shape = criteria.tolerance, list(actual.shape)
    if _must_be_equal(actual.dtype if expected.is_untyped else expected.values.dtype, criteria):
        return OutputResult(name, False, "equal", 0.0, "its dtype", shape=shape)
    if tolerance is None:
        return OutputResult(name, False, criteria.rules[0].key, criteria.rules[0].bound, criteria.source, shape=shape)
    rule = "elementwise" if tolerance.elementwise else "relative_max_diff"
    return OutputResult(name, False, rule, tolerance.relative, tolerance.source, tolerance.atol, shape=shape)


def _must_be_equal(dtype: DType, criteria: Criteria) -> bool:
    exact = dtype.kind == "b" or (is_integer(dtype) and dtype.itemsize >= 4)
    return is_text(dtype) or (exact and not criteria.covers_integers)


def _form_failure(actual: Array, expected: Expected) -> Failure | None:
    wanted = expected.values
    if expected.has_shape and actual.shape != wanted.shape:
        return Failure(FailureKind.WRONG_SHAPE, f"wrong shape: got {list(actual.shape)}, expected {list(wanted.shape)}")
    if actual.size != wanted.size:
        detail = f"wrong size: got {actual.size:,} elements {list(actual.shape)}, expected {wanted.size:,}"
        return Failure(FailureKind.WRONG_SHAPE, detail)
    both_text = is_text(actual.dtype) and is_text(wanted.dtype)
    one_text = is_text(actual.dtype) != is_text(wanted.dtype)
    if one_text or (expected.has_dtype and actual.dtype != wanted.dtype and not both_text):
        return Failure(FailureKind.WRONG_DTYPE, f"wrong dtype: got {describe(actual)}, expected {describe(wanted)}")
    return None


def _value_failure(actual: Array, wanted: Array, criteria: Criteria, result: OutputResult) -> Failure | None:
    """Says what is wrong with the values, and records the measurements in `result`."""
    differences = Differences.between(actual, wanted, criteria.tolerance.least_scale if criteria.tolerance else 0)
    if differences is None:
        result.relative_max_diff = None if is_text(wanted.dtype) else 0.0
        return None
    result.relative_max_diff = differences.relative_max_diff
    tolerance: Tolerance | None = None
    if result.rule == "equal":
        off, headline = differences.unequal, "not equal"
    elif tolerance := criteria.tolerance:
        off, headline = differences.over(tolerance)
    else:
        off, headline = differences.misplaced, ""
    kind = FailureKind.MISMATCH
    if differences.misplaced.any():
        kind, headline, off = FailureKind.NOT_FINITE, "NaN or infinity out of place", off | differences.misplaced
    if not off.any():
        return None

    result.mismatch = describe_mismatch(actual, wanted, differences.error, off, differences.scale)
    if tolerance:
        result.mismatch.passing_tolerance = differences.passing_bound(tolerance)
        result.mismatch.is_near = differences.is_near(tolerance)
    worst = result.mismatch.worst[0]
    return Failure(kind, f"{headline} at {worst.index}: got {worst.got}, expected {worst.expected}")


def _rule_failure(
    actual: Array, wanted: Array, kept: Array, criteria: Criteria, result: OutputResult
) -> Failure | None:
    if not criteria.rules or result.rule == "equal":
        return None
    got, want, kept = np.atleast_1d(widened(actual), widened(wanted), kept)
    faults = []
    for rule in criteria.rules:
        value, fault = rule.measure(got, want, kept)
        result.figures.append(Figure(rule.key, rule.bound, value if np.isfinite(value) else None))
        faults.append(fault)
    return Failure(FailureKind.MISMATCH, "; ".join(filter(None, faults))) if any(faults) else None


def _prints_as(actual: Array, text_values: Array) -> bool:
    """Whether the text holds just the digits that these floats print as: 0.1 is how float32 prints 0.100000001."""
    if actual.dtype not in (np.float16, np.float32):
        return False
    with np.errstate(over="ignore"):
        nearest = np.array_equal(text_values.astype(actual.dtype), actual, equal_nan=True)
    return nearest and np.array_equal(actual.astype(str).astype(np.float64), text_values, equal_nan=True)


def _remarks(result: OutputResult, size: int) -> list[str]:
    if not result.mismatch:
        return []
    remarks = [f"{result.mismatch.off:,} of {size:,} elements off"]
    if is_localised(result.mismatch, result.shape):
        remarks.append(f"all errors lie in {result.mismatch.region}")
    if result.mismatch.is_near and (passing := result.mismatch.passing_tolerance):
        remarks.append(f"{'tolerance' if result.atol is None else 'atol'} {passing:g} would pass")
    return remarks
