"""Gets jobs run, here or on a cluster, once the builds that they need are installed."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from harness.config.options import Options
from harness.engines.builds.build import BuildFailed
from harness.engines.cache import Cache
from harness.engines.targets import Target
from harness.jobs.cross_check import run_jobs
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.results import Failure, Place, Stage
from harness.support.files import FileVersion
from harness.workers.pool import Pool

# A guess at the cost of a job that has never run.
_SECONDS_PER_BYTE = 2e-7


class Executor(AbstractContextManager["Executor"]):
    """Keeps its workers from one call to the next, and tidies the compile cache when it is closed."""

    def __init__(self, options: Options, say: Callable[[str], None] = lambda text: None) -> None:
        self.warnings: list[str] = []
        self._options, self._say = options, say
        self._pool = Pool(options.jobs)
        self._builds: dict[str, Failure | None] = {}
        self._cache: Cache | None = None  # that of its jobs
        self._past_durations: dict[str, float] = {}
        self._durations: dict[str, float] = {}
        self._cache_version: FileVersion = None

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the workers, saves how long each job took, and prunes the cache."""
        self._pool.close()
        if self._cache and self._durations:
            # Going through a large cache takes longer than a small run that added nothing to it.
            if self._cache.version() != self._cache_version or self._options.cache_size != Options.cache_size:
                self._cache.prune()
            self._cache.store_durations(self._durations)

    def show_advances(self, show: Callable[[str], None]) -> None:
        """Has `show` told how far the jobs with many samples are."""
        self._pool.on_advance = show

    def measure(self, jobs: list[Job], alone: bool = False) -> Generator[Measurement, None, None]:
        """Runs the jobs, the longest first, and yields each as it ends. With `alone`, no two run at the same time."""
        if not self._cache and jobs and (cache := jobs[0].target.cache):
            self._cache, self._cache_version, self._past_durations = cache, cache.version(), cache.durations()
        jobs = sorted(jobs, key=lambda job: -(self._past_durations.get(job.name) or _guessed_seconds(job)))
        names = {job.key: job.name for job in jobs if not job.timing}
        with closing(self._measure(jobs, alone)) as measurements:
            for measured in measurements:
                if measured.key in names:
                    self._durations[names[measured.key]] = round(sum(measured.seconds.values()), 3)
                yield measured

    def _measure(self, jobs: list[Job], alone: bool) -> Generator[Measurement, None, None]:
        if self._options.scheduler and jobs:
            from harness.cluster.client import run_on_cluster

            yield from run_on_cluster(self._options.scheduler, jobs, self.warnings, alone)
            return
        runnable = []
        for job in jobs:
            if failure := next(self._missing_builds(job), None):
                yield job.failed_measurement(failure, Stage.LOAD)
            else:
                runnable.append(job)
        for batch in [[job] for job in runnable] if alone else [runnable]:
            yield from run_jobs(self._pool, batch)

    def _missing_builds(self, job: Job) -> Iterator[Failure]:
        for target in job.targets:
            if failure := target.build and self._installed(target):
                yield failure.at(Place() if target is job.target else Place(reference=target.name))

    def _installed(self, target: Target) -> Failure | None:
        """Installs the target's build once, and returns the failure if that does not work.

        It is done here and not in a worker, so that it shows its progress and counts against no timeout.
        """
        from harness.engines.builds.environments import interpreter_for

        if target.name not in self._builds:
            try:
                interpreter_for(target, self._say)
                self._builds[target.name] = None
            except BuildFailed as error:
                self._builds[target.name] = error.failure
        return self._builds[target.name]


def _guessed_seconds(job: Job) -> float:
    case, size = job.case, 0
    with suppress(OSError):
        size += sum(Path(path).stat().st_size for path in (case.files.path, case.files.weights) if path)
        size += sum(path.stat().st_size for path in case.folder.iterdir() if path.suffix == ".txt") // 10
    return size * _SECONDS_PER_BYTE
