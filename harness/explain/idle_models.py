"""Models that do next to nothing. What an engine gets wrong in those is the fault of none of the case's nodes."""

import numpy as np
import onnx
from onnx import helper

from harness.explain.failing_graph import FailingGraph
from harness.models.graphs.cutting import Part
from harness.models.graphs.graph import Graph, opsets_of, value_info
from harness.tensors.containers import is_container
from harness.tensors.signature import TensorInfo, Tensors


def trivial_model(failing: FailingGraph, operator: str = "Add") -> Part:
    """Returns a model that applies a binary operator to a few numbers."""
    return _one_node_each(failing, operator, 2, {"x": np.ones(2, np.float32)})


def passing_through(failing: FailingGraph, tensors: Tensors) -> Part:
    """Returns a model that takes these tensors, and gives them back."""
    return _one_node_each(failing, "Identity", 1, {n: array for n, array in tensors.items() if not is_container(array)})


def _one_node_each(failing: FailingGraph, operator: str, operands: int, tensors: Tensors) -> Part:
    inputs = {f"x{number}": array for number, array in enumerate(tensors.values())}
    outputs = {f"y{number}": array for number, array in enumerate(tensors.values())}
    nodes = [helper.make_node(operator, [x] * operands, [y]) for x, y in zip(inputs, outputs, strict=True)]
    given, results = ([value_info(n, TensorInfo.of(array)) for n, array in side.items()] for side in (inputs, outputs))
    # An older release refuses every node of a model with a later IR version or opset.
    own = failing.whole.graph.proto
    opset = helper.make_opsetid("", max(opsets_of(own).get("", 0), 7))
    graph = helper.make_graph(nodes, "idle", given, results)
    model = onnx.ModelProto(ir_version=max(own.ir_version, 4), opset_import=[opset], graph=graph)
    return Part(Graph(model), inputs, list(outputs))
