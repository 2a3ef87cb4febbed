"""Parses an ONNX file without reading its large weights, by stepping over them in protobuf's wire format."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9
_VARINT, _WITH_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LARGE_BYTES = 4096


class _Field(NamedTuple):
    """Its number and its place. `value` is where its content starts, if it is one with a length."""

    number: int
    start: int
    value: int | None
    end: int


def parse_leaving_weights(data: memoryview, file_name: str) -> onnx.ModelProto:
    """Parses a model, with each large initializer as external data in this very file. Raises DecodeError."""
    model = onnx.ModelProto()
    for field in _fields(data, 0, len(data)):
        if field.number == _MODEL_GRAPH and field.value is not None:
            _merge_graph(model.graph, data, field.value, field.end, file_name)
        else:
            model.MergeFromString(bytes(data[field.start : field.end]))
    return model


def _merge_graph(graph: onnx.GraphProto, data: memoryview, start: int, end: int, file_name: str) -> None:
    for field in _fields(data, start, end):
        if field.number == _GRAPH_INITIALIZER and field.value is not None and field.end - field.value > _LARGE_BYTES:
            graph.MergeFromString(bytes(data[start : field.start]))
            _merge_tensor(graph.initializer.add(), data, field.value, field.end, file_name)
            start = field.end
    graph.MergeFromString(bytes(data[start:end]))


def _merge_tensor(tensor: onnx.TensorProto, data: memoryview, start: int, end: int, file_name: str) -> None:
    raw = next((f for f in _fields(data, start, end) if f.number == _TENSOR_RAW_DATA), None)
    if raw is None or raw.value is None:
        tensor.MergeFromString(bytes(data[start:end]))
        return
    tensor.MergeFromString(bytes(data[start : raw.start]) + bytes(data[raw.end : end]))
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.ClearField("external_data")
        for key, value in (("location", file_name), ("offset", raw.value), ("length", raw.end - raw.value)):
            tensor.external_data.add(key=key, value=str(value))


def _fields(data: memoryview, position: int, end: int) -> Iterator[_Field]:
    while position < end:
        start, value = position, None
        tag, position = _varint(data, position, end)
        if tag & 7 == _VARINT:
            position = _varint(data, position, end)[1]
        elif tag & 7 == _WITH_LENGTH:
            length, value = _varint(data, position, end)
            position = value + length
        else:
            position += _FIXED_BYTES.get(tag & 7, end)
        if position > end:
            raise DecodeError
        yield _Field(tag >> 3, start, value, position)


def _varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    """Reads a varint. Returns it, and the position after it."""
    number = 0
    for count, place in enumerate(range(position, min(position + 10, end))):
        number |= (data[place] & 0x7F) << (7 * count)
        if data[place] < 0x80:
            return number, place + 1
    raise DecodeError
