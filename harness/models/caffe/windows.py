"""Caffe's layers that slide a window."""

import math

from harness.errors import Unsupported
from harness.models.caffe.context import Lowering
from harness.models.lowering import operators
from harness.models.lowering.fields import Fields


def _per_axis(params: Fields, field: str, axes: int, default: int | None = None) -> list[int]:
    """A parameter given once, once for each axis, or as `_h` and `_w`."""
    stem, values = field.removesuffix("_size"), params.integers(field)
    if f"{stem}_h" in params or f"{stem}_w" in params:
        if values or axes != 2:
            raise Unsupported(f"{stem}_h and {stem}_w are for two axes, and exclude {field}")
        return [params.integer(f"{stem}_{side}", 0 if stem == "pad" else None) for side in "hw"]
    if len(values) > 1 and len(values) != axes:
        raise Unsupported(f"{field} is given {len(values)} times for {axes} axes")
    return values if len(values) > 1 else [params.integer(field, default)] * axes


def convolution(c: Lowering) -> list[str]:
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


def pooling(c: Lowering) -> str:
    method = c.params.choice("pool", ("MAX", "AVE", "STOCHASTIC"), "MAX")
    if method == "STOCHASTIC" or len(c.dims) != 4:
        raise Unsupported("only MAX and AVE pooling over four dims is supported, not STOCHASTIC")
    sizes = c.dims[2:]
    kernel = list(sizes) if c.params.flag("global_pooling") else _per_axis(c.params, "kernel_size", 2)
    strides, pads = _per_axis(c.params, "stride", 2, 1), _per_axis(c.params, "pad", 2, 0)
    axes = list(zip(sizes, kernel, strides, pads, strict=True))
    if c.params.choice("round_mode", ("CEIL", "FLOOR"), "CEIL") == "CEIL":
        counts = [operators.rounded_up_size(*axis, clip=any(pads)) for axis in axes]
    else:
        counts = [(size + 2 * pad - width) // stride + 1 for size, width, stride, pad in axes]
    return operators.pool(c.graph, c.x, method == "AVE", kernel, strides, pads, counts, counted_tail=pads)


def lrn(c: Lowering) -> str:
    size, alpha, beta = c.params.integer("local_size", 5), c.params.number("alpha", 1), c.params.number("beta", 0.75)
    bias = c.params.number("k", 1)
    if size % 2 == 0:
        raise Unsupported("local_size must be odd")
    if c.params.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL"), "ACROSS_CHANNELS") == "ACROSS_CHANNELS":
        return c.graph.node("LRN", c.x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))
    pads = [size // 2] * 2
    mean = operators.pool(c.graph, c.graph.node("Mul", c.x, c.x), True, [size] * 2, [1, 1], pads, c.dims[2:], pads)
    # Within a channel, Caffe adds 1 whatever k is.
    return c.graph.node("Mul", c.x, c.graph.node("Pow", c.affine(mean, alpha, 1), c.graph.constant(-beta)))
