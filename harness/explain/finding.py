"""What an investigation comes to."""

from dataclasses import dataclass, field
from enum import StrEnum

from harness.results import Culprit, ErrorPoint

Group = tuple[int, ...]  # nodes, by their positions


class Kind(StrEnum):
    """The conclusions that `explain` can reach."""

    PASSES = "passes"
    WRONG_NODE = "wrong node"
    WRONG_TOGETHER = "wrong together"
    ERROR = "error"
    PRECISION = "precision"
    MODELS_DIFFER = "models differ"
    TIE = "tie"
    ROUNDING = "rounding"
    LAYOUT = "layout"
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
class Layer:
    """A tensor that two models both have, with the node of the case's own model that computes it."""

    tensor: str
    node: Culprit
    cosine: float
    snr_db: float | None  # signal over noise as the models run; None where the two are equal
    own_snr_db: float | None  # the same, when the layer is given the other model's inputs


@dataclass
class Loss:
    """A tensor that its dtype cannot hold."""

    tensor: str
    dtype: str
    range: tuple[float, float]  # in float32
    dtype_range: tuple[float, float]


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
    passes: list[str] = field(default_factory=list)  # of the optimiser: the fewest whose removal cures it
    workaround: str | None = None  # lines for a suite file
    wrong_nodes: list[Culprit] = field(default_factory=list)  # all that are wrong by themselves
    reproducers: dict[str, str] = field(default_factory=dict)  # by operator
    loss: Loss | None = None
    layers: list[Layer] = field(default_factory=list)
    worst_layers: list[Layer] = field(default_factory=list)
    curve: list[ErrorPoint] = field(default_factory=list)


@dataclass
class Conclusion:
    """A finding, with the nodes that it is about."""

    finding: Finding
    group: Group = ()
    others: Group = ()  # further nodes that are wrong by themselves
