"""Asks ONNX's checker about a graph."""

import onnx

from harness.models.graphs.graph import Graph, all_graphs, forget_shape

_MOST_CHARACTERS = 300


def checker_error(graph: Graph) -> str | None:
    """Says why ONNX's checker rejects the graph, if it does.

    A missing name or shape is not held against it, nor a wrong shape on a tensor that it computes. Many exporters write
    those, and engines work such shapes out for themselves.
    """
    graph = graph.copy()
    body = graph.proto.graph
    for tensor, key in graph.stubs():
        tensor.external_data[0].value = f"#{key}"  # the checker looks for no file of such a name
    body.name = body.name or "model"
    ends = [value.type.tensor_type for value in (*body.input, *body.output) if value.type.HasField("tensor_type")]
    shapeless = [tensor_type for tensor_type in ends if not tensor_type.HasField("shape")]
    try:
        for tensor_type in shapeless:
            tensor_type.shape.SetInParent()
        onnx.checker.check_model(graph.proto)
        for tensor_type in shapeless:
            tensor_type.ClearField("shape")
        _forget_computed_shapes(body)
        for dim in (dim for tensor_type in ends for dim in tensor_type.shape.dim if dim.dim_value < 0):
            dim.Clear()  # some exporters write -1 for an open dim
        onnx.shape_inference.infer_shapes(graph.proto, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).partition("==> Context")[0].split())[:_MOST_CHARACTERS]
    return None


def _forget_computed_shapes(body: onnx.GraphProto) -> None:
    for graph in all_graphs(body):
        for value in (*graph.value_info, *graph.output, *(() if graph is body else graph.input)):
            forget_shape(value.type)
