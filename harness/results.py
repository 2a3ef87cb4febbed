"""Statuses, stages and the report: plain data, which every output format reads."""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum

UNFINISHED = "the run ended before this case did"


class Status(StrEnum):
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


class Stage(StrEnum):
    LOAD = "load"
    IMPORT = "import"
    COMPILE = "compile"
    RUN = "run"
    COMPARE = "compare"


class Exit(IntEnum):
    OK = 0
    RED = 1
    USAGE = 2
    NOTHING_RAN = 3
    INTERRUPTED = 130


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
    # The tensor as rows by its last axis, shrunk. A cell is '0' if all in it is right, up to '9' for the worst.
    error_map: list[str] = field(default_factory=list)


@dataclass(slots=True)
class OutputResult:
    name: str
    passed: bool
    rule: str  # relative_max_diff, elementwise or equal
    tolerance: float  # rtol, under the elementwise rule
    tolerance_source: str
    atol: float | None = None
    relative_max_diff: float | None = None
    shape: list[int] = field(default_factory=list)
    data_set: str | None = None
    step: int | None = None
    message: str = ""
    mismatch: Mismatch | None = None


@dataclass(slots=True)
class Culprit:
    node: str
    op_type: str
    layer: str | None = None  # in a Caffe or Caffe2 model


@dataclass(slots=True)
class Trend:
    """The last comparable runs, oldest first, ending with this one."""

    statuses: list[Status]
    diffs: list[float | None]
    run_seconds: list[float]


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
    NEWLY_FAILING = "newly failing"
    VANISHED = "vanished"
    NO_LONGER_RUN = "no longer run"
    FLAKY = "flaky"
    ERROR_GROWING = "error growing"
    SLOWER = "slower"
    FIXED = "fixed"
    ADDED = "added"


@dataclass(slots=True)
class Change:
    kind: ChangeKind
    case: str
    target: str
    detail: str = ""


@dataclass(slots=True)
class Changes:
    """What differs from an earlier run."""

    since: str
    items: list[Change] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)


@dataclass
class Report:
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

    @property
    def summary(self) -> dict[str, int]:
        # An interruption already counts through the cases that it left unfinished.
        unfinished = any(result.message == UNFINISHED for result in self.results)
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
        for engine, _, version in sorted({result.engine.partition(" ") for result in self.results if result.engine}):
            versions.setdefault(engine, []).append(version)
        for engine, found in versions.items():
            self.versions[engine] = ", ".join(found)
            if len(found) > 1:
                self.warnings.append(f"the results come from different versions of {engine}: {', '.join(found)}")

    def require_that_something_ran(self) -> None:
        if not self.faults and all(r.status is Status.SKIPPED and not r.built_only for r in self.results):
            cause = "every case was skipped" if self.results else "no case was selected"
            self.faults.append(Fault(f"nothing ran: {cause}", Exit.NOTHING_RAN))
