"""How results differ from those of a previous run, or of the baseline."""

from dataclasses import dataclass, field
from enum import StrEnum


class ChangeKind(StrEnum):
    """How a result can differ from an earlier one, the most urgent first."""

    BROKEN = "broken"
    NEWLY_FAILING = "newly failing"
    NO_PAST = "failing, no past"  # red, with no earlier result to compare it with
    FAILS_DIFFERENTLY = "fails differently"
    VANISHED = "vanished"
    NO_LONGER_RUN = "no longer run"
    FLAKY = "flaky"
    ERROR_GROWING = "error growing"
    ERROR_GREW = "error grew"
    LEAKS = "leaks"
    SLOWER = "slower"
    MORE_MEMORY = "more memory"
    FIXED = "fixed"
    FASTER = "faster"
    ADDED = "added"


@dataclass(slots=True)
class Change:
    """One difference in one result."""

    kind: ChangeKind
    case: str
    target: str
    detail: str = ""
    is_red: bool = False  # for a case that was added
    ratio: float | None = None  # the time or the memory now, over that before
    stage: str | None = None  # the one that is slower, unless it is the latency

    @property
    def title(self) -> str:
        return "added and failing" if self.is_red else self.kind

    @property
    def urgency(self) -> tuple[int, bool, float]:
        """Orders changes by kind, and then by how far the time has moved. A time that rose from 0 has no ratio."""
        rank = list(ChangeKind).index(ChangeKind.NEWLY_FAILING if self.is_red else self.kind)
        return rank, self.is_red, min(self.ratio, 1 / self.ratio) if self.ratio else 0


@dataclass(slots=True)
class Changes:
    """What differs from an earlier run, or from the baseline."""

    since: str
    items: list[Change] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    baseline: str | None = None  # the target that they are against, if they are not from the history
    not_compared: dict[str, list[str]] = field(default_factory=dict)  # the cases, by why the baseline has no say
    compared: int | None = None  # the results that were tried on both sides
    is_partial: bool = False  # some results have no verdict on one side

    @property
    def heading(self) -> str:
        return f"against {self.baseline}" if self.baseline else f"since {self.since}"

    @property
    def if_empty(self) -> str:
        """What to say where there are no items. Only a whole comparison may say a plain "none"."""
        if self.compared == 0:
            return "nothing was compared"
        return "none among the results that could be compared" if self.is_partial or self.not_compared else "none"

    def sort(self) -> None:
        """Puts the most urgent changes first."""
        self.items.sort(key=lambda change: change.urgency)
