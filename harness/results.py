"""Statuses, stages and the report: plain data, which every output format reads."""

import re
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from typing import NamedTuple

Key = tuple[str, str]  # a case's id and a target's name
# Names in quotes, lists, numbers, and a file at the start.
_PARTICULARS = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|\[[^\]]*\]|(?<![A-Za-z\d])\d[\d.,x]*(?<![,.])|^\S+\.\w+(?::\d+)?(?=: )"
)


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
        return {"xfailed": "skipped", "xpassed": "failed"}.get(self.value, self.value)

    @property
    def is_red(self) -> bool:
        return self.counted_as in ("failed", "blocked")

    @property
    def is_right(self) -> bool:
        """Whether the engine's numbers were right, whatever was expected of it."""
        return self in (Status.PASSED, Status.XPASSED)

    @property
    def is_wrong(self) -> bool:
        """Whether the engine failed, excused or not."""
        return self in (Status.FAILED, Status.XFAILED)


class Stage(StrEnum):
    """The steps of a job, in their order."""

    LOAD = "load"
    IMPORT = "import"
    COMPILE = "compile"
    RUN = "run"
    COMPARE = "compare"


BUILD_STAGES = (Stage.IMPORT, Stage.COMPILE)  # all that a target which only builds can show


class Exit(IntEnum):
    """The exit statuses of every command."""

    OK = 0
    RED = 1
    USAGE = 2
    NOTHING_RAN = 3
    INTERRUPTED = 130


class FailureKind(StrEnum):
    """The ways in which a case can go wrong."""

    MISMATCH = "mismatch"
    NOT_FINITE = "not finite"  # NaN or infinity out of place
    WRONG_SHAPE = "wrong shape"
    WRONG_DTYPE = "wrong dtype"
    UNSUPPORTED = "unsupported"
    ENGINE_ERROR = "engine error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    BAD_INPUT = "bad input"
    UNAVAILABLE = "unavailable"
    UNFINISHED = "unfinished"
    HARNESS_FAULT = "harness fault"  # the engine's API is not the one that the harness knows
    SLOWER = "slower"


OUTSIDE_THE_CASE = (FailureKind.UNAVAILABLE, FailureKind.UNFINISHED)
BLOCKING = (FailureKind.BAD_INPUT, FailureKind.HARNESS_FAULT, *OUTSIDE_THE_CASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    """Where in a case something happened."""

    reference: str | None = None  # the reference's name, if it was running and not the target
    data_set: str | None = None
    repeat: int | None = None  # counted from 1, under --repeat
    step: int | None = None  # counted from 0, in a stream


@dataclass(frozen=True, slots=True)
class Failure(Place):
    """One thing that went wrong. Messages are made from these fields, and never the other way round."""

    kind: FailureKind
    detail: str = ""
    tensor: str | None = None
    operators: tuple[str, ...] = ()
    layer: str | None = None  # in a Caffe or Caffe2 model
    error_type: str | None = None  # of the exception that the engine raised
    signal: str | None = None
    operator: str | None = None  # the one that the engine was working on, where that is known
    stage: Stage | None = None
    got: str = ""  # a wrong shape or dtype, as in float32[1, 4]
    # For a wrong output, over all the steps: how many elements are wrong, and the largest error under each failed rule.
    elements: int | None = None
    off_by: dict[str, float] = field(default_factory=dict, hash=False)
    in_setup: bool = False  # the target's engine never started, or the machine is at fault

    def at(self, place: Place) -> "Failure":
        return replace(self, reference=place.reference, data_set=place.data_set, repeat=place.repeat, step=place.step)

    @property
    def blocks(self) -> bool:
        """Whether it kept the target from being tested, and so says nothing about the target."""
        return bool(self.reference) or self.kind in BLOCKING

    @property
    def is_outside_the_case(self) -> bool:
        """Whether it says nothing about the case either, unlike a fault of its folder or an engine that refuses it."""
        return self.in_setup or (self.kind in OUTSIDE_THE_CASE and self.stage in (None, Stage.LOAD))

    @property
    def text(self) -> str:
        """What went wrong, without the place."""
        return ": ".join(filter(None, [self.tensor, self.error_type, self.detail]))

    @property
    def gist(self) -> str:
        """An error's words without the names and numbers in them, so that two of one cause read alike."""
        return ": ".join(filter(None, [self.error_type, _PARTICULARS.sub("…", self.detail)]))


UNFINISHED = Failure(FailureKind.UNFINISHED, "the run ended before this case did")
# Earlier releases stored no `in_setup`, so what they wrote is known by its words.
MISSING_BUILD = re.compile(r".*the build of .+ cannot be had: |the build of .+ does not start: |\S+ loaded .+, but ")


@dataclass(slots=True)
class Element:
    """Values are text, so that NaN, 64-bit integers and strings all survive JSON."""

    index: list[int]
    got: str
    expected: str


@dataclass(slots=True)
class Mismatch:
    """Where and how far a tensor is wrong."""

    off: int
    worst: list[Element]
    passing_tolerance: float | None = None
    # Counts of elements by error over max|expected|: equal, under 1e-8, under 1e-7, ... under 1, the rest.
    histogram: list[int] = field(default_factory=list)
    # The tensor along `map_axes`, shrunk. A cell is '0' if all in it is right, up to '9' for the worst.
    error_map: list[str] = field(default_factory=list)
    is_near: bool = False  # so near the tolerance that rounding is a likely cause
    histogram_off: list[int] = field(default_factory=list)  # of those counts, the elements that are wrong
    map_axes: list[int] = field(default_factory=list)  # the map's rows and columns, or its columns alone
    region: str = ""  # the smallest box with every error in it, as in [0, 0:64, 31, 0:32]
    vector: list[int] | None = None  # under a rule over vectors, the one that `worst` is from; `off` counts vectors
    vectors: int | None = None  # how many the output has; if only one, the map runs along it


@dataclass(slots=True)
class Figure:
    """What a rule other than the tolerance measured."""

    rule: str
    bound: float
    value: float | None
    error: float | None = None  # as the rule counts it: 0 at best
    mismatch: Mismatch | None = None  # if this rule fails


class Accuracy(NamedTuple):
    """How right an output is, in the figure of the rule that it is held to."""

    value: float
    rule: str | None = None  # None for the relative max diff
    rule_error: float | None = None

    @property
    def error(self) -> float:
        """0 at best, whatever the rule."""
        return self.value if self.rule_error is None else self.rule_error

    def __str__(self) -> str:
        if self.rule == "top_k":
            return f"top_k {self.value:.1%}".replace(".0%", "%")
        return f"{self.rule} {self.value:.6g}" if self.rule else f"{self.value:.2g}"


@dataclass(slots=True)
class OutputResult:
    """One output of one data set, against what was expected of it."""

    name: str
    passed: bool
    rule: str  # relative_max_diff, elementwise or equal; with no tolerance, the first of `figures`
    tolerance: float  # rtol, under the elementwise rule
    tolerance_source: str
    atol: float | None = None
    relative_max_diff: float | None = None
    shape: list[int] = field(default_factory=list)
    data_set: str | None = None
    step: int | None = None
    message: str = ""
    mismatch: Mismatch | None = None  # if the tolerance fails; each other rule has its own, in `figures`
    failure: Failure | None = None
    figures: list[Figure] = field(default_factory=list)
    more_failures: list[Failure] = field(default_factory=list)  # of a sequence's other items, or behind a dtype
    suited_tolerance: float | None = None  # for a float32 output that passes only by its layout's default

    @property
    def accuracy(self) -> Accuracy | None:
        """The worst figure of its rules, or its relative max diff if it has none or if that is what fails."""
        measured = [Accuracy(each.value, each.rule, each.error) for each in self.figures if each.value is not None]
        if measured and not self.mismatch:
            return max(measured, key=lambda accuracy: accuracy.error)
        return None if self.relative_max_diff is None else Accuracy(self.relative_max_diff)


@dataclass(slots=True)
class Culprit:
    """A node that `explain` found at fault."""

    node: str
    op_type: str
    layer: str | None = None  # in a Caffe or Caffe2 model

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
class PastRun:
    """One of the runs that the trends cover."""

    number: int
    started: str
    complete: bool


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

    @property
    def comparison(self) -> str:
        ratio, low, high = (ratio_text(each or 1) for each in (self.ratio, self.ratio_low, self.ratio_high))
        return f"{ratio}x the baseline's time ({low} to {high})"


def ratio_text(ratio: float) -> str:
    """Writes a ratio of two times, as in 0.016, 1.48, 62.0 or 130."""
    return f"{ratio:.{sum(ratio < limit for limit in (100, 10, 0.1, 0.01, 0.001))}f}"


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
    passes: list[str] = field(default_factory=list)  # of the optimiser, whose removal cures it
    error_curve: list[ErrorPoint] = field(default_factory=list)  # from `explain`, along the graph
    threads: int | None = None  # of each inference

    @property
    def key(self) -> Key:
        return self.case, self.target

    @property
    def accuracy(self) -> Accuracy | None:
        """That of its least accurate output."""
        return max(filter(None, (o.accuracy for o in self.outputs)), key=lambda accuracy: accuracy.error, default=None)

    @property
    def is_too_slow(self) -> bool:
        """Whether it is past `--max-slowdown`. Its numbers are then right."""
        return any(failure.kind is FailureKind.SLOWER for failure in self.failures)

    @property
    def is_untested(self) -> bool:
        """Whether it has no verdict because its engine never started, the machine is at fault or the run ended."""
        return bool(self.failures) and all(failure.is_outside_the_case for failure in self.failures)

    @property
    def on_both_builds(self) -> str:
        """Says so, if it is red on its baseline too."""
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


@dataclass(slots=True)
class Fault:
    """A fault of the run itself, not of a case."""

    message: str
    exit_status: Exit = Exit.RED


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
    SLOWER = "slower"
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
    ratio: float | None = None  # the time now over the time before, for one that is slower or faster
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
    compared: int | None = None  # the results that were tried on both sides; earlier releases did not count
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
        self.items.sort(key=lambda change: change.urgency)


@dataclass
class Report:
    """A whole run: its results, and the facts that make it comparable with another."""

    results: list[Result] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    suite_id: str = "MODEL"
    suite_name: str = "model test"
    roots: list[str] = field(default_factory=list)
    root_names: list[str] = field(default_factory=list)  # the same wherever the suite is checked out
    patterns: list[str] = field(default_factory=list)
    shard: tuple[int, int] | None = None
    suite_digest: str = ""  # of the targets, and of the cases selected before sharding
    commit: str | None = None
    started: str = ""
    seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    changes: Changes | None = None
    settings: dict[str, str] = field(default_factory=dict)  # whatever else decides a verdict, for `merge`
    repeat: int = 1
    runs: list[PastRun] = field(default_factory=list)  # from the history, oldest first, ending with this one
    directory: str = ""  # where the commands of its results are to be run
    python: str = ""
    history_changes: Changes | None = None  # where `changes` holds those against a baseline

    @property
    def all_changes(self) -> list[Changes]:
        return list(filter(None, [self.changes, self.history_changes]))

    @property
    def summary(self) -> dict[str, int]:
        # An interruption already counts through the cases that it left unfinished.
        unfinished = any(UNFINISHED in result.failures for result in self.results)
        at_fault = any(fault.exit_status is not Exit.INTERRUPTED or not unfinished for fault in self.faults)
        counts = {"blocked": int(at_fault), "failed": 0, "passed": 0, "skipped": 0}
        for result in self.results:
            counts[result.status.counted_as] += 1
        return counts

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(result.target for result in self.results))

    @property
    def exit_status(self) -> int:
        faults = {fault.exit_status for fault in self.faults}
        if any(result.status.is_red for result in self.results):
            faults.add(Exit.RED)
        by_rank = (Exit.INTERRUPTED, Exit.USAGE, Exit.RED, Exit.NOTHING_RAN)
        return int(next((status for status in by_rank if status in faults), Exit.OK))

    @property
    def ok(self) -> bool:
        return self.exit_status == Exit.OK

    def note_engine_versions(self) -> None:
        versions: dict[str, list[str]] = {}
        # Another build than the installed one goes by its target's name.
        for build, text in sorted({(r.target if r.build else "", r.engine) for r in self.results if r.engine}):
            engine, _, version = text.partition(" ")
            versions.setdefault(build or engine, []).append(version)
        for engine, found in versions.items():
            self.versions[engine] = ", ".join(found)
            if len(found) > 1:
                self.warnings.append(f"the results come from different versions of {engine}: {', '.join(found)}")

    def loose_default_warnings(self) -> list[str]:
        """Gives one warning for all the float32 cases that pass only by their layout's default tolerance."""
        loose = [(r.case, o) for r in self.results if r.status.is_right for o in r.outputs if o.suited_tolerance]
        if not loose:
            return []
        worst: dict[str, OutputResult] = {}
        for case, output in sorted(loose, key=lambda pair: (-(pair[1].relative_max_diff or 0), pair[0])):
            worst.setdefault(case, output)
        shown = [f"{case} ({output.relative_max_diff:.3g})" for case, output in list(worst.items())[:3]]
        more = f" and {len(worst) - len(shown)} more" if len(worst) > len(shown) else ""
        first = next(iter(worst.values()))
        return [
            f"passed only by the default tolerance of {first.tolerance:g}, at over a hundred times the rounding of "
            f"float32: {', '.join(shown)}{more}; check the layout and the scale of the inputs, and set "
            f"`tolerance: {first.suited_tolerance:g}`, which suits float32"
        ]

    def require_that_something_ran(self) -> None:
        if not self.faults and all(r.status is Status.SKIPPED and not r.built_only for r in self.results):
            cause = "every case was skipped" if self.results else "no case was selected"
            self.faults.append(Fault(f"nothing ran: {cause}", Exit.NOTHING_RAN))
