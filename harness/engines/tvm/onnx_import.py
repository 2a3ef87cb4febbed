"""TVM's own ONNX importer, with two additions: it reads each large weight only when it needs it, and it knows the nodes
that `graphs/growing.py` makes."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

from harness.engines.tvm.releases import is_a_number, symbolic_number, tensor_type, type_of, value_of
from harness.models.graphs.graph import Graph, numpy_dtype, set_raw_data, tensor_info
from harness.models.graphs.growing import OFFSETS, ROLE, SLOPES
from harness.models.graphs.weights import aligned_weight


def import_graph(graph: Graph) -> tvm.IRModule:
    importer = onnx_frontend.ONNXGraphImporter
    # Left to itself, the importer takes a dim of 0 for an open one.
    infos = {value.name: tensor_info(value.type) for value in graph.proto.graph.input}
    shapes = {name: list(info.static_dims) for name, info in infos.items() if info.static_dims is not None}
    grows = any(attribute.name == ROLE for node in graph.proto.graph.node for attribute in node.attribute)
    with ExitStack() as patches:
        if grows:
            patches.enter_context(patch.object(importer, "_convert_operator", _converting(importer._convert_operator)))
        if graph.weights:
            patches.enter_context(patch.object(importer, "_parse_array", _parsing(importer._parse_array, graph)))
        if grows or graph.weights:  # all that the checker would do is warn of those
            patches.enter_context(patch.object(onnx.checker, "check_model", lambda model: None))
        return relax.transform.DecomposeOpsForInference()(from_onnx(graph.proto, shapes))


def _parsing(original: Callable[..., Any], graph: Graph) -> Callable[..., Any]:
    def parse(importer: Any, tensor: onnx.TensorProto) -> Any:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return original(importer, tensor)
        data, dtype = aligned_weight(graph.weights[tensor.external_data[0].value]), numpy_dtype(tensor.data_type)
        if dtype is not None and dtype.isbuiltin == 1 and dtype.kind in "fiu":
            return tvm.runtime.from_dlpack(data.view(dtype).reshape(tensor.dims))
        set_raw_data(whole := onnx.TensorProto.FromString(tensor.SerializeToString()), data)
        return original(importer, whole)

    return parse


def _converting(original: Callable[..., Any]) -> Callable[..., Any]:
    def convert(importer: Any, operator: str, inputs: list[Any], attributes: dict[str, Any], opset: int) -> Any:
        if operator == "Range" and any(map(is_a_number, inputs)):
            # The importer's own form has a length that TVM cannot relate to the size.
            return importer.bb.normalize(relax.op.arange(*map(_as_a_number, inputs), dtype="int64"))
        if ROLE not in attributes:
            return original(importer, operator, inputs, attributes, opset)
        dims = (
            dim for value in importer._inputs.values() if isinstance(value, relax.Var) for dim in type_of(value).shape
        )
        size = next(dim for dim in dims if isinstance(dim, tvm.tirx.Var))
        pairs = zip(attributes[SLOPES], attributes[OFFSETS], strict=True)
        values = [size * slope + offset if slope else tvm.tirx.IntImm("int64", offset) for slope, offset in pairs]
        match attributes[ROLE].decode():
            case "dims":
                return importer.bb.match_cast(inputs[0], tensor_type(values, type_of(inputs[0]).dtype))
            case "shape":
                return relax.ShapeExpr(values)
            case "number":
                return symbolic_number(values[0])
            case role:
                tensor = importer.bb.normalize(relax.op.shape_to_tensor(relax.ShapeExpr(values)))
                return importer.bb.normalize(relax.op.reshape(tensor, [len(values)] if role.endswith("1") else []))

    return convert


def _as_a_number(value: Any) -> Any:
    return value if is_a_number(value) else value_of(value).numpy().item()
