"""One case on one target: what the parent sends to a worker, and what comes back."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.cache import Cache
from harness.cases.case import Case
from harness.execution.tasks import Finished, Task
from harness.results import Result, Status
from harness.targets import Target
from harness.tolerance import TolerancePolicy

if TYPE_CHECKING:
    from harness.mismatch import Sketch


@dataclass(frozen=True)
class Job:
    case: Case
    target: Target
    policy: TolerancePolicy
    timeout: float
    run_id: str  # a worker may keep files that it has read, but only within one run
    reference: Target | None = None
    repeat: int = 1
    pad_tensors: bool = False
    cache: Cache | None = None

    @property
    def name(self) -> str:
        return f"{self.case.folder} on {self.target.name}"

    def task(self) -> Task:
        return Task("harness.execution.judge:judge", self, self.timeout, self.case.id, self.target.shared_device)


@dataclass
class Outcome:
    result: Result
    sketches: dict[tuple[str | None, str], "Sketch"] = field(default_factory=dict)  # of each wrong output


def outcome_of(finished: Finished) -> Outcome:
    job, progress = finished.task.argument, finished.progress
    if finished.death is None:
        outcome = finished.value
    else:
        status = Status.BLOCKED if progress.in_reference else Status.FAILED
        message = f"{progress.where}{finished.death}" + ("" if progress.in_reference else f" at {progress.stage}")
        result = Result(job.case.id, job.target.name, status, progress.stage, message, progress.seconds)
        result.engine = progress.engine
        outcome = Outcome(result)
    outcome.result.log = finished.log
    return outcome
