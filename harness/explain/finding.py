"""The outcome of an investigation."""

from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from harness.errors import HarnessError
from harness.results import Culprit, ErrorPoint, Latency

Group = tuple[int, ...]  # nodes, by their positions in the graph

_WORST_LAYERS = 5


class Undecided(HarnessError):
    """Ends an investigation that has no sound conclusion. The text says why."""


class NotSeenAgain(Undecided):
    """The graph that is to be cut does not fail as the case did."""

    def __init__(self) -> None:
        super().__init__("it did not fail on another try; if it fails only at times, try --repeat")


class Kind(StrEnum):
    """The conclusions that `explain` can reach."""

    PASSES = "passes"
    WRONG_NODE = "wrong node"
    WRONG_TOGETHER = "wrong together"
    ERROR = "error"
    PRECISION = "precision"
    MODELS_DIFFER = "models differ"
    SLOWER = "slower"
    LEAK = "leak"
    TIE = "tie"
    ROUNDING = "rounding"
    LAYOUT = "layout"
    STALE = "stale"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class LayerComparison:
    """How close two models are in a tensor that both have. `node` computes it in the case's own model."""

    tensor: str
    node: Culprit
    cosine: float
    snr_db: float | None  # signal over noise as the models run; None where the two are equal
    own_snr_db: float | None  # the same, when the layer is given the other model's inputs


@dataclass(frozen=True)
class Difference:
    """The smallest region in which a case's model differs from the one that it is compared against."""

    model: str  # each by its file's name
    nodes: list[Culprit]
    other_model: str
    other_nodes: list[Culprit]
    gone: list[Culprit]  # those of the other nodes whose operator the case's own lack
    tensor: str  # of the case's model, at which the region ends


@dataclass(frozen=True)
class PrecisionLoss:
    """A tensor that its dtype cannot hold."""

    tensor: str
    dtype: str
    range: tuple[float, float]  # in float32
    dtype_range: tuple[float, float]
    seen_in: str  # the tensor itself or, if it is quantized, its dequantized form


@dataclass(frozen=True)
class OperatorTime:
    """The seconds that all nodes of one operator take in an inference. None where a build runs no such kernel."""

    operator: str
    baseline: float | None
    target: float | None

    @property
    def lost(self) -> float:
        return (self.target or 0) - (self.baseline or 0)


@dataclass(frozen=True)
class Slowdown:
    """Where a model has lost time against a baseline."""

    baseline: str
    latency: Latency  # of the graph that was searched
    operators: list[OperatorTime] = field(default_factory=list)  # the one that has lost most comes first
    is_profiled: bool = False  # those times are from the engine's own profile, and not from nodes that were cut out
    nodes: list[Culprit] = field(default_factory=list)  # all that are slower by themselves, of the notable operators
    cut_out: Latency | None = None  # of the finding's group
    lost_pass: str | None = None  # the optimisation that only the baseline applies to it
    has_lost_a_fusion: bool = False


@dataclass(frozen=True)
class Flakiness:
    """How often a fault that comes and goes was seen."""

    wrong_runs: int
    runs: int

    def __str__(self) -> str:
        return f"{self.wrong_runs} of {self.runs} runs"


@dataclass(frozen=True)
class Finding:
    """A conclusion with its evidence. `FailingGraph.blame` makes those that name nodes."""

    kind: Kind
    summary: str
    notes: list[str] = field(default_factory=list)

    # What is at fault. Nodes are keyed by their positions.
    culprit: Culprit | None = None
    group: dict[int, Culprit] = field(default_factory=dict)  # the smallest that fails
    also_wrong: dict[int, Culprit] = field(default_factory=dict)  # further nodes that are wrong by themselves
    inside: list[str] = field(default_factory=list)  # the subgraphs that hold those nodes, the innermost first
    passes: list[str] = field(default_factory=list)  # of the optimiser: the fewest whose removal cures it
    needs_threads: bool = False  # one thread cures it

    # What to do about it.
    workaround: str | None = None  # lines for a suite file
    reproducers: dict[str, str] = field(default_factory=dict)  # their folders, by operator

    # The evidence.
    reference: str | None = None
    sample: str | None = None  # the one that was examined
    probes: int = 0
    curve: list[ErrorPoint] = field(default_factory=list)  # the error along the graph
    table: list[dict[str, Any]] = field(default_factory=list)  # a few of its nodes, as printed
    flakiness: Flakiness | None = None
    slowdown: Slowdown | None = None
    loss: PrecisionLoss | None = None
    layers: list[LayerComparison] = field(default_factory=list)
    difference: Difference | None = None

    @property
    def nodes(self) -> list[Culprit]:
        """The nodes of the group."""
        return list(self.group.values())

    @property
    def wrong_nodes(self) -> list[Culprit]:
        """All the nodes that the engine gets wrong by themselves, in the graph's order."""
        if len(self.group) != 1 or self.kind in (Kind.PRECISION, Kind.MODELS_DIFFER, Kind.SLOWER, Kind.LEAK):
            return []
        return [node for _, node in sorted((self.group | self.also_wrong).items())]

    @property
    def worst_layers(self) -> list[LayerComparison]:
        """The layers that add most error by themselves, the worst first; none where a region is to blame."""
        noisy = [layer for layer in self.layers if layer.own_snr_db is not None and not self.difference]
        return sorted(noisy, key=lambda layer: layer.own_snr_db or 0)[:_WORST_LAYERS]

    def with_notes(self, *notes: str) -> Self:
        """Returns the finding with these notes added."""
        return replace(self, notes=[*self.notes, *notes])

    def as_json(self) -> dict[str, Any]:
        """Returns the keys and values that `explain --json` writes."""
        document = asdict(self)
        del document["group"], document["also_wrong"]
        return document | {
            "nodes": [asdict(node) for node in self.nodes],
            "wrong_nodes": [asdict(node) for node in self.wrong_nodes],
            "worst_layers": [asdict(layer) for layer in self.worst_layers],
            "reproducer": next(iter(self.reproducers.values()), None),
        }
