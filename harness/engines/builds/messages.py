"""What crosses between a worker and the host of a build, which may have another Python, numpy and protobuf."""

import io
import pickle
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.results import Failure


@dataclass(frozen=True)
class Request:
    """A call of one method on the other side."""

    method: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Reply:
    """What that method returned, or how it failed."""

    value: Any = None
    failure: Failure | None = None
    retire: bool = False  # the host is unfit for another job


@dataclass(frozen=True)
class Loaded:
    """What a host really loaded."""

    engine: str  # its name and version
    release: str | None  # of the installed package
    path: Path | None
    import_folders: list[Path]  # the entries of its search path from which it has imported something
    others: str  # the versions of Python, numpy and onnx
    code: list[str]  # see `loaded_code`


def send(connection: Connection, message: Request | Reply) -> None:
    _Pickler(data := io.BytesIO(), protocol=5).dump(message)
    connection.send_bytes(data.getbuffer())


def receive(connection: Connection) -> Request | Reply:
    return pickle.loads(connection.recv_bytes())


class _Pickler(pickle.Pickler):
    """Spells out the objects whose own pickles name modules that differ between releases."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _path, (str(value),)
        if type(value).__module__.startswith("onnx") and hasattr(value, "SerializeToString"):
            return _onnx_message, (type(value).__name__, value.SerializeToString())
        if not type(value).__module__.startswith(("numpy", "ml_dtypes")):
            return NotImplemented
        import numpy as np

        if isinstance(value, np.dtype):
            return _dtype, (value.descr if value.names else value.name if value.isbuiltin == 2 else value.str,)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.hasobject:
            return _object_array, (value.dtype, value.shape, list(_objects_of(value).flat))
        if isinstance(value, np.ndarray | np.generic):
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


def _objects_of(array: Any) -> Any:
    return array[array.dtype.names[0]] if array.dtype.names else array


def _object_array(dtype: Any, shape: tuple[int, ...], items: list[Any]) -> Any:
    import numpy as np

    array = np.empty(len(items), dtype)
    for position, item in enumerate(items):
        _objects_of(array)[position] = item
    return array.reshape(shape)
