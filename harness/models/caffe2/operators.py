"""The table of Caffe2's operators, and the lowering of each to ONNX.

A lowering takes the builder, the operator's arguments and its inputs. It leaves out results that only training has.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from harness.errors import Unsupported
from harness.models.caffe2 import windows
from harness.models.lowering.builder import Builder
from harness.models.lowering.fields import Fields
from harness.models.lowering.operators import aligned, chain, dense
from harness.support import limits

Lower = Callable[..., str | Sequence[str]]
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


def _fill_dims(graph: Builder, args: Fields, like: Sequence[str]) -> list[int]:
    dims = args.integers("shape")
    if like:
        dims = graph.value(like[0]).tolist() if args.flag("input_as_shape") else list(graph.dims(like[0]))
        dims += args.integers("extra_shape")
    if math.prod(dims) > limits.TENSOR_ELEMENTS:
        raise Unsupported(f"dims {dims} are past the limit of {limits.TENSOR_ELEMENTS:,} elements")
    return dims


def _given_fill(dtype: str, graph: Builder, args: Fields, *like: str) -> str:
    values = args.raw("values")
    array = np.frombuffer(values[0], np.uint8) if dtype == "uint8" else np.asarray(values, _dtype(args, dtype))
    return graph.constant(array.reshape(_fill_dims(graph, args, like)), array.dtype)


def _constant_fill(graph: Builder, args: Fields, *like: str) -> str:
    value = args.one("value", lambda value: value, 0.0)
    dtype = _dtype(args, "int64" if isinstance(value, int) else "float32")
    return graph.constant(np.full(_fill_dims(graph, args, like), value, dtype), dtype)


def _order(args: Fields) -> str:
    return args.one("order", {b"NCHW": "NCHW", b"NHWC": "NHWC"}.__getitem__, "NCHW")


def _channels_first(lower: Lower, images: int = 1) -> Lower:
    """Lets a lowering take NHWC too, by transposing its first `images` inputs and its result."""

    def either_order(graph: Builder, args: Fields, *inputs: str) -> str | Sequence[str]:
        rank = len(graph.dims(inputs[0]))
        if _order(args) == "NCHW" or rank < 3:
            return lower(graph, args, *inputs)
        moved = [graph.node("Transpose", name, perm=[0, rank - 1, *range(1, rank - 1)]) for name in inputs[:images]]
        return graph.node("Transpose", str(lower(graph, args, *moved, *inputs[images:])), perm=[0, *range(2, rank), 1])

    return either_order


def _at_inference(args: Fields, value: str) -> str:
    if not args.flag("is_test"):
        raise Unsupported("without is_test = 1 it is in training mode, which is not supported")
    return value


def _fully_connected(graph: Builder, args: Fields, data: str, weights: str, bias: str) -> str:
    count = math.prod(graph.dims(weights)[: graph.axis(weights, args.integer("axis_w", 1))])
    matrix, vector = graph.reshape(weights, [count, -1]), graph.reshape(bias, [count])
    return dense(graph, data, graph.axis(data, args.integer("axis", 1)), matrix, [vector])


def _spatial_bn(graph: Builder, args: Fields, *inputs: str) -> str:
    return graph.node(
        "BatchNormalization", _at_inference(args, inputs[0]), *inputs[1:5], epsilon=args.number("epsilon", 1e-5)
    )


def _lrn(graph: Builder, args: Fields, data: str) -> str:
    numbers = {name: args.number(name, default) for name, default in (("alpha", 0.0), ("beta", 0.0), ("bias", 1.0))}
    return graph.node("LRN", data, size=args.integer("size"), **numbers)


def _softmax(graph: Builder, args: Fields, data: str) -> str:
    """Over all axes from `axis` on together."""
    dims = graph.dims(data)
    rows = graph.reshape(data, [math.prod(dims[: graph.axis(data, args.integer("axis", 1))]), -1])
    return graph.reshape(graph.node("Softmax", rows, axis=1), dims)


def _concat(graph: Builder, args: Fields, *inputs: str) -> list[str]:
    axis = args.integer("axis", 1 if _order(args) == "NCHW" else 3)
    if args.flag("add_axis"):
        inputs = tuple(graph.node("Unsqueeze", name, graph.integers([axis])) for name in inputs)
    sizes = [graph.dims(name)[axis] for name in inputs]
    return [graph.node("Concat", *inputs, axis=graph.axis(inputs[0], axis)), graph.constant(sizes, np.int32)]


def _arithmetic(op_type: str, graph: Builder, args: Fields, first: str, second: str) -> str:
    """With `broadcast`, the second input lines up at `axis`, or else at the end. Without, numpy's rule holds."""
    if args.flag("broadcast"):
        letter, axis = args.one("axis_str", bytes.decode, ""), args.integer("axis", -1)
        if axis == -1:
            axis = _order(args).index(letter) if letter else len(graph.dims(first)) - len(graph.dims(second))
        second = aligned(graph, second, first, axis)
    return graph.node(op_type, first, second)


def _reshape(graph: Builder, args: Fields, data: str, *shape: str) -> list[str]:
    old, new = graph.dims(data), graph.value(shape[0]).tolist() if shape else args.integers("shape")
    return [graph.reshape(data, [dim or old[axis] for axis, dim in enumerate(new)]), graph.integers(old)]


def _flatten(graph: Builder, args: Fields, data: str) -> str:
    return graph.reshape(data, [math.prod(graph.dims(data)[: args.integer("axis", 1)]), -1])


def _transpose(graph: Builder, args: Fields, data: str) -> str:
    return graph.node("Transpose", data, perm=args.integers("axes") or list(range(len(graph.dims(data))))[::-1])


def _channel_shuffle(graph: Builder, args: Fields, data: str) -> str:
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
    **{f"Conv{rank}": _channels_first(windows.convolution, images=2) for rank in _RANKS},
    **{f"MaxPool{rank}": _channels_first(partial(windows.pool, False)) for rank in _RANKS},
    **{f"AveragePool{rank}": _channels_first(partial(windows.pool, True)) for rank in _RANKS},
    "ChannelShuffle": _channels_first(_channel_shuffle),
    "Concat": _concat,
    "ConstantFill": _constant_fill,
    "ConvTranspose": _channels_first(windows.transposed_convolution, images=2),
    "Dropout": lambda graph, args, data: _at_inference(args, data),
    "FC": _fully_connected,
    "Flatten": _flatten,
    "LRN": _channels_first(_lrn),
    "LeakyRelu": lambda graph, args, data: graph.node("LeakyRelu", data, alpha=args.number("alpha", 0.01)),
    "PRelu": _channels_first(
        lambda graph, args, data, slopes: graph.node("PRelu", data, aligned(graph, slopes, data, 1))
    ),
    "Reshape": _reshape,
    "Softmax": _softmax,
    "SpatialBN": _channels_first(_spatial_bn),
    "Sum": lambda graph, args, *inputs: chain(graph, "Add", inputs),
    "Transpose": _transpose,
}
