"""The result of one case on one target, with its status."""

from dataclasses import dataclass, field
from enum import StrEnum

from harness.results.failures import Failure, FailureKind, Stage
from harness.results.outputs import Accuracy, OutputResult
from harness.results.samples import SampleResults

Key = tuple[str, str]  # a case's id and a target's name


class Status(StrEnum):
    """The verdict on one case on one target."""

    PASSED = "passed"
    FAILED = "failed"
    BLOCKED = "blocked"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"

    @property
    def counted_as(self) -> str:
        """The count in the summary lines that it adds to."""
        return {"xfailed": "skipped", "xpassed": "failed"}.get(self.value, self.value)

    @property
    def is_red(self) -> bool:
        """Whether it fails the run."""
        return self.counted_as in ("failed", "blocked")

    @property
    def is_right(self) -> bool:
        """Whether the engine's numbers were right, with or without a known failure."""
        return self in (Status.PASSED, Status.XPASSED)

    @property
    def is_wrong(self) -> bool:
        """Whether the engine failed, excused or not."""
        return self in (Status.FAILED, Status.XFAILED)


@dataclass(slots=True)
class Culprit:
    """A node that `explain` found at fault."""

    node: str
    op_type: str
    layer: str | None = None  # a Caffe or Caffe2 layer, a PyTorch module or an ONNX function

    @property
    def title(self) -> str:
        layer = f" (of layer {self.layer!r})" if self.layer else ""
        return f"{self.op_type} node {self.node!r}{layer}"


@dataclass(slots=True)
class ErrorPoint:
    """A node's relative max diff, as the model runs and by itself. 1 stands for anything larger, or not a number."""

    node: str
    op_type: str
    in_model: float | None
    alone: float | None


@dataclass(slots=True)
class Trend:
    """The last comparable runs, oldest first, ending with this one."""

    statuses: list[Status]
    diffs: list[float | None]
    run_seconds: list[float]
    latencies: list[float | None] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)  # their numbers; `Report.runs` also has those without this result
    kinds: list[str | None] = field(default_factory=list)  # how each failed, if any did
    first_red: str | None = None  # the run since which it has been failing
    figures: list[str] = field(default_factory=list)  # each run's accuracy in words, where a rule has its own figure


@dataclass(slots=True)
class Latency:
    """The seconds of one inference. `low` and `high` bound the median with 99% confidence, and so for the ratio."""

    median: float
    low: float
    high: float
    runs: int
    threads: int = 1
    ratio: float | None = None  # the target over its baseline
    ratio_low: float | None = None
    ratio_high: float | None = None
    baseline_median: float | None = None
    median_round: tuple[float, float] | None = None  # the baseline's time and the target's, in the round of `ratio`
    p95: float | None = None  # the 95th percentile of the single runs

    @property
    def comparison(self) -> str:
        ratio, low, high = (ratio_text(each or 1) for each in (self.ratio, self.ratio_low, self.ratio_high))
        return f"{ratio}x the baseline's time ({low} to {high})"


def ratio_text(ratio: float) -> str:
    """Writes a ratio of two times, as in 0.016, 1.48, 62.0 or 130."""
    return f"{ratio:.{sum(ratio < limit for limit in (100, 10, 0.1, 0.01, 0.001))}f}"


@dataclass(slots=True)
class Memory:
    """The bytes that a model adds to its engine's process: at its peak, and for good with each further inference."""

    peak: int
    growth: int
    baseline_peak: int | None = None
    baseline_growth: int | None = None


@dataclass(slots=True)
class Original:
    """The model that a case is compared against, timed beside the case's own."""

    model: str  # its file's name
    target: str
    file_bytes: int
    own_file_bytes: int
    latency: Latency  # of the case's own model, with the original in the baseline's place


@dataclass(slots=True)
class BaselineResult:
    """What the baseline made of the same case."""

    target: str
    status: Status
    stage: Stage | None = None
    message: str = ""
    engine: str = ""
    relative_max_diff: float | None = None


@dataclass(slots=True)
class Result:
    """One case on one target."""

    case: str
    target: str
    status: Status
    stage: Stage | None = None
    message: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    outputs: list[OutputResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    log: str = ""
    rerun: str = ""
    engine: str = ""  # its name and version
    cache_hit: bool | None = None
    built_only: bool = False
    known_failure: str | None = None  # the reason on record
    worker: str | None = None  # on a cluster
    culprit: Culprit | None = None
    explanation: str = ""
    explain_command: str = ""
    trend: Trend | None = None
    failures: list[Failure] = field(default_factory=list)  # one for each wrong output, or one error
    build: str = ""  # for another build than the installed one: the path and the versions that it loaded
    baseline: BaselineResult | None = None
    latency: Latency | None = None
    passes: list[str] = field(default_factory=list)  # the optimiser's passes at fault
    error_curve: list[ErrorPoint] = field(default_factory=list)  # from `explain`, along the graph
    threads: int | None = None  # of each inference
    samples: SampleResults | None = None
    original: Original | None = None
    only_operator: str | None = None  # of a model that has no other
    memory: Memory | None = None

    @classmethod
    def not_run(cls, key: Key, status: Status, failure: Failure, stage: Stage | None = None) -> "Result":
        """Makes the result of a case that never reached its engine."""
        return cls(*key, status, stage, failure.text, failures=[failure])

    @property
    def key(self) -> Key:
        return self.case, self.target

    @property
    def accuracy(self) -> Accuracy | None:
        """The figure of a rule over its samples, or else that of its least accurate output."""
        if self.samples and (figure := self.samples.figure):
            return figure[0]
        return max(filter(None, (o.accuracy for o in self.outputs)), key=lambda accuracy: accuracy.error, default=None)

    @property
    def is_too_slow(self) -> bool:
        """Whether it is past `--max-slowdown`. Its numbers are then right."""
        return any(failure.kind is FailureKind.SLOWER for failure in self.failures)

    @property
    def is_untested(self) -> bool:
        """Whether it has no verdict because its engine never started, the machine is at fault or the run ended."""
        return bool(self.failures) and all(failure.is_infrastructure for failure in self.failures)

    @property
    def baseline_remark(self) -> str:
        """A remark if it is red on its baseline too, and else empty."""
        if not self.baseline or self.is_untested:
            return ""
        if self.status.is_wrong and self.baseline.status.is_wrong and not self.is_too_slow:
            return "fails on the baseline too"
        return "blocked on the baseline too" if self.status is self.baseline.status is Status.BLOCKED else ""

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def relative_max_diff(self) -> float | None:
        return max((o.relative_max_diff for o in self.outputs if o.relative_max_diff is not None), default=None)
