"""What a graph does with an input, which says what values suit it."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from harness.models.graphs.graph import MOVERS, Graph, all_graphs, subgraphs
from harness.models.graphs.indexing import INDEXING, indexed_dims
from harness.models.graphs.inference import Inference
from harness.models.graphs.inlining import inlined
from harness.models.graphs.specialise import SHAPE_SLOTS, specialised
from harness.models.model import GraphModel, Model
from harness.tensors.signature import TensorInfo, is_integer

_CARRIERS = MOVERS | {"Cast"}
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Pow", 0), ("BatchNormalization", 4)}
_POSITIVE |= {("Acosh", 0), ("QuantizeLinear", 1), ("DequantizeLinear", 1)}
_DIVISORS = {("Div", 1), ("Mod", 1)}
_WITHIN_ONE = {("Acos", 0), ("Asin", 0), ("Atanh", 0)}
_FROM_A_BRANCH = -1  # in place of an input's position, for what a branch or a loop's body hands back
# By operator: the positions of its inputs that hold an index, a length or a count, beside those in SHAPE_SLOTS.
_COUNT_SLOTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*INDEXING, "CenterCropPad", "MaxUnpool", "Pow", "ReverseSequence", "BitShift"), (1,)),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "Loop", "OneHot", "Scan"), (0,)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (4,)),
    **dict.fromkeys(("Col2Im", "DFT", "STFT"), (1, 2, 3)),
    **dict.fromkeys(("RoiAlign", "TensorScatter"), (2,)),
    "Attention": (6,),
    "MelWeightMatrix": (0, 1, 2),
    "RotaryEmbedding": (3,),
}
# What these give is never negative for the sign of their input.
_SIGNLESS = (
    "ArgMax",
    "ArgMin",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "NonZero",
    "Shape",
    "Size",
)
# In TFLite and PyTorch, an operator with one of these in its name may take an index, a length or a shape.
_COUNTING = re.compile(
    "gather|scatter|embedding|lookup|index|take|select|slice|narrow|split|one_hot|segment|loss|bincount|searchsorted"
    "|tile|repeat|pad|range|fill|resize|sequence|lstm|rnn|pow|shift|topk|while|cond|^if$"
)


@dataclass
class Usage:
    """The constraints that the operators which read an input put on its values."""

    index_bound: int | None = None
    shape_slot: tuple[str, int] | None = None
    positive: bool = False
    within_one: bool = False
    is_divisor: bool = False
    may_count: bool = False  # it may end up as an index, a length or a count, and so must not be negative


def usages_of(model: Model, inputs: Mapping[str, TensorInfo]) -> dict[str, Usage]:
    """An input that is left out has no constraints."""
    if isinstance(model, GraphModel):
        return usages(model.graph(inputs, []))
    wide = [name for name, info in inputs.items() if info.dtype in (np.int16, np.int32, np.int64)]
    if model.files.kernel:  # its integers are taken for data only where it has nothing else
        return {name: Usage(may_count=len({info.dtype for info in inputs.values()}) > 1) for name in wide}
    if model.operators and not any(map(_COUNTING.search, model.operators)):
        return {}
    # Where the graph cannot be followed, a wide integer may be an index into a table of two.
    return dict.fromkeys(wide, Usage(index_bound=2))


def usages(graph: Graph) -> dict[str, Usage]:
    graph = specialised(inlined(graph), {}, as_operands=True)
    known = Inference.for_model(graph.proto)
    readers: defaultdict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
    for node in (node for body in all_graphs(graph.proto.graph) for node in body.node):
        with contextlib.suppress(ValueError):
            known.add_node(node)
        for position, name in enumerate(node.input):
            readers[name].append((node, position))
        for value in (value for body in subgraphs(node) for value in body.output):
            readers[value.name].append((node, _FROM_A_BRANCH))

    def uses(name: str, seen: set[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        seen.add(name)
        for node, position in readers[name]:
            if node.op_type == "Concat" or (node.op_type in _CARRIERS and position == 0):
                yield from (use for output in node.output if output not in seen for use in uses(output, seen))
            else:
                yield node, position

    return {
        name: replace(_usage(list(uses(name, set())), known), may_count=_may_count(name, readers))
        for name in graph.input_names
    }


def _may_count(name: str, readers: Mapping[str, list[tuple[onnx.NodeProto, int]]]) -> bool:
    """Whether what is computed from it reaches a slot for an index or a count, or an operator that we do not know."""
    seen, pending = {name}, [name]
    while pending:
        for node, position in readers[pending.pop()]:
            is_unknown = node.domain not in ("", "ai.onnx")
            if is_unknown or position in (*_COUNT_SLOTS.get(node.op_type, ()), *SHAPE_SLOTS.get(node.op_type, ())):
                return True
            passed_on = [] if node.op_type in _SIGNLESS else node.output[:1] if node.op_type == "TopK" else node.output
            inside = [value.name for body in subgraphs(node) for value in body.input]
            pending += (new := {*passed_on, *inside} - seen - {""})
            seen |= new
    return False


def _usage(uses: list[tuple[onnx.NodeProto, int]], known: Inference) -> Usage:
    slots = [(node.op_type, position) for node, position in uses if not _is_a_whole_base(node, position, known)]
    bounds = [bound for node, position in uses if (bound := _index_bound(node, position, known))]
    return Usage(
        index_bound=min(bounds, default=None),
        shape_slot=next((slot for slot in slots if slot[1] in SHAPE_SLOTS.get(slot[0], ())), None),
        positive=not _POSITIVE.isdisjoint(slots),
        is_divisor=not _DIVISORS.isdisjoint(slots),
        within_one=not _WITHIN_ONE.isdisjoint(slots),
    )


def _is_a_whole_base(node: onnx.NodeProto, position: int, known: Inference) -> bool:
    """Whether it is an integer that is raised to an integer power, which takes either sign."""
    dtypes = [known.info(name).dtype for name in node.input]
    return (node.op_type, position) == ("Pow", 0) and all(dtype is not None and is_integer(dtype) for dtype in dtypes)


def _index_bound(node: onnx.NodeProto, position: int, known: Inference) -> int | None:
    """1 for an index into something of unknown size, since only 0 is then sure to be in range."""
    if (node.op_type, position) == ("OneHot", 0):
        return int(known.value(node.input[1]).item()) if node.input[1] in known.constants else 1
    if position != 1 or node.op_type not in INDEXING:
        return None
    dims = indexed_dims(node, known.info(node.input[0]), known.info(node.input[1]))
    return min((dim if isinstance(dim, int) else 1 for dim in dims), default=1)
