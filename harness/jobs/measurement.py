"""What running one case on one target showed."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.comparison.sketch import Sketch
from harness.engines.identity import Identity
from harness.results import Failure, Key, Latency, Memory, Original, OutputResult, SampleResults, Stage


class WrongLabel(NamedTuple):
    """A label that the target misses."""

    sample: str
    place: int | None  # in a sample that has several

    def __str__(self) -> str:
        return self.sample if self.place is None else f"{self.sample}[{self.place}]"


@dataclass(frozen=True)
class Measurement:
    """The facts about one case on one target. It has no status: only `suite/verdict.py` gives one."""

    # These go into the result, under the same names.
    case: str
    target: str
    stage: Stage | None = None
    message: str = ""
    failures: list[Failure] = field(default_factory=list)
    outputs: list[OutputResult] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    log: str = ""
    engine: str = ""
    build: str = ""
    cache_hit: bool | None = None
    built_only: bool = False
    worker: str | None = None
    latency: Latency | None = None
    threads: int | None = None
    samples: SampleResults | None = None
    original: Original | None = None
    only_operator: str | None = None
    memory: Memory | None = None

    is_skipped: bool = False  # it was not meant to run, and the message says why
    is_optional: bool = False  # its target may be absent
    is_incomplete: bool = False  # so many data sets or samples did not run that nothing can excuse it
    identity: Identity | None = None  # of the engine, once that has started
    sketches: dict[tuple[str | None, str], Sketch] = field(default_factory=dict)  # of each wrong output
    digests: frozenset[str] = frozenset()  # one for each wrong output of each data set, over all its steps
    wrong_samples: frozenset[str] = frozenset()  # those that miss the case's rules, even if its share allows it
    wrong_labels: frozenset[WrongLabel] = frozenset()  # under `relative_accuracy`
    # What its outputs get wrong and the baseline's do not. It is None only once the two have been seen to agree.
    new_error: str | None = "its outputs were not compared with the baseline's"

    @classmethod
    def not_run(cls, key: Key, failure: Failure, stage: Stage | None = None) -> "Measurement":
        """Makes the measurement of a case that never reached its engine."""
        return cls(*key, stage, failure.text, [failure])

    @property
    def key(self) -> Key:
        return self.case, self.target

    @property
    def has_wrong_outputs(self) -> bool:
        return any(not output.passed for output in self.outputs)

    def samples_wrong_beyond(self, other: "Measurement") -> frozenset[str]:
        """Returns the samples that miss a rule or a label here, and not in the other measurement."""
        beyond = self.wrong_samples - other.wrong_samples
        return beyond.union(label.sample for label in self.wrong_labels - other.wrong_labels)

    def with_timing(self, timed: "Measurement") -> "Measurement":
        """Adds the figures that a timing job found. If that job failed, its failure takes the place of this pass."""
        warnings = list(dict.fromkeys(self.warnings + timed.warnings))
        if not timed.failures:
            return replace(self, latency=timed.latency, memory=timed.memory, original=timed.original, warnings=warnings)
        if timed.latency and timed.failures[0].reference:  # the original, which is timed last, and is not under test
            warning = f"the original, {timed.failures[0].reference}, was not timed: {timed.failures[0].text}"
            return replace(self, latency=timed.latency, memory=timed.memory, warnings=[*warnings, warning])
        # The stages' times stay those of the ordinary run, so that the history can compare them.
        return replace(timed, seconds=self.seconds, cache_hit=self.cache_hit, is_optional=False)

    def continued_by(self, rest: "Measurement") -> "Measurement":
        """Adds what the remaining data sets showed, after an error in this one."""
        said = {failure.text for failure in self.failures}
        is_news = any(failure.text not in said for failure in rest.failures)
        stages = dict.fromkeys([*self.seconds, *rest.seconds])
        return replace(
            self,
            message=f"{self.message} | {rest.message}" if is_news else self.message,
            failures=self.failures + rest.failures,
            outputs=self.outputs + rest.outputs,
            seconds={stage: self.seconds.get(stage, 0) + rest.seconds.get(stage, 0) for stage in stages},
            notes=list(dict.fromkeys(self.notes + rest.notes)),
            warnings=list(dict.fromkeys(self.warnings + rest.warnings)),
            digests=self.digests | rest.digests,
            samples=rest.samples,
            wrong_samples=rest.wrong_samples,
            wrong_labels=rest.wrong_labels,
            is_incomplete=rest.is_incomplete,
        )
