"""Each layer against numpy, by the definitions in Caffe's source."""

import math

import numpy as np
import pytest
from helpers.folders import ONNXRUNTIME_THEN_LLVM, VerdictsByTarget, verdicts, write_files
from helpers.in_process import cli
from helpers.nets import as_case, caffe_layer, caffemodel, convolve, deconvolve, normal, run_lowered, softmax
from hypothesis import assume, given
from hypothesis import strategies as st

from harness.errors import BadInput
from harness.models.caffe.prototxt import read_prototxt

X, Z = normal(2, 4, 5, 5), normal(2, 4, 5, 5)
C, D = normal(4), np.abs(normal(4)) + 0.5
W, DENSE, PLANE = normal(6, 2, 3, 2), normal(3, 25), normal(4, 5)
TIES = np.array([[1, 3, 3, 0], [2, 2, 2, 1]], np.float32)


def channels(values):
    return values[:, None, None]


def pooled(x, average, kernel, stride, pad):
    """Caffe rounds up, and divides by the part of a window that is within the padding."""
    counts = [math.ceil((n + 2 * p - k) / s) + 1 for n, k, s, p in zip(x.shape[2:], kernel, stride, pad, strict=True)]
    if any(pad):
        counts = [c - ((c - 1) * s >= n + p) for c, n, s, p in zip(counts, x.shape[2:], stride, pad, strict=True)]
    y = np.zeros((*x.shape[:2], *counts), np.float32)
    for place in np.ndindex(*counts):
        starts = np.array(place) * stride - pad
        ends = np.minimum(starts + kernel, np.add(x.shape[2:], pad))
        window = x[..., max(starts[0], 0) : ends[0], max(starts[1], 0) : ends[1]]
        if average and (ends <= starts).any():
            return None
        lowest = np.finfo(np.float32).min
        y[..., *place] = window.sum((2, 3)) / np.prod(ends - starts) if average else window.max((2, 3), initial=lowest)
    return y


def across_channels(x, size):
    squares = np.pad(x**2, [(0, 0), (size // 2,) * 2, (0, 0), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(squares, size, 1).mean(-1)


def layer(kind, params, expected, blobs=(), **inputs):
    inputs = inputs or {"x": X}
    outputs = expected if isinstance(expected, dict) else {"y": expected}
    return caffe_layer(kind, params, inputs, outputs, blobs), inputs, outputs


CONV = "num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride: [2, 1] pad_h: 1 dilation: 1 dilation: 2 engine: CAFFE"
LAYERS = {
    "conv": layer(
        "Convolution",
        f"param {{ lr_mult: 1 }} convolution_param {{ {CONV} weight_filler {{ type: 'xavier' }} }}",
        convolve(X, W, (2, 1), (1, 0, 1, 0), (1, 2), 2) + channels(np.arange(6)),
        [W, np.arange(6)],
    ),
    "conv_axis_2": layer(
        "Convolution",
        "convolution_param { num_output: 2 kernel_size: 1 axis: 2 bias_term: false }",
        np.einsum("ncij,oi->ncoj", X, PLANE[:2]),
        [PLANE[:2, :, None]],
    ),
    "deconv_grouped": layer(
        "Deconvolution",
        "convolution_param { num_output: 2 group: 2 kernel_size: 5 stride: 2 pad: 1 bias_term: false }",
        np.concatenate([deconvolve(X[:, g : g + 2], Z[0, g : g + 2, None], 2, 1) for g in (0, 2)], 1),
        [Z[0, :, None]],
    ),
    "inner_product": layer(
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: -2 transpose: true }",
        X.reshape(2, 4, 25) @ DENSE.T + C[:3],
        [DENSE.T, C[:3]],
    ),
    "pool_average_edges": layer(
        "Pooling",
        "pooling_param { pool: AVE kernel_size: 4 stride: 2 pad: 1 }",
        pooled(X, True, (4, 4), (2, 2), (1, 1)),
    ),
    "pool_floor": layer(
        "Pooling",
        "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }",
        pooled(X[..., :4, :4], False, (2, 2), (2, 2), (0, 0)),
    ),
    "pool_global": layer("Pooling", "pooling_param { pool: 1 global_pooling: true }", X.mean((2, 3), keepdims=True)),
    "batch_norm": layer(
        "BatchNorm",
        "batch_norm_param { eps: 0.1 }",
        (X - channels(C / 4)) / np.sqrt(channels(D / 4) + 0.1),
        [C, D, [4]],
    ),
    "batch_norm_factor_0": layer("BatchNorm", "", X / math.sqrt(1e-5), [C, D, [0]]),
    "batch_norm_of_the_batch": layer(
        "BatchNorm",
        "batch_norm_param { use_global_stats: false }",
        (X - channels(X.mean((0, 2, 3)))) / np.sqrt(channels(X.var((0, 2, 3))) + 1e-5),
    ),
    "scale_two_axes": layer(
        "Scale", "scale_param { num_axes: 2 bias_term: true }", (X + 1) * PLANE[..., None], [PLANE] * 2
    ),
    "scale_two_bottoms": layer(
        "Scale", "scale_param { bias_term: true }", X * channels(C) + channels(D), [D], x=X, z=C
    ),
    "scale_scalar": layer("Scale", "scale_param { num_axes: 0 }", X * 3, [3]),
    "bias_to_the_end": layer("Bias", "bias_param { num_axes: -1 }", X + Z[0], [Z[0]]),
    "bias_two_bottoms": layer("Bias", "bias_param { axis: 0 }", X + Z[..., :1, :1], x=X, z=Z[..., 0, 0]),
    "lrn_across": layer(
        "LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }", X / (2 + 0.5 * across_channels(X, 3)) ** 0.75
    ),
    "lrn_within": layer(
        "LRN",
        "lrn_param { local_size: 3 alpha: 0.5 beta: 2 k: 7 norm_region: WITHIN_CHANNEL }",
        X / (1 + 0.5 * pooled(X**2, True, (3, 3), (1, 1), (1, 1))) ** 2,
    ),
    "concat": layer("Concat", "concat_param { concat_dim: 2 }", np.concatenate([X, Z], 2), x=X, z=Z),
    "slice": layer("Slice", "slice_param { axis: -1 slice_point: 2 }", {"a": X[..., :2], "b": X[..., 2:]}),
    "slice_evenly": layer("Slice", "", {"a": X[:, :2], "b": X[:, 2:]}),
    "split": layer("Split", "", {"a": X, "b": X}),
    "crop": layer("Crop", "crop_param { axis: 1 offset: [1, 0, 2] }", X[:, 1:3, :3, 2:4], x=X, z=Z[:1, :2, :3, :2]),
    "eltwise_sum": layer("Eltwise", "eltwise_param { coeff: 2 coeff: -1.5f }", 2 * X - 1.5 * Z, x=X, z=Z),
    "eltwise_product": layer("Eltwise", "eltwise_param { operation: PROD }", X * Z * Z, x=X, z=Z, v=Z),
    "eltwise_max": layer("Eltwise", "eltwise_param { operation: MAX }", np.maximum(X, Z), x=X, z=Z),
    "flatten": layer("Flatten", "flatten_param { axis: 1 end_axis: -2 }", X.reshape(2, 20, 5)),
    "reshape": layer(
        "Reshape", "reshape_param { shape { dim: [0, -1, 1] } axis: 1 num_axes: 2 }", X.reshape(2, 4, 5, 1, 5)
    ),
    "reshape_append": layer("Reshape", "reshape_param { shape { dim: 1 } axis: -1 num_axes: 0 }", X[..., None]),
    "permute": layer("Permute", "permute_param { order: 0 order: 3 }", X.transpose(0, 3, 1, 2)),
    "dropout": layer("Dropout", "dropout_param { dropout_ratio: 0.3 }", X),
    "softmax": layer("Softmax", "", softmax(X, 1)),
    "leaky_relu": layer("ReLU", "relu_param { negative_slope: 0.25 }", np.where(X > 0, X, X / 4)),
    "prelu": layer("PReLU", "", np.where(X > 0, X, X * channels(C)), [C]),
    "prelu_shared": layer("PReLU", "prelu_param { channel_shared: true }", np.where(X > 0, X, X * 2), [[2]]),
    "elu": layer("ELU", "elu_param { alpha: 2 }", np.where(X > 0, X, 2 * np.expm1(X))),
    "sigmoid": layer("Sigmoid", "", 1 / (1 + np.exp(-X))),
    "tanh": layer("TanH", "", np.tanh(X)),
    "abs": layer("AbsVal", "", np.abs(X)),
    "power": layer("Power", "power_param { power: 3 scale: 2 shift: -1 }", (2 * X - 1) ** 3),
    "exp": layer("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", 2 ** (X / 2 + 1)),
    "log": layer("Log", "log_param { base: 10 scale: 2 shift: 20 }", np.log10(2 * X + 20)),
    "sum_of_all": layer("Reduction", "reduction_param { operation: ASUM coeff: 2 }", 2 * np.abs(X).sum()),
    "mean": layer("Reduction", "reduction_param { operation: MEAN axis: 2 }", X.mean((2, 3))),
    "sum_of_squares": layer("Reduction", "reduction_param { operation: SUMSQ axis: -1 }", (X**2).sum(3)),
    "argmax": layer("ArgMax", "", X.reshape(2, -1).argmax(1).reshape(2, 1, 1, 1)),
    "argmax_along": layer("ArgMax", "argmax_param { axis: 1 }", X.argmax(1, keepdims=True)),
    "argmax_values": layer("ArgMax", "argmax_param { axis: 1 out_max_val: true }", X.max(1, keepdims=True)),
    "argmax_takes_the_last_of_equals": layer(
        "ArgMax", "argmax_param { top_k: 2 out_max_val: true }", [[[2, 1], [3, 3]], [[2, 1], [2, 2]]], x=TIES
    ),
    "embed": layer(
        "Embed", "embed_param { input_dim: 4 num_output: 5 }", PLANE[TIES.astype(int)] + 1, [PLANE, np.ones(5)], x=TIES
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("caffe")
    for name, case in LAYERS.items():
        as_case(root / name, *case)
    return VerdictsByTarget(root)


@pytest.mark.parametrize("target", ONNXRUNTIME_THEN_LLVM)
@pytest.mark.parametrize("name", LAYERS)
def test_layer(results, name, target):
    assert results[name, target].status == "passed", results[name, target].message


pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))


@given(st.booleans(), pairs, pairs, pairs, pairs)
def test_pooling_at_every_kind_of_edge(tmp_path, average, kernel, stride, pad, extra):
    pad = [(p - 1) % k for p, k in zip(pad, kernel, strict=True)]
    x = normal(1, 2, kernel[0] + extra[0], kernel[1] + extra[1])
    expected = pooled(x, average, kernel, stride, pad)
    assume(expected is not None)
    fields = {"kernel": kernel, "stride": stride, "pad": pad}
    params = " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in fields.items())
    files = caffe_layer("Pooling", f"pooling_param {{ pool: {int(average)} {params} }}")
    np.testing.assert_allclose(run_lowered(tmp_path, files, {"x": x})[0], expected, atol=1e-6, strict=True)


PHASED = """
input: "data" input_dim: 1 input_dim: 1 input_dim: 1 input_dim: 2
state { stage: "deploy" }
layers { name: "train" type: DATA top: "data" include { phase: TRAIN } data_param { source: "db" } }
layers { name: "abs" type: ABSVAL bottom: "data" top: "y" include { phase: TEST stage: "deploy" } blobs_lr: 1 }
layers { name: "skipped" type: TANH bottom: "y" top: "y" exclude { not_stage: "other" } }
layers { name: "twice" type: POWER bottom: "y" top: "y" power_param { scale: 2 } }
"""


def test_old_headers_phase_rules_and_each_value_of_a_blob(tmp_path):
    data = np.array([[[[-1, 3]]]], np.float32)
    last, first = run_lowered(tmp_path, {"m.prototxt": PHASED}, {"data": data}, ["y", "y_1"])
    assert (first.ravel().tolist(), last.ravel().tolist()) == ([1, 3], [2, 6])


FAULTS = {
    "unknown_layer": (caffe_layer("MVN", "mvn_param { eps: 1 }"), "failed", "layer 'L' (MVN, line 2)"),
    "unknown_field": (
        caffe_layer("Pooling", "pooling_param { kernel_size: 2 ceil_mode: false }"),
        "failed",
        "pooling_param.ceil_mode",
    ),
    "unknown_block": (caffe_layer("ReLU", "quantization_param { bits: 8 }"), "failed", "quantization_param"),
    "stochastic": (caffe_layer("Pooling", "pooling_param { pool: STOCHASTIC }"), "failed", "STOCHASTIC"),
    "other_weights": (caffe_layer("PReLU", blobs=[np.ones(3)]), "failed", "the caffemodel has [3]"),
    "no_weights": (caffe_layer("PReLU"), "blocked", "m.caffemodel: has no weights for layer 'L'"),
    "syntax": ({"m.prototxt": 'input: "x"\nlayer { name: }'}, "blocked", "m.prototxt:2"),
    "cut_short": (
        caffe_layer("ReLU") | {"m.caffemodel": caffemodel(L=[X]).SerializeToString()[:50]},
        "blocked",
        "cut short",
    ),
}


def test_what_is_not_handled_is_named(tmp_path):
    for name, (files, _, _) in FAULTS.items():
        as_case(tmp_path / name, files, {"x": X}, {"y": X})
    for name, result in verdicts(tmp_path).items():
        _, status, cause = FAULTS[name]
        assert (result.status, result.stage) == (status, "import" if status == "failed" else "load"), result.message
        assert cause in result.message


@given(st.lists(st.sampled_from(["layer", "a", "{", "}", "<", ">", ":", "[", "]", ",", '"s"', '"', "-1", "#", "\n"])))
def test_any_prototxt_is_read_or_refused(tmp_path, tokens):
    path = write_files(tmp_path, {"m.prototxt": " ".join(tokens)}) / "m.prototxt"
    try:
        assert all(name.isidentifier() for name in read_prototxt(path).values)
    except BadInput as error:
        assert "m.prototxt:" in str(error)


@pytest.mark.slow
def test_add_takes_caffe_and_makes_indices_for_an_embedding(tmp_path):
    write_files(tmp_path, LAYERS["embed"][0])
    done = cli("add", "m.prototxt", "case", "--dims", "x=8", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {0, 1} < set(np.loadtxt(tmp_path / "case/x.txt")) <= {0, 1, 2, 3}


def test_layers_share_weights_by_param_name(tmp_path):
    """Caffe saves a shared blob under each of its layers, or under the first alone."""
    layer = 'layer {{ name: "{}" type: "Scale" bottom: "{}" top: "{}" param {{ name: "shared" }} }}\n'
    files = {"m.prototxt": 'input: "x"\n' + layer.format("A", "x", "t") + layer.format("B", "t", "y")}
    for weights in (caffemodel(A=[C]), caffemodel(A=[D], B=[C])):
        (y,) = run_lowered(tmp_path, files | {"m.caffemodel": weights}, {"x": X})
        np.testing.assert_allclose(y, X * channels(C) ** 2, rtol=1e-5)
