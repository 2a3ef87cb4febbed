"""TVM's own ONNX importer. Where its internals allow, it reads each large weight only when it needs it."""

import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import tvm
from tvm.relax.frontend.onnx import from_onnx

from harness.models.graphs.graph import Graph, numpy_dtype, set_raw_data, stub_for, tensor_info
from harness.models.graphs.weights import aligned_weight

_PROBE = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) <float[1] w = {0}> { y = Add (x, w) }'


def import_graph(graph: Graph) -> tvm.IRModule:
    """Imports an ONNX graph as a Relax module."""
    # Left to itself, the importer takes a dim of 0 for an open one.
    infos = {value.name: tensor_info(value.type) for value in graph.proto.graph.input}
    shapes = {name: list(info.static_dims) for name, info in infos.items() if info.static_dims is not None}
    if graph.weights and _supports_lazy_weights():
        return _import_with_lazy_weights(graph, shapes)
    return from_onnx(graph.whole(), shapes)


def _import_with_lazy_weights(graph: Graph, shapes: dict[str, list[int]]) -> tvm.IRModule:
    """This only saves memory, and it is the one place that replaces a private method of the importer."""
    from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

    with (
        patch.object(ONNXGraphImporter, "_parse_array", _parsing(ONNXGraphImporter._parse_array, graph)),
        patch.object(onnx.checker, "check_model", lambda model: None),  # it would only warn of the missing weights
    ):
        return from_onnx(graph.proto, shapes)


@functools.cache
def _supports_lazy_weights() -> bool:
    """Tries that on a small graph, since a later TVM may have moved or changed the method."""
    model, reads = onnx.parser.parse_model(_PROBE), []
    model.graph.initializer[0].CopyFrom(stub_for(model.graph.initializer[0], "weight"))

    def weight() -> bytes:
        reads.append(True)
        return np.float32(1).tobytes()

    try:
        _import_with_lazy_weights(Graph(model, {"weight": weight}), {})
    except Exception:
        return False
    return bool(reads)


def _parsing(original: Callable[..., Any], graph: Graph) -> Callable[..., Any]:
    def parse(importer: Any, tensor: onnx.TensorProto) -> Any:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return original(importer, tensor)
        data, dtype = aligned_weight(graph.weights[tensor.external_data[0].value]), numpy_dtype(tensor.data_type)
        if dtype is not None and dtype.isbuiltin == 1 and dtype.kind in "fiu":
            return tvm.runtime.from_dlpack(data.view(dtype).reshape(tensor.dims))
        whole = onnx.TensorProto.FromString(tensor.SerializeToString())
        set_raw_data(whole, data)
        return original(importer, whole)

    return parse
