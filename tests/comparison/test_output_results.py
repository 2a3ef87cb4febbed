"""What the comparison records of an output, beside whether it passed."""

import ml_dtypes
import numpy as np
import pytest

from harness.comparison.compare import Expected, compare, has_no_finite_value, severity
from harness.comparison.rule import Rule
from harness.comparison.rules import Cosine, TopK
from harness.comparison.tolerance import Criteria, Tolerance
from harness.errors import BadInput
from harness.results import Failure, Figure, OutputResult
from harness.tensors.containers import NOTHING, sequence_of

# The comparison handles overflows and NaN itself, and must not fill an engine's log with numpy's warnings.
pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = np.nan, np.inf
RELATIVE, ELEMENTWISE = Criteria(Tolerance(0.125, source="here")), Criteria(Tolerance(0.125, 0.5, "there"))
EXACT, COSINE = Criteria(Tolerance(0)), Criteria(None, (Cosine(0.5),), "a file")


def check(actual, expected, criteria=RELATIVE, dtype=np.float32, mask=None):
    return compare("y", np.array(actual, dtype), Expected(np.array(expected, dtype)), criteria, mask)


def items(*values):
    return sequence_of([value if isinstance(value, np.ndarray) else np.float32(value) for value in values])


def test_a_result_names_what_it_was_held_to():
    facts = {"relative_max_diff": 0.0, "shape": [2]}
    assert check([1, 0], [1, 0]) == OutputResult("y", True, "relative_max_diff", 0.125, "here", **facts)
    assert check([1, 0], [1, 0], ELEMENTWISE) == OutputResult("y", True, "elementwise", 0.125, "there", 0.5, **facts)
    assert check([1, 0], [1, 0], dtype=bool) == OutputResult("y", True, "equal", 0, "its dtype", **facts)
    by_cosine = OutputResult("y", True, "cosine", 0.5, "a file", figures=[Figure("cosine", 0.5, 1, 0)], **facts)
    assert check([1, 0], [1, 0], COSINE) == by_cosine
    assert check([1, 0], [1, 0], Criteria(None, (TopK(1),))).figures == [Figure("top_k", 1, 1, 0)]
    assert check(["a"], ["a"], dtype=object).relative_max_diff is None
    assert severity(check(["a"], ["a"], dtype=object)) == (False, 0)


@pytest.mark.parametrize(
    ("actual", "expected", "criteria", "kind", "off_by", "message"),
    [
        ([0.5, 0.25], [0.5, 0.5], RELATIVE, "mismatch", {"diff": 0.5}, "relative max diff 0.5 over 0.125 at [1]"),
        ([0, 0.5], [0, 0], RELATIVE, "mismatch", {"diff": 0.5}, "expected all zeros, max diff 0.5 over 1e-06 at"),
        ([8, NAN], [8, 1], RELATIVE, "not finite", {"diff": 0}, "y: NaN or infinity out of place at [1]"),
        ([8, NAN], [8, 1], ELEMENTWISE, "not finite", {"diff": 0, "elementwise": 0}, "y: NaN or infinity"),
        (
            [9.5, 2],
            [8, 0],
            ELEMENTWISE,
            "mismatch",
            {"diff": 0.25, "elementwise": 4},
            "y: outside rtol 0.125, atol 0.5 at",
        ),
        ([8, 1], [8, 0], Criteria(Tolerance(0.1, 0)), "mismatch", {"diff": 0.125, "elementwise": 0}, "atol 0 at [1]"),
        ([8, 6.9999], [8, 8], RELATIVE, "mismatch", {"diff": 0.1250125}, "diff 0.1250124999"),
        ([8, 6.93], [8, 8], RELATIVE, "mismatch", {"diff": 0.13375}, "diff 0.134 over"),
        ([1e300, 1e-300], [0, 1e-300], RELATIVE, "mismatch", {"diff": 1e300}, "diff inf over"),
        ([-1e308, INF], [1e308, INF], RELATIVE, "mismatch", {"diff": 1e300}, "diff inf over"),
    ],
)
def test_a_failure_has_its_size(actual, expected, criteria, kind, off_by, message):
    result = check(actual, expected, criteria, np.float64)
    assert (result.failure.kind, result.failure.elements) == (kind, 1)
    assert result.failure.off_by == pytest.approx(off_by)
    assert message in result.message


def test_an_error_just_at_the_bound_passes():
    assert check([9.5, 0.5], [8, 0], ELEMENTWISE).passed
    assert check([1e-6], [0], dtype=np.float64).passed
    assert not check([0.0011], [0.001], Criteria(Tolerance(0.01))).passed
    assert not check([INF, 0.0011], [INF, 0.001], Criteria(Tolerance(0.01))).passed
    assert check([1e-3], [1e-4], Criteria(Tolerance(0.01, least_scale=0.1))).relative_max_diff == pytest.approx(0.009)
    assert check([1, 0.25], [1, 0.5], COSINE).relative_max_diff == 0.25
    assert check([0.5, 0.25], [0.5, 0.5], COSINE).relative_max_diff == 0.5


def test_what_must_be_equal_has_a_size_too():
    assert (
        check([4, 1], [4, 2], dtype=np.int64).message == "y: not equal at [1]: got 1, expected 2; 1 of 2 elements off"
    )
    assert check(["a"], ["b"], dtype=object).failure.off_by == {"diff": 1}


def test_complex_numbers_count_whole():
    assert not check([1 + 1j], [1 + 2j], dtype=np.complex64).passed
    assert not check([[1, 1j]], [[1, -1j]], COSINE, np.complex64).passed


def test_a_signalling_nan_is_a_nan():
    values = np.uint32([0x7F800001, 0]).view(np.float32)
    assert compare("y", values, Expected(values), RELATIVE).passed


def test_dtypes_that_differ_are_compared_without_loss():
    def passes(actual, expected):
        return compare("y", actual, Expected(expected, has_dtype=False), EXACT).passed

    assert not passes(np.int64([2**62 + 1]), np.uint64([2**62]))
    assert not passes(np.uint64([2**62 + 1]), np.int64([2**62]))
    assert not passes(np.int8([1]), np.float64([1.5]))
    assert passes(np.array([1.5], ml_dtypes.bfloat16), np.array([1.5], ml_dtypes.float8_e4m3fn))
    assert passes(np.array(["a"]), np.array(["a"], object))


@pytest.mark.parametrize(
    ("actual", "expected", "kind", "got", "elements", "detail"),
    [
        (np.ones((1, 2)), np.ones(2), "wrong shape", "float64[1, 2]", 2, "wrong shape: got [1, 2], expected [2]"),
        (np.ones(0), np.ones(2), "wrong shape", "float64[0]", 2, "wrong shape: got [0], expected [2]"),
        (np.ones(0), np.ones((0, 1)), "wrong shape", "float64[0]", None, "wrong shape: got [0], expected [0, 1]"),
        (np.ones(1), np.int8([1]), "wrong dtype", "float64[1]", 1, "wrong dtype: got float64[1], expected int8[1]"),
        (items([1]), np.ones(1), "wrong shape", "a sequence of 1", None, "got a sequence of 1, expected a tensor"),
        (np.ones(1), NOTHING, "wrong shape", "a tensor", None, "got a tensor, expected an empty optional"),
    ],
)
def test_a_wrong_form(actual, expected, kind, got, elements, detail):
    result = compare("y", actual, Expected(expected), RELATIVE)
    assert result.failure == Failure(kind, detail, "y", got=got, elements=elements)
    assert (result.name, result.passed, result.message) == ("y", False, f"y: {detail}")


def test_text_and_numbers_never_match():
    numbers, text = np.ones(1), np.array(["1.0"], object)
    for actual, expected in ((numbers, text), (text, numbers)):
        assert compare("y", actual, Expected(expected, has_dtype=False), RELATIVE).failure.kind == "wrong dtype"
    assert compare("y", text.astype(str), Expected(text), RELATIVE).passed


def test_a_sequence_has_the_result_of_its_worst_item_and_the_failures_of_all():
    expected = Expected(items([8], [8], [8], [8], items([8], [8])))
    result = compare("y", items([8], [6], [1], [NAN], items([5], [2])), expected, RELATIVE)
    assert (result.name, result.passed, result.failure.tensor, result.tolerance) == ("y", False, "y[2]", 0.125)
    assert [failure.tensor for failure in result.more_failures] == ["y[1]", "y[3]", "y[4][1]", "y[4][0]"]
    for empty in (items(), NOTHING):
        assert compare("y", empty, Expected(empty), RELATIVE) == OutputResult("y", True, "equal", 0, "its type")
    wrong = compare("y", items(), expected, RELATIVE)
    assert (wrong.rule, wrong.tolerance, wrong.tolerance_source) == ("equal", 0, "its type")


def test_text_of_no_known_dtype_is_read_as_the_engines():
    def result(actual, expected, criteria=EXACT, mask=None):
        return compare("y", actual, Expected(np.float64(expected), False, False, is_untyped=True), criteria, mask)

    printed = result(np.float32([0.1, NAN]), [0.1, NAN])
    assert (printed.name, printed.passed, printed.rule) == ("y", True, "relative_max_diff")
    assert result(np.float16([0.1, 7]), [0.1, 0], mask=np.array([1, 0])).passed
    assert not result(np.float32([0.1]), [0.1000000001]).passed
    assert not result(np.float32([0.1]), [0.2]).passed
    assert not result(np.float32([INF]), [1e300]).passed
    assert not result(np.int64([1]), [1.01], RELATIVE).passed
    assert compare("y", np.int64([100]), Expected(np.float32([101]), has_dtype=False), RELATIVE).passed


def test_bfloat16_may_have_a_wider_tolerance():
    criteria = Criteria(Tolerance(1e-3, 0, bfloat16_rtol=2**-6), (Cosine(0.5),))
    result = check([129, 1], [128, 1], criteria, ml_dtypes.bfloat16)
    assert (result.passed, result.tolerance, len(result.figures)) == (True, 2**-6, 1)
    assert not check([129, 1], [128, 1], criteria).passed


def test_a_mask_keeps_the_dtype_and_the_shape():
    mask = np.array([1, 0])
    assert check([[True], [True]], [[True], [False]], dtype=bool, mask=mask).passed
    assert "got False, expected True" in check([False, True], [True, False], dtype=bool, mask=mask).message
    assert compare("y", np.float32([[1], [2]]), Expected(np.float32([1, 9]), has_shape=False), RELATIVE, mask).passed
    with pytest.raises(BadInput, match="the mask of y is"):
        check([1, 1], [1, 1], mask=0 * mask)


@pytest.mark.parametrize(
    ("values", "has_none"),
    [
        ([NAN, INF], True),
        ([NAN, 1], False),
        ([1, NAN], False),
        ([], False),
        (np.array(["a"]), False),
        (items([NAN]), False),
    ],
)
def test_whether_no_value_is_finite(values, has_none):
    assert has_no_finite_value(np.asarray(values)) is has_none


@pytest.mark.parametrize(
    ("actual", "expected", "criteria", "passing", "advice"),
    [
        ([8, 5], [8, 8], RELATIVE, 0.38, "; tolerance 0.38 would pass"),
        ([8, 4.9], [8, 8], RELATIVE, 0.39, ""),
        ([10, 8], [10, 10], RELATIVE, 0.21, "; tolerance 0.21 would pass"),
        ([100, 71], [100, 100], RELATIVE, 0.3, "; tolerance 0.3 would pass"),
        ([8, 0.04], [8, 8], RELATIVE, 0.995, ""),
        ([8, 0], [8, 8], RELATIVE, None, ""),
        ([8, -4], [8, 8], RELATIVE, None, ""),
        ([12.5, INF], [8, INF], ELEMENTWISE, 3.6, "; atol 3.6 would pass"),
        ([12.6, 0], [8, 0], ELEMENTWISE, 3.7, ""),
        ([80, 2], [80, 0], ELEMENTWISE, 2.1, ""),
        ([7, 8], [8.5, 8], Criteria(Tolerance(0.125), (TopK(1),)), 0.18, ""),
    ],
)
def test_the_tolerance_that_would_pass(actual, expected, criteria, passing, advice):
    result = check(actual, expected, criteria, np.float64)
    assert result.mismatch.passing_tolerance == pytest.approx(passing)
    assert result.message.endswith(f"1 of 2 elements off{advice}")


def test_the_failures_of_several_rules_are_listed():
    message = check([[1, 0], [1, 1]], [[0, 1], [1, 1]], Criteria(None, (Cosine(0.5), TopK(1)))).message
    assert message == (
        "y: cosine 0 under 0.5 at [0]; 1 of 2 vectors off; the top 1 at [0] are [0], expected [1]; 1 of 2 vectors off"
    )


def test_a_cosine_is_shown_with_the_digits_that_tell_it_from_its_bound():
    assert "cosine 0.707107 under" in check([1, 1], [1, 0], Criteria(None, (Cosine(0.9),))).message
    assert "cosine 0.99999999" in check([1, 1e-4], [1, 0], Criteria(None, (Cosine(1),))).message


def test_a_cosine_neither_overflows_nor_counts_what_is_not_finite():
    def cosine(actual, expected):
        return check(actual, expected, COSINE, np.float64).figures[0].value

    assert cosine([[3e200, 4e200], [3e-200, 4e-200]], [[4, 3], [4, 3]]) == pytest.approx(0.96)
    assert cosine([3, INF, 4], [4, INF, 3]) == pytest.approx(0.96)
    assert check([[1, 2], [1, 0]], [[1, 2], [0, 1]], Criteria(None, (Cosine(1),))).failure.elements == 2


def test_top_k_goes_by_each_vector_alone():
    top_2, mask = Criteria(None, (TopK(2),)), np.array([[1, 1, 1], [1, 1, 0]])
    assert check([[1, 2, 3], [0, 0, 9]], [[1, 2, 3], [1, 2, 0]], top_2, mask=mask).passed
    assert check([[5, 5, 1], [1, 2, 3]], [[9, 8, 1], [1, 2, 3]], top_2).passed
    assert check([[5, 5, 5], [1, 2, 3]], [[9, 8, 8], [1, 2, 3]], top_2).failure.elements == 3
    assert check([-2, -1, 9], [-1, -2, 9], Criteria(None, (TopK(1),)), mask=mask[1]).failure.elements == 2


class Undefined(Rule):
    key = "undefined"

    def measure(self, got, expected, kept):
        return self.bound, "it is wrong" if kept.any() else None


@pytest.mark.parametrize(("figure", "error"), [(NAN, 1e300), (INF, 1e300), (-INF, 0)])
def test_a_figure_that_is_no_number_still_fits_in_json(figure, error):
    result = check([1, 2], [1, 2], Criteria(None, (Undefined(figure),)), mask=np.array([1, 0]))
    assert (result.figures[0].value, result.figures[0].error, result.failure.elements) == (None, error, 1)


def test_an_infinity_in_its_place_leaves_the_scale_to_the_finite_values():
    assert check([INF, 8.5], [INF, 8]).relative_max_diff == 0.0625


def test_a_container_in_place_of_a_tensor_is_wrong_by_its_type():
    assert compare("y", items([1]), Expected(np.ones(1)), RELATIVE).tolerance_source == "its type"


def test_rounding_never_takes_a_cosine_over_1():
    vectors = np.random.default_rng(0).normal(size=(200, 5))
    assert max(check(3.3 * vector, vector, COSINE, np.float64).figures[0].value for vector in vectors) == 1


def test_of_equal_scores_the_first_are_named():
    result = check(np.tile([1, 2], 500), np.arange(1000), Criteria(None, (TopK(3),)))
    assert "are [1, 3, 5] after a tie, expected [999, 998, 997]" in result.message


def test_the_values_behind_a_wrong_dtype_are_named_and_masked_like_any_others():
    actual, expected = np.float64([1, 9]), Expected(np.float32([1, 1]))
    assert [failure.tensor for failure in compare("y", actual, expected, RELATIVE).more_failures] == ["y"]
    assert not compare("y", actual, expected, RELATIVE, np.array([1, 0])).more_failures


@pytest.mark.parametrize(
    ("actual", "expected", "words", "shown"),
    [
        ([5, 5] + [0] * 10, [5, 1] + [0] * 10, "at [] are [1] after a tie, expected [0]", [[0], [1]]),
        ([[2, 1, 0], [9, 0, 0]], [[1, 2, 0], [0, 0, 9]], "at [1] are [0], expected [2]", [[1, 0], [1, 2]]),
        ([[1, 0], [0, 0]], [[1, 0], [3, 3]], "at [1] is all zeros on one side only", [[1, 0], [1, 1]]),
    ],
)
def test_the_message_and_the_table_of_top_k_show_the_same_fault(actual, expected, words, shown):
    result = check(actual, expected, Criteria(None, (TopK(1),)))
    assert words in result.message
    assert [element.index for element in result.figures[0].mismatch.worst[:2]] == shown
