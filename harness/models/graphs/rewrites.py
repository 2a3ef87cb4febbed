"""Rewrites that change what a graph takes and gives, and never what it computes. Each returns a new graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from harness.models.graphs.graph import Graph, all_graphs, tensor_info, value_info
from harness.tensors.signature import TensorInfo


def keep_only(items: Any, wanted: Callable[[Any], bool]) -> None:
    """Filters a repeated protobuf field in place."""
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def resized(graph: Graph, inputs: Mapping[str, TensorInfo]) -> Graph:
    """Gives the inputs their dims. A weight that is named becomes an input."""
    graph = graph.copy()
    body = graph.proto.graph
    containers = {value.name for value in body.input if tensor_info(value.type).container}
    inputs = {name: info for name, info in inputs.items() if name not in containers}
    declared = {value.name: tensor_info(value.type).dims for value in body.input}
    declared |= {tensor.name: tuple(tensor.dims) for tensor in body.initializer}
    keep_only(body.initializer, lambda tensor: tensor.name not in inputs)
    listed = {value.name: value for value in body.input}
    for name, info in inputs.items():
        (listed.get(name) or body.input.add()).CopyFrom(value_info(name, info))
    if any(_contradicts(declared[name], info) for name, info in inputs.items()):
        _forget_shapes(body)
    return graph


def exposed(graph: Graph, outputs: Sequence[str]) -> Graph:
    """Makes these tensors the first outputs. The model's own stay, so that the engine still computes them."""
    graph = graph.copy()
    body = graph.proto.graph
    own = {value.name: value for value in body.output}
    values = [own.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys([*outputs, *own])]
    del body.output[:]
    body.output.extend(values)
    return graph


def _contradicts(declared: tuple[int | str, ...] | None, info: TensorInfo) -> bool:
    return any(isinstance(old, int) and old != new for old, new in zip(declared or (), info.dims or (), strict=False))


def _forget_shapes(body: onnx.GraphProto) -> None:
    """Shapes recorded for the old dims would mislead an engine."""
    for graph in all_graphs(body):
        del graph.value_info[:]
        for value in graph.output if graph is body else [*graph.input, *graph.output]:
            if value.type.HasField("tensor_type"):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
