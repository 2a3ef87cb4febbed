"""Asks isolated workers what an engine makes of a part of a graph."""

import time
from collections.abc import Callable
from dataclasses import replace

from harness.cases.case import DataSet
from harness.errors import HarnessError
from harness.explain.probe_worker import Answer, Question, answer, find_wrong_layout
from harness.jobs.dispatch import measurement_of, task_for
from harness.jobs.job import Job
from harness.jobs.started import task_on
from harness.results import Failure, FailureKind, Result
from harness.suite.verdict import decide
from harness.workers.pool import Pool
from harness.workers.tasks import Argument, Finished, Task, Value


class OutOfTime(HarnessError):
    """The budget for explaining is spent."""


class Prober:
    """Sends questions and whole jobs to the workers, counts them, and keeps to a deadline."""

    def __init__(self, pool: Pool, timeout: float, deadline: float | None, say: Callable[[str], None]) -> None:
        self.count = 0
        self._pool, self._timeout, self._deadline, self._say = pool, timeout, deadline, say

    def ask(self, purpose: str, *questions: Question) -> list[Answer]:
        tasks = [task_on(question.target, answer, question, self._timeout) for question in questions]
        return [
            Answer(failure=done.value, stage=done.progress.stage) if isinstance(done.value, Failure) else done.value
            for done in self._run(purpose, tasks)
        ]

    def judge(self, purpose: str, *jobs: Job) -> list[Result]:
        return [decide(measurement_of(done, self._pool)) for done in self._run(purpose, list(map(task_for, jobs)))]

    def wrong_layout(self, job: Job, data_set: DataSet) -> str | None:
        """Says which of the data set's files seems to be in which wrong layout, if one does."""
        task = task_on(job.target, find_wrong_layout, (job, data_set), self._timeout)
        (done,) = self._run(f"the usual transposes on {job.target.name}", [task])
        return None if isinstance(done.value, Failure) else done.value

    def _run(self, purpose: str, tasks: list[Task[Argument, Value]]) -> list[Finished[Argument, Value]]:
        self.count += 1
        self._say(f"[{self.count}] {purpose}")
        limit = self._timeout if self._deadline is None else min(self._timeout, self._deadline - time.monotonic())
        tasks = [replace(task, timeout=limit) for task in tasks]
        finished = {done.task: done for done in self._pool.run(tasks)} if limit > 0 else {}
        timed_out = any(isinstance(f.value, Failure) and f.value.kind is FailureKind.TIMEOUT for f in finished.values())
        if not finished or (limit < self._timeout and timed_out):
            raise OutOfTime("the time for explaining ran out; see --explain-budget")
        return [finished[task] for task in tasks]
