"""ONNX's shape inference, one node at a time, for passes that learn values as they go.

A dim that it gives is one that engines compute: `real_dims.py` corrects it, and no shape that a subgraph declares is
believed, since an exporter writes down the one that it happened to trace.
"""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx
from onnx import helper, numpy_helper

from harness.models.graphs.graph import (
    INLINE_ELEMENTS,
    all_graphs,
    forget_shape,
    names_captured,
    names_read,
    opsets_of,
    subgraphs,
    tensor_info,
    value_info,
)
from harness.models.graphs.real_dims import CORRECTIONS, Operands
from harness.tensors.signature import Array, TensorInfo

_Types = dict[str, onnx.TypeProto]


class ShapeInference:
    """The state of shape inference: the types of the tensors so far, and the values of the small constants."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = dict(opsets)
        self.types: _Types = {}
        self.constants: dict[str, onnx.TensorProto] = {}

    @classmethod
    def for_model(cls, proto: onnx.ModelProto) -> "ShapeInference":
        """Starts from the model's inputs and initializers, with no node inferred yet."""
        inference = cls(opsets_of(proto))
        inference.types |= {value.name: value.type for value in proto.graph.input}
        for tensor in proto.graph.initializer:
            inference.add_constant(tensor.name, tensor)
        return inference

    @classmethod
    def of_whole(cls, proto: onnx.ModelProto) -> "ShapeInference":
        """Infers every node of the model, and adds the types that it declares."""
        known = cls.for_model(proto)
        known.types |= {value.name: value.type for value in proto.graph.value_info}
        known.add_nodes(proto.graph.node)
        known.types |= {value.name: value.type for value in proto.graph.output if value.type.tensor_type.elem_type}
        return known

    def info(self, name: str) -> TensorInfo:
        """Returns what is known of a tensor's dtype and dims."""
        return tensor_info(self.types[name]) if name in self.types else TensorInfo()

    def value(self, name: str) -> Array:
        """Returns the values of one of the `constants`."""
        return numpy_helper.to_array(self.constants[name])

    def add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        """Records a constant's type and, if it is small, its values."""
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= INLINE_ELEMENTS:
            self.constants[name] = tensor

    def add_node(self, node: onnx.NodeProto) -> None:
        """Infers the types of a node's outputs. Raises ValueError where that fails."""
        try:
            types = self._of_control_flow(node) if any(subgraphs(node)) else self._corrected(node, self._by_onnx(node))
        except Exception as error:  # its C++ errors have no common base
            raise ValueError(str(error)) from None
        self.types |= types
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            self.add_constant(node.output[0], node.attribute[0].t)

    def add_nodes(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Infers each node's outputs in turn, and skips a node where that fails, as for one of another domain."""
        for node in nodes:
            with contextlib.suppress(ValueError):
                self.add_node(node)

    def _by_onnx(self, node: onnx.NodeProto) -> _Types:
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain),
            node,
            {"": onnx.TypeProto()} | {name: self.types[name] for name in names_read(node) if name in self.types},
            {name: self.constants[name] for name in node.input if name in self.constants},
            opset_imports=[helper.make_opsetid(*opset) for opset in self.opsets.items()],
        )

    def _corrected(self, node: onnx.NodeProto, types: _Types) -> _Types:
        if node.domain or node.op_type not in CORRECTIONS:
            return types
        inputs = dict(enumerate(node.input))
        operands = Operands(
            {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
            lambda position: self.info(inputs.get(position, "")).dims,
            lambda position: self.value(inputs[position]) if inputs.get(position) in self.constants else None,
            self.opsets[""],
        )
        for name, value_type in types.items():
            info = tensor_info(value_type)
            if info.dims is not None and (dims := CORRECTIONS[node.op_type](operands, info.dims)) != info.dims:
                types[name] = _tensor_type(replace(info, dims=dims))
        return types

    def _of_control_flow(self, node: onnx.NodeProto) -> _Types:
        """Infers an If as the dims that its branches share. A loop's may change as it runs, so they are unknown."""
        outlined = onnx.NodeProto()
        outlined.CopyFrom(node)
        for body in subgraphs(outlined):
            if node.op_type == "If":
                body.CopyFrom(onnx.GraphProto(name=body.name, output=self._outputs_of(body)))
            else:
                for graph in all_graphs(body):
                    for value in (*graph.input, *graph.output, *graph.value_info):
                        forget_shape(value.type)
        types = self._by_onnx(outlined)
        if node.op_type != "If":
            for value_type in types.values():
                forget_shape(value_type)
        return types

    def _outputs_of(self, branch: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
        """Infers a branch in a scope of its own, and returns its outputs, named by position."""
        inner, captured = ShapeInference(self.opsets), names_captured(branch)
        inner.types = {name: self.types[name] for name in captured if name in self.types}
        inner.constants = {name: self.constants[name] for name in captured if name in self.constants}
        for tensor in branch.initializer:
            inner.add_constant(tensor.name, tensor)
        inner.add_nodes(branch.node)
        outputs = []
        for position, declared in enumerate(branch.output):
            output = onnx.ValueInfoProto(name=f"branch output {position}", type=declared.type)
            forget_shape(output.type)
            if declared.name in inner.types:
                output.type.CopyFrom(inner.types[declared.name])
            outputs.append(output)
        return outputs


def _tensor_type(info: TensorInfo) -> onnx.TypeProto:
    """Makes a type in which an unknown dim has no symbol, or inference would take any two of them to be equal."""
    value_type = value_info("", info).type
    for dim in value_type.tensor_type.shape.dim:
        if dim.dim_param == "?":
            dim.Clear()
    return value_type
