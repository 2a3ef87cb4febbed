"""Caffe2's operators that slide a window. All see their data with channels first."""

from harness.errors import Unsupported
from harness.models.lowering import operators
from harness.models.lowering.builder import Builder
from harness.models.lowering.fields import Fields

_LEGACY_PADS = ("NOTSET", "VALID", "SAME", "CAFFE_LEGACY_POOLING")


def _per_axis(args: Fields, name: str, axes: int, default: int | None = None) -> list[int]:
    """An argument given once, as a list, or side by side. Pads have two entries for each axis."""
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
        counts = [operators.rounded_up_size(*axis, clip=axis[3] > 0) for axis in axes]
        tail = [
            max((n - 1) * stride + width - size - pad, 0)
            for n, (size, width, stride, pad) in zip(counts, axes, strict=True)
        ]
    if min(head) < 0:
        raise Unsupported("its padding comes out negative")
    return head, tail


def convolution(graph: Builder, args: Fields, data: str, weights: str, *bias: str) -> str:
    sizes = graph.dims(data)[2:]
    kernel, strides = _kernel(graph, args, weights), _per_axis(args, "stride", len(sizes), 1)
    head, tail = _pads(args, sizes, kernel, strides)
    window = {"kernel_shape": kernel, "strides": strides, "dilations": _per_axis(args, "dilation", len(sizes), 1)}
    return graph.node("Conv", data, weights, *bias, pads=head + tail, group=args.integer("group", 1), **window)


def transposed_convolution(graph: Builder, args: Fields, data: str, weights: str, *bias: str) -> str:
    if args.choice("legacy_pad", _LEGACY_PADS, "NOTSET") == "CAFFE_LEGACY_POOLING":
        raise Unsupported("legacy_pad 3 is for pooling")
    window = {
        "kernel_shape": _kernel(graph, args, weights),
        "strides": _per_axis(args, "stride", 2, 1),
        "pads": _per_axis(args, "pad", 2, 0),
        "output_padding": _per_axis(args, "adj", 2, 0),
    }
    return graph.node("ConvTranspose", data, weights, *bias, group=args.integer("group", 1), **window)


def _kernel(graph: Builder, args: Fields, weights: str) -> list[int]:
    kernel = list(graph.dims(weights)[2:])
    if _per_axis(args, "kernel", len(kernel)) != kernel:
        raise Unsupported(f"its kernel does not match weights of dims {list(graph.dims(weights))}")
    return kernel


def pool(average: bool, graph: Builder, args: Fields, data: str) -> str:
    sizes = graph.dims(data)[2:]
    is_global = args.flag("global_pooling")
    kernel = _per_axis(args, "kernel", len(sizes), 0 if is_global else None)
    kernel, strides = list(sizes) if is_global else kernel, _per_axis(args, "stride", len(sizes), 1)
    if set(_per_axis(args, "dilation", len(sizes), 1)) != {1}:
        raise Unsupported("dilation is not supported in pooling")
    head, tail = _pads(args, sizes, kernel, strides)
    counts = [
        (sum(padded) - width) // stride + 1
        for *padded, width, stride in zip(sizes, head, tail, kernel, strides, strict=True)
    ]
    counted_tail = tail if args.flag("count_include_pad") else None
    return operators.pool(graph, data, average, kernel, strides, head, counts, counted_tail)
