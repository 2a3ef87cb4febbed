"""The table of Caffe's layers, and the lowering of each to ONNX."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from harness.errors import Unsupported
from harness.models.caffe.weights import Caffemodel
from harness.models.lowering.builder import GraphBuilder
from harness.models.lowering.fields import Fields, as_number
from harness.models.lowering.net import NetLayer
from harness.models.lowering.operators import aligned, ceil_mode_windows, chain, dense, pool, prelu
from harness.tensors.signature import Array


@dataclass(frozen=True)
class Lowering:
    """One layer with its parameters and weights, and the graph that it is added to."""

    graph: GraphBuilder
    layer: NetLayer
    params: Fields
    weights: Caffemodel

    @property
    def x(self) -> str:
        """The first bottom."""
        return self.layer.inputs[0]

    @property
    def dims(self) -> tuple[int, ...]:
        return self.graph.dims(self.x)

    def axis(self, default: int = 1, field: str = "axis") -> int:
        """Reads a parameter that names an axis of the first bottom."""
        return self.graph.axis(self.x, self.params.integer(field, default))

    def arrays(self, *shapes: Sequence[int]) -> list[Array]:
        """Returns the layer's weights, which must have these shapes."""
        return self.weights.of(self.layer.name, shapes)

    def blobs(self, *shapes: Sequence[int]) -> list[str]:
        """Adds the layer's weights to the graph, and returns their names."""
        return [self.graph.constant(array) for array in self.arrays(*shapes)]

    def bias_shape(self, size: int) -> list[list[int]]:
        """Returns the shape of the bias in a list, which is empty if the layer has none."""
        return [[size]] if self.params.flag("bias_term", True) else []

    def affine(self, value: str, scale: float, shift: float = 0) -> str:
        """Adds `value * scale + shift`, leaving out a step that does nothing."""
        value = value if scale == 1 else self.graph.node("Mul", value, self.graph.constant(scale))
        return value if shift == 0 else self.graph.node("Add", value, self.graph.constant(shift))


Lower = Callable[[Lowering], str | Sequence[str]]


def _per_axis(params: Fields, field: str, axes: int, default: int | None = None) -> list[int]:
    """Reads a parameter that is given once, once for each axis, or as `_h` and `_w`."""
    stem, values = field.removesuffix("_size"), params.integers(field)
    if f"{stem}_h" in params or f"{stem}_w" in params:
        if values or axes != 2:
            raise Unsupported(f"{stem}_h and {stem}_w are for two axes, and exclude {field}")
        return [params.integer(f"{stem}_{side}", 0 if stem == "pad" else None) for side in "hw"]
    if len(values) > 1 and len(values) != axes:
        raise Unsupported(f"{field} is given {len(values)} times for {axes} axes")
    return values if len(values) > 1 else [params.integer(field, default)] * axes


def _convolution(c: Lowering) -> list[str]:
    transposed = c.layer.type == "Deconvolution"
    axis, count, group = c.axis(), c.params.integer("num_output"), c.params.integer("group", 1)
    channels, axes = c.dims[axis], len(c.dims) - axis - 1
    if channels % group or count % group:
        raise Unsupported(f"group {group} does not divide {channels} channels and {count} outputs")
    kernel = _per_axis(c.params, "kernel_size", axes)
    window = {
        "kernel_shape": kernel,
        "strides": _per_axis(c.params, "stride", axes, 1),
        "pads": _per_axis(c.params, "pad", axes, 0) * 2,
        "dilations": _per_axis(c.params, "dilation", axes, 1),
    }
    shape = [channels, count // group] if transposed else [count, channels // group]
    weights = c.blobs(shape + kernel, *c.bias_shape(count))
    results = []
    for bottom in c.layer.inputs:
        batch = c.graph.reshape(bottom, [math.prod(c.dims[:axis]), *c.dims[axis:]])
        result = c.graph.node("ConvTranspose" if transposed else "Conv", batch, *weights, group=group, **window)
        results.append(c.graph.reshape(result, [*c.dims[:axis], *c.graph.dims(result)[1:]]))
    return results


def _pooling(c: Lowering) -> str:
    method = c.params.choice("pool", ("MAX", "AVE", "STOCHASTIC"), "MAX")
    if method == "STOCHASTIC" or len(c.dims) != 4:
        raise Unsupported("only MAX and AVE pooling over four dims is supported, not STOCHASTIC")
    sizes = c.dims[2:]
    kernel = list(sizes) if c.params.flag("global_pooling") else _per_axis(c.params, "kernel_size", 2)
    strides, pads = _per_axis(c.params, "stride", 2, 1), _per_axis(c.params, "pad", 2, 0)
    axes = list(zip(sizes, kernel, strides, pads, strict=True))
    if c.params.choice("round_mode", ("CEIL", "FLOOR"), "CEIL") == "CEIL":
        counts = [ceil_mode_windows(*axis, clip=any(pads)) for axis in axes]
    else:
        counts = [(size + 2 * pad - width) // stride + 1 for size, width, stride, pad in axes]
    return pool(c.graph, c.x, method == "AVE", kernel, strides, pads, counts, counted_tail=pads)


def _lrn(c: Lowering) -> str:
    size, alpha, beta = c.params.integer("local_size", 5), c.params.number("alpha", 1), c.params.number("beta", 0.75)
    bias = c.params.number("k", 1)
    if size % 2 == 0:
        raise Unsupported("local_size must be odd")
    if c.params.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL"), "ACROSS_CHANNELS") == "ACROSS_CHANNELS":
        return c.graph.node("LRN", c.x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))
    pads = [size // 2] * 2
    mean = pool(c.graph, c.graph.node("Mul", c.x, c.x), True, [size] * 2, [1, 1], pads, c.dims[2:], pads)
    # Within a channel, Caffe adds 1 whatever k is.
    return c.graph.node("Mul", c.x, c.graph.node("Pow", c.affine(mean, alpha, 1), c.graph.constant(-beta)))


def _inner_product(c: Lowering) -> str:
    axis, count, transpose = c.axis(), c.params.integer("num_output"), c.params.flag("transpose")
    shape = [count, math.prod(c.dims[axis:])]
    weights, *bias = c.blobs(shape[::-1] if transpose else shape, *c.bias_shape(count))
    return dense(c.graph, c.x, axis, weights, bias, transposed=not transpose)


def _embed(c: Lowering) -> str:
    count = c.params.integer("num_output")
    table, *bias = c.blobs([c.params.integer("input_dim"), count], *c.bias_shape(count))
    rows = c.graph.node("Gather", table, c.graph.node("Cast", c.x, to=onnx.TensorProto.INT64))
    return c.graph.node("Add", rows, *bias) if bias else rows


def _batch_norm(c: Lowering) -> str:
    graph, epsilon = c.graph, float(c.params.number("eps", 1e-5))
    data = c.x if len(c.dims) > 1 else graph.reshape(c.x, [-1, 1])
    channels = graph.dims(data)[1]
    if c.params.flag("use_global_stats", True):
        mean, variance, (total,) = c.arrays([channels], [channels], [1])
        # The stored statistics are sums, and the third blob is what they are to be divided by.
        factor = 1 / total if total else 0
        statistics = (np.ones(channels), np.zeros(channels), mean * factor, variance * factor)
        result = graph.node("BatchNormalization", data, *map(graph.constant, statistics), epsilon=epsilon)
    else:
        axes = [axis for axis in range(len(graph.dims(data))) if axis != 1]
        centred = graph.node("Sub", data, graph.node("ReduceMean", data, axes=axes))
        spread = graph.node("ReduceMean", graph.node("Mul", centred, centred), axes=axes)
        result = graph.node("Div", centred, graph.node("Sqrt", c.affine(spread, 1, epsilon)))
    return graph.reshape(result, c.dims)


def _scale_or_bias(c: Lowering) -> str:
    operators = ["Add"] if c.layer.type == "Bias" else ["Mul"]
    if c.layer.type == "Scale" and c.params.flag("bias_term"):
        operators.append("Add")
    bottoms, span = c.layer.inputs[1:], c.params.integer("num_axes", 1)
    is_scalar = not c.graph.dims(bottoms[0]) if bottoms else span == 0
    axis = c.params.integer("axis", 1) if is_scalar else c.axis()  # a scalar fits at any axis, even one out of range
    end = None if span == -1 else axis + span
    shape = c.graph.dims(bottoms[0]) if bottoms else c.dims[axis:end]
    learned = c.blobs(*[shape] * (len(operators) - len(bottoms)))
    result = c.x
    for op_type, operand in zip(operators, [*bottoms, *learned], strict=True):
        result = c.graph.node(op_type, result, aligned(c.graph, operand, c.x, axis))
    return result


def _eltwise(c: Lowering) -> str:
    operation = c.params.choice("operation", ("PROD", "SUM", "MAX"), "SUM")
    terms, coefficients = list(c.layer.inputs), c.params.all("coeff", as_number)
    if coefficients and (len(coefficients) != len(terms) or operation == "PROD"):
        raise Unsupported("coeff is for SUM, once for each bottom")
    if coefficients and operation == "SUM":
        terms = list(map(c.affine, terms, coefficients))
    return chain(c.graph, {"PROD": "Mul", "SUM": "Add", "MAX": "Max"}[operation], terms)


def _concat(c: Lowering) -> str:
    axis = c.axis(field="concat_dim" if "concat_dim" in c.params else "axis")
    return c.graph.node("Concat", *c.layer.inputs, axis=axis)


def _slice(c: Lowering) -> Sequence[str]:
    axis, count = c.axis(field="slice_dim" if "slice_dim" in c.params else "axis"), len(c.layer.outputs)
    size, points = c.dims[axis], c.params.integers("slice_point")
    sizes = np.diff([0, *points, size]).tolist() if points else [size // count] * count
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 1:
        raise Unsupported(f"{size} cannot be sliced into {count} tops at {points or 'equal steps'}")
    return c.graph.nodes("Split", [c.x, c.graph.integers(sizes)], count, axis=axis) if count > 1 else c.x


def _crop(c: Lowering) -> str:
    axis, offsets = c.axis(2), c.params.integers("offset") or [0]
    sizes = c.graph.dims(c.layer.inputs[1])[axis:]
    starts = np.broadcast_to(offsets, len(c.dims) - axis)
    if (starts + sizes > c.dims[axis:]).any():
        raise Unsupported(f"the crop of {list(sizes)} at {offsets} leaves dims {list(c.dims)}")
    return c.graph.node("Slice", c.x, *map(c.graph.integers, (starts, starts + sizes, range(axis, len(c.dims)))))


def _flatten(c: Lowering) -> str:
    return c.graph.reshape(c.x, [*c.dims[: c.axis()], -1, *c.dims[c.axis(-1, "end_axis") + 1 :]])


def _reshape(c: Lowering) -> str:
    start, span = c.params.integer("axis", 0), c.params.integer("num_axes", -1)
    if start < 0:
        start += len(c.dims) + 1
    end = len(c.dims) if span == -1 else start + span
    new = [dim or c.dims[start + offset] for offset, dim in enumerate(c.params.message("shape").integers("dim"))]
    return c.graph.reshape(c.x, [*c.dims[:start], *new, *c.dims[end:]])


def _permute(c: Lowering) -> str:
    order = c.params.integers("order")
    return c.graph.node("Transpose", c.x, perm=order + [axis for axis in range(len(c.dims)) if axis not in order])


def _relu(c: Lowering) -> str:
    slope = c.params.number("negative_slope", 0)
    return c.graph.node("LeakyRelu", c.x, alpha=slope) if slope else c.graph.node("Relu", c.x)


def _prelu(c: Lowering) -> str:
    (slopes,) = c.blobs([] if c.params.flag("channel_shared") else [c.dims[1]])
    return prelu(c.graph, c.x, slopes)


def _scaled(c: Lowering) -> str:
    return c.affine(c.x, c.params.number("scale", 1), c.params.number("shift", 0))


def _log_of_base(c: Lowering) -> float:
    base = c.params.number("base", -1)
    return 1 if base == -1 else math.log(base)


def _power(c: Lowering) -> str:
    power = c.params.number("power", 1)
    return _scaled(c) if power == 1 else c.graph.node("Pow", _scaled(c), c.graph.constant(power))


def _reduction(c: Lowering) -> str:
    operation = c.params.choice("operation", ("", "SUM", "ASUM", "SUMSQ", "MEAN"), "SUM")
    axis = c.axis(0)
    terms = c.x
    if operation == "ASUM":
        terms = c.graph.node("Abs", c.x)
    elif operation == "SUMSQ":
        terms = c.graph.node("Mul", c.x, c.x)
    total = c.graph.node("ReduceSum", terms, c.graph.integers(range(axis, len(c.dims))), keepdims=0)
    return c.affine(total, c.params.number("coeff", 1) / (math.prod(c.dims[axis:]) if operation == "MEAN" else 1))


def _argmax(c: Lowering) -> str:
    graph, count, with_values = c.graph, c.params.integer("top_k", 1), c.params.flag("out_max_val")
    data, axis = (c.x, c.axis()) if "axis" in c.params else (graph.reshape(c.x, [c.dims[0], 1, -1]), 2)
    last = graph.dims(data)[axis] - 1
    # Of equal values Caffe takes the last and ONNX the first, so the search runs backwards.
    backwards = graph.node("Gather", data, graph.integers(range(last, -1, -1)), axis=axis)
    values, places = graph.nodes("TopK", [backwards, graph.integers([count])], 2, axis=axis)
    indices = graph.node("Sub", graph.constant(last), graph.node("Cast", places, to=onnx.TensorProto.FLOAT))
    if "axis" in c.params:
        return values if with_values else indices
    result = graph.node("Concat", indices, values, axis=1) if with_values else indices
    return graph.reshape(result, graph.dims(result) + (1,) * (len(c.dims) - 3))


def _plain(op_type: str) -> Lower:
    return lambda c: c.graph.node(op_type, c.x)


# Each type: the field that holds its parameters, the most bottoms that it takes (0 for any number), and its lowering.
LAYERS: dict[str, tuple[str, int, Lower]] = {
    "AbsVal": ("", 1, _plain("Abs")),
    "ArgMax": ("argmax_param", 1, _argmax),
    "BatchNorm": ("batch_norm_param", 1, _batch_norm),
    "Bias": ("bias_param", 2, _scale_or_bias),
    "Concat": ("concat_param", 0, _concat),
    "Convolution": ("convolution_param", 0, _convolution),
    "Crop": ("crop_param", 2, _crop),
    "Deconvolution": ("convolution_param", 0, _convolution),
    "Dropout": ("dropout_param", 1, lambda c: c.x),
    "ELU": ("elu_param", 1, lambda c: c.graph.node("Elu", c.x, alpha=c.params.number("alpha", 1.0))),
    "Eltwise": ("eltwise_param", 0, _eltwise),
    "Embed": ("embed_param", 1, _embed),
    "Exp": ("exp_param", 1, lambda c: c.graph.node("Exp", c.affine(_scaled(c), _log_of_base(c)))),
    "Flatten": ("flatten_param", 1, _flatten),
    "InnerProduct": ("inner_product_param", 1, _inner_product),
    "LRN": ("lrn_param", 1, _lrn),
    "Log": ("log_param", 1, lambda c: c.affine(c.graph.node("Log", _scaled(c)), 1 / _log_of_base(c))),
    "PReLU": ("prelu_param", 1, _prelu),
    "Permute": ("permute_param", 1, _permute),
    "Pooling": ("pooling_param", 1, _pooling),
    "Power": ("power_param", 1, _power),
    "ReLU": ("relu_param", 1, _relu),
    "Reduction": ("reduction_param", 1, _reduction),
    "Reshape": ("reshape_param", 1, _reshape),
    "Scale": ("scale_param", 2, _scale_or_bias),
    "Sigmoid": ("sigmoid_param", 1, _plain("Sigmoid")),
    "Silence": ("", 0, lambda c: []),
    "Slice": ("slice_param", 1, _slice),
    "Softmax": ("softmax_param", 1, lambda c: c.graph.node("Softmax", c.x, axis=c.axis())),
    "Split": ("", 1, lambda c: [c.x] * len(c.layer.outputs)),
    "TanH": ("tanh_param", 1, _plain("Tanh")),
}
