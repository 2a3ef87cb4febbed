"""Parts of a graph that run by themselves, fed with values that the whole once gave."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import numpy_helper

from harness.models.graphs.graph import Graph, names_read, value_info
from harness.models.graphs.rewrites import keep_only
from harness.tensors.signature import TensorInfo, Tensors

_SEQUENCE_MAKERS = {"Optional", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap"}
_SEQUENCE_MAKERS |= {"SplitToSequence", "ZipMap"}


@dataclass(frozen=True)
class Part:
    """A graph with the inputs to run it on."""

    graph: Graph
    inputs: Tensors
    outputs: list[str]  # by their names in the whole graph


class Cutter:
    """Nodes go by their position, which is a topological order."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = list(graph.proto.graph.node)
        self.reads = [names_read(node) for node in self.nodes]
        self.producers = {name: position for position, node in enumerate(self.nodes) for name in node.output if name}
        self._weights = {tensor.name for tensor in graph.proto.graph.initializer}
        # What does not depend on the data was a constant to the engine, and stays one in every part.
        self._constant = set(self._weights)
        self.from_shapes: set[str] = set()
        for node, reads in zip(self.nodes, self.reads, strict=True):
            measures = node.op_type in ("Shape", "Size")
            if measures or (self._constant.issuperset(reads) and not node.op_type.startswith("Random")):
                self._constant.update(node.output)
                if measures or not self.from_shapes.isdisjoint(reads):
                    self.from_shapes.update(node.output)

    def tensors_of(self, positions: Iterable[int]) -> list[str]:
        nodes = (self.nodes[position] for position in positions)
        return [name for node in nodes if node.op_type not in _SEQUENCE_MAKERS for name in node.output if name]

    def ancestors(self, names: Iterable[str], known: Collection[str] = ()) -> list[int]:
        """The nodes that it takes to compute these tensors, where the `known` ones need no computing."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in self.producers and name not in known and self.producers[name] not in found:
                found.add(self.producers[name])
                pending += self.reads[self.producers[name]]
        return sorted(found)

    def completed(self, positions: Sequence[int], values: Tensors) -> list[int]:
        """With the nodes that give the inputs for which there is no value."""
        return sorted({*positions, *self.ancestors((name for p in positions for name in self.reads[p]), values)})

    def part(self, positions: Sequence[int], values: Tensors, outputs: Sequence[str] | None = None) -> Part:
        """By default its outputs are the tensors that none of its own nodes reads, and those that the rest does."""
        positions = self.completed(positions, values)
        own = set(positions)
        inside = {name for position in own for name in self.reads[position]}
        if outputs is None:
            outside = {name for position, reads in enumerate(self.reads) if position not in own for name in reads}
            outside = (outside - self.from_shapes) | set(self.graph.output_names)
            outputs = [name for name in self.tensors_of(positions) if name in outside or name not in inside]
        needed = [
            name for position in positions for name in self.reads[position] if self.producers.get(name) not in own
        ]
        return self._assemble([self.nodes[position] for position in positions], needed, values, outputs, outputs)

    def side_by_side(self, positions: Sequence[int], values: Tensors) -> Part:
        """Every node is fed from `values` and none from another, so that one compile tries each alone."""
        positions = [p for p in positions if all(name in values or name in self._weights for name in self.reads[p])]
        suffix = "'" * (1 + max((len(name) - len(name.rstrip("'")) for name in values), default=0))
        nodes = [onnx.NodeProto.FromString(self.nodes[position].SerializeToString()) for position in positions]
        for node in nodes:
            node.output[:] = [name and name + suffix for name in node.output]
        outputs = self.tensors_of(positions)
        needed = [name for position in positions for name in self.reads[position]]
        return self._assemble(nodes, needed, values, outputs, [name + suffix for name in outputs])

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
        inputs = {name: array for name, array in fed.items() if name not in self._constant}
        body.initializer.extend(numpy_helper.from_array(fed[name], name) for name in fed if name not in inputs)
        body.node.extend(nodes)
        body.input.extend(value_info(name, TensorInfo.of(array)) for name, array in inputs.items())
        infos = (TensorInfo.of(values[name]) if name in values else TensorInfo() for name in outputs)
        body.output.extend(map(value_info, renamed, infos))
        return Part(
            replace(graph, weights={key: graph.weights[key] for _, key in graph.stubs()}), inputs, list(outputs)
        )
