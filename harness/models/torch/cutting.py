"""An exported program as a graph that can be cut, and a part of that graph as a program again."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper

from harness.errors import Unsupported
from harness.models.graphs.cutting import Part
from harness.models.graphs.graph import Graph
from harness.models.torch.running import as_tensor, to_torch, weights_of
from harness.tensors.signature import Tensors


class Skeleton:
    """The program without its in-place operators. Sizes and other plain numbers are fixed to what these inputs give."""

    def __init__(self, program: Any, inputs: Tensors, numbers: Mapping[str, Any], outputs: Sequence[str]) -> None:
        """`numbers` are those of the inputs that the program takes as plain numbers."""
        functional = program.run_decompositions({})
        renamed = dict(zip(program.graph_signature.user_outputs, functional.graph_signature.user_outputs, strict=True))
        held = weights_of(functional)
        self._weights = {name: value for name, value in held.items() if torch.is_tensor(value)}
        self._nodes = list(functional.graph.nodes)
        given = held | {name: to_torch(array) for name, array in inputs.items()} | dict(numbers)
        interpreter = torch.fx.Interpreter(functional.graph_module, garbage_collect_values=False)
        with torch.no_grad():
            interpreter.run(
                *(given[node.name] for node in self._nodes if node.op == "placeholder"), enable_io_processing=False
            )
        self._plain = {node: value for node, value in interpreter.env.items() if not _holds_tensors(value)}
        self.graph = self._graph(list(inputs), [renamed.get(name, name) for name in outputs])

    def _graph(self, inputs: list[str], outputs: list[str]) -> Graph:
        nodes, modules = [], {}
        for position, node in enumerate(self._nodes):
            computes = node.name in outputs if node in self._plain else node.target is not operator.getitem
            if node.op == "call_function" and computes:
                reads = [each.name for each in node.all_input_nodes if each not in self._plain]
                nodes.append(
                    helper.make_node(str(node.target), reads, list(_results(node)), node.name, position=position)
                )
                if path := next(reversed((node.meta.get("nn_module_stack") or {"": ("",)}).values()))[0]:
                    modules[node.name] = path
        if unknown := set(outputs) - {name for node in nodes for name in node.output}:
            raise Unsupported(f"{unknown.pop()} is computed in place, so the program cannot be cut there")
        weights = [onnx.TensorProto(name=name) for name in self._weights]
        ends = ([onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs))
        return Graph(helper.make_model(helper.make_graph(nodes, "torch", *ends, weights)), layers=modules)  # type: ignore[call-arg, arg-type]

    def program_of(self, part: Part) -> Any:
        body = part.graph.proto.graph
        weights = {
            t.name: to_torch(numpy_helper.to_array(t)) if t.data_type else self._weights[t.name]
            for t in body.initializer
        }
        examples = tuple(to_torch(part.inputs[name]) for name in part.graph.input_names)
        return torch.export.export(_PartModule(self, part, weights), examples)

    def call(self, node: onnx.NodeProto, values: dict[str, Any]) -> dict[str, Any]:
        """Runs one node of the skeleton."""
        original = self._nodes[node.attribute[0].i]
        arguments, keywords = torch.fx.node.map_arg(
            (original.args, original.kwargs), lambda n: self._plain[n] if n in self._plain else values[n.name]
        )
        result = original.target(*arguments, **keywords)
        if original in self._plain:
            result = as_tensor(result)
        indices = _results(original).values()
        return {
            name: result if index is None else result[index] for name, index in zip(node.output, indices, strict=True)
        }


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, tuple | list) and any(map(_holds_tensors, value)))


def _results(node: Any) -> dict[str, int | None]:
    """An operator with several results is followed by a getitem for each, and they count as its outputs."""
    items = {user.name: user.args[1] for user in node.users if user.target is operator.getitem}
    return items or {node.name: None}


class _PartModule(torch.nn.Module):
    """What is exported as a part's program."""

    def __init__(self, skeleton: Skeleton, part: Part, weights: dict[str, Any]) -> None:
        super().__init__()
        self._skeleton, self._part, self._weight_names = skeleton, part, list(weights)
        for number, weight in enumerate(weights.values()):
            self.register_buffer(f"weight{number}", weight.detach())

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        graph = self._part.graph
        values = dict(zip([*graph.input_names, *self._weight_names], [*inputs, *self._buffers.values()], strict=True))
        for node in graph.proto.graph.node:
            values |= self._skeleton.call(node, values)
        return tuple(values[name] for name in graph.output_names)
