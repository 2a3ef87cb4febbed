"""What an investigation comes to."""

from dataclasses import dataclass, field
from enum import StrEnum

from harness.results import Culprit


class Kind(StrEnum):
    """The conclusions that `explain` can reach."""

    PASSES = "passes"
    WRONG_NODE = "wrong node"
    WRONG_TOGETHER = "wrong together"
    ERROR = "error"
    TIE = "tie"
    ROUNDING = "rounding"
    STALE = "stale"
    UNDECIDED = "undecided"


@dataclass
class Row:
    """One node in the table of the error along the graph."""

    position: int
    node: str
    op_type: str
    in_model: str
    alone: str


@dataclass
class Finding:
    """The conclusion, with its evidence."""

    kind: Kind
    summary: str
    culprit: Culprit | None = None
    nodes: list[Culprit] = field(default_factory=list)  # the smallest group that fails
    notes: list[str] = field(default_factory=list)
    table: list[Row] = field(default_factory=list)
    reference: str | None = None
    probes: int = 0
    reproducer: str | None = None
