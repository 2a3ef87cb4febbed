"""Tensor files of every kind: `.npy`, `.pb`, and text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from harness.errors import BadInput, suggestion
from harness.support.files import opened, read_bytes
from harness.tensors.dims import checked_dims
from harness.tensors.signature import Array, DType, is_text
from harness.tensors.text import read_text_tensor, read_widest, write_text_tensor

_DTYPES = {
    dtype.name: dtype for dtype in map(onnx.helper.tensor_dtype_to_np_dtype, onnx.helper.get_all_tensor_dtypes())
}
_DTYPES["string"] = _DTYPES.pop("object")


@dataclass(frozen=True)
class Stored:
    """What a tensor file holds. The values of a text file are flat."""

    values: Array
    has_form: bool  # the file records shape and dtype


def dtype_named(name: str) -> DType:
    if name not in _DTYPES:
        raise ValueError(f"unknown dtype {name!r}; {suggestion(name, _DTYPES)}")
    return _DTYPES[name]


def records_form(path: Path) -> bool:
    return path.suffix in (".npy", ".pb")


def read_tensor(path: Path, dtype: DType | None) -> Stored:
    """`dtype` is what text is read as. With None, no digit of it is lost."""
    if path.suffix == ".npy":
        return Stored(_read_npy(path, dtype), True)
    if path.suffix == ".pb":
        return Stored(_read_protobuf(path), True)
    return Stored(read_text_tensor(path, dtype) if dtype is not None else read_widest(path), False)


def write_tensor(path: Path, array: Array, name: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        if is_text(array.dtype):
            array = array.astype(str)
        np.save(path, array if array.dtype.isbuiltin != 2 else array.view(f"V{array.itemsize}"), allow_pickle=False)
    elif path.suffix == ".pb":
        path.write_bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())
    else:
        write_text_tensor(path, array)


def embedded_name(path: Path) -> str:
    return _tensor_proto(path).name


def _read_npy(path: Path, dtype: DType | None) -> Array:
    try:
        with opened(path) as file:
            np.lib.format.read_magic(file)
        # Mapping checks the header's promise against the file's size before anything is allocated.
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        checked_dims(mapped.shape)
    except Exception as error:  # numpy's header parser raises several kinds
        raise error if isinstance(error, BadInput) else BadInput(f"not a usable .npy file: {error}", path) from None
    array = np.array(mapped, mapped.dtype.newbyteorder("="), order="C")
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
        return onnx.numpy_helper.to_array(tensor, str(path.parent))
    except Exception as error:  # onnx raises several kinds
        raise BadInput(f"not a usable ONNX TensorProto: {error}", path) from None
