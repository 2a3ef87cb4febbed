"""Messages between two processes, which may have different releases of Python, numpy and protobuf."""

import io
import pickle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


class Channel(Connection):
    """One end of a socket that carries pickled objects. `recv` raises EOFError or OSError once the other is gone."""

    def send(self, obj: object) -> None:
        _PortablePickler(data := io.BytesIO(), protocol=5).dump(obj)
        self.send_bytes(data.getbuffer())


class _PortablePickler(pickle.Pickler):
    """Spells out the objects whose own pickles name modules that differ between releases."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _path, (str(value),)
        module = type(value).__module__
        if module.startswith("onnx") and hasattr(value, "SerializeToString"):
            return _onnx_message, (type(value).__name__, value.SerializeToString())
        if not module.startswith(("numpy", "ml_dtypes")):
            return NotImplemented
        import numpy as np

        if isinstance(value, np.dtype):
            is_from_ml_dtypes = value.isbuiltin == 2
            plain = value.name if is_from_ml_dtypes else value.str
            return _dtype, (value.descr if value.names else plain,)
        if isinstance(value, np.generic):
            return _scalar, (np.array(value),)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return _object_array, (value.dtype, value.shape, list(_objects_of(value).flat))
        if isinstance(value, np.ndarray):
            data = np.array(value, order="C").reshape(-1).view(np.uint8)
            return _array, (value.dtype, value.shape, pickle.PickleBuffer(data.data))
        return NotImplemented


def _path(text: str) -> Path:
    return Path(text)


def _onnx_message(kind: str, data: bytes) -> Any:
    import onnx

    return getattr(onnx, kind).FromString(data)


def _dtype(description: Any) -> Any:
    import numpy as np

    if isinstance(description, str) and description[0].isalpha():
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, description))
    return np.dtype(description)


def _array(dtype: Any, shape: tuple[int, ...], data: bytearray) -> Any:
    import numpy as np

    return np.frombuffer(data, dtype).reshape(shape)


def _scalar(array: Any) -> Any:
    return array[()]


def _objects_of(array: Any) -> Any:
    return array[array.dtype.names[0]] if array.dtype.names else array


def _object_array(dtype: Any, shape: tuple[int, ...], items: list[Any]) -> Any:
    import numpy as np

    array = np.empty(len(items), dtype)
    for position, item in enumerate(items):
        _objects_of(array)[position] = item
    return array.reshape(shape)
