"""Adds up what each sample showed, and applies `share`. It keeps a few numbers of a sample, and none of its tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.comparison.compare import severity
from harness.comparison.proportions import fewest_for, share_interval
from harness.comparison.symptoms import Symptom, combined
from harness.jobs.checking import as_passing
from harness.jobs.measurement import Measurement
from harness.results import MOST_NAMED, Failure, FailureKind, OutputResult, SampleError, SampleResults
from harness.support.digests import digest_of

_POINTS = 100  # of the plot


class Badness(NamedTuple):
    """Orders samples from the best to the worst."""

    is_fatal: bool = False  # it has a failure that no share allows
    is_wrong: bool = False
    lost_its_label: bool = False
    changed_class: bool = False
    error: float = 0.0  # under the rule that it is held to
    diff: float = 0.0  # its relative max diff

    @property
    def is_marked(self) -> bool:
        """Whether the plot shows it in red."""
        return self.is_wrong or self.lost_its_label


@dataclass
class _Group:
    """The samples that fail in one way."""

    worst: Failure
    badness: Badness
    total: Failure  # with the wrong elements of them all, the largest error and the earliest step
    names: list[str] = field(default_factory=list)
    is_one_type: bool = True  # a wrong shape or dtype is the same in all

    @property
    def failure(self) -> Failure:
        got, total = self.worst.got if self.is_one_type else "", self.total
        return replace(
            self.worst,
            got=got,
            step=total.step,
            elements=total.elements,
            off_by=total.off_by,
            samples=tuple(self.names),
        )


class SampleTally:
    """The samples that have run so far. `least_share` of all of them have to meet the case's rules."""

    def __init__(self, names: Sequence[str], least_share: float | None) -> None:
        self._names, self._least_share = names, least_share
        self._badness: dict[str, Badness] = {}
        self._groups: dict[Symptom, _Group] = {}
        self._outputs: dict[tuple[str, FailureKind | None], tuple[Badness, OutputResult]] = {}
        self._digest = ""
        self.not_run = 0  # those in which the engine raised an error, crashed or hung

    def add(self, name: str, checked: Measurement, lost_its_label: bool = False, changed_class: bool = False) -> None:
        """Counts a sample, given its outputs and failures."""
        is_fatal = any(map(_is_fatal, checked.failures))
        badness = Badness(is_fatal, bool(checked.failures), lost_its_label, changed_class)
        by_output = [badness._replace(error=severity(each)[1], diff=_diff_of(each)) for each in checked.outputs]
        self._badness[name] = badness = badness._replace(
            error=max((each.error for each in by_output), default=0),
            diff=max((each.diff for each in by_output), default=math.inf),
        )
        for own, output in zip(by_output, checked.outputs, strict=True):
            key = output.name, output.failure.kind if output.failure else None
            if key not in self._outputs or own > self._outputs[key][0]:
                self._outputs[key] = own, output
        self.not_run += any(failure.tensor is None for failure in checked.failures)
        for failure in checked.failures:
            self._add_failure(failure, name, badness)
        if checked.digests:
            self._digest = digest_of(self._digest, name, sorted(checked.digests))

    def leave_out(self, name: str) -> None:
        """Counts a sample as wrong whose failure is already on record."""
        self._badness[name] = Badness(is_fatal=True, is_wrong=True, diff=math.inf)
        self.not_run += 1

    def _add_failure(self, failure: Failure, name: str, badness: Badness) -> None:
        key = replace(Symptom.of(failure).without_size(), got="")
        if group := self._groups.get(key):
            group.total = combined(*sorted([group.total, failure], key=lambda each: each.step or 0))
            group.is_one_type &= failure.got == group.worst.got
        else:
            group = self._groups[key] = _Group(failure, badness, failure)
        if badness > group.badness:
            group.worst, group.badness = failure, badness
        group.names.append(name)

    @property
    def wrong(self) -> list[str]:
        return [name for name, badness in self._badness.items() if badness.is_wrong]

    @property
    def digests(self) -> frozenset[str]:
        """One digest, over every wrong output."""
        return frozenset([self._digest] if self._digest else [])

    @property
    def meets_the_share(self) -> bool:
        """Whether enough samples are right, or may yet turn out to be."""
        return len(self._names) - len(self.wrong) >= fewest_for(self._least_share or 1, len(self._names))

    def worst_first(self) -> list[str]:
        """Names the samples that have run."""
        return sorted(self._badness, key=self._badness.__getitem__, reverse=True)

    def failures(self) -> list[Failure]:
        """Returns a failure for each way in which samples fail, the worst first, except for what the share allows."""
        groups = sorted(self._groups.values(), key=lambda group: (_is_fatal(group.worst), group.badness), reverse=True)
        has_enough = self.meets_the_share
        failures = [group.failure for group in groups if _is_fatal(group.worst) or not has_enough]
        # An operator that is missing for every sample is so for any that is added, too.
        return [f.in_any_sample() if f.operators and len(f.samples) == len(self._names) else f for f in failures]

    def outputs(self, failures: Sequence[Failure]) -> list[OutputResult]:
        """Returns each output at its worst sample: once for each way in which it fails, or else once."""
        failing = {(failure.tensor, failure.kind) for failure in failures}
        results = []
        for name in dict.fromkeys(name for name, _ in self._outputs):
            own = [pair for key, pair in self._outputs.items() if key[0] == name]
            wrong = [o for _, o in own if o.failure and (o.failure.tensor, o.failure.kind) in failing]
            results += wrong or [as_passing(max(own, key=lambda pair: (not pair[1].passed, pair[0]))[1])]
        return results

    def results(self, is_finished: bool) -> SampleResults:
        """Returns the figures, without those of the classes."""
        count, passed, ranked = len(self._names), len(self._badness) - len(self.wrong), self.worst_first()
        worst = [name for name in ranked if self._badness[name].is_wrong]
        worst = worst or [name for name in ranked if self._badness[name].changed_class] or ranked
        interval = share_interval(passed, count)
        return SampleResults(
            count,
            passed,
            worst[:MOST_NAMED],
            interval,
            self._least_share,
            is_finished,
            self.not_run,
            errors=self._errors(),
        )

    def _errors(self) -> list[SampleError]:
        names = [name for name in self._names if name in self._badness]
        size = math.ceil(len(names) / _POINTS) or 1
        worst = (max(names[n : n + size], key=self._badness.__getitem__) for n in range(0, len(names), size))
        return [SampleError(name, _rounded(self._badness[name].diff), self._badness[name].is_marked) for name in worst]


def _is_fatal(failure: Failure) -> bool:
    return failure.kind is not FailureKind.MISMATCH


def _diff_of(output: OutputResult) -> float:
    if output.relative_max_diff is None:
        return 0.0 if output.passed else math.inf
    return output.relative_max_diff


def _rounded(diff: float) -> float | None:
    return float(f"{diff:.2g}") if diff < 1e300 else None
