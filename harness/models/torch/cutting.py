"""An exported program as a graph that can be cut, and a part of that graph as a program again."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper

from harness.errors import Unsupported
from harness.models.graphs.cutting import Part
from harness.models.graphs.graph import Graph, untyped_graph
from harness.models.torch.running import as_tensor, export_function, to_torch, weights_of
from harness.tensors.signature import Tensors


class Skeleton:
    """The functionalised program as a graph. Sizes and other plain numbers are fixed to what these inputs give."""

    def __init__(self, program: Any, inputs: Tensors, numbers: Mapping[str, Any], outputs: Sequence[str]) -> None:
        """`numbers` are those of the inputs that the program takes as plain numbers."""
        functional = program.run_decompositions({})
        renamed = dict(zip(program.graph_signature.user_outputs, functional.graph_signature.user_outputs, strict=True))
        weights = weights_of(functional)
        self._weights = {name: value for name, value in weights.items() if torch.is_tensor(value)}
        self._nodes = list(functional.graph.nodes)
        given = weights | {name: to_torch(array) for name, array in inputs.items()} | dict(numbers)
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
                results = list(_results(node))
                nodes.append(helper.make_node(str(node.target), reads, results, node.name, position=position))
                paths = [entry[0] for entry in (node.meta.get("nn_module_stack") or {}).values()]
                if paths and paths[-1]:
                    modules[node.name] = paths[-1]
        if unknown := set(outputs) - {name for node in nodes for name in node.output}:
            raise Unsupported(f"{unknown.pop()} is computed in place, so the program cannot be cut there")
        return Graph(helper.make_model(untyped_graph(nodes, inputs, outputs, self._weights)), layers=modules)

    def program_of(self, part: Part) -> Any:
        """Exports a part of the graph as a program."""
        body = part.graph.proto.graph
        weights = {
            t.name: to_torch(numpy_helper.to_array(t)) if t.data_type else self._weights[t.name]
            for t in body.initializer
        }

        def run(values: dict[str, Any]) -> list[Any]:
            for node in body.node:
                values |= self._call(node, values)
            return [values[name] for name in part.graph.output_names]

        return export_function(run, weights, {name: to_torch(part.inputs[name]) for name in part.graph.input_names})

    def _call(self, node: onnx.NodeProto, values: dict[str, Any]) -> dict[str, Any]:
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
    """Maps a node's outputs to their positions. With several results, the getitem nodes that follow name them."""
    items = {user.name: user.args[1] for user in node.users if user.target is operator.getitem}
    return items or {node.name: None}
