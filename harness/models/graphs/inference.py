"""ONNX's shape inference, one node at a time, for passes that learn values as they go."""

import contextlib
import math
from collections.abc import Mapping

import onnx
from onnx import helper, numpy_helper

from harness.models.graphs.graph import INLINE_ELEMENTS, names_read, tensor_info
from harness.tensors.signature import Array, TensorInfo


class Inference:
    """The types of the tensors so far, and the values of the small constants."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = dict(opsets)
        self.types: dict[str, onnx.TypeProto] = {}
        self.constants: dict[str, onnx.TensorProto] = {}

    @classmethod
    def for_model(cls, proto: onnx.ModelProto) -> "Inference":
        inference = cls({"" if o.domain == "ai.onnx" else o.domain: o.version for o in proto.opset_import})
        inference.types |= {value.name: value.type for value in proto.graph.input}
        for tensor in proto.graph.initializer:
            inference.add_constant(tensor.name, tensor)
        return inference

    @classmethod
    def of_whole(cls, proto: onnx.ModelProto) -> "Inference":
        """With every tensor whose type the model declares, or that can be inferred."""
        known = cls.for_model(proto)
        known.types |= {value.name: value.type for value in proto.graph.value_info}
        for node in proto.graph.node:
            with contextlib.suppress(ValueError):  # as for an operator of another domain
                known.add_node(node)
        known.types |= {value.name: value.type for value in proto.graph.output if value.type.tensor_type.elem_type}
        return known

    def info(self, name: str) -> TensorInfo:
        return tensor_info(self.types[name]) if name in self.types else TensorInfo()

    def value(self, name: str) -> Array:
        return numpy_helper.to_array(self.constants[name])

    def add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= INLINE_ELEMENTS:
            self.constants[name] = tensor

    def add_node(self, node: onnx.NodeProto) -> None:
        """Raises ValueError where the node's outputs cannot be inferred."""
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
            self.types |= onnx.shape_inference.infer_node_outputs(
                schema,
                node,
                {"": onnx.TypeProto()} | {name: self.types[name] for name in names_read(node)},
                {name: self.constants[name] for name in node.input if name in self.constants},
                opset_imports=[helper.make_opsetid(*opset) for opset in self.opsets.items()],
            )
        except Exception as error:  # its C++ errors have no common base
            raise ValueError(str(error)) from None
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            self.add_constant(node.output[0], node.attribute[0].t)
