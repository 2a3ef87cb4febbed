"""The summaries of a wrong tensor: where its errors lie, and whether two targets give the same one."""

import numpy as np
import pytest

from harness.comparison.compare import Expected, compare
from harness.comparison.mismatch import sketch_of
from harness.comparison.sketch import Sketch
from harness.comparison.tolerance import Criteria, Tolerance
from harness.tensors.containers import sequence_of

pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = np.nan, np.inf


def result_of(errors, scale=1.0):
    """The comparison of a tensor that is off by these errors."""
    expected = np.full(np.shape(errors), scale)
    return compare("y", expected + errors, Expected(expected), Criteria(Tolerance(1e-3)))


def off_at(shape, *region):
    errors = np.zeros(shape)
    errors[region] = 1
    return result_of(errors)


def test_the_histogram_counts_errors_by_their_power_of_ten():
    mismatch = result_of([0, 0, 4e-9, 2e-4, 0.2, 0.3], scale=4.0).mismatch
    assert mismatch.histogram == [2, 1, 0, 0, 0, 1, 0, 0, 2, 0, 0]
    assert mismatch.histogram_off == [0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0]
    assert result_of([1, 0.15], scale=0.0).mismatch.histogram[-2:] == [1, 1]


def test_the_map_grades_the_errors_from_1_to_9():
    assert result_of([[0, 0.9, 0.85], [0.002, 0.47, NAN]]).mismatch.error_map == ["099", "159"]
    assert result_of([1e-4, INF]).mismatch.error_map == ["09"]
    assert result_of(1.0).mismatch.error_map == ["9"]


def test_a_large_map_is_shrunk():
    rows = off_at((64, 128), 63, slice(0, 2)).mismatch.error_map
    assert rows == ["0" * 64] * 31 + ["9" + "0" * 63]


@pytest.mark.parametrize(
    ("shape", "region", "axes"),
    [
        ((2, 8, 4), np.s_[0, 0:6, 0], [0, 2]),
        ((8, 2, 2), np.s_[0:2, :, :], [0, 2]),
        ((2, 2, 1), np.s_[:, :, :], [0, 1]),
        ((2, 2, 2), np.s_[:, :, :], [1, 2]),
    ],
)
def test_the_map_is_drawn_over_the_axes_that_say_most(shape, region, axes):
    mismatch = off_at(shape, *region).mismatch
    assert mismatch.map_axes == axes
    assert (len(mismatch.error_map), len(mismatch.error_map[0])) == tuple(shape[axis] for axis in axes)


def test_the_region_is_named_only_where_it_says_something():
    assert off_at((1, 2, 8), 0, slice(None), slice(2, 6)).message.endswith("all errors lie in [0, 0:2, 2:6]")
    assert off_at((1, 2, 8), 0).message.endswith("16 of 16 elements off")
    assert off_at((1, 2, 8), 0, 1, 1).message.endswith("1 of 16 elements off")


def test_of_equal_errors_the_first_are_shown():
    errors = np.tile([1.0, 2.0], 500)
    assert [element.index for element in result_of(errors).mismatch.worst] == [[n] for n in range(1, 17, 2)]


def test_a_sketch_has_the_least_greatest_and_mean_finite_value_of_each_block():
    values = np.tile(np.float32([1, 5, NAN]), (128, 1))
    assert sketch_of(values).blocks == (0,) * 128 + (5,) * 128 + (2,) * 128
    assert sketch_of(np.full(256, 1e308)).blocks[-1] == INF
    assert sketch_of(sequence_of([np.float32([1]), np.float32([2])])).blocks == (1, 1, 1, 2, 2, 2)


def test_what_must_be_equal_tells_any_two_sketches_apart():
    tensors = [np.float32(values) for values in ([0], [NAN], [INF], [-INF], [[0]], [], [[]])]
    tensors += [np.array(values) for values in (["a"], ["b"], [1j], [2j], [["a"]])]
    tensors += [np.zeros((0, 2)), np.zeros((0, 3))]
    tensors += [sequence_of(items) for items in ([], [tensors[0]], [tensors[1]])]
    sketches = list(map(sketch_of, tensors))
    for ours in sketches:
        assert [ours.agrees_with(theirs, 0.5) for theirs in sketches] == [ours is theirs for theirs in sketches]
    assert sketch_of(np.float32([7, NAN])).agrees_with(sketch_of(np.float32([8, NAN])), 0.5)


def test_sketches_agree_within_a_share_of_the_largest_value():
    assert Sketch((2,), "", (8, 0)).agrees_with(Sketch((2,), "", (8, 1)), 0.125)
    assert not Sketch((2,), "", (8, 0)).agrees_with(Sketch((2,), "", (8, 1.01)), 0.125)
