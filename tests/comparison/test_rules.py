import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from harness.comparison.compare import Expected, compare, severity
from harness.comparison.rule import Rule
from harness.comparison.rules import Cosine, TopK
from harness.comparison.symptoms import has_worsened
from harness.comparison.tolerance import Criteria, Policy, Tolerance
from harness.errors import BadInput

NAN = np.nan
rows = arrays(np.float32, (3, 4), elements=st.integers(-3, 3))


def check(rule, actual, expected, mask=None):
    return compare("y", np.float32(actual), Expected(np.float32(expected)), Criteria(None, (rule,)), mask)


@pytest.mark.parametrize(
    ("rule", "actual", "expected", "passes"),
    [
        (Cosine(0.99), [[2, 4], [0, 0]], [[1, 2], [0, 0]], True),
        (Cosine(0.99), [[100, 200], [2, 1]], [[100, 200], [1, 2]], False),
        (Cosine(0.1), [0, 0], [1, 2], False),
        (Cosine(0.1), [1e-30, 0], [0, 0], False),
        (Cosine(0.99), [3e38, 3e38], [1e-40, 1e-40], True),
        (Cosine(0.1), [1, NAN], [1, 2], False),
        (Cosine(0.1), [[1, 2]], [1, 2], False),
        (Cosine(1), [0.1, 0.7], [0.1, 0.7], True),
        (TopK(2), [9, 8, 1], [8, 9, 1], True),
        (TopK(1), [9, 8, 1], [8, 9, 1], False),
        (TopK(1), [1, 9, 1], [5, 5, 1], True),
        (TopK(1), [7, 7, 7], [9, 1, 1], False),
        (TopK(2), [0, 5, 5], [9, 5, 5], False),
        (TopK(1), [[0, 0], [1, 2]], [[4, 4], [1, 2]], False),
        (Cosine(0.99), [[[[1]], [[2]]]], [[[[2]], [[1]]]], False),
        (Cosine(0.99), [[[[2]], [[4]]]], [[[[1]], [[2]]]], True),
        (TopK(1), [[[1], [2]]], [[[2], [1]]], False),
        (TopK(1), [[[1], [9]]], [[[1], [2]]], True),
        (TopK(1), np.zeros((0, 5)), np.zeros((0, 5)), True),
        (Cosine(0.99), np.zeros((0, 1)), np.zeros((0, 1)), True),
        (TopK(1), [9, NAN, 1], [9, 2, 1], False),
    ],
)
def test_edges(rule, actual, expected, passes):
    assert check(rule, actual, expected).passed is passes


@given(rows, rows, st.integers(1, 3))
def test_top_k_passes_only_where_any_way_of_picking_gives_the_expected_values(actual, expected, k):
    assume(np.ptp(expected, -1).any())
    assert check(TopK(k), expected, expected).passed
    if check(TopK(k), actual, expected).passed:
        for tie_break in (np.arange(4), -np.arange(4)):
            picked = np.take_along_axis(expected, np.argsort(actual + tie_break / 100)[:, -k:], -1)
            np.testing.assert_array_equal(np.sort(picked), np.sort(expected)[:, -k:])


@given(rows, rows, arrays(bool, 3))
def test_a_mask_is_the_same_as_leaving_those_rows_out(actual, expected, mask):
    assume(np.ptp(expected[mask], -1).any())
    actual[~mask] = NAN
    for rule in (Cosine(0.5), TopK(2)):
        assert check(rule, actual, expected, mask).passed == check(rule, actual[mask], expected[mask]).passed


@pytest.mark.parametrize(
    ("rule", "expected", "mask", "cause"),
    [
        (Cosine(0.99), [[1], [2], [3]], None, r"y: cosine would check nothing, as \[3, 1\] has one value for each"),
        (Cosine(0.99), [[[1]], [[2]]], None, "one value for each"),
        (Cosine(0.99), 1, None, "one value for each"),
        (Cosine(0.99), [[1, NAN], [np.inf, 2]], None, "only signs"),
        (Cosine(0.99), [[1, 2], [3, 4]], [[1, 0], [0, 1]], "^y: cosine would check only signs, as no vector has two"),
        (TopK(1), [[1], [2]], None, "one value for each"),
        (TopK(2), [1, 2], None, "whole last axis"),
        (TopK(1), [[4, 4], [5, 5]], None, "all equal"),
        (TopK(1), [[4, 4], [1, 2]], [1, 0], "all equal"),
        (TopK(1), [4, 4, 1], [1, 1, 0], "all equal"),
        (TopK(2), [[4, 4, 4], [1, 2, 3]], [[1, 1, 1], [1, 1, 0]], "all equal"),
        (Cosine(0.99), [[NAN, NAN], [1, 2]], [1, 0], "only NaN"),
        (Cosine(0.99), [[1, 2], [1, 2]], [0, 0], "all zeros"),
        (Cosine(0.99), [[1, 2], [1, 2]], [1, 1, 1], "not the first of"),
    ],
)
def test_a_rule_that_would_check_nothing_is_refused(rule, expected, mask, cause):
    with pytest.raises(BadInput, match=cause):
        check(rule, expected, expected, mask and np.array(mask))


@pytest.mark.parametrize(("kind", "bound"), [(Cosine, 0), (Cosine, 1.01), (TopK, 0), (TopK, 1.5)])
def test_useless_bounds_are_refused(kind, bound):
    with pytest.raises(ValueError, match=kind.key):
        kind(bound)


def test_an_output_with_no_rows_needs_nothing_of_its_mask():
    assert check(TopK(1), np.zeros((0, 5)), np.zeros((0, 5)), np.zeros(0)).passed


def test_every_rule_is_measured_even_after_another_has_failed():
    criteria = Criteria(Tolerance(0.01), (Cosine(0.99), TopK(1)))
    actual, expected = np.float32([[NAN, 4], [4, 3], [3, 4]]), np.float32([[3, 4], [3, 4], [3, 4]])
    result = compare("y", actual, Expected(expected), criteria)
    assert (result.failure.kind, result.failure.elements) == ("not finite", 3)
    assert result.failure.off_by == pytest.approx({"diff": 0.25, "cosine": 0.04, "top_k": 1 / 3})
    assert [figure.value for figure in result.figures] == pytest.approx([0.96, 2 / 3])
    assert "cosine 0.96 under 0.99 at [1]; 1 of 3 vectors off" in result.message
    assert "the top 1 at [1] are [0], expected [1]; 1 of 3 vectors off" in result.message


class Psnr(Rule):
    key, higher_is_better = "psnr", True

    def measure(self, got, expected, kept):
        figure = float(-10 * np.log10(((got - expected)[kept] ** 2).mean()))
        return figure, None if figure >= self.bound else "too noisy"


class Share(Psnr):
    def measure(self, got, expected, kept):
        return float((got == expected)[kept].mean()), None


class MeanError(Rule):
    key = "mean_error"

    def measure(self, got, expected, kept):
        return float(abs(got - expected)[kept].mean()), None


@pytest.mark.parametrize("rule", [Psnr(30), Share(1), Share(0.5), MeanError(0.5), Cosine(0.5), TopK(1)])
def test_a_rule_says_itself_which_figure_is_the_better(rule):
    expected = [[1, 2], [1, 2]]
    good, bad = (check(rule, actual, expected) for actual in ([[1, 2], [1, 2.001]], [[1.3, 1.1], [1, 2.1]]))
    assert severity(bad) > severity(good)
    assert has_worsened(good.accuracy, bad.accuracy)
    assert not has_worsened(bad.accuracy, good.accuracy)


def test_a_figure_with_no_ceiling_still_gives_a_finite_error():
    assert check(Psnr(30), [1, 0.1], [1, 0]).failure.off_by == pytest.approx({"psnr": 30 / 23.0103})
    assert (Psnr(1.5).error(3), Psnr(30).error(0.5), Psnr(30).error(0)) == (0.5, 60, np.inf)
    failure = check(Psnr(30), [9, 9], [1, 0]).failure
    assert (failure.elements, failure.off_by) == (2, {"psnr": 1e300})


def test_a_tolerance_for_one_output_keeps_the_cases_rules_and_its_own_rule_wins():
    policy = Policy(Criteria(Tolerance(1e-4), (TopK(1), Cosine(0.9))))
    assert policy.criteria_for(Criteria(Tolerance(0.1))).rules == (TopK(1), Cosine(0.9))
    own = policy.criteria_for(Criteria(None, (Cosine(0.5),)))
    assert (own.tolerance, own.rules) == (None, (Cosine(0.5), TopK(1)))


def mismatch_of(rule, actual, expected, mask=None):
    return check(rule, actual, expected, mask).figures[0].mismatch


def values_in(mismatch):
    return [(element.index, element.got, element.expected) for element in mismatch.worst]


@pytest.mark.parametrize("rule", [Cosine(0.999), TopK(1)])
def test_a_failing_rule_shows_its_worst_vector_and_maps_the_others(rule):
    expected = np.tile(np.float32([1, 8, 9]), (2, 4, 1))
    expected[1, 2] = 1, 2, 9
    actual = expected.copy()
    actual[1, 1:] = [1, 9, 8], [1, 9, 2], [-90, 0, -90]
    result = check(rule, actual, expected, np.array([[1, 1, 1, 1], [1, 1, 1, 0]]))
    mismatch = result.figures[0].mismatch
    assert (mismatch.off, mismatch.vector, mismatch.region, mismatch.map_axes) == (2, [1, 2], "[1, 1:3]", [0, 1])
    assert values_in(mismatch) == [([1, 2, 1], "9.0", "2.0"), ([1, 2, 2], "2.0", "9.0"), ([1, 2, 0], "1.0", "1.0")]
    assert mismatch.error_map in (["0000", "0190"], ["0000", "0290"])
    assert (result.mismatch, result.accuracy.rule, result.failure.elements) == (None, rule.key, 6)
    assert mismatch_of(rule, expected, expected) is None


def test_in_a_long_vector_each_rule_shows_the_values_that_break_it():
    expected = np.arange(20.0).reshape(1, 20, 1, 1)
    actual = 100 * expected
    actual[0, 3] = 1850
    by_rank, by_angle = (mismatch_of(rule, actual, expected) for rule in (TopK(2), Cosine(0.999)))
    assert [index[1] for index, *_ in values_in(by_rank)] == [3, 18, 19]
    assert (by_rank.off, by_rank.map_axes, by_rank.error_map) == (1, [1], ["0009" + "0" * 14 + "94"])
    assert values_in(by_angle)[0] == ([0, 3, 0, 0], "1850.0", "3.0")
    actual[0, 3], actual[0, 5] = 300, 0
    assert values_in(mismatch_of(Cosine(0.999), actual, expected))[0][0] == [0, 5, 0, 0]


def test_a_rule_that_only_measures_shows_the_largest_differences():
    mismatch = mismatch_of(Psnr(30), [[1, 5], [4, 4], [9, 9]], [[1, 2], [3, 4], [0, 0]], np.array([1, 1, 0]))
    assert values_in(mismatch)[:2] == [([0, 1], "5.0", "2.0"), ([1, 0], "4.0", "3.0")]
    assert (len(mismatch.worst), mismatch.error_map) == (4, ["09", "30", "00"])
    assert values_in(mismatch_of(Psnr(30), 2, 1)) == [([], "2.0", "1.0")]


@pytest.mark.filterwarnings("error")
@given(*[arrays(np.float32, (2, 10), elements=st.sampled_from([0, 1, -2, 2.0**127, NAN, np.inf, -np.inf]))] * 2)
def test_special_values_leave_a_table_and_a_map(actual, expected):
    assume((np.isfinite(expected).sum(-1) > 1).all() and len(set(expected[0, np.isfinite(expected[0])])) > 1)
    for rule in (Cosine(0.9), TopK(2)):
        result = check(rule, actual, expected)
        mismatch = result.figures[0].mismatch
        assert bool(mismatch) == bool(result.failure and rule.key in result.failure.off_by)
        assert not mismatch or (mismatch.worst and "".join(mismatch.error_map).strip("0"))
