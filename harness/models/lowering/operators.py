"""Operators that the two frameworks define alike."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from harness.errors import Unsupported
from harness.models.lowering.builder import DimsError, GraphBuilder


def chain(builder: GraphBuilder, op_type: str, values: Sequence[str]) -> str:
    """Folds tensors of one shape together with a binary operator."""
    if len({builder.dims(value) for value in values}) > 1:
        raise DimsError(f"its inputs differ in dims: {[list(builder.dims(value)) for value in values]}")
    return reduce(lambda first, second: builder.node(op_type, first, second), values)


def aligned(builder: GraphBuilder, operand: str, data: str, axis: int) -> str:
    """Reshapes `operand` to broadcast over `data`, with its first axis at `axis`."""
    dims, whole = builder.dims(operand), builder.dims(data)
    if math.prod(dims) == 1:
        return builder.reshape(operand, [1] * len(whole))
    covered = whole[axis : axis + len(dims)]
    is_in_range = axis >= 0 and len(covered) == len(dims)
    if not is_in_range or any(dim not in (1, other) for dim, other in zip(dims, covered, strict=True)):
        raise DimsError(f"dims {list(dims)} do not match dims {list(whole)} at axis {axis}")
    return builder.reshape(operand, dims + (1,) * (len(whole) - axis - len(dims)))


def prelu(builder: GraphBuilder, data: str, slopes: str) -> str:
    """Adds a PRelu with one slope, or one for each channel."""
    return builder.node("PRelu", data, aligned(builder, slopes, data, 1))


def dense(
    builder: GraphBuilder, data: str, axis: int, weights: str, bias: Sequence[str], transposed: bool = True
) -> str:
    """Adds a fully connected layer, in which all axes from `axis` on are one vector."""
    leading = builder.dims(data)[:axis]
    rows = builder.reshape(data, [math.prod(leading), -1])
    if builder.dims(rows)[1] != builder.dims(weights)[transposed]:
        raise DimsError(f"weights of dims {list(builder.dims(weights))} do not fit dims {list(builder.dims(data))}")
    return builder.reshape(builder.node("Gemm", rows, weights, *bias, transB=int(transposed)), [*leading, -1])


def ceil_mode_windows(size: int, kernel: int, stride: int, pad: int, clip: bool) -> int:
    """Counts the windows of Caffe's pooling. With `clip`, a last one that would start in the padding is dropped."""
    count = -((kernel - size - 2 * pad) // stride) + 1
    return count - (clip and (count - 1) * stride >= size + pad)


def pool(
    builder: GraphBuilder,
    data: str,
    average: bool,
    kernel: Sequence[int],
    strides: Sequence[int],
    head: Sequence[int],
    counts: Sequence[int],
    counted_tail: Sequence[int] | None = None,
) -> str:
    """Adds a pooling with `counts` windows along each axis.

    With `counted_tail`, an average counts the padding before the data, and that much of the padding after it.
    """
    sizes = builder.dims(data)[2:]
    if min(*counts, *kernel, *strides) < 1 or min(head) < 0:
        raise DimsError(f"a window of {list(kernel)} does not fit dims {list(builder.dims(data))}")
    reach = [(count - 1) * stride + width for count, stride, width in zip(counts, strides, kernel, strict=True)]
    tail = [max(end - before - size, 0) for end, before, size in zip(reach, head, sizes, strict=True)]
    window = {"kernel_shape": kernel, "strides": strides}
    none = [0] * len(kernel)
    if not average:
        if any(pad >= width for pad, width in zip([*head, *tail], [*kernel, *kernel], strict=True)):
            # ONNX has no window that is all padding.
            data, head, tail = _pad(builder, data, head, tail, float(np.finfo(np.float32).min)), none, none
        return builder.node("MaxPool", data, pads=[*head, *tail], **window)
    if counted_tail is not None:
        counted = list(map(min, tail, counted_tail))
        if counted == tail and all(pad < width for pad, width in zip(tail, kernel, strict=True)):
            return builder.node("AveragePool", data, pads=[*head, *tail], count_include_pad=1, **window)
        data, head = _pad(builder, data, head, counted, 0), none
        tail = [whole - part for whole, part in zip(tail, counted, strict=True)]
    if any(pad >= width for pad, width in zip(tail, kernel, strict=True)):
        raise Unsupported("its last window is empty, so the average is undefined")
    return builder.node("AveragePool", data, pads=[*head, *tail], count_include_pad=0, **window)


def _pad(builder: GraphBuilder, data: str, head: Sequence[int], tail: Sequence[int], value: float) -> str:
    if not any([*head, *tail]):
        return data
    return builder.node("Pad", data, builder.integers([0, 0, *head, 0, 0, *tail]), builder.constant(value))
