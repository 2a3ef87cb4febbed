"""ONNX models, binary or text, with external data."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from harness.errors import BadInput
from harness.files import opened, read_bytes, read_text
from harness.formats import ModelFiles
from harness.models.graph import (
    INLINE_ELEMENTS,
    Graph,
    all_graphs,
    numpy_dtype,
    set_raw_data,
    stub_for,
    tensor_info,
)
from harness.models.model import GraphModel
from harness.models.rewrites import exposed, resized
from harness.signature import Array, Signature, TensorInfo


class OnnxModel(GraphModel):
    def __init__(self, files: ModelFiles) -> None:
        proto = read_onnx(files.path)
        self.data_files = sorted({_location(tensor) for tensor in _tensors(proto) if _is_external(tensor)})
        self.as_written = detach_weights(proto, files.path.parent)
        super().__init__(files, _signature(self.as_written, files.path))

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        return exposed(resized(self.as_written, inputs), outputs)


def read_onnx(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() == ".onnxtxt":
        return parse_onnx_text(read_text(path, limit=None), path)
    try:
        proto = onnx.ModelProto.FromString(read_bytes(path))
    except DecodeError:
        raise BadInput("not an ONNX model, or cut short", path) from None
    if not proto.graph.output:
        raise BadInput("not an ONNX model, or one without outputs", path)
    return proto


def parse_onnx_text(text: str, path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError) as error:
        said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        line = re.search(r"line: (\d+)", said)
        raise BadInput(f"not ONNX text: {said.splitlines()[-1]}", path, line and int(line[1])) from None


def detach_weights(proto: onnx.ModelProto, folder: Path) -> Graph:
    """Takes `proto` over."""
    weights: dict[str, Callable[[], bytes | Array]] = {}
    initializers = list(proto.graph.initializer)
    proto.graph.ClearField("initializer")
    stubs = []
    for tensor in initializers:
        if math.prod(tensor.dims) > INLINE_ELEMENTS and (_is_external(tensor) or tensor.HasField("raw_data")):
            key = f"weight{len(weights)}"
            weights[key] = _external(tensor, folder) if _is_external(tensor) else partial(getattr, tensor, "raw_data")
            stubs.append(stub_for(tensor, key))
        else:
            proto.graph.initializer.append(tensor)
    for tensor in filter(_is_external, _tensors(proto)):
        set_raw_data(tensor, _external(tensor, folder)())
    proto.graph.initializer.extend(stubs)
    return Graph(proto, weights)


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in [proto.graph, *(onnx.GraphProto(node=function.node) for function in proto.functions)]:
        for graph in all_graphs(body):
            yield from graph.initializer
            yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _location(tensor: onnx.TensorProto) -> str:
    return next((os.path.normpath(entry.value) for entry in tensor.external_data if entry.key == "location"), "")


def _external(tensor: onnx.TensorProto, folder: Path) -> Callable[[], Array]:
    """onnx's own loader refuses symbolic links, which model hubs' caches are made of."""
    path = folder / _location(tensor)
    if Path(_location(tensor)).is_absolute() or ".." in Path(_location(tensor)).parts:
        raise BadInput(f"the external data of {tensor.name!r} is outside the model's folder", path)
    with opened(path):
        size = path.stat().st_size
    given = {entry.key: int(entry.value) for entry in tensor.external_data if entry.value.isdecimal()}
    offset = given.get("offset", 0)
    length = given.get("length", size - offset)
    if length < 0 or offset + length > size:
        raise BadInput(f"is cut short: it ends before the data of {tensor.name!r} does", path)
    return partial(np.memmap, path, np.uint8, "r", offset, (length,)) if length else partial(np.zeros, 0, np.uint8)


def _signature(graph: Graph, path: Path) -> Signature:
    body = graph.proto.graph
    fed = set(graph.input_names)
    for value in body.input:
        if value.name in fed and not value.type.HasField("tensor_type"):
            raise BadInput(f"input {value.name!r} is not a tensor; sequences, maps and optionals cannot be fed", path)
    return Signature(
        inputs={value.name: tensor_info(value.type) for value in body.input if value.name in fed},
        outputs={value.name: tensor_info(value.type) for value in body.output},
        weights={t.name: TensorInfo(numpy_dtype(t.data_type), tuple(t.dims)) for t in body.initializer},
        intermediates=dict.fromkeys(name for node in body.node for name in node.output if name),
    )
