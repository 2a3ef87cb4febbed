"""What a model takes and gives, in any format."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]
    DType = np.dtype[Any]
else:  # the parent process reads these types, and starts faster without numpy
    Array = DType = Any
Tensors = dict[str, Array]
Keys = tuple[int | str, ...]


@dataclass(frozen=True)
class TensorInfo:
    """None stands for what the model leaves open; a symbolic dim is its name, or '?'."""

    dtype: DType | None = None
    dims: tuple[int | str, ...] | None = None
    container: str | None = None  # "sequence" or "optional", for what is no plain tensor
    example_dims: tuple[int, ...] | None = None  # for open dims: those that the model was saved with
    example_value: float | None = None  # for an input that is a plain number: the one that the model was saved with
    item_dtype: DType | None = None  # of the tensors in a container
    keys: Keys | None = None  # for a sequence of maps, which is held as a table: the key of each column

    @classmethod
    def of(cls, array: Array) -> "TensorInfo":
        """Describes an array."""
        return cls(array.dtype, array.shape)

    @property
    def static_dims(self) -> tuple[int, ...] | None:
        if self.dims is None or any(isinstance(dim, str) for dim in self.dims):
            return None
        return tuple(map(int, self.dims))


@dataclass(frozen=True)
class Signature:
    """The tensors of a model that a case may feed or check, by name."""

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    weights: dict[str, TensorInfo] = field(default_factory=dict)  # a case may feed these too
    intermediates: Collection[str] = ()
    # Other names by which a case may call a tensor. An input and an output can have the same one.
    input_aliases: Mapping[str, str] = field(default_factory=dict)
    output_aliases: Mapping[str, str] = field(default_factory=dict)
    feeds_intermediates: bool = False  # a case may feed one, and the node that computes it is then not run
    strict_ranks: bool = True  # not so in MNN, which resizes an input to any rank
    strict_dtypes: bool = True  # not so in MNN, which stores int64 and bool as int32, nor in a kernel


# Gives the values that were kept for a text file and a dtype, or else calls the function that parses it.
TextStore = Callable[[Path, DType | None, Callable[[], Array]], Array]


def stores_shape_and_dtype(path: Path) -> bool:
    """Says whether a file of this kind records its tensor's shape and dtype. Any other is text."""
    return path.suffix in (".npy", ".npz", ".pb")


def is_text(dtype: DType) -> bool:
    """Says whether a dtype holds strings."""
    return dtype.kind in "OUS"


def is_integer(dtype: DType) -> bool:
    """Says whether a dtype holds integers, of any width."""
    # numpy knows the 2-bit and 4-bit integers of ml_dtypes by name only.
    return dtype.name.startswith(("int", "uint"))


def describe(array: Array) -> str:
    """Writes an array's dtype and shape, as in float32[1, 4]."""
    return f"{'string' if is_text(array.dtype) else array.dtype.name}{list(array.shape)}"
