"""Large weights that stay in their file until an engine wants them."""

import mmap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness.tensors.signature import Array


class WeightFile:
    """One mapping serves all the weights in a file, as each mapping costs a file descriptor."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def content(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightFile, (self.path,)


@dataclass(frozen=True)
class StoredWeight:
    """Calling it gives its bytes."""

    file: WeightFile
    offset: int
    length: int

    def __call__(self) -> Array:
        return np.frombuffer(
            self.file.content if self.length else b"", np.uint8, self.length, self.length and self.offset
        )
