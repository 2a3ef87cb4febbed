"""A run, from roots to a report."""

import copy
import platform
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from harness.config.options import Options
from harness.jobs.dispatch import outcome_of, task_for
from harness.jobs.job import Job, Outcome
from harness.reports.progress import Observer
from harness.results import UNFINISHED, Exit, Fault, Key, Report, Result, Status
from harness.suite.publishing import check_destinations, publish, write_reports
from harness.suite.suite import Suite
from harness.support.machine import describe_machine, place_in_git
from harness.version import VERSION
from harness.workers.pool import Pool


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
    """Plans when it is made; `execute` then runs the jobs, concludes their results, and publishes the report."""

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
        report.settings, report.repeat = suite.settings, options.repeat
        report.shard, report.suite_digest = options.shard_numbers(), suite.digest
        self._jobs = [item for item in suite.plan.values() if isinstance(item, Job)]
        self._outcomes: dict[Key, Outcome] = {}

    def execute(self) -> Report:
        report, options = self._report, self._options
        try:
            self._run_jobs()
            self._update_known_failures()
            if options.explain:
                # The verdicts are on disk before anything else can go wrong.
                write_reports(self._concluded(), options.report_files())
                self._explain_failures()
        except KeyboardInterrupt:
            report.faults.append(Fault("interrupted", Exit.INTERRUPTED))
        finally:
            self._observer.ended()
        return publish(self._concluded(), options, self._suite.found)

    def _run_jobs(self) -> None:
        suite, cache = self._suite, self._suite.planner.cache
        self._observer.started(len(suite.plan))
        for item in suite.plan.values():
            if isinstance(item, Result):
                self._record(Outcome(item))
        with closing(self._outcomes_of(suite.planner.longest_first(self._jobs))) as outcomes:
            for outcome in outcomes:
                self._record(outcome)
        if cache:
            cache.remember_durations({j.name: round(self._outcomes[j.key].result.total_seconds, 3) for j in self._jobs})
            cache.prune()

    def _outcomes_of(self, jobs: list[Job]) -> Generator[Outcome, None, None]:
        if self._options.scheduler:
            from harness.cluster.client import run_on_cluster

            yield from run_on_cluster(self._options.scheduler, jobs, self._report.warnings)
        else:
            with Pool(self._options.jobs) as pool:
                yield from map(outcome_of, pool.run(map(task_for, jobs)))

    def _record(self, outcome: Outcome) -> None:
        if outcome.result.log and not outcome.result.status.is_red and not self._options.verbose:
            outcome = replace(outcome, result=replace(outcome.result, log=""))
        self._outcomes[outcome.result.key] = outcome
        self._observer.finished(self._suite.expected(outcome.result))

    def _explain_failures(self) -> None:
        from harness.explain.in_run import explain_failures

        ran = [(job, self._outcomes[job.key].result) for job in self._jobs]
        failures = [(job, result) for job, result in ran if self._suite.expected(result).status is Status.FAILED]
        try:
            for result in explain_failures(failures, self._options, self._observer):
                self._outcomes[result.key] = replace(self._outcomes[result.key], result=result)
        except Exception as error:  # the night's verdicts matter more than their explanations
            self._report.warnings.append(f"--explain stopped: {error!r}")

    def _update_known_failures(self) -> None:
        if self._options.update_known_failures and (path := self._options.known_failures):
            try:
                self._suite.update_known_failures([outcome.result for outcome in self._outcomes.values()], path)
            except Exception as error:  # the file may have been broken since the run began
                cause = error.strerror if isinstance(error, OSError) else error
                self._report.faults.append(Fault(f"cannot write {path}: {cause}"))

    def _concluded(self) -> Report:
        outcomes = [
            self._outcomes.get(key) or Outcome(Result.not_run(key, Status.BLOCKED, UNFINISHED))
            for key in self._suite.plan
        ]
        report = copy.deepcopy(self._report)
        report.results = self._suite.concluded(outcomes)
        report.note_engine_versions()
        report.require_that_something_ran()
        report.seconds = round(time.perf_counter() - self._started, 3)
        return report
