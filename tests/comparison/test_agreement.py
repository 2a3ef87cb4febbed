"""Whether a wrong output is just as wrong on the baseline."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from harness.comparison.agreement import new_error
from harness.comparison.compare import Expected, compare
from harness.comparison.differences import BLOCK_ELEMENTS
from harness.comparison.mismatch import content_digest
from harness.comparison.rules import Cosine, TopK
from harness.comparison.tolerance import Criteria, Tolerance
from harness.tensors.containers import NOTHING, sequence_of

NAN, INF = np.nan, np.inf
RELATIVE, ELEMENTWISE = Criteria(Tolerance(0.01)), Criteria(Tolerance(0.01, 0))
COSINE, TOP = Criteria(None, (Cosine(0.99),)), Criteria(None, (TopK(1),))
BOTH = Criteria(Tolerance(0.05), (TopK(1),))
ROWS = [[1, 2], [2, 1]]


def error_of(criteria, expected, actual, *runs, dtype=np.float32, mask=None):
    actual, expected, *runs = (np.array(values, dtype) for values in (actual, expected, *runs))
    return new_error("y", actual, Expected(expected), criteria, mask, runs)


@pytest.mark.parametrize(
    ("criteria", "expected", "actual", "runs", "is_shared"),
    [
        # Within the tolerance of each other, which is 1 here, or a tenth of the baseline's error.
        (RELATIVE, [100, 0], [100, 3], [[100, 2]], True),
        (RELATIVE, [100, 0], [100, 3.1], [[100, 2]], False),
        (RELATIVE, [100, 0], [100, 1.5], [[100, 0.9]], True),
        (RELATIVE, [100, 0], [100, 55], [[100, 50]], True),
        (RELATIVE, [100, 0], [100, 55.5], [[100, 50]], False),
        (RELATIVE, [100, 0], [100, 10], [[100, 50]], False),
        (RELATIVE, [100, 0], [150, 0], [[100, 50]], False),
        (RELATIVE, [100, 0], [100, 0], [[100, 50]], True),
        (RELATIVE, [100, 0], [100, 50], [[7, 50]], True),
        (RELATIVE, [0, 0], [0, 2.5e-6], [[0, 2e-6]], True),
        (RELATIVE, [0, 0], [0, 4e-6], [[0, 2e-6]], False),
        (ELEMENTWISE, [100, 1], [100, 1.025], [[100, 1.02]], True),
        (ELEMENTWISE, [100, 1], [100, 1.5], [[100, 1.02]], False),
        # NaN and infinities
        (RELATIVE, [100, 0], [100, NAN], [[100, NAN]], True),
        (RELATIVE, [100, 0], [100, 50], [[100, INF]], False),
        (RELATIVE, [100, 0], [100, -INF], [[100, INF]], False),
        (RELATIVE, [100, NAN], [100, 50], [[100, 5]], False),
        (RELATIVE, [100, 0], [50, NAN], [[100, NAN]], False),
        # A baseline that differs from itself, and one that only rounds otherwise.
        (RELATIVE, [100, 0], [100, NAN], [[100, 50], [100, 70]], True),
        (RELATIVE, [100, 0], [100, 999], [[100, 0], [100, 2.5]], True),
        (RELATIVE, [100, 0], [999, 999], [[100, 50], [100, 70]], False),
        (RELATIVE, [100, 0], [100, 999], [[100, -1], [100, 1]], False),
        (RELATIVE, [100, 0], [100, 999], [[100, 1e6], [100, 1e6 + 900]], False),
        (RELATIVE, [100, 0], [100, 999], [[100, 1e6], [100, 1e6 + 1100]], True),
        (RELATIVE, [100, 0], [100, 1.2], [[100, 2], [100, 3.5]], True),
        # Rules
        (COSINE, ROWS, [[1, 2], [-4, 2]], [[[1, 2], [-2, 1.1]]], True),
        (COSINE, ROWS, [[1, 2], [-2, -1]], [[[1, 2], [-2, 1]]], False),
        (COSINE, ROWS, [[0, 0], [0, 0]], [[[1, 2], [0, 0]]], False),
        (COSINE, ROWS, [[1, 2], [-9, 1]], [[[1, 2], [50, 1e3]], [[1, 2], [1e3, -50]]], True),
        (COSINE, ROWS, [[1, 2], [2, NAN]], [[[1, 2], [2, NAN]]], True),
        (COSINE, ROWS, [[2, 1], [2, NAN]], [[[1, 2], [2, NAN]]], False),
        (COSINE, ROWS, [[1, 2], [2, NAN]], [[[1, 2], [2, 50]]], False),
        (COSINE, ROWS, [[1, 2], [2, NAN]], [[[1, 2], [2, 50]], [[1, 2], [2, 90]]], True),
        (COSINE, ROWS, [[NAN, 2], [0, 0]], [[[1, 2], [0, 0]], [[1.01, 2], [0, 0]]], False),
        (COSINE, ROWS, [[-1, -2], [0, 0]], [[[1, 2], [0, 0]], [[2, 4], [0, 0]]], False),
        (TOP, [3, 2, 1], [0, 9, 0], [[1, 2, 1]], True),
        (TOP, [3, 2, 1], [0, 0, 9], [[1, 2, 1]], False),
        (TOP, [3, 2, 1], [0, 0, 9], [[5, 5, 5]], False),
        (TOP, [3, 2, 1], [5, 5, 5], [[0, 0, 9]], False),
        (TOP, [3, 2, 1], [50, 51, 0], [[51, 50, 0]], False),
        (BOTH, [[100, 99], [9, 1]], [[99, 100], [90, 1]], [[[100, 99], [90, 1]]], False),
        (BOTH, [[100, 99], [9, 1]], [[100, 99], [50, 1]], [[[100, 99], [90, 1]]], False),
        (BOTH, [[100, 99], [9, 1]], [[99, 100], [90, 1]], [[[99.5, 100], [91, 1]]], True),
        # After a wrong shape, the builds are compared with each other.
        (RELATIVE, [1, 2, 3], [100, 0.9], [[100, 0]], True),
        (RELATIVE, [1, 2, 3], [100, 1.1], [[100, 0]], False),
        (RELATIVE, [1, 2, 3], [100, 50], [[100, 0], [100, 9]], True),
        (COSINE, [1, 2, 3], [100, 200], [[1, 2]], False),
        (COSINE, [1, 2, 3], [[1.000001], [2]], [[[1], [2]]], True),
        (RELATIVE, [1, 2, 3], [1, 2], [[[1, 2]]], False),
        (RELATIVE, [1, 2], [1, 9], [], False),
    ],
)
def test_edges(criteria, expected, actual, runs, is_shared):
    assert (error_of(criteria, expected, actual, *runs) is None) is is_shared


def test_what_must_be_equal_must_be_equally_wrong():
    assert error_of(RELATIVE, [1000, 1], [0, 1], [0, 2], dtype=np.int64) is None
    assert error_of(RELATIVE, [1000, 1], [1, 1], [0, 1], dtype=np.int64)
    assert error_of(RELATIVE, ["a", "b"], ["a", "c"], ["x", "c"], dtype=object) is None
    assert error_of(RELATIVE, ["a", "b"], ["a", "c"], ["a", "d"], dtype=object)


def test_a_mask_and_a_clamp_hold_for_both_builds():
    assert error_of(RELATIVE, [1, 1], [5, 9], [5, 1], mask=np.array([1, 0])) is None
    expected, run = Expected(np.float32([1, 1]), clamp=(0, 255)), np.float32([1, 300])
    assert new_error("y", np.float32([1, 900]), expected, RELATIVE, None, [run]) is None
    assert "is 9.0, and 255.0 on" in new_error("y", np.float32([1, 9]), expected, RELATIVE, None, [run])


def test_the_first_new_element_is_named():
    assert error_of(RELATIVE, ROWS, [[9, 2], [7, 1]], [[9, 2], [2, 1]]) == "y at [1, 0] is 7.0, and 2.0 on the baseline"
    assert error_of(RELATIVE, ROWS, [[9, 9], [2, 1]], ROWS).endswith(
        "is 9.0, and 1.0 on the baseline, and so for 1 more"
    )
    assert error_of(RELATIVE, [1], [1, 2], [[1, 2]]) == "y is float32[2], and float32[1, 2] on the baseline"
    assert error_of(RELATIVE, [1], [2]) == "y is wrong, and the baseline gives none"


def test_sequences_are_compared_item_by_item():
    def items(*values):
        return sequence_of([np.float32([value]) for value in values])

    assert new_error("y", items(1, 9), Expected(items(1, 2)), RELATIVE, None, [items(5, 9)]) is None
    assert new_error("y", items(1, 9), Expected(items(1, 2)), RELATIVE, None, [items(9, 2)]).startswith("y[1] at [0]")
    assert new_error("y", items(9), Expected(items(1, 2)), RELATIVE, None, [items(9)]) is None
    assert new_error("y", items(9), Expected(items(1, 2)), RELATIVE, None, [items(1)])
    assert new_error("y", items(1), None, RELATIVE, None, [NOTHING]) == (
        "y is a sequence of 1, and an empty optional on the baseline"
    )


@pytest.mark.parametrize("index", [0, BLOCK_ELEMENTS - 1, BLOCK_ELEMENTS, 2 * BLOCK_ELEMENTS])
@pytest.mark.parametrize("criteria", [RELATIVE, ELEMENTWISE])
def test_no_element_of_a_large_tensor_is_passed_over(criteria, index):
    expected = np.ones(2 * BLOCK_ELEMENTS + 1)
    actual = 2 * expected
    assert error_of(criteria, expected, actual, 2.05 * expected) is None
    actual[index] = 3
    assert error_of(criteria, expected, actual, 2 * expected) == f"y at [{index}] is 3.0, and 2.0 on the baseline"


tensors = arrays(np.float32, (3, 4), elements=st.sampled_from([-2, -1, 0, 1, 2, 3, 50, NAN, INF]))
any_criteria = st.sampled_from([RELATIVE, ELEMENTWISE, COSINE, TOP, BOTH])
WANTED = np.float32([[1, 2, 3, 4], [4, 3, 2, 1], [2, 4, 1, 3]])


@given(tensors, any_criteria)
def test_a_baseline_shares_its_own_errors(actual, criteria):
    assert error_of(criteria, WANTED, actual, actual) is None


@given(tensors, any_criteria)
def test_a_right_baseline_shares_no_error(actual, criteria):
    assume(not compare("y", actual, Expected(WANTED), criteria).passed)
    assert error_of(criteria, WANTED, actual, WANTED, WANTED)


def test_a_digest_tells_apart_any_two_outputs():
    zeros, text = np.zeros((2, 2), np.float32), np.array(["a", "b"], object)
    outputs = [zeros, -zeros, zeros.reshape(4), zeros.view(np.int32), text, text[::-1], np.float32(0)[...], NOTHING]
    outputs += [sequence_of([]), sequence_of([zeros]), sequence_of([-zeros]), np.eye(2)[:, 0], np.eye(2)[:, 1]]
    outputs += [np.uint32([bits]).view(np.float32) for bits in (0x7FC00000, 0x7FC00001)]
    assert len(set(map(content_digest, outputs))) == len(outputs)
    assert content_digest(np.array(["ab"], object)) == content_digest(np.array(["".join("ab")], object))


def test_the_expected_values_are_read_as_the_comparison_reads_them():
    floored = Criteria(Tolerance(0.01, least_scale=100))
    assert error_of(floored, [1], [3.9], [3]) is None
    assert error_of(RELATIVE, [1e-3, NAN], [1e-3, 0.05], [1e-3, 0.01])
    untyped = Expected(np.float64([1000]), False, False, is_untyped=True)
    assert new_error("y", np.int64([1]), untyped, RELATIVE, None, [np.int64([0])])


def test_behind_a_wrong_dtype_the_mask_and_the_rules_still_hold():
    wanted, mask = Expected(np.float32([1, 1.01, 1e9])), np.array([1, 1, 0])
    before = np.float64(wanted.values)
    assert new_error("y", np.float64([1, 1.01, 0]), wanted, BOTH, mask, [before]) is None
    assert new_error("y", np.float64([1, 5000, 1e9]), wanted, BOTH, mask, [before])
    assert new_error("y", np.float64([1.02, 1.01, 1e9]), wanted, BOTH, mask, [before])


def test_behind_a_wrong_shape_a_mask_or_a_rule_leaves_room_only_for_rounding():
    assert error_of(RELATIVE, [1, 1], [[5000, 1e9]], [[1, 1e9]], mask=np.array([1, 0]))
    assert error_of(RELATIVE, [1, 1], [[1.000001, 1e-8]], [[1, 0]], mask=np.array([1, 0])) is None
    assert error_of(BOTH, [1, 1], [[1.02, 1.01]], [[1, 1.01]])


DTYPES = st.sampled_from(["bool", "int8", "uint64", "int64", "float16", "float64", "complex64", "str"])


@given(DTYPES, DTYPES, any_criteria)
def test_a_wrong_dtype_hides_no_wrong_value(ours, theirs, criteria):
    assume(ours != theirs)
    wanted, right, wrong = Expected(np.array([1, 0], theirs)), np.array([1, 0], ours), np.array([0, 1], ours)
    results = [compare("y", actual, wanted, criteria) for actual in (right, wrong)]
    assert [result.failure.kind for result in results] == ["wrong dtype"] * 2
    is_comparable = {"complex64", "str"}.isdisjoint([ours, theirs])
    assert [[each.kind for each in result.more_failures] for result in results] == [[], ["mismatch"] * is_comparable]
    assert new_error("y", wrong, wanted, criteria, None, [right])
