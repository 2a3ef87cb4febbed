"""A TFLite model as a graph that can be cut, and a part of that graph as a TFLite model again."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from harness.models.graphs.cutting import Part
from harness.models.graphs.graph import Graph, tensor_info, untyped_graph

_OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def skeleton_of(model: Any, names: list[str]) -> Graph:
    """Mirrors the main subgraph in ONNX. A node has only its wiring and its position, and a weight only its name."""
    main = model.subgraphs[0]

    def named(indices: Any) -> list[str]:
        if indices is None:
            return []
        return [names[index] if index >= 0 else "" for index in indices]

    nodes = []
    for position, operator in enumerate(main.operators or ()):
        code = model.operatorCodes[operator.opcodeIndex]
        builtin = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "?")
        kind = code.customCode.decode() if code.customCode else builtin
        nodes.append(helper.make_node(kind, named(operator.inputs), named(operator.outputs), position=position))
    given = {*named(main.inputs), *(name for node in nodes for name in node.output)}
    weights = [name for name in names if name not in given]
    return Graph(helper.make_model(untyped_graph(nodes, named(main.inputs), named(main.outputs), weights)))


def lookups(model: Any, names: list[str]) -> Iterator[tuple[str, str, int, str]]:
    """Yields each lookup's table, indices, axis and title. The indices go by their name before any reshape."""
    graph = skeleton_of(model, names)
    sources: dict[str, str] = {}
    for node, operator in zip(graph.proto.graph.node, model.subgraphs[0].operators or (), strict=True):
        if node.op_type in ("CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"):
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
        elif node.op_type in ("GATHER", "EMBEDDING_LOOKUP"):
            table, indices = node.input if node.op_type == "GATHER" else reversed(node.input)
            axis = getattr(operator.builtinOptions, "axis", 0)
            yield table, sources.get(indices, indices), axis, graph.describe(node).title


def model_of(part: Part, whole: Any, names: list[str]) -> Any:
    """Makes a TFLite model of a part. It shares the buffers that it needs with `whole`, and changes nothing in it."""
    body, main = part.graph.proto.graph, whole.subgraphs[0]
    model = copy.copy(whole)
    model.signatureDefs = model.metadata = model.metadataBuffer = None
    # Other subgraphs refer to buffers by number, so with those all buffers stay.
    model.buffers = list(whole.buffers) if len(whole.subgraphs) > 1 else [schema.BufferT()]
    computed = {tensor.name: tensor for tensor in body.initializer if tensor.data_type}
    dims = {value.name: tensor_info(value.type).static_dims for value in (*body.input, *body.output)}
    originals, indices = dict(zip(names, main.tensors, strict=True)), {"": -1}
    tensors: list[Any] = []

    def index_of(name: str) -> int:
        if name not in indices:
            tensor = copy.copy(originals.get(name) or originals[name.rstrip("'")])
            tensor.name, tensor.shapeSignature, buffer = name, None, whole.buffers[tensor.buffer]
            if name in computed:
                array = numpy_helper.to_array(computed[name])
                tensor.shape, buffer = array.shape, schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8))
            elif dims.get(name) is not None:
                tensor.shape = dims[name]
            tensor.buffer, indices[name] = len(model.buffers), len(tensors)
            model.buffers.append(copy.copy(buffer))
            tensors.append(tensor)
        return indices[name]

    operators = []
    for node in body.node:
        operator = copy.copy(main.operators[node.attribute[0].i])
        operator.inputs, operator.outputs = list(map(index_of, node.input)), list(map(index_of, node.output))
        if operator.intermediates is not None:
            operator.intermediates = [index_of(names[index]) for index in operator.intermediates]
        operators.append(operator)
    inputs, outputs = ([index_of(name) for name in side] for side in (part.graph.input_names, part.graph.output_names))
    model.subgraphs = [schema.SubGraphT(tensors, inputs, outputs, operators), *whole.subgraphs[1:]]
    return model
