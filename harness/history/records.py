"""What the history keeps of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness.comparison.symptoms import error_prefix
from harness.results import Accuracy, Exit, Failure, FailureKind, Key, Report, Result, Stage, Status

_STAGES = list(Stage)


class Sample(NamedTuple):
    """What the history keeps of one result. Its fields are the stored format.

    It is untested, skipped, blocked, or has a verdict on the engine: right, wrong or only compiled.
    """

    status: Status
    stage: str | None
    message: str
    relative_max_diff: float | None
    tolerance: float | None
    cache_hit: bool | None
    seconds: tuple[float, ...]  # by stage
    symptoms: str = ""  # its failures in words, where `failures` was not stored
    repeat: int = 1
    latency: float | None = None  # its median
    threads: int | None = None  # of that latency
    kind: str | None = None  # of its first failure
    figure: Accuracy | None = None  # where a rule has its own
    failures: Sequence[Failure] = ()  # with only what tells one from another
    built_only: bool = False
    run_threads: int = 2  # of the stage `run`; the usual number takes no room in the database
    peak: int | None = None  # of its memory, with the threads of the latency
    growth: int | None = None

    @classmethod
    def of(cls, result: Result, repeat: int) -> "Sample":
        """Makes the sample of a result, whose case was run `repeat` times."""
        worst = max(result.outputs, key=lambda output: output.accuracy.error if output.accuracy else 0, default=None)
        bound = worst.tolerance if worst else None
        if result.samples and result.samples.figure:
            _, bound = result.samples.figure
        return cls(
            result.status,
            result.stage,
            result.message,
            result.relative_max_diff,
            bound,
            result.cache_hit,
            tuple(result.seconds.get(stage, 0.0) for stage in Stage),
            repeat=repeat,
            latency=result.latency.median if result.latency else None,
            threads=result.latency.threads if result.latency else None,
            kind=result.failures[0].kind if result.failures else None,
            figure=result.accuracy if result.accuracy and result.accuracy.rule else None,
            failures=tuple(map(_outline, result.failures)),
            built_only=result.built_only,
            run_threads=result.threads or cls._field_defaults["run_threads"],
            peak=result.memory.peak if result.memory else None,
            growth=result.memory.growth if result.memory else None,
        )

    @property
    def accuracy(self) -> Accuracy | None:
        if self.figure:
            return self.figure
        return None if self.relative_max_diff is None else Accuracy(self.relative_max_diff)

    @property
    def is_untested(self) -> bool:
        """Whether its engine never started, the machine was at fault or the run ended, as for a `Result`."""
        return bool(self.failures) and all(failure.is_infrastructure for failure in self.failures)

    @property
    def is_unfinished(self) -> bool:
        """Whether it is untested because the run was interrupted."""
        return self.kind == FailureKind.UNFINISHED

    @property
    def has_verdict(self) -> bool:
        """Whether it says something about the engine."""
        return self.status.is_right or self.status.is_wrong or self.built_only

    @property
    def is_failing(self) -> bool:
        """Whether it failed, as a known failure or not, or was blocked by a fault of its case."""
        return (self.status.is_wrong or self.status is Status.BLOCKED) and not self.is_untested

    @property
    def was_tried(self) -> bool:
        """Whether it has a verdict or is blocked, unlike one that was skipped or not tested."""
        return self.has_verdict or self.is_failing

    @property
    def status_text(self) -> str:
        """Its status with its stage, as in "failed at compile"."""
        return f"{self.status} at {self.stage}" if self.stage else str(self.status)

    def seconds_in(self, stage: Stage) -> float:
        """Returns the time of one stage."""
        return self.seconds[_STAGES.index(stage)]


def _outline(failure: Failure) -> Failure:
    """Keeps what tells one failure from another. Which of its samples is the worst may change from run to run."""
    return replace(failure.in_any_sample(), detail=error_prefix(failure), error_type=None)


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
        """Makes the record of a report, with its samples."""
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

    def covers(self, later: "RunRecord") -> bool:
        """Says whether this run had all the cases of the `later` one, and one of its targets."""
        has_the_cases = self.patterns in ([], later.patterns) and self.shard in (None, later.shard)
        shares_a_target = not later.targets or not self.targets or not set(self.targets).isdisjoint(later.targets)
        return self.suite == later.suite and has_the_cases and shares_a_target


class PastSample(NamedTuple):
    """A result of an earlier run."""

    run: RunRecord
    sample: Sample


def start_of_last_failure(samples: Mapping[int, Sample]) -> int | None:
    """Returns the number of the run in which the latest streak of failures began. Only a pass ends a streak."""
    start, is_in_a_streak = None, False
    for number, sample in samples.items():
        if sample.status.is_right:
            is_in_a_streak = False
        elif sample.is_failing and not is_in_a_streak:
            start, is_in_a_streak = number, True
    return start
