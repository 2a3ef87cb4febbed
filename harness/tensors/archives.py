"""Reads and writes `.npz` files, whole or a row at a time. Nothing is ever unpickled."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from harness.errors import BadInput, listing
from harness.support.files import opened
from harness.tensors.dims import checked_dims
from harness.tensors.files import from_stored, to_stored
from harness.tensors.signature import Array, DType, Tensors, describe


@dataclass(frozen=True)
class _Header:
    """What a file says of one of its arrays."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: DType
    start: int  # of its values, in bytes


class Archive(AbstractContextManager["Archive"]):
    """An open `.npz` file. All its methods raise BadInput."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as files, self._blaming_the_file():
            self._zip = files.enter_context(zipfile.ZipFile(files.enter_context(opened(path))))
            self.names = list(dict.fromkeys(name.removesuffix(".npy") for name in self._zip.namelist()))
            self._files = files.pop_all()

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def shape_of(self, name: str) -> tuple[int, ...]:
        """Returns an array's shape without reading its values."""
        with self._member(name) as (_, header):
            return header.shape

    def read(self, name: str) -> Array:
        """Reads one array."""
        with self._member(name) as (member, header):
            return self._values(member, header.shape, header)

    def rows(self, name: str, start: int = 0) -> Generator[Array, None, None]:
        """Yields an array's items along its first axis, and holds one at a time."""
        with self._member(name) as (member, header):
            count, *dims = header.shape
            if header.is_fortran:  # its rows are spread over the whole file
                whole = self._values(member, header.shape, header)
                yield from (whole[row, ...] for row in range(start, count))
                return
            member.seek(header.start + start * math.prod(dims) * header.dtype.itemsize)
            for _ in range(start, count):
                yield self._values(member, tuple(dims), header)

    @contextmanager
    def _member(self, name: str) -> Iterator[tuple[IO[bytes], _Header]]:
        if name not in self.names:
            raise BadInput(f"has no array {name!r}; it has: {listing(self.names)}", self.path)
        with self._blaming_the_file(), self._zip.open(info := self._zip.getinfo(f"{name}.npy")) as member:
            is_first_version = np.lib.format.read_magic(member) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            header = _Header(*read(member), member.tell())
            if header.dtype.hasobject:
                raise ValueError(f"`{name}` is pickled, which could run code; save only arrays of numbers or strings")
            if header.start + math.prod(header.shape) * header.dtype.itemsize != info.file_size:
                raise ValueError(f"`{name}` is cut short, or longer than its dims")
            yield member, header

    def _values(self, member: IO[bytes], dims: tuple[int, ...], header: _Header) -> Array:
        data = member.read(math.prod(checked_dims(dims)) * header.dtype.itemsize)
        stored: Array = np.ndarray(dims, header.dtype, data, order="F" if header.is_fortran else "C")
        return from_stored(stored, None, self.path)

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (BadInput, MemoryError):
            raise
        except Exception as error:  # zipfile and numpy raise several kinds
            raise BadInput(f"not a usable .npz file: {error}", self.path) from None


def read_stack(path: Path, name: str) -> Array:
    """Reads one array of an `.npz` file, whose first axis counts tensors. Raises BadInput."""
    with Archive(path) as archive:
        if not archive.shape_of(name):
            raise BadInput(f"not a usable .npz file: `{name}` is no list of tensors", path)
        return archive.read(name)


def read_array_for(path: Path, tensor: str) -> Array:
    """Reads the array of an `.npz` file that has the tensor's name, or its only array. Raises BadInput."""
    with Archive(path) as archive:
        return archive.read(archive.names[0] if len(archive.names) == 1 else tensor)


def write_archive(path: Path, arrays: Tensors, rest_from: Path | None = None) -> None:
    """Writes an `.npz` file, with the other arrays of `rest_from`. Unlike `np.savez`, it takes any name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _new_archive(path, arrays, rest_from) as archive:
        for name, array in arrays.items():
            with _new_member(archive, name) as member:
                np.lib.format.write_array(member, to_stored(array), allow_pickle=False)


class StackWriter(AbstractContextManager["StackWriter"]):
    """Writes an `.npz` file row by row. The rows wait on the disk, since a zip file takes one array after another."""

    def __init__(self, path: Path, rest_from: Path | None = None) -> None:
        self._path, self._rest_from, self._count = path, rest_from, 0
        self._files = ExitStack()
        self._first: Tensors = {}
        self._waiting: dict[str, IO[bytes]] = {}
        self._texts: dict[str, list[Array]] = {}  # their dtype is known only once the longest is

    def add(self, row: Tensors) -> None:
        """Adds a row to each array. Raises BadInput for one that is unlike the first."""
        self._first = self._first or row
        for name, first in self._first.items():
            if describe(array := row[name]) != describe(first):
                cause = f"{name} is {describe(first)} in one sample and {describe(array)} in another"
                raise BadInput(f"{cause}, which one .npz cannot hold; use a folder with one .npz a sample")
            if array.dtype == object:
                self._texts.setdefault(name, []).append(array)
                continue
            if name not in self._waiting:
                self._waiting[name] = self._files.enter_context(tempfile.TemporaryFile(dir=self._path.parent))  # noqa: SIM115
            self._waiting[name].write(array.tobytes())
        self._count += 1

    def __exit__(self, error: object, *_: object) -> None:
        with self._files:
            if not error:
                self._write()

    def _write(self) -> None:
        with _new_archive(self._path, self._first, self._rest_from) as archive:
            for name, first in self._first.items():
                with _new_member(archive, name) as member:
                    if name in self._texts:
                        np.lib.format.write_array(member, to_stored(np.stack(self._texts[name])), allow_pickle=False)
                        continue
                    dtype, shape = np.lib.format.dtype_to_descr(to_stored(first).dtype), (self._count, *first.shape)
                    np.lib.format.write_array_header_1_0(
                        member, {"descr": dtype, "fortran_order": False, "shape": shape}
                    )
                    self._waiting[name].seek(0)
                    shutil.copyfileobj(self._waiting[name], member)


@contextmanager
def _new_archive(path: Path, names: Collection[str], rest_from: Path | None) -> Iterator[zipfile.ZipFile]:
    """Starts a file for these arrays. It gets the others of `rest_from` byte for byte, and that file's compression."""
    with zipfile.ZipFile(path, "x") as archive:
        if rest_from:
            with zipfile.ZipFile(rest_from) as old:
                archive.compression = max(info.compress_type for info in old.infolist())
                for name in dict.fromkeys(file.removesuffix(".npy") for file in old.namelist()):
                    if name not in names:
                        with old.open(f"{name}.npy") as kept, _new_member(archive, name) as member:
                            shutil.copyfileobj(kept, member)
        yield archive


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    return archive.open(f"{name}.npy", "w", force_zip64=True)
