"""Builds an ONNX graph layer by layer, with shape inference at each node."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.errors import Unsupported
from harness.models.graphs.graph import INLINE_ELEMENTS, Graph, stub_for, value_info
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.names import fresh_name
from harness.tensors.signature import Array, TensorInfo

OPSET = 17


class DimsError(Unsupported):
    """A layer that cannot take the dims which it is given."""


class GraphBuilder:
    """A graph under construction. Layers add nodes under draft names; `end_layer` gives them their blobs' names."""

    def __init__(self, inputs: Mapping[str, TensorInfo], reserved: Iterable[str]) -> None:
        self._body = onnx.GraphProto(name="lowered", input=[value_info(name, info) for name, info in inputs.items()])
        self._known = ShapeInference({"": OPSET})
        self._known.types |= {value.name: value.type for value in self._body.input}
        self._taken = {*inputs, *reserved}
        self._weights: dict[str, Callable[[], bytes | Array]] = {}
        self._layers: dict[str, str] = {}
        self._layer = ""
        # What the current layer has added, under draft names.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def has(self, name: str) -> bool:
        """Returns whether a tensor of this name has been defined."""
        return name in self._known.types

    def dims(self, name: str) -> tuple[int, ...]:
        """Returns a tensor's static dims. Raises Unsupported if they are unknown."""
        dims = self._known.info(name).static_dims
        if dims is None:
            raise Unsupported(f"{name} has no value, or its dims do not work out")
        return dims

    def axis(self, name: str, axis: int) -> int:
        """Resolves a negative axis of a tensor. Raises Unsupported if it is out of range."""
        rank = len(self.dims(name))
        if not -rank <= axis < rank:
            raise Unsupported(f"axis {axis} is out of range for dims {list(self.dims(name))}")
        return axis % rank

    def value(self, name: str) -> Array:
        """Returns the values of a small constant. Raises Unsupported for any other tensor."""
        if name not in self._known.constants:
            raise Unsupported(f"{name} must be a constant")
        return self._known.value(name)

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        """Adds an initializer, and returns its name."""
        array, name = np.asarray(values, dtype, order="C"), fresh_name(f"{self._layer}/constant", self._taken)
        if array.size > INLINE_ELEMENTS:
            key = f"weight{len(self._weights)}"
            self._weights[key] = partial(array.reshape(-1).view, np.uint8)
            element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = stub_for(onnx.TensorProto(name=name, dims=array.shape, data_type=element_type), key)
        else:
            tensor = numpy_helper.from_array(array, name)
        self._known.add_constant(name, tensor)
        self._constants.append(tensor)
        return name

    def integers(self, values: Any) -> str:
        """Adds an initializer of int64, and returns its name."""
        return self.constant(values, np.int64)

    def nodes(self, op_type: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs, and returns their names. Raises DimsError if shape inference fails."""
        outputs = [fresh_name(f"{self._layer}/{op_type}", self._taken) for _ in range(count)]
        node = helper.make_node(op_type, inputs, outputs, outputs[0], **attributes)
        try:
            self._known.add_node(node)
        except ValueError as error:
            raise DimsError(f"{op_type} does not take dims {[list(self.dims(n)) for n in inputs]}: {error}") from None
        self._nodes.append(node)
        self._layers[node.name] = self._layer
        return outputs

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node with one output, and returns its name."""
        return self.nodes(op_type, inputs, 1, **attributes)[0]

    def reshape(self, name: str, dims: Sequence[int]) -> str:
        """Adds a Reshape, unless the tensor has these dims already. One of them may be -1."""
        size, known = math.prod(self.dims(name)), math.prod(dim for dim in dims if dim != -1)
        resolved = tuple(size // max(known, 1) if dim == -1 else dim for dim in dims)
        if math.prod(resolved) != size or list(dims).count(-1) > 1:
            raise DimsError(f"dims {list(self.dims(name))} cannot be reshaped to {list(dims)}")
        return name if resolved == self.dims(name) else self.node("Reshape", name, self.integers(resolved))

    def begin_layer(self, name: str) -> None:
        """Starts the layer to which the next nodes belong."""
        self._layer = name

    def end_layer(self, values: Sequence[str], names: Sequence[str]) -> None:
        """Gives the layer's values their final names."""
        own = {tensor.name for tensor in self._constants} | {name for node in self._nodes for name in node.output}
        final: dict[str, str] = {}
        for value, name in zip(values, names, strict=False):
            draft = value if value in own and value not in final else self.node("Identity", value)
            final[draft] = name
            self._known.types[name] = self._known.types[draft]
            if value in self._known.constants:
                self._known.constants[name] = self._known.constants[value]
        for tensor in self._constants:
            tensor.name = final.get(tensor.name, tensor.name)
        for node in self._nodes:
            node.input[:] = [final.get(name, name) for name in node.input]
            node.output[:] = [final.get(name, name) for name in node.output]
        self._body.initializer.extend(self._constants)
        self._body.node.extend(self._nodes)
        self._nodes, self._constants = [], []

    def graph(self, outputs: Sequence[str]) -> Graph:
        """Returns the finished graph, with these outputs."""
        self._body.output.extend(value_info(name, self._known.info(name)) for name in outputs)
        proto = helper.make_model_gen_version(self._body, opset_imports=[helper.make_opsetid("", OPSET)])
        return Graph(proto, self._weights, self._layers)
