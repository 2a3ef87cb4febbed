"""Follows the axes of a mask through a graph, by shape inference with a symbol in place of each size."""

import contextlib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import onnx

from harness.models.graphs.graph import Dims, Graph, names_read, value_info
from harness.models.graphs.inference import ShapeInference

# ONNX's inference drops a symbol where one of these pairs it with another symbol, or with a number.
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where", "Expand", "And", "Or", "PRelu")


@dataclass(frozen=True)
class FollowedAxes:
    """Some of the axes of a mask, and the other inputs that may share them."""

    mask: str
    axes: Collection[int]
    sure: Collection[str]  # these have the very axes
    guessed: Collection[str]  # these are taken to have them, if the graph never reads the mask and so cannot tell
    possible: Collection[str]  # these have axes of the same sizes, which count once the graph pairs them with the mask


def outputs_along(graph: Graph, followed: FollowedAxes, count: int) -> list[int]:
    """Returns the positions of those of the first `count` outputs that have the followed axes in the same places.

    The graph's inputs have fixed dims.
    """
    inference, symbols = ShapeInference.for_model(graph.proto), _Symbols()
    is_read = any(followed.mask in names_read(node) for node in graph.proto.graph.node)
    sure = {followed.mask, *followed.sure, *(() if is_read else followed.guessed)}
    for name in {*sure, *followed.possible} & inference.types.keys():
        dims = list(inference.info(name).dims or ())
        for axis in followed.axes:
            dims[axis] = symbols.add(_symbol(axis, "" if name in sure else name), int(dims[axis]))
        _set_dims(inference, name, tuple(dims))
    for node in graph.proto.graph.node:
        with contextlib.suppress(ValueError):  # nothing is then known of its outputs
            inference.add_node(node)
            _restore_symbols(inference, node, symbols)
    found = [dict(enumerate(inference.info(name).dims or ())) for name in graph.output_names[:count]]
    return [
        position
        for position, dims in enumerate(found)
        if all(symbols.are_one_axis(_symbol(axis, ""), dims.get(axis)) for axis in followed.axes)
    ]


class _Symbols:
    """The size of each symbol, and a union-find of those that have turned out to be one axis."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self._sets: dict[str, set[str]] = {}

    def add(self, symbol: str, size: int) -> str:
        self.sizes[symbol], self._sets[symbol] = size, {symbol}
        return symbol

    def join(self, first: str, second: str) -> None:
        joined = self._sets[first] | self._sets[second]
        self._sets |= dict.fromkeys(joined, joined)

    def are_one_axis(self, symbol: str, dim: int | str | None) -> bool:
        return dim in self._sets.get(symbol, ())


def _symbol(axis: int, own_input: str) -> str:
    return f"followed axis {axis} {own_input}"


def _restore_symbols(inference: ShapeInference, node: onnx.NodeProto, symbols: _Symbols) -> None:
    """Puts a symbol back where a node keeps its axis, and inference has lost it."""
    after = inference.info(node.output[0]).dims if node.op_type in (*_BROADCASTING, "Reshape") else None
    if after is None:
        return
    restored: dict[int, str] = {}
    operands = node.input[:1] if node.op_type == "Reshape" else node.input
    for name in operands:
        before = inference.info(name).dims or ()
        for axis, symbol in enumerate(before):
            if isinstance(symbol, str) and symbol in symbols.sizes:
                if node.op_type == "Reshape":
                    place = _place_after_reshape(before, axis, after, symbols.sizes)
                else:
                    place = axis + len(after) - len(before)
                if place is not None:
                    symbols.join(symbol, restored.setdefault(place, symbol))
    _set_dims(inference, node.output[0], tuple(restored.get(axis, dim) for axis, dim in enumerate(after)))


def _place_after_reshape(before: Dims, axis: int, after: Dims, sizes: Mapping[str, int]) -> int | None:
    """Returns the new position of an axis: that of one with its size, and with as many elements ahead of it."""
    old, new = ([sizes.get(dim, 0) if isinstance(dim, str) else dim for dim in dims] for dims in (before, after))
    if all(old) and new.count(0) == 1:  # the -1 of the new shape
        new[new.index(0)] = math.prod(old) // math.prod(filter(None, new))
    ahead = math.prod(old[:axis])
    return next((n for n, size in enumerate(new) if ahead and size == old[axis] and math.prod(new[:n]) == ahead), None)


def _set_dims(inference: ShapeInference, name: str, dims: Dims) -> None:
    inference.types[name] = value_info(name, replace(inference.info(name), dims=dims)).type
