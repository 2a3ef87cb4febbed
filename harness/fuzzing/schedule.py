"""Shares the trials among the operators, and between single nodes and graphs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from harness.fuzzing.faults import Outcome

GRAPHS = ""  # stands where an operator's name does
_BATCHES_TO_KNOW_AN_OPERATOR = 15
_LARGEST_BATCH = 6
_TRIALS_TO_GIVE_UP = 12


class Untested(StrEnum):
    """Why an operator got no verdict. Its name follows these words."""

    LACKING = "the target lacks"
    BY_THE_BASELINE = "the baseline fails every case of"
    NO_CASE = "the references agree on no case of"
    NOT_REACHED = "the run did not get to"


@dataclass
class _Record:
    weight: int  # its share of the batches
    started: int = 0
    finished: int = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)

    @property
    def has_run(self) -> bool:
        """Whether the target has taken any of its trials."""
        return self.outcomes.total() > self.outcomes[Outcome.UNSUPPORTED]

    @property
    def why_untested(self) -> Untested | None:
        if any(outcome.is_success or outcome.is_failure for outcome in self.outcomes):
            return None
        if self.outcomes[Outcome.ON_THE_BASELINE_TOO]:
            return Untested.BY_THE_BASELINE
        if self.outcomes[Outcome.UNSUPPORTED]:
            return Untested.LACKING
        return Untested.NO_CASE if self.finished else Untested.NOT_REACHED


class Schedule:
    """Gives more batches to the operators that have more to vary, and to those that have had findings."""

    def __init__(self, sizes: dict[str, int], cases: float) -> None:
        # Small enough that every operator gets its turn.
        self.batch_size = int(max(1, min(_LARGEST_BATCH, cases / (2 * len(sizes)))))
        self._operators = {operator: _Record(2 + size) for operator, size in sizes.items()}
        self._graphs = _Record(0)

    def next(self) -> str | None:
        """Returns the operator for the next batch, or GRAPHS, or None if there is nothing to try for now."""
        # Graphs get a fifth of the batches at first, and two thirds once single nodes have little more to show.
        singles = sum(record.started for record in self._operators.values())
        due = max(singles // 4, 2 * (singles - _BATCHES_TO_KNOW_AN_OPERATOR * len(self._operators)))
        if self._graphs.started < due and self.for_graphs() and self._is_open(self._graphs):
            self._graphs.started += 1
            return GRAPHS
        open_ones = {operator: record for operator, record in self._operators.items() if self._is_open(record)}
        if not open_ones:
            return None
        operator = min(open_ones, key=lambda operator: open_ones[operator].started / open_ones[operator].weight)
        open_ones[operator].started += 1
        return operator

    def for_graphs(self) -> tuple[str, ...]:
        """Returns the operators that have passed alone. Any other would only fail a graph by itself."""
        return tuple(name for name, record in self._operators.items() if any(o.is_success for o in record.outcomes))

    def record(self, key: str, outcomes: Sequence[Outcome]) -> None:
        """Takes the outcomes of a batch."""
        record = self._operators.get(key, self._graphs)
        record.finished += 1
        record.outcomes.update(outcomes)

    def reward(self, key: str) -> None:
        """Takes a finding into account: where there is one fault, there are often more."""
        self._operators.get(key, self._graphs).weight += 1

    def not_tried(self) -> dict[Untested, list[str]]:
        """Returns the operators that were not tested, by the reason."""
        reasons: dict[Untested, list[str]] = {}
        for operator, record in sorted(self._operators.items()):
            if reason := record.why_untested:
                reasons.setdefault(reason, []).append(operator)
        return reasons

    def _is_open(self, record: _Record) -> bool:
        return record.has_run or record.started * self.batch_size < _TRIALS_TO_GIVE_UP
