import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from harness.comparison.compare import Expected, compare
from harness.comparison.differences import BLOCK_ELEMENTS
from harness.comparison.mismatch import sketch_of
from harness.comparison.tolerance import Criteria, Policy, Tolerance

LOOSE = Criteria(Tolerance(0.05))
ELEMENTWISE = Criteria(Tolerance(1e-3, 1e-7))
NAN, INF = np.nan, np.inf
finite = arrays(np.float32, array_shapes(), elements=st.floats(-1e6, 1e6, width=32))


def check(actual, expected, rule=LOOSE, dtype=np.float32):
    return compare("y", np.array(actual, dtype), Expected(np.array(expected, dtype)), rule)


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        ([95, 0], [100, 0], True),
        ([94.9, 0], [100, 0], False),
        ([NAN, 1], [1, 1], False),
        ([1, 1], [NAN, 1], False),
        ([NAN, 1], [NAN, 1], True),
        ([INF, 5], [INF, 1], False),
        ([INF], [-INF], False),
        ([INF], [NAN], False),
        ([9e-7], [0], True),
        ([2e-6], [0], False),
        ([], [], True),
        (1, 2, False),
    ],
)
def test_relative_max_diff(actual, expected, passes):
    assert check(actual, expected).passed is passes


def test_elementwise_rule_is_strict_with_small_elements():
    assert check([100, 0.011], [100, 0.01]).passed
    assert not check([100, 0.011], [100, 0.01], ELEMENTWISE).passed


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_wide_integers_must_be_equal_unless_the_output_says_otherwise(dtype):
    assert not check([1000], [999], dtype=dtype).passed
    assert check([1000], [999], Criteria(Tolerance(0.05), covers_integers=True), dtype).passed


def test_integers_are_exact_to_64_bits():
    assert not check([2**62 + 1], [2**62], dtype=np.int64).passed
    assert not check([2**62 + 1], [2**62], Criteria(Tolerance(0, 0.5), covers_integers=True), np.int64).passed


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_narrow_dtypes_follow_the_tolerance(dtype):
    assert check([100, 0], [101, 1], dtype=dtype).passed
    assert not check([100, 0], [101, 20], dtype=dtype).passed


def test_a_difference_does_not_wrap_around():
    assert not check([-128], [127], dtype=np.int8).passed


def test_strings_and_booleans_must_be_equal():
    assert check(["a"], ["a"], dtype=object).passed
    assert "got 'a', expected 'b'" in check(["a"], ["b"], dtype=object).message
    assert not check([True, True], [True, False], dtype=bool).passed


def test_shape_and_dtype_count_only_where_recorded():
    actual, flat = np.ones((2, 3), np.float32), np.ones(6, np.float64)
    assert compare("y", actual, Expected(flat, False, False), LOOSE).passed
    assert "wrong shape" in compare("y", actual, Expected(flat, True, False), LOOSE).message
    assert "wrong dtype" in compare("y", actual, Expected(flat, False, True), LOOSE).message
    assert "wrong size" in compare("y", actual, Expected(flat[:1], False, False), LOOSE).message


def test_a_mismatch_says_where_and_how_much():
    assert check([[1, 2], [3, 5]], [[1, 2], [3.5, 4]]).message == (
        "y: relative max diff 0.25 over 0.05 at [1, 1]: got 5.0, expected 4.0; 2 of 4 elements off; "
        "all errors lie in [1, 0:2]"
    )


def test_a_wider_tolerance_is_suggested_only_for_an_error_near_it():
    assert check([1, 4.3], [1, 4]).message.endswith("tolerance 0.076 would pass")
    assert "would pass" in check([1.002, 4], [1, 4], ELEMENTWISE).message
    assert "would pass" not in check([1, 0.04], [1, 4]).message + check([1.5, 4], [1, 4], ELEMENTWISE).message


@pytest.mark.parametrize("index", [0, BLOCK_ELEMENTS - 1, BLOCK_ELEMENTS, 2 * BLOCK_ELEMENTS])
@pytest.mark.parametrize(("value", "passes"), [(5, True), (7, False), (NAN, False)])
def test_a_large_tensor_has_one_scale_and_no_unchecked_element(index, value, passes):
    expected = np.ones(2 * BLOCK_ELEMENTS + 1)
    expected[BLOCK_ELEMENTS + 1] = 100
    actual = expected.copy()
    actual[index] = value
    result = check(actual, expected)
    assert result.passed is passes
    assert passes or f"at [{index}]" in result.message


@given(arrays(np.float32, array_shapes(min_dims=0, min_side=0)), st.sampled_from([LOOSE, ELEMENTWISE]))
def test_anything_equals_itself(array, rule):
    assert check(array, array, rule).passed


@given(finite, st.data(), st.sampled_from([NAN, INF, -INF]), st.sampled_from([LOOSE, ELEMENTWISE]))
def test_one_stray_special_value_fails_and_is_found(array, data, special, rule):
    spoiled, place = array.copy(), data.draw(st.integers(0, array.size - 1))
    spoiled.flat[place] = special
    for result in (check(spoiled, array, rule), check(array, spoiled, rule)):
        assert not result.passed
        assert result.mismatch.worst[0].index == list(np.unravel_index(place, array.shape))
        assert sum(result.mismatch.histogram) == array.size


@given(finite, st.integers(0, 1000), st.floats(1e-4, 0.2))
def test_the_verdict_follows_the_formula_and_the_suggested_tolerance_passes(expected, seed, noise):
    assume(np.abs(expected).max() > 1e-3)
    actual = (expected * (1 + noise * np.random.default_rng(seed).uniform(-1, 1, expected.shape))).astype(np.float32)
    wide = expected.astype(float)
    relative, elementwise = check(actual, expected), check(actual, expected, ELEMENTWISE)
    assert relative.passed == (np.abs(actual - wide).max() / np.abs(wide).max() <= 0.05)
    assert elementwise.passed == np.allclose(actual.astype(float), wide, 1e-3, 1e-7)
    if not relative.passed:
        assert check(actual, expected, Criteria(Tolerance(relative.mismatch.passing_tolerance))).passed
    if not elementwise.passed:
        assert check(actual, expected, Criteria(Tolerance(1e-3, elementwise.mismatch.passing_tolerance))).passed


@pytest.mark.parametrize("bound", [-1e-9, 1, NAN, INF])
def test_useless_tolerances_are_refused(bound):
    with pytest.raises(ValueError, match="tolerance"):
        Tolerance(bound)


def test_a_targets_tolerance_is_a_floor_for_the_same_rule_only():
    floor = Tolerance(0.01, source="target")
    assert Policy(Criteria(Tolerance(1e-4)), floor).criteria_for(Criteria(Tolerance(1e-6))).tolerance == floor
    assert Policy(Criteria(Tolerance(0.1)), floor).criteria_for(None).tolerance == Tolerance(0.1)
    assert Policy(Criteria(Tolerance(1e-4, 0)), floor).criteria_for(None).tolerance == Tolerance(1e-4, 0)
    assert Policy(Criteria(Tolerance(0.1)), floor, Tolerance(1e-9)).criteria_for(None).tolerance == Tolerance(1e-9)


def test_the_flag_never_relaxes_what_must_be_equal():
    policy = Policy(Criteria(Tolerance(0.05)), override=Tolerance(0.5))
    for own in (None, Criteria(Tolerance(0))):
        assert not check([1000], [999], policy.criteria_for(own), np.int64).passed


def test_sketches_tell_close_tensors_from_different_ones():
    values = np.random.default_rng(0).normal(size=10_000)
    spoiled = values.copy()
    spoiled[77] = 9
    assert sketch_of(values).agrees_with(sketch_of(values * (1 + 1e-6)), 1e-4)
    assert not sketch_of(values).agrees_with(sketch_of(spoiled), 1e-4)
