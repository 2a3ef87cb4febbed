"""Asks isolated workers what an engine makes of a part of a graph."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from harness.errors import HarnessError
from harness.execution.job import Job, outcome_of
from harness.execution.pool import Pool
from harness.execution.tasks import Finished, Task
from harness.models.cutting import Part
from harness.results import Result, Stage
from harness.signature import Tensors
from harness.targets import Target

_TELLING_CHARACTERS = 60


class OutOfTime(HarnessError):
    pass


@dataclass(frozen=True)
class Question:
    part: Part
    target: Target
    last_stage: Stage = Stage.RUN


@dataclass(frozen=True)
class Answer:
    outputs: Tensors = field(default_factory=dict)
    error: str | None = None
    stage: Stage | None = None

    def fails_like(self, other: "Answer") -> bool:
        """At the same stage and in the same words, names and numbers apart."""
        ours, theirs = (re.sub(r"'[^']*'|[\d.]+", "", a.error or "")[:_TELLING_CHARACTERS] for a in (self, other))
        return self.error is not None and (self.stage, ours) == (other.stage, theirs)


class Prober:
    def __init__(self, pool: Pool, timeout: float, deadline: float | None, say: Callable[[str], None]) -> None:
        self.count = 0
        self._pool, self._timeout, self._deadline, self._say = pool, timeout, deadline, say

    def ask(self, purpose: str, *questions: Question) -> list[Answer]:
        function = "harness.explain.probe_worker:answer"
        tasks = [Task(function, q, self._timeout, str(n), q.target.shared_device) for n, q in enumerate(questions)]
        return [done.value or Answer(error=done.death, stage=done.progress.stage) for done in self._run(purpose, tasks)]

    def judge(self, purpose: str, *jobs: Job) -> list[Result]:
        return [outcome_of(done).result for done in self._run(purpose, [job.task() for job in jobs])]

    def _run(self, purpose: str, tasks: list[Task]) -> list[Finished]:
        self.count += 1
        self._say(f"[{self.count}] {purpose}")
        limit = self._timeout if self._deadline is None else min(self._timeout, self._deadline - time.monotonic())
        tasks = [replace(task, timeout=limit) for task in tasks]
        finished = {done.task: done for done in self._pool.run(tasks)} if limit > 0 else {}
        if not finished or (limit < self._timeout and any(done.timed_out for done in finished.values())):
            raise OutOfTime("the time for explaining ran out; see --explain-budget")
        return [finished[task] for task in tasks]
