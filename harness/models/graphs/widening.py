"""A float16 or quantized graph as it would be in float32. Its tensors keep their names."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from harness.models.graphs.graph import Graph, Weights, all_graphs, numpy_dtype
from harness.models.graphs.names import all_names, fresh_name
from harness.tensors.signature import Array

_SHORT_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def is_short_float(array: Array) -> bool:
    """Returns whether the tensor is of float16 or bfloat16."""
    return array.dtype.name in ("float16", "bfloat16")


def as_float32(array: Array) -> Array:
    """Converts a tensor of float16 or bfloat16 to float32, and leaves any other as it is."""
    return array.astype(np.float32) if is_short_float(array) else array


def with_float32_output(graph: Graph, keeps_the_output: bool) -> Graph:
    """Adds a Cast of the only output to float32, which becomes the first output."""
    graph = graph.copy()
    body = graph.proto.graph
    (narrow,) = body.output
    wide = onnx.ValueInfoProto(name=fresh_name(f"{narrow.name}_float32", all_names(body)), type=narrow.type)
    wide.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    body.node.append(onnx.helper.make_node("Cast", [narrow.name], [wide.name], to=onnx.TensorProto.FLOAT))
    body.output.insert(0, wide)
    if not keeps_the_output:
        del body.output[1]
    return graph


def in_float32(graph: Graph) -> Graph | None:
    """Converts a graph to float32, or returns None if it is in float32. Weights keep their rounded values."""
    wide, weights = graph.copy(), dict(graph.weights)
    for tensor, key in wide.stubs():
        if tensor.data_type in _SHORT_FLOATS:
            weights[key] = partial(_widened_weight, graph.weights, key, tensor.data_type)
            tensor.data_type = onnx.TensorProto.FLOAT
    for body in all_graphs(wide.proto.graph):
        for value in (*body.input, *body.output, *body.value_info):
            if value.type.tensor_type.elem_type in _SHORT_FLOATS:
                value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        attributes = [attribute for node in body.node for attribute in node.attribute]
        for tensor in (*body.initializer, *(attribute.t for attribute in attributes)):
            if tensor.data_type in _SHORT_FLOATS:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
        for attribute in attributes:
            if attribute.name in ("to", "dtype", "stash_type") and attribute.i in _SHORT_FLOATS:
                attribute.i = onnx.TensorProto.FLOAT
    _skip_quantizers(wide.proto.graph)
    if wide.proto == graph.proto:
        return None
    del wide.proto.graph.value_info[:]
    return replace(wide, weights=weights)


def _widened_weight(weights: Weights, key: str, data_type: int) -> Array:
    return np.frombuffer(weights[key](), numpy_dtype(data_type)).astype(np.float32).view(np.uint8)


def _skip_quantizers(body: onnx.GraphProto) -> None:
    """Replaces each QuantizeLinear that only DequantizeLinear nodes read, and those nodes, with Identity."""
    quantized = {node.output[0] for node in body.node if node.op_type == "QuantizeLinear"}
    quantized -= {name for node in body.node if node.op_type != "DequantizeLinear" for name in node.input}
    quantized -= {value.name for value in body.output}
    for node in body.node:
        if node.output[0] in quantized or (node.op_type == "DequantizeLinear" and node.input[0] in quantized):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output, node.name))
