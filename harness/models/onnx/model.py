"""Reads an ONNX model, and sets its large weights apart."""

import functools
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from harness.errors import BadInput, listing
from harness.models.graphs.graph import (
    INLINE_ELEMENTS,
    Graph,
    numpy_dtype,
    set_raw_data,
    stub_for,
    tensor_info,
    with_nested_nodes,
)
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.inlining import inlined
from harness.models.graphs.precision import precision_in
from harness.models.graphs.rewrites import exposed, nodes_only_for, resized
from harness.models.graphs.validity import checker_error
from harness.models.graphs.weights import StoredWeight, WeightFile
from harness.models.graphs.zip_maps import is_zip_map, keys_in, table_info
from harness.models.model import GraphModel, ModelFiles
from harness.models.onnx.wire import parse_leaving_weights
from harness.support.files import opened, read_text
from harness.tensors.packing import packed_size
from harness.tensors.precision import Precision
from harness.tensors.signature import Array, DType, Signature, TensorInfo

_LARGE_FILE_BYTES = 1 << 20


class OnnxModel(GraphModel):
    """An ONNX model. `as_written` is its graph before any rewrite."""

    def __init__(self, files: ModelFiles, proto: onnx.ModelProto | None = None) -> None:
        """`proto` is for a format that has read the file itself."""
        proto = read_onnx(files.path) if proto is None else proto
        data_files = sorted({_location(t) for t in _tensors(proto) if _is_external(t)} - {files.path.name})
        self.as_written = detach_weights(proto, files.path.parent)
        super().__init__(files, _signature(self.as_written, files.path))
        self.data_files = data_files

    @property
    def operators(self) -> Collection[str]:
        return {node.op_type.lower() for node in with_nested_nodes(self._inlined.proto.graph.node)}

    @cached_property
    def only_operator(self) -> str | None:
        operators = {node.op_type for node in with_nested_nodes(self.as_written.proto.graph.node)} - {"Constant"}
        return operators.pop() if len(operators) == 1 else None

    def dtype_of(self, tensor: str) -> DType | None:
        declared = super().dtype_of(tensor)
        return self._inferred.info(tensor).dtype if declared is None else declared

    def container_of(self, tensor: str) -> str | None:
        if tensor in self.signature.outputs:
            return super().container_of(tensor)
        # An optional inside the model is checked as the tensor that it holds.
        return "sequence" if self._inferred.info(tensor).container == "sequence" else None

    def precision_of(self, tensor: str) -> Precision:
        return precision_in(self._inlined, self._inferred, tensor)

    def why_invalid(self) -> str | None:
        objection = checker_error(self.as_written)
        return objection and f"ONNX's checker rejects the model: {objection}"

    @cached_property
    def _inlined(self) -> Graph:
        return inlined(self.as_written)

    @cached_property
    def _inferred(self) -> ShapeInference:
        return ShapeInference.of_whole(self._inlined.proto)

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        return resized(exposed(self.as_written, outputs), inputs)

    def notes_on_feeding(self, inputs: Collection[str]) -> list[str]:
        if not (fed := [name for name in inputs if name in self.signature.intermediates]):
            return []
        body = self.as_written.proto.graph
        nodes = [body.node[position] for position in nodes_only_for(body, fed)]
        nodes = sorted(
            (node for node in nodes if node.op_type != "Constant"), key=lambda node: node.output[0] not in fed
        )
        titles = [f"{node.op_type} node {node.name or node.output[0]!r}" for node in nodes]
        return [f"{listing(fed)} came from the case, so these were not run: {listing(titles, len(fed) + 3)}"]


def read_onnx(path: Path) -> onnx.ModelProto:
    """Reads a binary or text model, and leaves large weights in the file. Raises BadInput."""
    if path.suffix.lower() == ".onnxtxt":
        return parse_onnx_text(read_text(path, limit=None), path)
    try:
        with opened(path) as file:
            if path.stat().st_size < _LARGE_FILE_BYTES:
                proto = onnx.ModelProto.FromString(file.read())
            else:
                proto = parse_leaving_weights(memoryview(WeightFile(path).content), path.name)
    except DecodeError:
        raise BadInput("not an ONNX model, or cut short", path) from None
    if not proto.graph.output:
        raise BadInput("not an ONNX model, or one without outputs", path)
    return proto


def parse_onnx_text(text: str, path: Path) -> onnx.ModelProto:
    """Parses ONNX's text syntax. `path` is for messages. Raises BadInput."""
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError) as error:
        said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        line = re.search(r"line: (\d+)", said)
        raise BadInput(f"not ONNX text: {said.splitlines()[-1]}", path, line and int(line[1])) from None


def detach_weights(proto: onnx.ModelProto, folder: Path) -> Graph:
    """Makes a graph whose large weights are read only when needed. It takes `proto` over."""
    weights: dict[str, Callable[[], bytes | Array]] = {}
    initializers = list(proto.graph.initializer)
    proto.graph.ClearField("initializer")
    stubs, file_at = [], functools.cache(WeightFile)
    for tensor in initializers:
        if math.prod(tensor.dims) > INLINE_ELEMENTS and (_is_external(tensor) or tensor.HasField("raw_data")):
            key = f"weight{len(weights)}"
            weights[key] = (
                _external(tensor, folder, file_at) if _is_external(tensor) else partial(getattr, tensor, "raw_data")
            )
            stubs.append(stub_for(tensor, key))
        else:
            proto.graph.initializer.append(tensor)
    for tensor in filter(_is_external, _tensors(proto)):
        set_raw_data(tensor, _external(tensor, folder, file_at)())
    proto.graph.initializer.extend(stubs)
    return Graph(proto, weights)


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yields every tensor in a model, or in a part of one: in subgraphs, functions and sparse tensors too.

    An engine would look for the external data of a missed one in the current folder, and might find another model's.
    """
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":  # of which there are many, with none
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _location(tensor: onnx.TensorProto) -> str:
    return next((os.path.normpath(entry.value) for entry in tensor.external_data if entry.key == "location"), "")


def _external(tensor: onnx.TensorProto, folder: Path, file_at: Callable[[Path], WeightFile]) -> StoredWeight:
    """Locates a tensor's external data. onnx's own loader refuses links, which model hubs' caches are made of."""
    path = folder / _location(tensor)
    if Path(_location(tensor)).is_absolute() or ".." in Path(_location(tensor)).parts:
        raise BadInput(f"the external data of {tensor.name!r} is outside the model's folder", path)
    with opened(path):
        size = path.stat().st_size
    given = {entry.key: int(entry.value) for entry in tensor.external_data if entry.value.isdecimal()}
    offset = given.get("offset", 0)
    dtype = numpy_dtype(tensor.data_type)
    length = given.get("length", size - offset if dtype is None else packed_size(tuple(tensor.dims), dtype))
    if length < 0 or offset + length > size:
        raise BadInput(f"is cut short: it ends before the data of {tensor.name!r} does", path)
    return StoredWeight(file_at(path), offset, length)


def _signature(graph: Graph, path: Path) -> Signature:
    body = graph.proto.graph
    fed = set(graph.input_names)
    for value in body.input:
        if value.name in fed and not (value.type.HasField("tensor_type") or tensor_info(value.type).container):
            raise BadInput(f"input {value.name!r} is no tensor, sequence or optional, so it cannot be fed", path)
    in_functions = (node for function in graph.proto.functions for node in with_nested_nodes(function.node))
    keys = keys_in(inlined(graph).proto.graph if any(map(is_zip_map, in_functions)) else body)
    return Signature(
        inputs={value.name: tensor_info(value.type) for value in body.input if value.name in fed},
        outputs={v.name: table_info(keys[v.name]) if v.name in keys else tensor_info(v.type) for v in body.output},
        weights={t.name: TensorInfo(numpy_dtype(t.data_type), tuple(t.dims)) for t in body.initializer},
        intermediates=dict.fromkeys(name for node in body.node for name in node.output if name),
        feeds_intermediates=True,
    )
