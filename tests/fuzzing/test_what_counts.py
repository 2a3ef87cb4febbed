"""A finding is true: what the specification leaves open, and what rounding can do, never counts."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.trials import LINK, agreed, array, followed_by, one_node
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.fuzzing.doubts import is_only_rounding
from harness.fuzzing.references import run_on_onnxruntime
from harness.fuzzing.specification import is_left_open

NAN, INF, INT32 = np.nan, np.inf, 6
IMAGE = np.arange(16, dtype="f").reshape(1, 1, 4, 4)


def longs(values):
    return array(values, "int64")


# Each has a trial that is open, and one as like it as can be that counts.
OPEN = {
    "NaN to an integer": lambda bad: one_node("Cast", [NAN if bad else 2.5], to=INT32),
    "a cast out of range": lambda bad: one_node("Cast", [1e20 if bad else -7.9], to=INT32),
    "NaN in a comparison": lambda bad: one_node("Relu" if bad else "Exp", [NAN, 1]),
    "NaN before a comparison": lambda bad: one_node("HardSigmoid", [INF], alpha=0.0 if bad else 0.5),
    "a softmax of infinity": lambda bad: one_node("LogSoftmax", array([INF if bad else 1, -INF], "float64")),
    "NaN in a ranking": lambda bad: one_node("ArgMax", [NAN if bad else INF, 1]),
    "an overflow": lambda bad: one_node("Exp", [1e20 if bad else INF]),
    "an overflow inside": lambda bad: one_node("ReduceL2", array([189, 207], "float16" if bad else "float32")),
    "the mean of nothing": lambda bad: one_node("ReduceMean" if bad else "ReduceSum", []),
    "an empty list of axes": lambda bad: one_node("ReduceMax", [1, 2], opset=13, axes=[] if bad else [0]),
    "an early negative axis": lambda bad: one_node("Concat", [1], [2], opset=9 if bad else 11, axis=-1),
    "an early negative index": lambda bad: one_node("Gather", [1, 2], longs([-1]), opset=10 if bad else 11),
    "a negative size": lambda bad: one_node(
        "Resize", [[1]], None, None, longs([-2 if bad else 1, 1]), keep_aspect_ratio_policy="not_smaller"
    ),
    "an infinite scale": lambda bad: one_node(
        "QLinearMatMul",
        *[array([[2]], "uint8"), array(1), array(0, "uint8")] * 2,
        array(INF if bad else 1),
        array(0, "uint8"),
    ),
    "a later mode": lambda bad: one_node("Pad", [1, 2], longs([1, 1]), opset=18 if bad else 19, mode="wrap"),
    "a vector for a scalar": lambda bad: one_node("Clip", [1, 2], array([0] if bad else 0)),
    "an unsorted TopK": lambda bad: one_node("TopK", [1, 2], longs([2]), outputs=2, sorted=int(not bad)),
    "two updates": lambda bad: one_node("ScatterElements", [1, 2], longs([1, -1 if bad else 0]), [3, 4]),
    "a wide shift": lambda bad: one_node(
        "BitShift", array([1], "uint8"), array([9 if bad else 7], "uint8"), direction="LEFT"
    ),
    "infinity times 0": lambda bad: one_node("Conv", IMAGE + (INF if bad else 1), IMAGE),
    "a huge value times nearly 0": lambda bad: one_node(
        "AffineGrid", [[[1e20 if bad else 100, 1, 1], [1, 1, 1]]], longs([1, 1, 2, 2])
    ),
    "a tie of pixels": lambda bad: one_node("Resize", [1, 2], None, None, longs([3 if bad else 4])),
    "a scalar for a vector": lambda bad: one_node("Expand", [1], longs(3 if bad else [3])),
    "an axis past the rank": lambda bad: one_node("Softmax", [], opset=10, axis=int(bad)),
    "a region past the image": lambda bad: one_node("RoiAlign", IMAGE, [[1, 1, 3, 9 if bad else 3]], longs([0])),
    "the maximum of a region": lambda bad: one_node(
        "RoiAlign", IMAGE, [[1, 1, 3, 3]], longs([0]), mode="max" if bad else "avg"
    ),
    "a past without a present": lambda bad: one_node(
        "Attention", *[IMAGE / 9] * 3, None, *[IMAGE / 9] * 2, opset=25, outputs=1 if bad else 3
    ),
    "an infinite past": lambda bad: one_node(
        "Attention", *[IMAGE / 9] * 3, None, IMAGE / 9 - (INF if bad else 1), IMAGE / 9, opset=25, outputs=3
    ),
    "random draws": lambda bad: one_node("Dropout", [1, 2], array(0), array(bad, "bool")),
}


@pytest.mark.parametrize("name", OPEN)
def test_what_the_specification_leaves_open_does_not_count(name):
    assert is_left_open(run_on_onnxruntime(OPEN[name](True), LINK))
    assert agreed(OPEN[name](True)) is None
    assert agreed(OPEN[name](False))


def test_the_checker_and_both_references_must_accept_a_trial(monkeypatch):
    assert agreed(one_node("Add", [1, 2], [1, 2, 3])) is None
    assert agreed(one_node("Sqrt", longs([4]))) is None
    assert agreed(one_node("Neg", [1, 2])).computed["y0"].tolist() == [-1, -2]
    monkeypatch.setattr("onnx.reference.ops.op_neg.Neg._run", lambda self, x: (-x * 1.001,))
    assert agreed(one_node("Neg", [1, 2])) is None


def test_a_huge_result_is_never_computed_even_if_its_size_is_fed(monkeypatch):
    runs = []
    monkeypatch.setattr(
        "harness.fuzzing.references._outputs_on_onnxruntime", lambda trial, link: runs.append(trial.given["x1"]) or {}
    )
    for limit in (9, 2**28):
        trial = one_node("Range", longs(0), longs(limit), longs(1))
        run_on_onnxruntime(replace(trial, constants=frozenset()), LINK)
    assert runs == [9]


def test_integers_must_neither_overflow_nor_need_rounding():
    assert not agreed(one_node("Add", array([127], "int8"), array([1], "int8")))
    assert agreed(one_node("Add", array([126], "int8"), array([1], "int8")))
    assert not agreed(one_node("ReduceMean", array([-1, -2], "int32")))
    assert agreed(one_node("ReduceMean", array([-1, -3], "int32")))
    assert agreed(one_node("Div", longs([-7]), longs([2])))


def counts_if_off_by(trial, error):
    trial = agreed(trial)
    (name,) = trial.outputs
    right = trial.computed[name]
    return not is_only_rounding((trial, {name: np.asarray(right.astype(float) + error, right.dtype)}), LINK)


# Each has a trial in which rounding can move the result by one, and one in which it cannot.
DOUBTFUL = {
    "a cancellation": lambda bad: one_node("Sum", [1e20 if bad else 8], [-1e20 if bad else -8], [1]),
    "a step after rounding": lambda bad: followed_by(one_node("Tanh", [20 if bad else 0.3]), "Floor"),
    "a tiny result, magnified": lambda bad: followed_by(
        one_node("Atanh", [1e-20 if bad else 0.1]), "Div", array(1e-20 if bad else 0.1)
    ),
    "an inexact half": lambda bad: one_node("QuantizeLinear", [0.25 if bad else 5], array(0.1 if bad else 2)),
    "a nearest pixel": lambda bad: one_node(
        "GridSample", IMAGE, array([[[[-0.5 if bad else 0.3, 0.3]]]]), mode="nearest"
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_what_rounding_could_change_does_not_count(name):
    assert not all(counts_if_off_by(DOUBTFUL[name](True), error) for error in (-1, 1))
    assert all(counts_if_off_by(DOUBTFUL[name](False), error) for error in (-1, 1))


def test_rounding_excuses_no_more_than_it_can_do():
    assert not counts_if_off_by(one_node("Sin", [1e20, 1]), [0.1, 0])
    assert counts_if_off_by(one_node("Sin", [1e20, 1]), [7, 0])
    # 0.25 / 0.1 may round to 2 or to 3, but not to 1.
    assert counts_if_off_by(DOUBTFUL["an inexact half"](True), -1)


def test_rounding_in_one_element_excuses_no_error_in_another():
    cancelling = one_node("Sum", [1e20, 8], [-1e20, -8], [1, 1])
    assert not counts_if_off_by(cancelling, [-1, 0])
    assert counts_if_off_by(cancelling, [0, -1])
    assert counts_if_off_by(cancelling, [NAN, 0])
    # Rounding can take the first root's argument below 0.
    root = followed_by(one_node("Sub", [0.1, 5], [0.1, 1]), "Sqrt")
    assert not counts_if_off_by(root, [NAN, 0])
    assert counts_if_off_by(root, [1, 0])
    assert counts_if_off_by(root, [0, NAN])


def test_a_shape_that_rounding_can_change_excuses_no_wrong_values():
    trial = agreed(one_node("Range", array(0), array(0.3), array(0.1)))
    steps = np.arange(5, dtype="f") / 10
    assert [size for size in range(6) if is_only_rounding((trial, {"y0": steps[:size]}), LINK)] == [3, 4]
    assert not any(is_only_rounding((trial, {"y0": steps[:size] + 1}), LINK) for size in (3, 4))


@given(st.lists(st.integers(-80, 80), min_size=1, max_size=6), st.sampled_from(["Tanh", "Neg", "Softmax"]), st.data())
@settings(max_examples=15, deadline=None, derandomize=True)
def test_a_gross_error_in_any_element_counts(tenths, operator, data):
    error = np.eye(len(tenths))[data.draw(st.integers(0, len(tenths) - 1))]
    assert counts_if_off_by(one_node(operator, array(tenths) / 10), error / 10)


def test_exact_halves_and_ties_count():
    assert counts_if_off_by(one_node("Round", [0.5, 1.5, 2.5]), [1, 0, 1])
    assert counts_if_off_by(one_node("ArgMax", [3, 3, 1]), 1)


@pytest.mark.parametrize(("steps", "counts"), [(1, False), (-1, False), (2, True)])
def test_a_quantized_kernel_may_be_one_step_off(steps, counts):
    quantizer = array(0.013), array(0, "int8")
    trial = one_node("DequantizeLinear", array([11, 47], "int8"), *quantizer)
    trial = agreed(followed_by(followed_by(trial, "Sigmoid"), "QuantizeLinear", *quantizer))
    assert is_only_rounding((trial, {"t2": trial.computed["t2"] + np.int8(steps)}), LINK) is not counts


def test_an_extreme_value_hides_no_error_beside_it_and_integers_must_be_equal():
    trial = agreed(one_node("Neg", [1e20, 1]))
    assert trial.first_difference({"y0": array([-1e20, -1.01])})
    assert not trial.first_difference({"y0": array([-1.00001e20, -1.00001])})
    trial = agreed(one_node("Neg", array([30000], "int16")))
    assert trial.first_difference({"y0": array([-29999], "int16")})
