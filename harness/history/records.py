"""What the history keeps of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.comparison.symptoms import telling_words
from harness.results import (
    OUTSIDE_THE_CASE,
    UNFINISHED,
    Accuracy,
    Exit,
    Failure,
    FailureKind,
    Key,
    Report,
    Result,
    Stage,
    Status,
)


class Sample(NamedTuple):
    """One result of one run."""

    status: Status
    stage: str | None
    message: str
    relative_max_diff: float | None
    tolerance: float | None
    cache_hit: bool | None
    seconds: tuple[float, ...]  # by stage
    symptoms: str = ""  # its failures in words, which is all that 0.1.0 kept of them
    repeat: int = 1
    latency: float | None = None  # its median
    threads: int | None = None  # of that latency
    kind: str | None = None  # of its first failure
    figure: Accuracy | None = None  # where a rule has its own
    failures: Sequence[Failure] = ()  # with only what tells one from another
    built_only: bool = False
    run_threads: int = 2  # of the stage `run`; the usual number takes no room in the database

    @classmethod
    def of(cls, result: Result, repeat: int) -> "Sample":
        worst = max(result.outputs, key=lambda output: output.accuracy.error if output.accuracy else 0, default=None)
        seconds = tuple(result.seconds.get(stage, 0.0) for stage in Stage)
        tolerance = worst.tolerance if worst else None
        verdict = result.status, result.stage, result.message, result.relative_max_diff, tolerance
        figure = result.accuracy if result.accuracy and result.accuracy.rule else None
        sample = cls(
            *verdict,
            result.cache_hit,
            seconds,
            repeat=repeat,
            kind=result.failures[0].kind if result.failures else None,
            figure=figure,
            failures=tuple(replace(each, detail=telling_words(each), error_type=None) for each in result.failures),
            built_only=result.built_only,
            run_threads=result.threads or cls._field_defaults["run_threads"],
        )
        return (
            sample._replace(latency=result.latency.median, threads=result.latency.threads) if result.latency else sample
        )

    @property
    def accuracy(self) -> Accuracy | None:
        if self.figure:
            return self.figure
        return None if self.relative_max_diff is None else Accuracy(self.relative_max_diff)

    @property
    def works(self) -> bool:
        return self.status.is_right

    @property
    def is_unfinished(self) -> bool:
        """The first release recorded no kind."""
        return self.kind == FailureKind.UNFINISHED or self.message == UNFINISHED.detail

    @property
    def is_untested(self) -> bool:
        """See `Result.is_untested`. Earlier releases kept only the first failure's kind, or not even that."""
        if self.failures:
            return all(failure.is_outside_the_case for failure in self.failures)
        return self.kind in OUTSIDE_THE_CASE or self.is_unfinished

    @property
    def has_verdict(self) -> bool:
        """Whether it says something about the engine."""
        return self.works or self.status.is_wrong or self.built_only

    @property
    def broken(self) -> bool:
        return self.status in (Status.FAILED, Status.BLOCKED, Status.XFAILED) and not self.is_untested

    @property
    def was_tried(self) -> bool:
        """Whether it has a verdict or is blocked, unlike one that was skipped or not tested."""
        return self.has_verdict or self.broken

    def seconds_in(self, stage: Stage) -> float:
        return self.seconds[_STAGES.index(stage)]


_STAGES = list(Stage)


@dataclass
class RunRecord:
    """One run. Its samples are loaded only where they are needed."""

    started: str
    seconds: float
    suite: str
    suite_name: str
    patterns: list[str]
    shard: list[int] | None
    targets: list[str]
    commit: str | None
    versions: dict[str, str]
    machine: dict[str, str]
    summary: dict[str, int]
    faults: list[str]
    complete: bool
    label: str = ""
    number: int = 0
    samples: dict[Key, Sample] = field(default_factory=dict)

    @classmethod
    def of(cls, report: Report, label: str = "") -> "RunRecord":
        samples = {result.key: Sample.of(result, report.repeat) for result in report.results}
        run = cls(
            report.started,
            report.seconds,
            f"{report.suite_id}: {', '.join(report.root_names)}",
            report.suite_name,
            sorted(report.patterns),
            list(report.shard) if report.shard else None,
            report.targets,
            report.commit,
            report.versions,
            report.machine,
            report.summary,
            [fault.message for fault in report.faults],
            complete=bool(samples) and report.exit_status != Exit.INTERRUPTED,
            label=label,
            samples=samples,
        )
        # A night without its build is no more a run to compare with than one that was interrupted.
        return replace(run, complete=False) if run.tested_nothing else run

    @property
    def tested_nothing(self) -> bool:
        """Whether it came to its end with no verdict, because a target could not be had. It needs the samples."""
        samples = self.samples.values()
        return any(s.is_untested for s in samples) and not any(s.has_verdict or s.is_unfinished for s in samples)

    @property
    def is_partial(self) -> bool:
        return bool(self.patterns or self.shard)

    def is_alike(self, later: "RunRecord") -> bool:
        """Whether it was over at least the same part of the same suite."""
        covers = self.patterns in ([], later.patterns) and self.shard in (None, later.shard)
        shares_a_target = not later.targets or not self.targets or not set(self.targets).isdisjoint(later.targets)
        return self.suite == later.suite and covers and shares_a_target


class Past(NamedTuple):
    """A result of an earlier run."""

    run: RunRecord
    sample: Sample
