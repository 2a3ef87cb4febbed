"""Parts of a graph that run by themselves, fed with values that the whole once gave."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx
from onnx import helper, numpy_helper

from harness.models.graphs.graph import (
    SHAPE_READERS,
    Graph,
    forget_shape,
    names_captured,
    names_read,
    tensor_info,
    value_info,
)
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.rewrites import keep_only
from harness.models.graphs.zip_maps import keys_in, maps_value_info, table_info
from harness.tensors.containers import is_container, tensors_in
from harness.tensors.signature import Array, Signature, TensorInfo, Tensors

_SEQUENCE_MAKERS = {"Optional", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap"}
_SEQUENCE_MAKERS |= {"SplitToSequence"}


@dataclass(frozen=True)
class Part:
    """A graph with the inputs to run it on."""

    graph: Graph
    inputs: Tensors
    outputs: list[str]  # by their names in the whole graph

    @property
    def signature(self) -> Signature:
        unknown = TensorInfo()
        inputs = dict.fromkeys(self.graph.input_names, unknown)
        keys = keys_in(self.graph.proto.graph)
        outputs = {name: table_info(keys[name]) if name in keys else unknown for name in self.graph.output_names}
        return Signature(inputs, outputs)

    def value_of(self, name: str) -> Array:
        """Returns one of its inputs or weights."""
        if name in self.inputs:
            return self.inputs[name]
        return numpy_helper.to_array(next(each for each in self.graph.whole().graph.initializer if each.name == name))


# Returns a part's outputs, or None if it cannot be run.
RunPart = Callable[[Part], Tensors | None]


class Cutter:
    """Extracts subgraphs. A node is named by its position, and the positions are in topological order."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = list(graph.proto.graph.node)
        self.reads = [names_read(node) for node in self.nodes]
        self.producers = {name: position for position, node in enumerate(self.nodes) for name in node.output if name}
        self._weights = {tensor.name for tensor in graph.proto.graph.initializer}
        # What does not depend on the data was a constant to the engine, and stays one in every part.
        self.constant = set(self._weights)
        self.from_shapes: set[str] = set()
        for node, reads in zip(self.nodes, self.reads, strict=True):
            reads_a_shape = node.op_type in SHAPE_READERS
            if reads_a_shape or (self.constant.issuperset(reads) and not node.op_type.startswith("Random")):
                self.constant.update(node.output)
                if reads_a_shape or not self.from_shapes.isdisjoint(reads):
                    self.from_shapes.update(node.output)

        # An optimiser looks for a weight behind its DequantizeLinear, so that node goes wherever the weight is read.
        self.quantized_weights = {
            node.output[0]
            for node in self.nodes
            if node.op_type == "DequantizeLinear" and node.output[0] in self.constant
        }

    def tensors_of(self, positions: Iterable[int]) -> list[str]:
        """Returns the outputs of these nodes, leaving out sequences and optionals."""
        return self.outputs_of(position for position in positions if not self.makes_a_container(position))

    def outputs_of(self, positions: Iterable[int]) -> list[str]:
        """Returns all the outputs of these nodes."""
        return [name for position in positions for name in self.nodes[position].output if name]

    def makes_a_container(self, position: int) -> bool:
        """Says whether it is this node's job to make a sequence or an optional."""
        return self.nodes[position].op_type in _SEQUENCE_MAKERS

    def read_by(self, positions: Iterable[int]) -> list[str]:
        """Returns the names that these nodes read."""
        return [name for position in positions for name in self.reads[position]]

    def ancestors(self, names: Iterable[str], known: Collection[str] = ()) -> list[int]:
        """Returns the nodes that it takes to compute these tensors, where the `known` ones need no computing."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in self.producers and name not in known and self.producers[name] not in found:
                found.add(self.producers[name])
                pending += self.reads[self.producers[name]]
        return sorted(found)

    def descendants(self, names: Iterable[str]) -> list[int]:
        """Returns the nodes that depend on these tensors."""
        touched, found = set(names), []
        for position, node in enumerate(self.nodes):
            if not touched.isdisjoint(self.reads[position]):
                touched.update(node.output)
                found.append(position)
        return found

    def part(self, positions: Sequence[int], values: Tensors, outputs: Sequence[str] | None = None) -> Part:
        """Extracts these nodes, with those that compute any input for which there is no value.

        By default its outputs are the tensors that none of its own nodes reads, and those that the rest does.
        """
        own = {*positions, *self.ancestors(self.read_by(positions), values.keys() - self.quantized_weights)}
        positions = sorted(own)
        if outputs is None:
            inside, outside = set(self.read_by(own)), set(self.read_by(set(range(len(self.nodes))) - own))
            outside = (outside - self.from_shapes - self.quantized_weights) | set(self.graph.output_names)
            tensors = set(self.tensors_of(positions))
            offered = [name for name in self.outputs_of(positions) if name in tensors or name in values]
            outputs = [name for name in offered if name in outside or name not in inside]
        needed = [name for name in self.read_by(positions) if self.producers.get(name) not in own]
        return self._assemble([self.nodes[position] for position in positions], needed, values, outputs, outputs)

    def side_by_side(self, positions: Sequence[int], values: Tensors) -> Part:
        """Extracts these nodes, each fed from `values` and not from another, so that one compile tries each alone."""
        positions = [p for p in positions if all(name in values or name in self._weights for name in self.reads[p])]
        return self.severed(positions, values, self.tensors_of(positions))

    def severed(self, positions: Sequence[int], values: Tensors, names: Sequence[str]) -> Part:
        """Extracts these nodes with the named tensors as outputs. Nodes that read those get their `values` instead."""
        suffix = "'" * (1 + max((len(name) - len(name.rstrip("'")) for name in values), default=0))
        nodes, cut = [onnx.NodeProto.FromString(self.nodes[p].SerializeToString()) for p in positions], set(names)
        for node in nodes:
            node.output[:] = [name + suffix if name in cut else name for name in node.output]
        made = {name for node in nodes for name in node.output}
        needed = [name for name in self.read_by(positions) if name not in made]
        return self._assemble(nodes, needed, values, names, [name + suffix for name in names])

    def subgraph(self, body: onnx.GraphProto, arguments: Tensors, values: Tensors) -> Part:
        """Extracts a branch or a loop's body, with these arguments. Its outputs are the results that it computes."""
        captured = names_captured(body)
        feeders = self.ancestors(captured, values.keys() - self.quantized_weights)
        made = set(self.outputs_of(feeders))
        needed = [name for name in (*captured, *self.read_by(feeders)) if name not in made]
        outer = self._assemble([*(self.nodes[position] for position in feeders), *body.node], needed, values, [], [])
        graph = outer.graph.proto.graph
        graph.initializer.extend(body.initializer)
        graph.input.extend(_declared(value.name, arguments[value.name], value.type) for value in body.input)
        computed = {name for node in graph.node for name in node.output}
        results = {value.name: value for value in body.output if value.name in computed}
        graph.output.extend(results.values())
        for value in graph.output:
            forget_shape(value.type)  # it may change from one iteration to the next
        return Part(outer.graph, outer.inputs | arguments, list(results))

    @cached_property
    def _container_types(self) -> dict[str, onnx.TypeProto]:
        """The types of the graph's sequences and optionals, which an empty one's value does not show."""
        body = self.graph.proto.graph
        has_one_given = any(tensor_info(value.type).container for value in body.input)
        if not (has_one_given or any(map(self.makes_a_container, range(len(self.nodes))))):
            return {}
        types = ShapeInference.of_whole(self.graph.proto).types
        return {name: each for name, each in types.items() if tensor_info(each).container}

    def _assemble(
        self,
        nodes: list[onnx.NodeProto],
        needed: list[str],
        values: Tensors,
        outputs: Sequence[str],
        renamed: Sequence[str],
    ) -> Part:
        graph = self.graph.copy()
        graph.proto.ir_version = max(graph.proto.ir_version, 4)
        body, wanted = graph.proto.graph, dict.fromkeys(needed)
        for field in ("node", "input", "output", "value_info"):
            body.ClearField(field)
        keep_only(body.initializer, lambda tensor: tensor.name in wanted)
        fed = {name: values[name] for name in wanted if name not in self._weights}
        types = self._container_types
        inputs = {n: array for n, array in fed.items() if n not in self.constant or n in types or is_container(array)}
        body.initializer.extend(numpy_helper.from_array(fed[name], name) for name in fed if name not in inputs)
        body.node.extend(nodes)
        body.input.extend(_declared(name, array, types.get(name)) for name, array in inputs.items())
        keys = keys_in(body)  # the value of a sequence of maps is its table, which is not its type
        for old, name in zip(outputs, renamed, strict=True):
            declared = maps_value_info(name, keys[name]) if name in keys else None
            body.output.append(declared or _declared(name, values.get(old), types.get(old)))
        weights = {key: graph.weights[key] for _, key in graph.stubs()}
        return Part(replace(graph, weights=weights), inputs, list(outputs))


def _declared(name: str, array: Array | None, known: onnx.TypeProto | None) -> onnx.ValueInfoProto:
    """Declares an input or an output of a part. A sequence or an optional has its `known` type, but for the shapes."""
    if known and tensor_info(known).container:
        value = onnx.ValueInfoProto(name=name, type=known)
        forget_shape(value.type)
        return value
    if array is None or not is_container(array):
        return value_info(name, TensorInfo() if array is None else TensorInfo.of(array))
    if not (items := tensors_in(array)):
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(items[0].dtype), None)
