"""Asks ONNX's checker about a graph."""

import onnx

from harness.models.graphs.graph import Graph, all_graphs

_MOST_CHARACTERS = 300


def checkers_objection(graph: Graph) -> str | None:
    """Says why ONNX's checker rejects the graph, if it does.

    A missing name or shape is not held against it, nor a declared shape that is wrong. Many exporters write those, and
    each engine is given the case's own dims.
    """
    graph = graph.copy()
    body = graph.proto.graph
    for tensor, key in graph.stubs():
        tensor.external_data[0].value = f"#{key}"  # the checker looks for no file of such a name
    body.name = body.name or "model"
    ends = [value.type.tensor_type for value in (*body.input, *body.output) if value.type.HasField("tensor_type")]
    for tensor_type in ends:
        tensor_type.shape.SetInParent()
    try:
        onnx.checker.check_model(graph.proto)
        _forget_all_shapes(body)
        onnx.shape_inference.infer_shapes(graph.proto, check_type=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).partition("==> Context")[0].split())[:_MOST_CHARACTERS]
    return None


def _forget_all_shapes(body: onnx.GraphProto) -> None:
    for graph in all_graphs(body):
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
