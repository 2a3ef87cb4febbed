"""Each operator against numpy, and the SSA pass that both Caffes go through."""

import numpy as np
import pytest
from helpers.folders import ONNXRUNTIME_THEN_LLVM, VerdictsByTarget, verdicts
from helpers.nets import as_case, caffe2_files, caffe2_net, convolve, deconvolve, normal, run_lowered, softmax
from hypothesis import given
from hypothesis import strategies as st

from harness.models.lowering.fields import Fields
from harness.models.lowering.net import NetLayer, to_ssa

X, W, C, V = normal(2, 4, 5, 5), normal(4, 4, 3, 3), normal(4), np.abs(normal(4))
PER_CHANNEL = C[:, None, None]
ONES = np.ones((1, 1, 3, 3), np.float32)


def nhwc(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1))


def operator(kind, arguments, expected, x=X, outputs="y", **weights):
    return caffe2_files((kind, " ".join(["x", *weights]), outputs, arguments), **weights), {"x": x}, {"y": expected}


def window_sums(x, **window):
    return convolve(x.reshape(-1, 1, 5, 5), ONES, **window).reshape(2, 4, 3, 3)


EDGES = {"strides": (2, 2), "pads": (1, 1, 1, 1)}
OPERATORS = {
    "fc": operator("FC", {"axis": 3}, X @ X[0, 0, :4].T + C, w=X[0, 0, :4], b=C),
    "conv": operator(
        "Conv",
        {"kernels": [3, 3], "stride_h": 2, "stride_w": 1, "pads": [1, 0, 2, 1], "group": 2, "exhaustive_search": 1},
        convolve(X, W[:, :2], (2, 1), (1, 0, 2, 1), group=2) + PER_CHANNEL,
        w=W[:, :2],
        b=C,
    ),
    "conv_same_nhwc": operator(
        "Conv",
        {"kernel": 2, "legacy_pad": 2, "order": b"NHWC"},
        nhwc(convolve(X, W[..., :2, :2], pads=(0, 0, 1, 1))),
        nhwc(X),
        w=nhwc(W[..., :2, :2]),
    ),
    "conv_transpose": operator(
        "ConvTranspose", {"kernel": 3, "stride": 2, "pad": 1, "adj": 1}, deconvolve(X, W, 2, 1, 1), w=W
    ),
    "average_without_padding": operator(
        "AveragePool", {"kernel": 3, "stride": 2, "pad": 1}, window_sums(X, **EDGES) / window_sums(X * 0 + 1, **EDGES)
    ),
    "average_with_padding": operator(
        "AveragePool", {"kernel": 3, "stride": 2, "pad": 1, "count_include_pad": 1}, window_sums(X, **EDGES) / 9
    ),
    "max_pool_rounded_up": operator(
        "MaxPool",
        {"kernel": 2, "stride": 2, "legacy_pad": 3},
        np.pad(X, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=-99).reshape(2, 4, 3, 2, 3, 2).max((3, 5)),
    ),
    "global_pool": operator("MaxPool", {"global_pooling": 1}, X.max((2, 3), keepdims=True)),
    "spatial_bn": operator(
        "SpatialBN",
        {"is_test": 1, "epsilon": 0.5},
        (X - PER_CHANNEL) / np.sqrt(V[:, None, None] + 0.5) * 2 + 1,
        s=C * 0 + 2,
        b=C * 0 + 1,
        m=C,
        v=V,
    ),
    "lrn": operator("LRN", {"size": 1, "alpha": 0.5, "beta": 2.0}, X / (1 + X**2 / 2) ** 2, outputs="y scale"),
    "leaky_relu": operator("LeakyRelu", {}, np.where(X > 0, X, X / 100)),
    "prelu": operator("PRelu", {}, np.where(X > 0, X, X * PER_CHANNEL), w=C),
    "softmax": operator("Softmax", {"axis": 2}, softmax(X, (2, 3))),
    "dropout": operator("Dropout", {"is_test": 1, "ratio": 0.5}, X, outputs="y mask"),
    "concat": operator("Concat", {"axis": 1, "add_axis": 1}, np.stack([X, -X], 1), outputs="y sizes", w=-X),
    "sum": operator("Sum", {}, 3 * X, a=X, b=X),
    "div_at_axis": operator("Div", {"broadcast": 1, "axis": 1}, X / PER_CHANNEL, w=C),
    "mul_at_letter": operator("Mul", {"broadcast": 1, "axis_str": b"C"}, X * PER_CHANNEL, w=C),
    "sub_at_the_end": operator("Sub", {"broadcast": 1}, X - X[0, 0], w=X[0, 0]),
    "reshape": operator("Reshape", {"shape": [0, -1, 10]}, X.reshape(2, 10, 10), outputs="y old"),
    "flatten": operator("Flatten", {"axis": 2}, X.reshape(8, 25)),
    "transpose": operator("Transpose", {}, X.T),
    "shuffle": operator("ChannelShuffle", {"group": 2, "kernel": 1}, X[:, [0, 2, 1, 3]]),
    "fills_and_a_dummy_input": (
        {
            "predict_net.pb": caffe2_net(("Add", "x c", "x", {"broadcast": 1}), ("Reshape", "x s", "y old", {})),
            "init_net.pb": caffe2_net(
                ("ConstantFill", "", "x", {"shape": [1]}),
                ("ConstantFill", "", "c", {"shape": [5], "value": 2.5}),
                ("GivenTensorInt64Fill", "", "s", {"shape": [2], "values": [4, 50]}),
                ("XavierFill", "", "unused", {"shape": [1]}),
            ),
        },
        {"x": X},
        {"y": X.reshape(4, 50) + 2.5},
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("caffe2")
    for name, case in OPERATORS.items():
        as_case(root / name, *case)
    return VerdictsByTarget(root)


@pytest.mark.parametrize("target", ONNXRUNTIME_THEN_LLVM)
@pytest.mark.parametrize("name", OPERATORS)
def test_operator(results, name, target):
    assert results[name, target].status == "passed", results[name, target].message


def test_what_is_not_handled_fails_at_import_by_name(tmp_path):
    faults = {"RoIAlign": ("RoIAlign", {}), "is_test": ("Dropout", {}), "clip": ("Relu", {"clip": 6.0})}
    for cause, (kind, arguments) in faults.items():
        as_case(tmp_path / cause, *operator(kind, arguments, X))
    for cause, result in verdicts(tmp_path).items():
        assert (result.status, result.stage) == ("failed", "import")
        assert cause in result.message


NO_FIELDS = Fields()


def wired(inputs, outputs):
    return NetLayer("layer", "Sub", inputs, outputs, NO_FIELDS)


def test_an_overwritten_blob_is_numbered():
    steps, latest = to_ssa([wired(("X", "W"), ("Y",)), wired(("Y",), ("Y",)), wired(("Y",), ("X",))], ["X", "W"])
    assert steps == [wired(("X", "W"), ("Y_1",)), wired(("Y_1",), ("Y_2",)), wired(("Y_2",), ("X_1",))]
    assert latest == {"X": "X_1", "W": "W", "Y": "Y_2"}


@st.composite
def nets(draw):
    """Names that look like the pass's own, so that a collision would show."""
    defined, steps = ["x", "y_1"], []
    for output in draw(st.lists(st.sampled_from(["x", "x_1", "y", "y_1", "y_2", "y_1_1"]), min_size=1, max_size=10)):
        steps.append(wired((draw(st.sampled_from(defined)), draw(st.sampled_from(defined))), (output,)))
        defined.append(output)
    return steps


def history(steps):
    blobs = {"x": "x", "y_1": "y_1"}
    for number, step in enumerate(steps):
        blobs[step.outputs[0]] = (number, *(blobs[name] for name in step.inputs))
    return blobs


@given(nets())
def test_ssa_assigns_once_keeps_every_value_and_is_idempotent(steps):
    renamed, latest = to_ssa(steps, ["x", "y_1"])
    assert len({"x", "y_1", *(step.outputs[0] for step in renamed)}) == len(steps) + 2
    assert {name: history(renamed)[value] for name, value in latest.items()} == history(steps)
    assert to_ssa(renamed, ["x", "y_1"])[0] == renamed


@given(nets())
def test_a_lowered_net_gives_what_overwriting_in_place_gives(tmp_path, steps):
    blobs = {"x": normal(3), "y_1": normal(3)}
    read = {name: blobs[name] for name in blobs if any(name in step.inputs for step in to_ssa(steps, blobs)[0])}
    for step in steps:
        blobs[step.outputs[0]] = blobs[step.inputs[0]] - blobs[step.inputs[1]]
    files = caffe2_files(*(("Sub", " ".join(step.inputs), step.outputs[0], {}) for step in steps))
    outputs = sorted({step.outputs[0] for step in steps})
    np.testing.assert_allclose(run_lowered(tmp_path, files, read, outputs), [blobs[n] for n in outputs], atol=1e-5)
