"""What a model cannot take of a case's inputs: their dims, or an index among their values."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.tensors.signature import Array


@dataclass(frozen=True)
class DimsFault:
    """A node cannot follow the dims of these inputs, or the shapes that they hold."""

    inputs: Sequence[str]
    node: str  # as in "Reshape node 'flatten'"
    cause: str
    shapes: Sequence[str] = ()  # those of the inputs that hold shapes


@dataclass(frozen=True)
class IndexFault:
    """The values of these inputs lead to an index past the end of a table."""

    inputs: Sequence[str]
    node: str
    index: int
    allowed: range


InputFault = DimsFault | IndexFault


def index_outside(indices: Array, allowed: range) -> int | None:
    """Returns the greatest or the least index, if it is out of range."""
    ends = (int(indices.max()), int(indices.min())) if indices.size else ()
    return next((index for index in ends if index not in allowed), None)
