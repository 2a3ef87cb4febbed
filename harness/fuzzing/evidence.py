"""Keeps the verdicts of the latest trials, and learns from them under which condition each fault shows."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from harness.comparison.conditions import Counts, deciding, gain
from harness.fuzzing.facts import GIVEN, Fact, features_of
from harness.fuzzing.faults import EngineFault, Outcome, Verdict
from harness.fuzzing.schedule import GRAPHS
from harness.reports.text import counted

_MOST_KEPT = 1000  # trials of each operator, and as many graphs, so that memory stays flat
# For a fact that shrinking did not show to be needed. It is about as unlikely by chance as 1 in 30.
_LEAST_GAIN = 3.5
_GAIN_TO_REPHRASE = 1.0
_ENOUGH_CASES, _NEARLY_ALL = 10, 0.9
_VERBS = {Outcome.WRONG: "is wrong", Outcome.ERROR: "fails", Outcome.CRASH: "crashes", Outcome.TIMEOUT: "hangs"}


@dataclass(frozen=True)
class Condition:
    """The facts under which a fault shows, with how many trials failed with them and without."""

    fault: EngineFault
    facts: tuple[Fact, ...]
    counts: Counts = Counts()

    @property
    def is_settled(self) -> bool:
        """Whether so many such trials have failed that another would show nothing new."""
        return self.counts.failing_such >= max(_ENOUGH_CASES, _NEARLY_ALL * self.counts.such)

    @property
    def all_facts(self) -> frozenset[Fact]:
        """Its facts, and that a trial has its operators."""
        return frozenset([*self.facts, *map(Fact.of_having, self.fault.operators)])

    @property
    def summary(self) -> str:
        """The condition in words."""
        operators = self.fault.operators
        clauses = [
            f"{fact.subject}{f' of {fact.operator}' if len(operators) > 1 else ''} {fact.claim}"
            for fact in self.facts
            if fact.claim != GIVEN or sum(other[:2] == fact[:2] for other in self.facts) == 1  # else it goes unsaid
        ]
        when = " and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
        return f"{' + '.join(operators)} {_VERBS[self.fault.verdict.outcome]}" + (f" when {when}" if when else "")

    def __str__(self) -> str:
        counts = self.counts if self.facts else f"{self.counts.failing_such:,} of {counted(self.counts.such, 'case')}"
        return f"{self.summary}; {counts}"


class Evidence:
    """The facts and the verdict of each recent trial."""

    def __init__(self) -> None:
        self._trials: dict[str, deque[tuple[tuple[Fact, ...], Verdict]]] = defaultdict(lambda: deque(maxlen=_MOST_KEPT))
        self._facts: dict[Fact, Fact] = {}  # one object for each, which all trials share
        self._seen: dict[str, Counter[object]] = defaultdict(Counter)
        self.counts: Counter[str] = Counter()  # of all trials so far, by their key

    def seen(self, key: str) -> Counter[object]:
        """Returns how many of an operator's trials have had each feature."""
        return self._seen[key].copy()

    def add(self, key: str, facts: frozenset[Fact], verdict: Verdict) -> None:
        """Keeps a trial that passed or failed."""
        if key != GRAPHS:
            self._seen[key].update(features_of(facts))
        if verdict.outcome.is_success or verdict.outcome.is_failure:
            self._trials[key].append((tuple(self._facts.setdefault(fact, fact) for fact in facts), verdict))
            self.counts[key] += 1

    def condition_of(
        self, fault: EngineFault, shrunk: frozenset[Fact], key: str, others: Sequence[EngineFault]
    ) -> Condition:
        """Learns a fault's condition from among the facts of its shrunk trial, which counts as one that failed.

        Trials that fail in another way, or by one of the `others`, say nothing about it and are left out.
        """
        present = set(map(Fact.of_having, fault.operators))
        failing, passing = [shrunk], []
        for stored, verdict in self._trials[key]:
            if present <= (facts := frozenset(stored)):
                if verdict.outcome.is_success:
                    passing.append(facts)
                elif fault.explains(facts, verdict) or (
                    verdict == fault.verdict and not any(other.explains(facts, verdict) for other in others)
                ):
                    failing.append(facts)
        chosen = [_best_form(need, shrunk, fault, failing, passing) for need in sorted(fault.needs)]
        if fault.verdict.error:  # its words show the same fault in trials that do without what this one needed
            chosen = [fact for fact in chosen if 2 * sum(fact in case for case in failing) > len(failing)]
        bad, good = ([case for case in cases if case.issuperset(chosen)] for cases in (failing, passing))
        # The shrunk trial has every candidate, and so is no evidence for any.
        chosen += deciding(sorted(shrunk), bad[1:], good, _LEAST_GAIN)
        # A narrower fact of the same subject says the first one too.
        chosen = [f for f in chosen if not any(f.is_implied_by(other) for other in chosen)]
        return Condition(fault, tuple(dict.fromkeys(chosen)), Counts.of(chosen, failing, passing))


def _best_form(
    need: Fact,
    shrunk: frozenset[Fact],
    fault: EngineFault,
    failing: list[frozenset[Fact]],
    passing: list[frozenset[Fact]],
) -> Fact:
    """Returns the fact that a fault needs, or a wider or narrower one of its subject if that fits the trials better."""
    forms = [need, *sorted(fact for fact in shrunk if need.is_implied_by(fact) or fact.is_implied_by(need))]
    rest = fault.needs - {need}
    bad, good = ([case for case in cases if rest <= case] for cases in (failing, passing))
    best = max(forms, key=lambda form: gain(form, bad, good))
    return best if gain(best, bad, good) > gain(need, bad, good) + _GAIN_TO_REPHRASE else need
