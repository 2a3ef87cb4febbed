"""Corrects ONNX's shape inference where it differs from what engines compute.

Where engines agree with each other, a dim is corrected. Where they do not, it becomes unknown.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.models.graphs.graph import Dims
from harness.tensors.signature import Array

_UNKNOWN = "?"
_LARGEST_INTS = (2**31 - 1, 2**63 - 1)


@dataclass(frozen=True)
class Operands:
    """What is known of a node's attributes and inputs."""

    attributes: dict[str, Any]
    dims: Callable[[int], Dims | None]  # by the input's position
    value: Callable[[int], Array | None]
    opset: int

    def per_axis(self, name: str, default: int, count: int) -> Sequence[int]:
        """Returns an attribute that has a value for each axis, or the default for each."""
        return self.attributes.get(name) or [default] * count

    @property
    def auto_pad(self) -> str:
        return self.attributes.get("auto_pad", b"NOTSET").decode()


def _pool(node: Operands, inferred: Dims) -> Dims:
    sides = (node.dims(0) or ())[2:]
    counts = (_windows(node, axis, side) if isinstance(side, int) else _UNKNOWN for axis, side in enumerate(sides))
    return (*inferred[:2], *counts)


def _windows(node: Operands, axis: int, side: int) -> int | str:
    """Counts a pool's windows along one axis."""
    kernel = node.attributes["kernel_shape"]
    stride, dilation = (node.per_axis(name, 1, len(kernel))[axis] for name in ("strides", "dilations"))
    before, after = node.per_axis("pads", 0, 2 * len(kernel))[axis :: len(kernel)]
    if node.auto_pad != "NOTSET" and (before or after):
        return _UNKNOWN
    if node.auto_pad.startswith("SAME"):  # onnxruntime pads as if there were no dilation
        return math.ceil(side / stride) if dilation == 1 or kernel[axis] == 1 else _UNKNOWN
    room = side + before + after - (kernel[axis] - 1) * dilation - 1
    whole = room // stride + 1
    if not node.attributes.get("ceil_mode"):
        return whole if room >= 0 else _UNKNOWN
    count = math.ceil(room / stride) + 1
    if (count - 1) * stride >= side + before:  # no window starts in the padding; before opset 22, inference counts one
        count -= 1
    # With VALID, the specification has ceil_mode do nothing, and onnxruntime does not.
    return count if count > 0 and (node.auto_pad == "NOTSET" or count == whole) else _UNKNOWN


def _conv_transpose(node: Operands, inferred: Dims) -> Dims:
    sides = (node.dims(0) or ())[2:]
    if "output_shape" in node.attributes:  # inference stops at the first side that is smaller than the input's
        given = node.attributes["output_shape"]
        return (*inferred[:2], *(given if len(given) == len(sides) else [_UNKNOWN] * len(sides)))
    if not node.auto_pad.startswith("SAME"):
        return inferred
    # The specification says side * stride. Inference adds output_padding, and falls short with a small kernel.
    strides = node.per_axis("strides", 1, len(sides))
    specified = [side * n if isinstance(side, int) else _UNKNOWN for side, n in zip(sides, strides, strict=True)]
    return _where_equal(inferred, (*inferred[:2], *specified))


def _resize(node: Operands, inferred: Dims) -> Dims:
    """Inference scales in float64 and onnxruntime in float32, so that 10 times 0.7 is 6 for one and 7 for the other."""
    dims = list(node.dims(0) or ())
    axes = node.attributes.get("axes", range(len(dims)))
    scales = node.attributes.get("scales", node.value(1 if node.opset < 11 else 2))
    if scales is not None and len(scales):
        agreed = _where_equal(inferred, _scaled(dims, axes, scales, 0))
        if node.attributes.get("coordinate_transformation_mode") != b"tf_crop_and_resize":
            return agreed
        # The specification scales the region of interest, and inference the whole input.
        return _where_equal(agreed, _scaled(dims, axes, np.multiply(scales, _extents(node)), 0))
    policy, sizes = node.attributes.get("keep_aspect_ratio_policy", b"stretch"), node.value(3)
    if policy == b"stretch" or sizes is None or not all(isinstance(dims[axis], int) for axis in axes):
        return inferred
    if min(axes) < 0:  # onnxruntime then ignores the sizes
        return (_UNKNOWN,) * len(inferred)
    ratios = sizes.astype(np.float32) / np.array([max(1, int(dims[axis])) for axis in axes], np.float32)
    ratio = ratios.min() if policy == b"not_larger" else ratios.max()
    return _where_equal(inferred, _scaled(dims, axes, [ratio] * len(axes), 0.5))


def _extents(node: Operands) -> Array | float:
    """Returns the share of each axis that a Resize's region of interest covers."""
    region = node.value(1)
    return 0.0 if region is None else region[len(region) // 2 :] - region[: len(region) // 2]


def _scaled(dims: Sequence[int | str], axes: Sequence[int], scales: Any, offset: float) -> Dims:
    scaled = list(dims)
    for axis, scale in zip(axes, scales, strict=True):
        if isinstance(size := dims[axis], int):
            scaled[axis] = math.floor(float(np.float32(size) * np.float32(scale)) + offset)
    return tuple(scaled)


def _range(node: Operands, inferred: Dims) -> Dims:
    """The count of a range of floats depends on the precision in which it is worked out."""
    start, limit, delta = map(node.value, range(3))
    if start is None or limit is None or delta is None or start.dtype.kind == "i":
        return inferred
    quotients = ((limit - start) / delta, (float(limit) - float(start)) / float(delta))
    return inferred if all((max(0, math.ceil(each)),) == inferred for each in quotients) else (_UNKNOWN,)


def _slice(node: Operands, inferred: Dims) -> Dims:
    """Going backwards, engines differ on a start before the first element, and on the largest integer as an end."""
    starts, ends, axes, steps = map(node.value, range(1, 5))
    if starts is None or ends is None or steps is None:
        return inferred
    dims, real = node.dims(0) or (), list(inferred)
    for start, end, axis, step in zip(starts, ends, range(len(starts)) if axes is None else axes, steps, strict=True):
        if step < 0 and (end in _LARGEST_INTS or (isinstance(size := dims[axis], int) and start < -size)):
            real[axis] = _UNKNOWN
    return tuple(real)


def _squeeze(node: Operands, inferred: Dims) -> Dims | None:
    """Engines differ on an empty list of axes. Before opset 11, inference ignores a negative axis."""
    axes = node.attributes.get("axes", node.value(1))
    is_unsure = axes is not None and (not np.size(axes) or (node.opset < 11 and min(axes) < 0))
    return None if is_unsure else inferred


def _prelu(node: Operands, inferred: Dims) -> Dims | None:
    """Engines also broadcast the data to the slopes, which the specification does not allow."""
    slopes = node.dims(1) or ()
    pairs = zip(reversed(inferred), reversed(slopes), strict=False)
    return None if len(slopes) > len(inferred) or any(size == 1 != slope for size, slope in pairs) else inferred


def _non_zero(node: Operands, inferred: Dims) -> Dims:
    """onnxruntime takes a scalar for a vector."""
    return (_UNKNOWN, _UNKNOWN) if node.dims(0) == () else inferred


def _where_equal(inferred: Dims, other: Dims) -> Dims:
    return tuple(a if a == b or isinstance(a, str) else _UNKNOWN for a, b in zip(inferred, other, strict=True))


# Each takes the inferred dims of an output, and gives those that can be relied on: None if not even the rank can.
CORRECTIONS: dict[str, Callable[[Operands, Dims], Dims | None]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "ConvTranspose": _conv_transpose,
    "NonZero": _non_zero,
    "PRelu": _prelu,
    "Range": _range,
    "Slice": _slice,
    "Squeeze": _squeeze,
}
