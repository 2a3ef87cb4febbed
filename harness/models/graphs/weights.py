"""Large weights that stay in their file until an engine wants them."""

import mmap
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import BadInput
from harness.support.digests import digest_of, file_digest
from harness.tensors.signature import Array

ALIGNMENT = 64  # what TVM's kernels expect
Weight = Callable[[], bytes | Array]

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class WeightFile:
    """A memory-mapped file. One mapping serves all its weights, as each mapping costs a file descriptor."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def content(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return mapping

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightFile, (self.path,)


@dataclass(frozen=True)
class StoredWeight:
    """A weight's place in a file. Calling it returns its bytes."""

    file: WeightFile
    offset: int
    length: int

    @cached_property
    def digest(self) -> str:
        return file_digest(self.file.path, self.offset, self.length)

    def aligned(self) -> Array:
        """Returns its bytes at an aligned address: mapped if possible, else read, as a copy would hold them twice."""
        if self.length and not self.offset % ALIGNMENT:
            return self()
        data = _aligned_buffer(self.length)
        with self.file.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(data.data) < self.length:
                raise BadInput("was cut short while it was being read", self.file.path)
        return data

    def __call__(self) -> Array:
        if not self.length:  # an empty file cannot be mapped
            return np.frombuffer(b"", np.uint8)
        return np.frombuffer(self.file.content, np.uint8, self.length, self.offset)


def release_mapped_pages() -> None:
    """Takes the files of weights out of the resident set. A page comes back when it is next read."""
    for mapping in _mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


def weight_digest(weight: Weight) -> str:
    """Returns a digest of a weight's bytes."""
    return weight.digest if isinstance(weight, StoredWeight) else digest_of(weight())


def aligned_weight(weight: Weight) -> Array:
    """Returns a weight's bytes at an address that is a multiple of ALIGNMENT."""
    if isinstance(weight, StoredWeight):
        return weight.aligned()
    given = np.frombuffer(weight(), np.uint8)
    data = _aligned_buffer(given.size)
    data[:] = given
    return data


def _aligned_buffer(size: int) -> Array:
    room = np.empty(size + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    return room[start : start + size]
