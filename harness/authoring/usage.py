"""What a graph does with an input, which says what values suit it."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from harness.models.graphs.graph import DATA_MOVEMENT, all_graphs, given_names, subgraphs
from harness.models.graphs.indexing import INDEXING, indexed_dims
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.inlining import inlined
from harness.models.graphs.names import fresh_name
from harness.models.graphs.specialise import SHAPE_SLOTS, specialised
from harness.models.model import GraphModel, Model
from harness.tensors.signature import TensorInfo, is_integer

_Use = tuple[onnx.NodeProto, int]  # a node, and the position of one of its inputs

_CARRIERS = DATA_MOVEMENT | {"Cast"}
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
# The sign of what these give does not depend on that of their input.
_SIGNLESS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_SIGNLESS |= {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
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
    """Returns the constraints on the model's inputs. An input that is left out has none."""
    if isinstance(model, GraphModel):
        graph = specialised(inlined(model.graph(inputs, [])), {}, as_operands=True)
        flow = _DataFlow(graph.copy().proto)
        return {name: flow.usage_of(name) for name in graph.input_names}
    wide = [name for name, info in inputs.items() if info.dtype in (np.int16, np.int32, np.int64)]
    if model.files.kernel:  # its integers are taken for data only where it has nothing else
        return {name: Usage(may_count=len({info.dtype for info in inputs.values()}) > 1) for name in wide}
    if model.operators and not any(map(_COUNTING.search, model.operators)):
        return {}
    # Where the graph cannot be followed, a wide integer may be an index into a table of two.
    return dict.fromkeys(wide, Usage(index_bound=2))


class _DataFlow:
    """Which nodes read each tensor of a graph and of its subgraphs. It renames the tensors of the subgraphs."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._known = ShapeInference.for_model(proto)
        self._readers: defaultdict[str, list[_Use]] = defaultdict(list)
        _make_names_unique(proto.graph, {}, set())
        for node in (node for body in all_graphs(proto.graph) for node in body.node):
            with contextlib.suppress(ValueError):
                self._known.add_node(node)
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            for body in subgraphs(node):
                for value in body.output:
                    self._readers[value.name].append((node, _FROM_A_BRANCH))

    def usage_of(self, name: str) -> Usage:
        """Returns the constraints on one input of the graph."""
        uses = list(self._uses(name, set()))
        slots = [(node.op_type, position) for node, position in uses if not self._is_integer_power(node, position)]
        bounds = [bound for use in uses if (bound := self._index_bound(*use))]
        return Usage(
            index_bound=min(bounds, default=None),
            shape_slot=next((slot for slot in slots if slot[1] in SHAPE_SLOTS.get(slot[0], ())), None),
            positive=not _POSITIVE.isdisjoint(slots),
            is_divisor=not _DIVISORS.isdisjoint(slots),
            within_one=not _WITHIN_ONE.isdisjoint(slots),
            may_count=self._may_count(name),
        )

    def _uses(self, name: str, seen: set[str]) -> Iterator[_Use]:
        """Yields the readers of a tensor's values, looking through the operators that only move or cast them."""
        if name in seen:
            return
        seen.add(name)
        for node, position in self._readers[name]:
            if node.op_type == "Concat" or (node.op_type in _CARRIERS and position == 0):
                for output in node.output:
                    yield from self._uses(output, seen)
            else:
                yield node, position

    def _may_count(self, name: str) -> bool:
        """Says whether anything computed from a tensor reaches a slot for a count, or an unknown operator."""
        seen, pending = {name, ""}, [name]
        while pending:
            for node, position in self._readers[pending.pop()]:
                slots = (*_COUNT_SLOTS.get(node.op_type, ()), *SHAPE_SLOTS.get(node.op_type, ()))
                if node.domain not in ("", "ai.onnx") or position in slots:
                    return True
                reached = {value.name for body in subgraphs(node) for value in body.input}
                if node.op_type == "TopK":  # its second output holds indices
                    reached.add(node.output[0])
                elif node.op_type not in _SIGNLESS:
                    reached.update(node.output)
                pending += reached - seen
                seen |= reached
        return False

    def _is_integer_power(self, node: onnx.NodeProto, position: int) -> bool:
        """Says whether this is an integer that is raised to an integer power, and so may take either sign."""
        if (node.op_type, position) != ("Pow", 0):
            return False
        dtypes = [self._known.info(name).dtype for name in node.input]
        return all(dtype is not None and is_integer(dtype) for dtype in dtypes)

    def _index_bound(self, node: onnx.NodeProto, position: int) -> int | None:
        """Returns the size of what this input indexes, or 1 if that is unknown, since only 0 is then in range."""
        known = self._known
        if (node.op_type, position) == ("OneHot", 0):
            return int(known.value(node.input[1]).item()) if node.input[1] in known.constants else 1
        if position != 1 or node.op_type not in INDEXING:
            return None
        dims = indexed_dims(node, known.info(node.input[0]), known.info(node.input[1]))
        return min((dim if isinstance(dim, int) else 1 for dim in dims), default=1)


def _make_names_unique(graph: onnx.GraphProto, outer: Mapping[str, str], taken: set[str]) -> None:
    """Renames tensors until no two scopes share a name. `outer` has the new names of the enclosing scopes."""
    scope = {**outer, **{name: fresh_name(name, taken) for name in given_names(graph)}}
    for node in graph.node:
        node.input[:] = [scope.get(name, name) for name in node.input]
        for body in subgraphs(node):
            _make_names_unique(body, scope, taken)
        scope |= {name: fresh_name(name, taken) for name in node.output if name}
        node.output[:] = [scope.get(name, name) for name in node.output]
    for values in (graph.input, graph.initializer, graph.value_info, graph.output):
        for value in values:
            value.name = scope.get(value.name, value.name)
