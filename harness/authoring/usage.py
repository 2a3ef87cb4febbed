"""What a graph does with an input, which says what values suit it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from harness.models.graphs.graph import Graph, all_graphs
from harness.models.graphs.inference import Inference
from harness.models.graphs.specialise import SHAPE_SLOTS, inlined, specialised

# These hand the values of their first input on unchanged.
_CARRIERS = {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_CARRIERS |= {"Transpose", "Unsqueeze"}
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Pow", 0), ("Div", 1), ("Mod", 1), ("BatchNormalization", 4)}
_POSITIVE |= {("Acosh", 0), ("QuantizeLinear", 1), ("DequantizeLinear", 1)}
_WITHIN_ONE = {("Acos", 0), ("Asin", 0), ("Atanh", 0)}
_INDEXED_ALONG = {"Gather": 0, "GatherElements": 0, "ScatterElements": 0, "Scatter": 0}
_INDEXED_ALONG |= {"SoftmaxCrossEntropyLoss": 1, "NegativeLogLikelihoodLoss": 1}


@dataclass
class Usage:
    """The constraints that the operators which read an input put on its values."""

    index_bound: int | None = None
    shape_slot: tuple[str, int] | None = None
    positive: bool = False
    within_one: bool = False


def usages(graph: Graph) -> dict[str, Usage]:
    graph = specialised(inlined(graph), {}, as_operands=True)
    known = Inference.for_model(graph.proto)
    readers: defaultdict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
    for node in (node for body in all_graphs(graph.proto.graph) for node in body.node):
        with contextlib.suppress(ValueError):
            known.add_node(node)
        for position, name in enumerate(node.input):
            readers[name].append((node, position))

    def uses(name: str, seen: set[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        seen.add(name)
        for node, position in readers[name]:
            if node.op_type == "Concat" or (node.op_type in _CARRIERS and position == 0):
                yield from (use for output in node.output if output not in seen for use in uses(output, seen))
            else:
                yield node, position

    return {name: _usage(list(uses(name, set())), known) for name in graph.input_names}


def _usage(uses: list[tuple[onnx.NodeProto, int]], known: Inference) -> Usage:
    slots = [(node.op_type, position) for node, position in uses]
    bounds = [bound for node, position in uses if (bound := _index_bound(node, position, known))]
    return Usage(
        index_bound=min(bounds, default=None),
        shape_slot=next((slot for slot in slots if slot[1] in SHAPE_SLOTS.get(slot[0], ())), None),
        positive=not _POSITIVE.isdisjoint(slots),
        within_one=not _WITHIN_ONE.isdisjoint(slots),
    )


def _index_bound(node: onnx.NodeProto, position: int, known: Inference) -> int | None:
    """1 for an index into something of unknown size, since only 0 is then sure to be in range."""
    if (node.op_type, position) == ("OneHot", 0):
        return int(known.value(node.input[1]).item()) if node.input[1] in known.constants else 1
    if position != 1 or node.op_type not in (*_INDEXED_ALONG, "GatherND", "ScatterND"):
        return None
    dims = known.info(node.input[0]).dims or ()
    if node.op_type in _INDEXED_ALONG:
        axis = next((a.i for a in node.attribute if a.name == "axis"), _INDEXED_ALONG[node.op_type])
        dims = dims[axis:][:1]
    return min((dim if isinstance(dim, int) else 1 for dim in dims), default=1)
