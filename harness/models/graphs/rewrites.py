"""Rewrites that change what a graph takes and gives, and never what it computes. Each returns a new graph."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx

from harness.models.graphs.graph import Graph, forget_shape, names_read, nested_graphs, tensor_info, value_info
from harness.models.graphs.names import all_names, fresh_name, rename_shadowing
from harness.tensors.signature import TensorInfo


def keep_only(items: Any, wanted: Callable[[Any], bool]) -> None:
    """Filters a repeated protobuf field in place."""
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def resized(graph: Graph, inputs: Mapping[str, TensorInfo]) -> Graph:
    """Gives the inputs their dims. A weight or an intermediate tensor that is named becomes an input."""
    graph = graph.copy()
    body = graph.proto.graph
    declared = {value.name: tensor_info(value.type).dims for value in (*body.output, *body.value_info, *body.input)}
    declared |= {tensor.name: tuple(tensor.dims) for tensor in body.initializer}
    intermediates = [name for node in body.node for name in node.output if name in inputs]
    if replaced := [node for node in body.node if not inputs.keys().isdisjoint(node.output)]:
        unneeded = nodes_only_for(body, inputs)
        taken = all_names(body)
        for node in replaced:
            node.output[:] = [
                fresh_name(f"{name} (not used)", taken) if name in inputs else name for name in node.output
            ]
        for position in reversed(unneeded):
            del body.node[position]
        keep_only(body.value_info, lambda value: value.name not in inputs)
        rename_shadowing(body, intermediates)  # no node may write to the name of an input
    containers = {value.name for value in body.input if tensor_info(value.type).container}
    inputs = {name: info for name, info in inputs.items() if name not in containers}
    keep_only(body.initializer, lambda tensor: tensor.name not in inputs)
    listed = {value.name: value for value in body.input}
    for name, info in inputs.items():
        (listed.get(name) or body.input.add()).CopyFrom(value_info(name, info))
    is_unforeseen = any(declared.get(name) != inputs[name].dims for name in intermediates)
    if is_unforeseen or any(_contradicts(declared.get(name), info) for name, info in inputs.items()):
        _forget_shapes(graph.proto)
    return graph


def nodes_only_for(body: onnx.GraphProto, fed: Collection[str]) -> list[int]:
    """Returns the positions of the nodes that are dead code once these tensors are fed."""
    needed, freed, positions = {value.name for value in body.output}, set(fed), []
    for position in reversed(range(len(body.node))):
        node = body.node[position]
        if not freed.isdisjoint(node.output) and all(name in fed or name not in needed for name in node.output):
            positions.append(position)
            freed.update(names_read(node))
        else:
            needed.update(names_read(node))
    return positions[::-1]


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


def _forget_shapes(proto: onnx.ModelProto) -> None:
    """Clears the shapes that were recorded for the old dims, which would mislead an engine."""
    owners: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    for owner in owners:
        del owner.value_info[:]
        for graph in nested_graphs(owner.node):
            del graph.value_info[:]
            for value in (*graph.input, *graph.output):
                _forget_dims(value.type)
    for value in proto.graph.output:
        _forget_dims(value.type)


def _forget_dims(value_type: onnx.TypeProto) -> None:
    """Clears the dims of a type. A tensor keeps its rank, which ONNX's checker wants of an output."""
    if value_type.HasField("tensor_type"):
        for dim in value_type.tensor_type.shape.dim:
            dim.Clear()
    else:
        forget_shape(value_type)
