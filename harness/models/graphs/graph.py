"""An ONNX model with its large weights held apart, so that rewrites are cheap and size is no limit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper

from harness.models.graphs.weights import Weight, weight_digest
from harness.results import Culprit
from harness.support.digests import digest_of
from harness.tensors.signature import Array, DType, TensorInfo

# Data movement: these pass on the values of their first input, and compute nothing.
DATA_MOVEMENT = {
    *("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *("Expand", "Gather", "Slice", "Split", "Tile"),
}
# These read only the shape of their input.
SHAPE_READERS = {"Shape", "Size"}
# Tensors up to this size stay in the graph: shapes, axes and pads are among them.
INLINE_ELEMENTS = 1024

Weights = Mapping[str, Weight]
Dims = tuple[int | str, ...]


@dataclass(frozen=True)
class Graph:
    """An ONNX model and its large weights. Rewrites copy `proto` and share `weights`."""

    proto: onnx.ModelProto  # a large initializer is a stub, whose external location is a key of `weights`
    weights: Weights = field(default_factory=dict)
    layers: Mapping[str, str] = field(default_factory=dict)  # the layer, module or function that a node is from

    @property
    def input_names(self) -> list[str]:
        constant = {tensor.name for tensor in self.proto.graph.initializer}
        constant |= {tensor.values.name for tensor in self.proto.graph.sparse_initializer}
        return [value.name for value in self.proto.graph.input if value.name not in constant]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    def describe(self, node: onnx.NodeProto) -> Culprit:
        """Returns how a report names this node."""
        name = node.name or first_output(node)
        return Culprit(name, node.op_type, self.layers.get(name))

    def copy(self) -> "Graph":
        """Copies the ONNX message, and shares the weights."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return replace(self, proto=proto)

    def stubs(self) -> Iterator[tuple[onnx.TensorProto, str]]:
        """Yields each initializer that stands for a large weight, with its key in `weights`."""
        for tensor in self.proto.graph.initializer:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                yield tensor, tensor.external_data[0].value

    def whole(self) -> onnx.ModelProto:
        """Returns the model with every weight inside. Over 2 GB it can be used, but not serialised."""
        graph = self.copy()
        for tensor, key in graph.stubs():
            set_raw_data(tensor, self.weights[key]())
        return graph.proto

    def digest(self) -> str:
        """Returns a digest of the model and its weights."""
        weights = [weight_digest(self.weights[key]) for _, key in self.stubs()]
        return digest_of(self.proto.SerializeToString(deterministic=True), weights)


def stub_for(tensor: onnx.TensorProto, key: str) -> onnx.TensorProto:
    """Makes an initializer with no data, which refers to a key of `Graph.weights`."""
    stub = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    stub.data_location = onnx.TensorProto.EXTERNAL
    stub.external_data.add(key="location", value=key)
    return stub


def set_raw_data(tensor: onnx.TensorProto, data: bytes | Array) -> None:
    """Puts the data inside a tensor that was external."""
    tensor.raw_data = data if isinstance(data, bytes) else data.tobytes()
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def first_output(node: onnx.NodeProto) -> str:
    """Returns the first output that the node does not omit."""
    return next(filter(None, node.output))


def attribute_int(node: onnx.NodeProto, name: str, default: int) -> int:
    """Returns an integer attribute, or the default."""
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yields the node's own branches or loop body."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_graphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """Yields the subgraphs of these nodes, at any depth."""
    for node in nodes:
        for graph in subgraphs(node):
            yield graph
            yield from nested_graphs(graph.node)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields a graph, and then its subgraphs at any depth."""
    yield graph
    yield from nested_graphs(graph.node)


def with_nested_nodes(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Returns these nodes, and then those of their subgraphs at any depth."""
    return [*nodes, *(node for graph in nested_graphs(nodes) for node in graph.node)]


def given_names(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of a graph's inputs and initializers."""
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return names | {tensor.values.name for tensor in graph.sparse_initializer}


def names_captured(graph: onnx.GraphProto) -> list[str]:
    """Returns the names that a subgraph reads from outer scopes."""
    own, names = given_names(graph), []
    for node in graph.node:
        names += [name for name in names_read(node) if name not in own]
        own.update(node.output)
    return names + [value.name for value in graph.output if value.name not in own]


def names_read(node: onnx.NodeProto) -> list[str]:
    """Returns a node's inputs, and the names that its subgraphs capture."""
    names = [*node.input, *(name for graph in subgraphs(node) for name in names_captured(graph))]
    return [name for name in dict.fromkeys(names) if name]


def domain_of(item: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    """Returns the domain, with "" for both spellings of the standard one."""
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """Returns the opset version of each imported domain."""
    return {domain_of(opset): opset.version for opset in proto.opset_import}


def forget_shape(value_type: onnx.TypeProto) -> None:
    """Clears the shape of a tensor, or of the tensors in a sequence or an optional."""
    kind = value_type.WhichOneof("value")
    if kind == "tensor_type":
        value_type.tensor_type.ClearField("shape")
    elif kind in ("sequence_type", "optional_type"):
        forget_shape(getattr(value_type, kind).elem_type)


def numpy_dtype(element_type: int) -> DType | None:
    """Converts an ONNX element type to a dtype, or to None if it is unknown."""
    return helper.tensor_dtype_to_np_dtype(element_type) if element_type in helper.get_all_tensor_dtypes() else None


def tensor_info(value_type: onnx.TypeProto) -> TensorInfo:
    """Converts an ONNX type to a TensorInfo. A dim with neither size nor symbol is "?"."""
    if (kind := value_type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        item = tensor_info(getattr(value_type, kind).elem_type)
        item_dtype = item.item_dtype if item.container else item.dtype
        return TensorInfo(container=kind.removesuffix("_type"), item_dtype=item_dtype)
    tensor = value_type.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in tensor.shape.dim
    )
    return TensorInfo(numpy_dtype(tensor.elem_type), dims if tensor.HasField("shape") else None)


def value_info(name: str, info: TensorInfo) -> onnx.ValueInfoProto:
    """Converts a TensorInfo to an ONNX value, which has no type if the dtype is unknown."""
    if info.dtype is None:
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(info.dtype)), info.dims)


def untyped_graph(
    nodes: Sequence[onnx.NodeProto], inputs: Iterable[str], outputs: Iterable[str], weights: Iterable[str] = ()
) -> onnx.GraphProto:
    """Makes a graph whose inputs, outputs and weights have only their names."""
    return onnx.GraphProto(
        name="untyped",
        node=nodes,
        input=[onnx.ValueInfoProto(name=name) for name in inputs],
        output=[onnx.ValueInfoProto(name=name) for name in outputs],
        initializer=[onnx.TensorProto(name=name) for name in weights],
    )
