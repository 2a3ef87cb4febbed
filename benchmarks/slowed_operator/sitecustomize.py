"""Slows one operator down in onnxruntime and in TVM: it works on several copies of its batch, and keeps the first.

SLOWED names the operator, the number of copies and, for only some convolutions, their weights: "Conv 3 256x256x3x3".
"""

import os
from typing import Any

import onnx
from onnx import helper

OPERATOR, COPIES, *WEIGHTS = os.environ["SLOWED"].split()


def slowed(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rewrites the model in place."""
    dims = {tensor.name: "x".join(map(str, tensor.dims)) for tensor in model.graph.initializer}
    for value in model.graph.input:
        dims[value.name] = "x".join(str(dim.dim_value) for dim in value.type.tensor_type.shape.dim)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == OPERATOR and (not WEIGHTS or dims[node.input[1]] in WEIGHTS):
            result, node.output[0] = node.output[0], f"{node.output[0]}_copies"
            nodes.insert(-1, helper.make_node("Concat", node.input[:1] * int(COPIES), [f"{result}_batch"], axis=0))
            node.input[0] = f"{result}_batch"
            first = helper.make_tensor("first", onnx.TensorProto.INT64, [1], [0])
            nodes.append(helper.make_node("Constant", [], [f"{result}_first"], value=first))
            nodes.append(helper.make_node("Gather", [*node.output, f"{result}_first"], [result]))
    graph = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.MergeFrom(graph)
    return model


if os.environ["ENGINE"] == "onnxruntime":
    import onnxruntime

    start = onnxruntime.InferenceSession.__init__

    def start_slowed(session: Any, model: bytes | str, *others: Any, **keywords: Any) -> None:
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        start(session, slowed(proto).SerializeToString(), *others, **keywords)

    onnxruntime.InferenceSession.__init__ = start_slowed
else:
    from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

    convert = ONNXGraphImporter.from_onnx

    def convert_slowed(importer: Any, graph: onnx.GraphProto, *others: Any, **keywords: Any) -> Any:
        return convert(importer, slowed(onnx.ModelProto(graph=graph)).graph, *others, **keywords)

    ONNXGraphImporter.from_onnx = convert_slowed
