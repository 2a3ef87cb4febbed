"""Checks, element by element, that a wrong output is just as wrong on the baseline."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.comparison.compare import Aligned, Expected, clamped, criteria_for_dtype, has_comparable_values
from harness.comparison.differences import BLOCK_ELEMENTS, Differences, distances
from harness.comparison.mismatch import value_text
from harness.comparison.rule import Rule, index_of
from harness.comparison.tolerance import Criteria, Tolerance
from harness.tensors.containers import is_container, items_of, kind_of
from harness.tensors.signature import Array, describe

# A target agrees with the baseline at an element if they differ by at most this fraction of the baseline's error there.
AGREEMENT_FRACTION = 0.1
# Runs of the baseline that differ by less than this fraction of their error differ only by rounding.
_NOISE = 1e-3
_ROUNDING = Tolerance(1e-5)  # stands in where a case has only other rules
_ELEMENTWISE_ROUNDING = Tolerance(1e-5, atol=1e-7)  # so that a large value cannot hide a small one


def new_error(
    name: str, actual: Array, expected: Expected | None, criteria: Criteria, mask: Array | None, runs: Sequence[Array]
) -> str | None:
    """Describes what is wrong in `actual` and not on the baseline. Returns None if the baseline shares it all.

    `runs` has the baseline's output from each of its runs. Where they differ from each other, as with uninitialised
    memory, it is enough that the element is wrong there. Without `expected`, every element counts as wrong.
    """
    if not runs:
        return f"{name} is wrong, and the baseline gives none"
    alike = [run for run in runs if _type_text(run) == _type_text(actual)]
    if not alike:
        return f"{name} is {_type_text(actual)}, and {_type_text(runs[0])} on the baseline"
    if expected and not has_comparable_values(actual, expected):
        expected = None
    if is_container(actual):
        for number, item in enumerate(items_of(actual)):
            wanted = Expected(items_of(expected.values)[number], has_dtype=expected.has_dtype) if expected else None
            theirs = [items_of(run)[number] for run in alike]
            if error := new_error(f"{name}[{number}]", item, wanted, criteria, None, theirs):
                return error
        return None
    if expected is None:  # with nothing else to go by, the baseline's first run takes its place
        # A rule or a mask may not fit the wrong shape, and the tolerance alone would allow more than they do.
        if not criteria.tolerance or criteria.rules or mask is not None:
            criteria = replace(criteria, tolerance=_ELEMENTWISE_ROUNDING, rules=())
        expected, mask = Expected(alike[0]), None
    new = _new_elements(name, actual, expected, criteria_for_dtype(criteria, actual, expected), mask, alike)
    if not new.any():
        return None
    first = int(new.argmax())
    got, before = (value_text(clamped(values, expected.clamp).flat[first]) for values in (actual, alike[0]))
    more = f", and so for {new.sum() - 1:,} more" if new.sum() > 1 else ""
    return f"{name} at {index_of(first, actual)} is {got}, and {before} on the baseline{more}"


def _type_text(values: Array) -> str:
    return kind_of(values) if is_container(values) else describe(values)


def _new_elements(
    name: str, actual: Array, expected: Expected, criteria: Criteria, mask: Array | None, runs: Sequence[Array]
) -> Array:
    """Marks, in a flat array, the elements that some check rejects and that the baseline does not share."""
    ours, *theirs = (Aligned.of(name, values, expected, mask) for values in (actual, *runs))
    differences = Differences.between(ours.got, ours.want, criteria.tolerance)
    if differences is None:
        return np.zeros(actual.size, bool)
    new = differences.rejected_by(criteria) & ~_shared_before_any_rule(ours, theirs, differences, criteria)
    for rule in criteria.rules:
        new |= _new_under_rule(rule, ours, theirs, _shared(ours, theirs, differences.allowance(_ROUNDING)))
    return new


def _shared_before_any_rule(
    ours: Aligned, theirs: Sequence[Aligned], differences: Differences, criteria: Criteria
) -> Array:
    if criteria.tolerance:
        return _shared(ours, theirs, differences.allowance(criteria.tolerance))
    if criteria.rules:  # only NaN and infinities are then checked one by one
        return _shared(ours, theirs, differences.allowance(_ROUNDING)) & _is_wrong_in_a_run(theirs, criteria.rules)
    return _shared(ours, theirs, allowance=0.0, fraction=0.0)  # it must be equal


def _is_wrong_in_a_run(runs: Sequence[Aligned], rules: Sequence[Rule]) -> Array:
    marks = [np.isinf(distances(run.got.reshape(-1), run.want.reshape(-1))) for run in runs]
    marks += [rule.wrong_elements(*run.for_rules()).reshape(-1) for run in runs for rule in rules]
    return np.logical_or.reduce(marks)


def _new_under_rule(rule: Rule, ours: Aligned, theirs: Sequence[Aligned], has_same_values: Array) -> Array:
    """Marks what breaks the rule on our side alone.

    Two sides agree where each passes against the other, or where both fail with the same values.
    """
    got, want, kept = ours.for_rules()
    new = rule.wrong_elements(got, want, kept)
    for run in theirs:
        before = run.for_rules()[0]
        new = new & (rule.wrong_elements(got, before, kept) | rule.wrong_elements(before, got, kept))
        new &= ~(has_same_values.reshape(new.shape) & rule.wrong_elements(before, want, kept))
    return new.reshape(-1)


def _shared(
    ours: Aligned, theirs: Sequence[Aligned], allowance: Array | float, fraction: float = AGREEMENT_FRACTION
) -> Array:
    """Marks the elements at which ours agree with a run of the baseline, or at which its runs differ."""
    got, want, allowances = ours.got.reshape(-1), ours.want.reshape(-1), np.broadcast_to(allowance, ours.got.size)
    runs = [run.got.reshape(-1) for run in theirs]
    shared = np.zeros(got.size, bool)
    for start in range(0, got.size, BLOCK_ELEMENTS):
        block = slice(start, start + BLOCK_ELEMENTS)
        allowed = allowances[block]
        for run in runs:
            # An infinite error would make room for any value.
            error = np.nan_to_num(distances(run[block], want[block]), posinf=0)
            shared[block] |= distances(got[block], run[block]) <= np.maximum(allowed, fraction * error)
            # Two runs that are each within the tolerance may be twice that apart. Any further, and one is wrong.
            shared[block] |= distances(run[block], runs[0][block]) > np.maximum(2 * allowed, _NOISE * error)
    return shared
