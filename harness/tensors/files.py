"""Files that hold one tensor: `.npy`, `.pb`, and text."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from harness.errors import BadInput, suggestion
from harness.support.files import opened, read_bytes
from harness.tensors.containers import from_python, is_container, to_python
from harness.tensors.dims import checked_dims
from harness.tensors.signature import Array, DType, Keys, TextStore, is_text
from harness.tensors.text import read_text_tensor, read_widest, write_text_tensor

_DTYPES = {
    dtype.name: dtype for dtype in map(onnx.helper.tensor_dtype_to_np_dtype, onnx.helper.get_all_tensor_dtypes())
}
_DTYPES["string"] = _DTYPES.pop("object")
_MEDIA = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".wav", ".mp3", ".flac", ".ogg", ".mp4")


@dataclass(frozen=True)
class FileTensor:
    """What a tensor file holds. The values of a text file are flat."""

    values: Array
    is_self_describing: bool  # the file records shape and dtype


def dtype_named(name: str) -> DType:
    """Looks up an ONNX dtype by numpy's name for it. Raises ValueError."""
    if name not in _DTYPES:
        raise ValueError(f"unknown dtype {name!r}; {suggestion(name, _DTYPES)}")
    return _DTYPES[name]


def read_tensor(path: Path, dtype: DType | None, store: TextStore | None = None) -> FileTensor:
    """Reads a tensor file of any kind. `dtype` is what text is read as; with None, no digit of it is lost."""
    if path.suffix == ".npy":
        return FileTensor(from_stored(mapped_npy(path), dtype, path), True)
    if path.suffix == ".pb":
        return FileTensor(_read_protobuf(path), True)
    refuse_raw_media(path)
    parse = partial(read_widest, path) if dtype is None else partial(read_text_tensor, path, dtype)
    return FileTensor(store(path, dtype, parse) if store else parse(), False)


def refuse_raw_media(path: Path) -> None:
    """Raises BadInput for a photo, a sound or a video, since only its user knows how it becomes a tensor."""
    if path.suffix.lower() in _MEDIA:
        remedy = "pass `add --samples` a Python file that yields its tensors, such as examples/load_images.py"
        raise BadInput(f"is no tensor, and each model has its own preprocessing; {remedy}", path)


def read_maps(path: Path) -> list[dict[Any, float]] | None:
    """Reads a `.pb` file that holds a sequence of maps. Returns None for any other file, such as a tensor's."""
    if path.suffix != ".pb":
        return None
    data = read_bytes(path)
    try:
        sequence = onnx.SequenceProto.FromString(data)
    except DecodeError:
        return None
    if sequence.elem_type != sequence.MAP:
        # ONNX writes an empty list as a sequence of tensors, whatever it would have held.
        return [] if data == onnx.numpy_helper.from_list([], sequence.name).SerializeToString() else None
    try:
        maps = onnx.numpy_helper.to_list(sequence)
        return [{k.decode() if isinstance(k, bytes) else k: float(v.item()) for k, v in row.items()} for row in maps]
    except Exception as error:  # onnx raises several kinds
        raise BadInput(f"not a usable ONNX sequence of maps: {error}", path) from None


def read_container(path: Path, kind: str) -> Array:
    """Reads a "sequence" or an "optional". The file does not say which it holds."""
    data = read_bytes(path)
    try:
        if kind == "sequence":
            return from_python(onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        return from_python(onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(data)))
    except Exception as error:  # onnx raises several kinds
        raise BadInput(f"not a usable ONNX {kind}: {error}", path) from None


def write_tensor(path: Path, array: Array, name: str = "") -> None:
    """Writes a tensor in the format that the path's suffix names."""
    if is_container(array):
        raise BadInput(f"{name or 'an output'} is a sequence or an optional, though the model does not declare it so")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, to_stored(array), allow_pickle=False)
    elif path.suffix == ".pb":
        path.write_bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())
    else:
        write_text_tensor(path, array)


def write_container(path: Path, array: Array, kind: str, name: str = "") -> None:
    """Writes a "sequence" or an "optional" as ONNX does, for `read_container`."""
    to_proto = onnx.numpy_helper.from_list if kind == "sequence" else onnx.numpy_helper.from_optional
    path.write_bytes(to_proto(to_python(array), name).SerializeToString())


def write_maps(path: Path, table: Array, keys: Keys, name: str = "") -> None:
    """Writes a table as ONNX's sequence of maps, for `read_maps`."""
    maps = [dict(zip(keys, row, strict=True)) for row in table]
    path.write_bytes(onnx.numpy_helper.from_list(maps, name, onnx.SequenceProto.MAP).SerializeToString())


def embedded_name(path: Path) -> str:
    """Returns the tensor's name inside a `.pb` file."""
    return _tensor_proto(path).name


def mapped_npy(path: Path) -> Array:
    """Maps a `.npy` file into memory, which reads none of its values yet. Raises BadInput."""
    try:
        with opened(path) as file:
            np.lib.format.read_magic(file)
        # Mapping checks the header's promise against the file's size before anything is allocated.
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        checked_dims(mapped.shape)
    except Exception as error:  # numpy's header parser raises several kinds
        raise error if isinstance(error, BadInput) else BadInput(f"not a usable .npy file: {error}", path) from None
    return mapped


def to_stored(array: Array) -> Array:
    """Returns an array in a dtype that numpy saves without pickling."""
    if is_text(array.dtype):
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array


def from_stored(stored: Array, dtype: DType | None, path: Path) -> Array:
    """Copies an array into this machine's byte order, with the dtype that numpy could not record."""
    array = np.array(stored, stored.dtype.newbyteorder("="), order="C")
    if is_text(array.dtype):
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype.kind in "biufc":
        return array
    # numpy saves bfloat16 and its kin as plain bytes.
    if dtype is None and array.dtype == "V2":  # the only one of its size
        dtype = _DTYPES["bfloat16"]
    if dtype is not None and dtype.isbuiltin == 2 and array.dtype == f"V{dtype.itemsize}":
        return array.view(dtype)
    raise BadInput(f"holds {array.dtype}, which is no tensor dtype", path)


def _tensor_proto(path: Path) -> onnx.TensorProto:
    try:
        return onnx.TensorProto.FromString(read_bytes(path))
    except DecodeError:
        raise BadInput("not an ONNX TensorProto", path) from None


def _read_protobuf(path: Path) -> Array:
    tensor = _tensor_proto(path)
    if not tensor.data_type:
        raise BadInput("not an ONNX TensorProto: it has no dtype", path)
    try:
        checked_dims(tensor.dims)
        if tensor.data_type == onnx.TensorProto.STRING:
            return np.array([text.decode() for text in tensor.string_data], object).reshape(tensor.dims)
        is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
        return onnx.numpy_helper.to_array(tensor, str(path.resolve().parent) if is_external else "")
    except Exception as error:  # onnx raises several kinds
        raise BadInput(f"not a usable ONNX TensorProto: {error}", path) from None
