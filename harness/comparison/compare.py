"""Compares one output with what is expected of it."""

from dataclasses import dataclass, replace

import numpy as np

from harness.comparison.differences import Differences, widened, widened_for_rules
from harness.comparison.mismatch import describe_mismatch, describe_rule_mismatch, is_localised
from harness.comparison.tolerance import Criteria
from harness.errors import BadInput
from harness.results import Failure, FailureKind, Figure, OutputResult
from harness.tensors.containers import is_container, items_of, kind_of
from harness.tensors.signature import Array, describe, is_text

_LARGEST_ERROR = 1e300  # stands for infinity, which JSON lacks


@dataclass(frozen=True)
class Expected:
    """An output's expected values. A text file records neither shape nor dtype, so only its size can be checked."""

    values: Array
    has_shape: bool = True
    has_dtype: bool = True
    # Text whose dtype the model does not declare either. It is held in the widest one.
    is_untyped: bool = False
    clamp: tuple[float, float] | None = None  # for floats: the range that the engine's values are cut to first


@dataclass(frozen=True)
class Aligned:
    """An output and its expected values in one shape. Both are zero wherever the mask leaves them out."""

    got: Array
    want: Array
    kept: Array

    @classmethod
    def of(cls, name: str, actual: Array, expected: Expected, mask: Array | None) -> "Aligned":
        """Reshapes, clamps and masks tensors of one size. Raises BadInput for an unusable mask."""
        got, want = clamped(actual, expected.clamp), expected.values.reshape(actual.shape)
        if mask is None or not got.size:
            return cls(got, want, np.broadcast_to(True, got.shape))
        if got.shape[: mask.ndim] != mask.shape:
            dims = f"{list(mask.shape)}, which are not the first of its {list(got.shape)}"
            raise BadInput(f"the mask of {name} has dims {dims}")
        if not mask.any():
            raise BadInput(f"the mask of {name} is all zeros, and leaves nothing to compare")
        kept = np.broadcast_to(mask.astype(bool).reshape(mask.shape + (1,) * (got.ndim - mask.ndim)), got.shape)
        if has_no_finite_value(want[kept]):
            raise BadInput(f"the mask of {name} leaves only NaN and infinities to compare")
        return cls(np.where(kept, got, np.zeros((), got.dtype)), np.where(kept, want, np.zeros((), want.dtype)), kept)

    def for_rules(self) -> tuple[Array, Array, Array]:
        """Returns the arguments of a rule's methods."""
        return *widened_for_rules(self.got, self.want), np.atleast_1d(self.kept)


def compare(
    name: str, actual: Array, expected: Expected, criteria: Criteria, mask: Array | None = None
) -> OutputResult:
    """Checks shape and dtype, and then the tolerance and every other rule.

    `mask` has the output's leading dims, and where it is 0 nothing is compared. Raises BadInput.
    """
    if is_container(actual) or is_container(expected.values):
        return _compare_containers(name, actual, expected, criteria)
    criteria = criteria_for_dtype(criteria, actual, expected)
    result = _initial_result(name, actual, criteria)
    failure = _type_failure(actual, expected)
    if not failure:
        aligned = Aligned.of(name, actual, expected, mask)
        failure = _value_failure(name, aligned, criteria, result)
        if failure and expected.is_untyped and _matches_printed_digits(aligned):
            return compare(name, aligned.got, Expected(aligned.got), criteria, mask)
    elif has_comparable_values(actual, expected):
        # The values are compared too, so that a known failure of the dtype cannot hide them.
        values = compare(name, actual, replace(expected, has_dtype=False), criteria, mask)
        result.more_failures = [values.failure] if values.failure else []
    if failure:
        result.failure = replace(failure, tensor=name)
        result.message = "; ".join([result.failure.text, *_remarks(result, actual.size)])
    result.passed = not failure
    return result


def severity(output: OutputResult) -> tuple[bool, float]:
    """Orders results from the best to the worst."""
    return not output.passed, output.accuracy.error if output.accuracy else 0.0


def clamped(values: Array, clamp: tuple[float, float] | None) -> Array:
    """Clips floats to the range, if there is one."""
    return np.asarray(np.clip(values, *clamp)) if clamp and values.dtype.kind == "f" else values


def has_no_finite_value(values: Array) -> bool:
    """Returns whether a numeric tensor holds only NaN and infinities."""
    if is_container(values) or is_text(values.dtype) or not values.size or np.isfinite(widened(values.flat[:1])[0]):
        return False
    return not np.isfinite(widened(values)).any()


def criteria_for_dtype(criteria: Criteria, actual: Array, expected: Expected) -> Criteria:
    """Returns the criteria that hold for this dtype. Strings, booleans and indices get none: they must be equal."""
    dtype = actual.dtype if expected.is_untyped else expected.values.dtype
    is_exact = dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize >= 4)
    if is_text(dtype) or (is_exact and not criteria.covers_integers):
        return Criteria(None)
    tolerance = criteria.tolerance
    if tolerance and tolerance.bfloat16_rtol > tolerance.relative and expected.values.dtype.name == "bfloat16":
        return replace(criteria, tolerance=replace(tolerance, relative=tolerance.bfloat16_rtol))
    return criteria


def has_comparable_values(actual: Array, expected: Expected) -> bool:
    """Returns whether the values can be compared one by one, as float64 ones can with float32 ones."""
    is_one_complex = (actual.dtype.kind == "c") != (expected.values.dtype.kind == "c")
    return not (expected.has_dtype and is_one_complex) and not _type_failure(actual, replace(expected, has_dtype=False))


def _type_failure(actual: Array, expected: Expected) -> Failure | None:
    """Says what is wrong with the output's shape, dtype or kind of container."""
    wanted = expected.values
    if kind_of(actual) != kind_of(wanted):
        detail = f"got {kind_of(actual)}, expected {kind_of(wanted)}"
        return Failure(FailureKind.WRONG_SHAPE, detail, got=kind_of(actual))
    both_text = is_text(actual.dtype) and is_text(wanted.dtype)
    one_text = is_text(actual.dtype) != is_text(wanted.dtype)
    kind = FailureKind.WRONG_SHAPE
    if expected.has_shape and actual.shape != wanted.shape:
        detail = f"wrong shape: got {list(actual.shape)}, expected {list(wanted.shape)}"
    elif actual.size != wanted.size:
        detail = f"wrong size: got {actual.size:,} elements {list(actual.shape)}, expected {wanted.size:,}"
    elif one_text or (expected.has_dtype and actual.dtype != wanted.dtype and not both_text):
        kind, detail = FailureKind.WRONG_DTYPE, f"wrong dtype: got {describe(actual)}, expected {describe(wanted)}"
    else:
        return None
    return Failure(kind, detail, got=describe(actual), elements=max(actual.size, wanted.size) or None)


def _compare_containers(name: str, actual: Array, expected: Expected, criteria: Criteria) -> OutputResult:
    """Returns the result of the worst item under the container's name, with the failures of the other items."""
    if failure := _type_failure(actual, Expected(expected.values)):
        failure = replace(failure, tensor=name)
        return OutputResult(name, False, "equal", 0.0, "its type", message=failure.text, failure=failure)
    pairs = enumerate(zip(items_of(actual), items_of(expected.values), strict=True))
    results = [
        compare(f"{name}[{number}]", got, Expected(want, has_dtype=expected.has_dtype), criteria)
        for number, (got, want) in pairs
    ]
    worst = max(results, key=severity, default=OutputResult(name, True, "equal", 0.0, "its type"))
    others = [result.failure for result in results if result.failure and result is not worst]
    others += [failure for result in results for failure in result.more_failures]
    return replace(worst, name=name, more_failures=others)


def _initial_result(name: str, actual: Array, criteria: Criteria) -> OutputResult:
    shape = list(actual.shape)
    if tolerance := criteria.tolerance:
        rule = "elementwise" if tolerance.elementwise else "relative_max_diff"
        return OutputResult(name, False, rule, tolerance.relative, tolerance.source, tolerance.atol, shape=shape)
    if criteria.rules:
        return OutputResult(name, False, criteria.rules[0].key, criteria.rules[0].bound, criteria.source, shape=shape)
    return OutputResult(name, False, "equal", 0.0, "its dtype", shape=shape)


def _value_failure(name: str, aligned: Aligned, criteria: Criteria, result: OutputResult) -> Failure | None:
    """Says what is wrong with the values, and records the measurements in `result`.

    Every rule is asked, even after one has failed, so that an excuse for one fault cannot cover another.
    """
    kind, details, off_by = FailureKind.MISMATCH, [], dict[str, float]()
    wrong = np.zeros(aligned.got.size, bool)
    result.relative_max_diff = None if is_text(aligned.want.dtype) else 0.0
    if differences := Differences.between(aligned.got, aligned.want, criteria.tolerance):
        result.relative_max_diff = differences.relative_max_diff
        wrong = differences.rejected_by(criteria)
        if wrong.any():
            kind = FailureKind.NOT_FINITE if differences.misplaced.any() else kind
            result.mismatch = describe_mismatch(aligned.got, aligned.want, differences, wrong, criteria.tolerance)
            worst, headline = result.mismatch.worst[0], differences.headline(criteria.tolerance)
            details.append(f"{headline} at {worst.index}: got {worst.got}, expected {worst.expected}")
            off_by |= differences.sizes(wrong, criteria.tolerance)
    if criteria.rules and aligned.got.size:
        arguments = aligned.for_rules()
        for rule in criteria.rules:
            try:
                figure, fault = rule.measure(*arguments)
            except BadInput as error:
                raise BadInput(f"{name}: {error}") from None
            size = _finite(rule.error(figure))
            result.figures.append(Figure(rule.key, rule.bound, figure if np.isfinite(figure) else None, size))
            if fault:
                details.append(fault)
                off_by[rule.key] = size
                blamed, errors = rule.blame(*arguments)
                wrong = wrong | blamed.reshape(-1)
                result.figures[-1].mismatch = describe_rule_mismatch(
                    rule, errors, aligned.got, aligned.want, aligned.kept
                )
    if not details:
        return None
    off_by = {key: _finite(size) for key, size in off_by.items()}
    return Failure(kind, "; ".join(details), elements=int(wrong.sum()), off_by=off_by)


def _finite(error: float) -> float:
    return float(np.nan_to_num(error, nan=_LARGEST_ERROR, posinf=_LARGEST_ERROR, neginf=0))


def _matches_printed_digits(aligned: Aligned) -> bool:
    """Returns whether the text has just the digits that these floats print as: float32 prints 0.100000001 as 0.1."""
    actual, text_values = aligned.got, aligned.want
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
    passes_the_rules = result.failure and not any(figure.rule in result.failure.off_by for figure in result.figures)
    if result.mismatch.is_near and passes_the_rules and (passing := result.mismatch.passing_tolerance):
        remarks.append(f"{'tolerance' if result.atol is None else 'atol'} {passing:g} would pass")
    return remarks
