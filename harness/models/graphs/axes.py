"""Follows some axes of a graph's inputs to its outputs, by shape inference with a symbol in place of each size."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from harness.models.graphs.graph import Graph, value_info
from harness.models.graphs.inference import Inference

# Beside a constant of the same size, ONNX's inference gives these the number and drops the symbol.
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where", "Expand", "And", "Or", "PRelu")

_Dims = tuple[int | str, ...]


def outputs_along(graph: Graph, sources: Mapping[str, Sequence[int]], count: int) -> list[int]:
    """Gives the positions of those of the first `count` outputs that have the followed axes in the same places.

    The graph's inputs have fixed dims. `sources` has the axes to follow for each input, the same for all.
    """
    inference, sizes, symbols = Inference.for_model(graph.proto), {}, {}
    for name in sources.keys() & inference.types.keys():
        dims = list(inference.info(name).dims or ())
        for axis in sources[name]:
            symbols[axis] = symbol = f"followed axis {axis}"
            sizes[symbol], dims[axis] = int(dims[axis]), symbol
        _set_dims(inference, name, tuple(dims))
    for node in graph.proto.graph.node:
        with contextlib.suppress(ValueError):  # nothing is then known of its outputs
            inference.add_node(node)
            _restore_symbols(inference, node, sizes)
    found = [dict(enumerate(inference.info(name).dims or ())) for name in graph.output_names[:count]]
    return [position for position, dims in enumerate(found) if symbols and symbols.items() <= dims.items()]


def _restore_symbols(inference: Inference, node: onnx.NodeProto, sizes: Mapping[str, int]) -> None:
    """Puts a symbol back where a node keeps its axis, and a model of fixed dims spells out that axis's size."""
    if node.op_type not in (*_BROADCASTING, "Reshape") or (after := inference.info(node.output[0]).dims) is None:
        return
    dims = list(after)
    for name in node.input[:1] if node.op_type == "Reshape" else node.input:
        before = inference.info(name).dims or ()
        for axis, symbol in enumerate(before):
            if isinstance(symbol, str) and symbol in sizes and symbol not in dims:
                if node.op_type == "Reshape":
                    place = _place_after_reshape(before, axis, after, sizes)
                else:
                    place = axis + len(after) - len(before)
                if place is not None:
                    dims[place] = symbol
    _set_dims(inference, node.output[0], tuple(dims))


def _place_after_reshape(before: _Dims, axis: int, after: _Dims, sizes: Mapping[str, int]) -> int | None:
    """An axis survives where one of its size has as many elements ahead of it."""
    old, new = ([sizes.get(dim, 0) if isinstance(dim, str) else dim for dim in dims] for dims in (before, after))
    if all(old) and new.count(0) == 1:  # the -1 of the new shape
        new[new.index(0)] = math.prod(old) // math.prod(filter(None, new))
    ahead = math.prod(old[:axis])
    return next((n for n, size in enumerate(new) if ahead and size == old[axis] and math.prod(new[:n]) == ahead), None)


def _set_dims(inference: Inference, name: str, dims: _Dims) -> None:
    inference.types[name] = value_info(name, replace(inference.info(name), dims=dims)).type
