"""The table of Caffe2's operators, and the lowering of each to ONNX.

A lowering takes the builder, the operator's arguments and its inputs. It leaves out results that only training has.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from harness.errors import Unsupported
from harness.models.lowering.builder import GraphBuilder
from harness.models.lowering.fields import Fields
from harness.models.lowering.operators import aligned, ceil_mode_windows, chain, dense, pool, prelu
from harness.support import limits

Lower = Callable[..., str | Sequence[str]]
_LEGACY_PADS = ("NOTSET", "VALID", "SAME", "CAFFE_LEGACY_POOLING")
_DTYPES = {
    1: "float32",
    2: "int32",
    5: "bool",
    6: "uint8",
    7: "int8",
    8: "uint16",
    9: "int16",
    10: "int64",
    13: "float64",
}


def _dtype(args: Fields, default: str) -> str:
    return args.one("dtype", _DTYPES.__getitem__, default)


def _fill_dims(graph: GraphBuilder, args: Fields, like: Sequence[str]) -> list[int]:
    dims = args.integers("shape")
    if like:
        dims = graph.value(like[0]).tolist() if args.flag("input_as_shape") else list(graph.dims(like[0]))
        dims += args.integers("extra_shape")
    if math.prod(dims) > limits.TENSOR_ELEMENTS:
        raise Unsupported(f"dims {dims} are past the limit of {limits.TENSOR_ELEMENTS:,} elements")
    return dims


def _given_fill(dtype: str, graph: GraphBuilder, args: Fields, *like: str) -> str:
    values = args.raw("values")
    array = np.frombuffer(values[0], np.uint8) if dtype == "uint8" else np.asarray(values, _dtype(args, dtype))
    return graph.constant(array.reshape(_fill_dims(graph, args, like)), array.dtype)


def _constant_fill(graph: GraphBuilder, args: Fields, *like: str) -> str:
    value = args.one("value", lambda value: value, 0.0)
    dtype = _dtype(args, "int64" if isinstance(value, int) else "float32")
    return graph.constant(np.full(_fill_dims(graph, args, like), value, dtype), dtype)


def _order(args: Fields) -> str:
    return args.one("order", {b"NCHW": "NCHW", b"NHWC": "NHWC"}.__getitem__, "NCHW")


def _channels_first(lower: Lower, images: int = 1) -> Lower:
    """Lets a lowering take NHWC too, by transposing its first `images` inputs and its result."""

    def either_order(graph: GraphBuilder, args: Fields, *inputs: str) -> str | Sequence[str]:
        rank = len(graph.dims(inputs[0]))
        if _order(args) == "NCHW" or rank < 3:
            return lower(graph, args, *inputs)
        moved = [graph.node("Transpose", name, perm=[0, rank - 1, *range(1, rank - 1)]) for name in inputs[:images]]
        return graph.node("Transpose", str(lower(graph, args, *moved, *inputs[images:])), perm=[0, *range(2, rank), 1])

    return either_order


def _per_axis(args: Fields, name: str, axes: int, default: int | None = None) -> list[int]:
    """Reads an argument that is given once, as a list, or for each side. Pads have two entries for each axis."""
    sides, count = ("tlbr", 2 * axes) if name == "pad" else ("hw", axes)
    if name in args:
        values = [args.integer(name)] * len(sides)
    elif all(f"{name}_{side}" in args for side in sides):
        values = [args.integer(f"{name}_{side}") for side in sides]
    else:
        values = args.integers(f"{name}s") or [args.integer(name, default)] * count
    if len(values) != count:
        raise Unsupported(f"{name} has {len(values)} values for {axes} axes")
    return values


def _pads(args: Fields, sizes: tuple[int, ...], kernel: list[int], strides: list[int]) -> tuple[list[int], list[int]]:
    legacy = args.choice("legacy_pad", _LEGACY_PADS, "NOTSET")
    pads = _per_axis(args, "pad", len(sizes), 0)
    head, tail = pads[: len(sizes)], pads[len(sizes) :]
    axes = list(zip(sizes, kernel, strides, head, strict=True))
    if legacy == "SAME":
        needed = [(-(-size // stride) - 1) * stride + width - size for size, width, stride, _ in axes]
        head = [int(total / 2) for total in needed]
        tail = [max(total - before, 0) for total, before in zip(needed, head, strict=True)]
    elif legacy == "CAFFE_LEGACY_POOLING":
        for axis, (size, width, stride, pad) in enumerate(axes):
            count = ceil_mode_windows(size, width, stride, pad, clip=pad > 0)
            tail[axis] = max((count - 1) * stride + width - size - pad, 0)
    if min(head) < 0:
        raise Unsupported("its padding comes out negative")
    return head, tail


def _convolution(graph: GraphBuilder, args: Fields, data: str, weights: str, *bias: str) -> str:
    sizes = graph.dims(data)[2:]
    kernel, strides = _kernel(graph, args, weights), _per_axis(args, "stride", len(sizes), 1)
    head, tail = _pads(args, sizes, kernel, strides)
    window = {"kernel_shape": kernel, "strides": strides, "dilations": _per_axis(args, "dilation", len(sizes), 1)}
    return graph.node("Conv", data, weights, *bias, pads=head + tail, group=args.integer("group", 1), **window)


def _transposed_convolution(graph: GraphBuilder, args: Fields, data: str, weights: str, *bias: str) -> str:
    if args.choice("legacy_pad", _LEGACY_PADS, "NOTSET") == "CAFFE_LEGACY_POOLING":
        raise Unsupported("legacy_pad 3 is for pooling")
    window = {
        "kernel_shape": _kernel(graph, args, weights),
        "strides": _per_axis(args, "stride", 2, 1),
        "pads": _per_axis(args, "pad", 2, 0),
        "output_padding": _per_axis(args, "adj", 2, 0),
    }
    return graph.node("ConvTranspose", data, weights, *bias, group=args.integer("group", 1), **window)


def _kernel(graph: GraphBuilder, args: Fields, weights: str) -> list[int]:
    kernel = list(graph.dims(weights)[2:])
    if _per_axis(args, "kernel", len(kernel)) != kernel:
        raise Unsupported(f"its kernel does not match weights of dims {list(graph.dims(weights))}")
    return kernel


def _pooling(average: bool, graph: GraphBuilder, args: Fields, data: str) -> str:
    sizes = graph.dims(data)[2:]
    is_global = args.flag("global_pooling")
    kernel = _per_axis(args, "kernel", len(sizes), 0 if is_global else None)
    if is_global:
        kernel = list(sizes)
    strides = _per_axis(args, "stride", len(sizes), 1)
    if set(_per_axis(args, "dilation", len(sizes), 1)) != {1}:
        raise Unsupported("dilation is not supported in pooling")
    head, tail = _pads(args, sizes, kernel, strides)
    axes = zip(sizes, head, tail, kernel, strides, strict=True)
    counts = [(before + size + after - width) // stride + 1 for size, before, after, width, stride in axes]
    counted_tail = tail if args.flag("count_include_pad") else None
    return pool(graph, data, average, kernel, strides, head, counts, counted_tail)


def _at_inference(args: Fields, value: str) -> str:
    if not args.flag("is_test"):
        raise Unsupported("without is_test = 1 it is in training mode, which is not supported")
    return value


def _fully_connected(graph: GraphBuilder, args: Fields, data: str, weights: str, bias: str) -> str:
    count = math.prod(graph.dims(weights)[: graph.axis(weights, args.integer("axis_w", 1))])
    matrix, vector = graph.reshape(weights, [count, -1]), graph.reshape(bias, [count])
    return dense(graph, data, graph.axis(data, args.integer("axis", 1)), matrix, [vector])


def _spatial_bn(graph: GraphBuilder, args: Fields, *inputs: str) -> str:
    data = _at_inference(args, inputs[0])
    return graph.node("BatchNormalization", data, *inputs[1:5], epsilon=args.number("epsilon", 1e-5))


def _lrn(graph: GraphBuilder, args: Fields, data: str) -> str:
    numbers = {name: args.number(name, default) for name, default in (("alpha", 0.0), ("beta", 0.0), ("bias", 1.0))}
    return graph.node("LRN", data, size=args.integer("size"), **numbers)


def _softmax(graph: GraphBuilder, args: Fields, data: str) -> str:
    """Normalises over all axes from `axis` on together."""
    dims = graph.dims(data)
    rows = graph.reshape(data, [math.prod(dims[: graph.axis(data, args.integer("axis", 1))]), -1])
    return graph.reshape(graph.node("Softmax", rows, axis=1), dims)


def _concat(graph: GraphBuilder, args: Fields, *inputs: str) -> list[str]:
    axis = args.integer("axis", 1 if _order(args) == "NCHW" else 3)
    if args.flag("add_axis"):
        inputs = tuple(graph.node("Unsqueeze", name, graph.integers([axis])) for name in inputs)
    sizes = [graph.dims(name)[axis] for name in inputs]
    return [graph.node("Concat", *inputs, axis=graph.axis(inputs[0], axis)), graph.constant(sizes, np.int32)]


def _arithmetic(op_type: str, graph: GraphBuilder, args: Fields, first: str, second: str) -> str:
    """With `broadcast`, the second input lines up at `axis`, or else at the end. Without, numpy's rule holds."""
    if args.flag("broadcast"):
        letter, axis = args.one("axis_str", bytes.decode, ""), args.integer("axis", -1)
        if axis == -1:
            axis = _order(args).index(letter) if letter else len(graph.dims(first)) - len(graph.dims(second))
        second = aligned(graph, second, first, axis)
    return graph.node(op_type, first, second)


def _reshape(graph: GraphBuilder, args: Fields, data: str, *shape: str) -> list[str]:
    old, new = graph.dims(data), graph.value(shape[0]).tolist() if shape else args.integers("shape")
    return [graph.reshape(data, [dim or old[axis] for axis, dim in enumerate(new)]), graph.integers(old)]


def _flatten(graph: GraphBuilder, args: Fields, data: str) -> str:
    return graph.reshape(data, [math.prod(graph.dims(data)[: args.integer("axis", 1)]), -1])


def _transpose(graph: GraphBuilder, args: Fields, data: str) -> str:
    return graph.node("Transpose", data, perm=args.integers("axes") or list(range(len(graph.dims(data))))[::-1])


def _channel_shuffle(graph: GraphBuilder, args: Fields, data: str) -> str:
    args.raw("kernel")  # a leftover of the base class that it once shared with pooling
    dims, groups = graph.dims(data), args.integer("group", 1)
    grouped = graph.reshape(data, [dims[0], groups, -1, math.prod(dims[2:])])
    return graph.reshape(graph.node("Transpose", grouped, perm=[0, 2, 1, 3]), dims)


def _plain(op_type: str) -> Lower:
    return lambda graph, args, data: graph.node(op_type, data)


_FILLS = {"": "float32", "Double": "float64", "Bool": "bool", "Int16": "int16", "Int": "int32", "Int64": "int64"}
_FILLS["ByteStringToUInt8"] = "uint8"
_RANKS = ("", "1D", "2D", "3D")

OPERATORS: dict[str, Lower] = {
    **{f"GivenTensor{kind}Fill": partial(_given_fill, dtype) for kind, dtype in _FILLS.items()},
    **{name: partial(_arithmetic, name) for name in ("Add", "Sub", "Mul", "Div")},
    **{name: _plain(name) for name in ("Relu", "Sigmoid", "Tanh")},
    **{f"Conv{rank}": _channels_first(_convolution, images=2) for rank in _RANKS},
    **{f"MaxPool{rank}": _channels_first(partial(_pooling, False)) for rank in _RANKS},
    **{f"AveragePool{rank}": _channels_first(partial(_pooling, True)) for rank in _RANKS},
    "ChannelShuffle": _channels_first(_channel_shuffle),
    "Concat": _concat,
    "ConstantFill": _constant_fill,
    "ConvTranspose": _channels_first(_transposed_convolution, images=2),
    "Dropout": lambda graph, args, data: _at_inference(args, data),
    "FC": _fully_connected,
    "Flatten": _flatten,
    "LRN": _channels_first(_lrn),
    "LeakyRelu": lambda graph, args, data: graph.node("LeakyRelu", data, alpha=args.number("alpha", 0.01)),
    "PRelu": _channels_first(lambda graph, args, data, slopes: prelu(graph, data, slopes)),
    "Reshape": _reshape,
    "Softmax": _softmax,
    "SpatialBN": _channels_first(_spatial_bn),
    "Sum": lambda graph, args, *inputs: chain(graph, "Add", inputs),
    "Transpose": _transpose,
}
