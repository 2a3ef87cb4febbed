"""A run, from roots to a report."""

import platform
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from harness.execution.job import Job
from harness.execution.pool import Pool
from harness.execution.tasks import Finished
from harness.machine import describe_machine, place_in_git
from harness.options import Options
from harness.publishing import check_destinations, publish
from harness.reports.progress import Observer
from harness.results import UNFINISHED, Exit, Fault, Report, Result, Status
from harness.suite import Key, Suite, results_of
from harness.version import VERSION


def new_report(roots: Sequence[Path], options: Options) -> Report:
    places = [place_in_git(root) for root in roots]
    return Report(
        suite_id=options.suite_id,
        suite_name=options.suite_name,
        roots=list(map(str, roots)),
        root_names=sorted(name for name, _ in places),
        commit=next((commit for _, commit in places if commit), None),
        patterns=list(options.patterns),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"model-harness": VERSION, "python": platform.python_version()},
        machine=describe_machine(),
    )


class Run:
    def __init__(
        self, roots: list[Path], options: Options, observer: Observer | None = None, program: str = "model-harness run"
    ) -> None:
        """Raises UsageError."""
        self._started = time.perf_counter()
        check_destinations(options)
        self._options, self._observer = options, observer or Observer()
        self._suite = suite = Suite(roots, options, program)
        self._report = report = new_report(roots, options)
        report.faults, report.warnings = suite.faults, suite.planner.warnings
        report.shard, report.suite_digest = options.shard_numbers(), suite.digest
        self._results = {key: item for key, item in suite.plan.items() if isinstance(item, Result)}

    def execute(self) -> Report:
        try:
            self._run_jobs()
            if self._options.explain:
                self._explain_failures()
        except KeyboardInterrupt:
            self._report.faults.append(Fault("interrupted", Exit.INTERRUPTED))
        finally:
            self._observer.ended()
        self._conclude()
        publish(self._report, self._options, self._suite.found)
        return self._report

    def _run_jobs(self) -> None:
        suite, cache = self._suite, self._suite.planner.cache
        self._observer.started(len(suite.plan))
        for result in self._results.values():
            self._observer.finished(result, result.status)
        jobs = suite.planner.longest_first(self._jobs().values())
        with closing(self._finished(jobs)) as finished:
            for result in results_of(jobs, finished):
                if not result.status.is_red and not self._options.verbose:
                    result.log = ""
                self._results[result.case, result.target] = result
                self._observer.finished(result, suite.excused_status(result))
        if cache:
            ran = {job.name: self._results[key] for key, job in self._jobs().items()}
            cache.remember_durations({name: round(result.total_seconds, 3) for name, result in ran.items()})
            cache.prune()

    def _jobs(self) -> dict[Key, Job]:
        return {key: item for key, item in self._suite.plan.items() if isinstance(item, Job)}

    def _finished(self, jobs: list[Job]) -> Generator[Finished, None, None]:
        if self._options.scheduler:
            from harness.execution.cluster import run_on_cluster

            yield from run_on_cluster(self._options.scheduler, jobs, self._report.warnings)
        else:
            with Pool(self._options.jobs) as pool:
                yield from pool.run(job.task() for job in jobs)

    def _explain_failures(self) -> None:
        from harness.explain.in_run import explain_failures

        ran = [(job, self._results[key]) for key, job in self._jobs().items()]
        failures = [(job, result) for job, result in ran if self._suite.excused_status(result) is Status.FAILED]
        explain_failures(failures, self._options, self._observer)

    def _conclude(self) -> None:
        options, report = self._options, self._report
        report.results = [
            self._results.get(key) or Result(*key, Status.BLOCKED, None, UNFINISHED) for key in self._suite.plan
        ]
        if options.known_failures and options.update_known_failures:
            try:
                self._suite.update_known_failures(report.results, options.known_failures)
            except OSError as error:
                report.faults.append(Fault(f"cannot write {options.known_failures}: {error.strerror}"))
        for result in report.results:
            self._suite.conclude(result)
        report.note_engine_versions()
        report.require_that_something_ran()
        report.seconds = round(time.perf_counter() - self._started, 3)
