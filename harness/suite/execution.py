"""Gets jobs run, here or on a cluster, once the builds that they need are installed."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Self

from harness.config.options import Options
from harness.engines.builds.build import BuildFailed
from harness.engines.targets import Target
from harness.jobs.dispatch import outcome_of, task_for
from harness.jobs.job import Job, Outcome
from harness.results import Failure, Place, Stage
from harness.support.machine import usable_cores
from harness.workers.pool import Pool


class Executor:
    """Keeps its workers from one call to the next."""

    def __init__(self, options: Options, say: Callable[[str], None], warnings: list[str]) -> None:
        self._options, self._say, self._warnings = options, say, warnings
        self._pool = Pool(options.jobs, most_threads=max(options.threads, usable_cores()))
        self._builds: dict[str, Failure | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def outcomes(self, jobs: list[Job], alone: bool = False) -> Generator[Outcome, None, None]:
        """Yields each as it ends. With `alone`, no two run at the same time."""
        if self._options.scheduler and jobs:
            from harness.cluster.client import run_on_cluster

            yield from run_on_cluster(self._options.scheduler, jobs, self._warnings, alone)
            return
        runnable = []
        for job in jobs:
            if failure := next(self._missing_builds(job), None):
                yield Outcome(job.ended_by(failure, Stage.LOAD))
            else:
                runnable.append(job)
        for batch in [[job] for job in runnable] if alone else [runnable]:
            yield from map(outcome_of, self._pool.run(map(task_for, batch)))

    def outcome(self, job: Job) -> Outcome:
        with closing(self.outcomes([job])) as outcomes:
            return next(outcomes)

    def _missing_builds(self, job: Job) -> Iterator[Failure]:
        for target in job.targets:
            if failure := target.build and self._installed(target):
                yield failure.at(Place() if target is job.target else Place(reference=target.name))

    def _installed(self, target: Target) -> Failure | None:
        """Here and not in a worker, so that it shows its progress, counts against no timeout, and is tried once."""
        from harness.engines.builds.environments import interpreter_for

        if target.name not in self._builds:
            try:
                interpreter_for(target, self._say)
                self._builds[target.name] = None
            except BuildFailed as error:
                self._builds[target.name] = error.failure
        return self._builds[target.name]
