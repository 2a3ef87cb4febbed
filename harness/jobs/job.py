"""One case on one target: what the parent sends to a worker, and what comes back."""

from dataclasses import dataclass, field

from harness.cases.case import Case
from harness.comparison.criteria import Policy
from harness.comparison.sketch import Sketch
from harness.engines.cache import Cache
from harness.engines.targets import Target
from harness.results import Failure, FailureKind, Key, Place, Result, Stage, Status


@dataclass(frozen=True)
class Timing:
    """How to time a case once it has passed."""

    threads: int
    baseline: Target | None = None
    max_slowdown: float | None = None


@dataclass(frozen=True)
class Job:
    """All that a worker needs to reach a verdict."""

    case: Case
    target: Target
    policy: Policy
    timeout: float
    reference: Target | None = None
    repeat: int = 1
    pad_tensors: bool = False
    cache: Cache | None = None
    timing: Timing | None = None

    @property
    def targets(self) -> list[Target]:
        """All that it runs on."""
        return list(filter(None, [self.target, self.reference, self.timing.baseline if self.timing else None]))

    @property
    def key(self) -> Key:
        return self.case.id, self.target.name

    @property
    def name(self) -> str:
        return f"{self.case.folder} on {self.target.name}"

    def opening(self, place: Place) -> str:
        """The words that open a message about this place."""
        parts = []
        if place.reference:
            parts.append(f"the reference, {place.reference}")
        if place.data_set and len(self.case.data_sets) > 1:
            parts.append(place.data_set)
        if place.repeat:
            parts.append(f"run {place.repeat} of {self.repeat}")
        if place.step is not None:
            parts.append(f"step {place.step}")
        return "".join(f"{part}: " for part in parts)

    def ended_by(self, failure: Failure, stage: Stage) -> Result:
        """The result of a job that an error, a crash or a hang cut short."""
        message = self.opening(failure) + failure.text
        if failure.reference:  # it says nothing about the target
            return Result(*self.key, Status.BLOCKED, Stage.LOAD, message, failures=[failure])
        if failure.kind in (FailureKind.BAD_INPUT, FailureKind.HARNESS_FAULT):
            return Result.not_run(self.key, Status.BLOCKED, failure, Stage.LOAD)
        if failure.kind is FailureKind.UNAVAILABLE:
            status = Status.BLOCKED if self.target.required else Status.SKIPPED
            return Result(
                *self.key, status, None, f"{self.target.name} is not available: {failure.text}", failures=[failure]
            )
        if failure.kind in (FailureKind.CRASH, FailureKind.TIMEOUT):
            message += f" at {stage}"
        return Result(*self.key, Status.FAILED, stage, message, failures=[failure])


@dataclass(frozen=True)
class Outcome:
    """A job's result, with a sketch of each wrong output by data set and name."""

    result: Result
    sketches: dict[tuple[str | None, str], Sketch] = field(default_factory=dict)
