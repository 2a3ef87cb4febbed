"""A run, from roots to a report."""

import copy
import platform
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import listing
from harness.jobs.job import Job, Outcome, Timing
from harness.reports.progress import Observer
from harness.results import UNFINISHED, Exit, Fault, Key, Report, Result, Status
from harness.suite.baseline import Baseline
from harness.suite.execution import Executor
from harness.suite.publishing import check_destinations, publish, write_reports
from harness.suite.suite import Suite
from harness.support.machine import describe_machine, place_in_git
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
        directory=str(Path.cwd()),
        python=sys.executable,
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
        suite, options, cache = self._suite, self._options, self._suite.planner.cache
        with Executor(options, self._observer.say, self._report.warnings) as executor:
            if options.baseline:
                self._run_baseline(executor, options.target_named(options.baseline))
            self._observer.started(len(suite.plan))
            for item in suite.plan.values():
                if isinstance(item, Result):
                    self._record(Outcome(item))
            with closing(executor.outcomes(suite.planner.longest_first(self._jobs))) as outcomes:
                for outcome in outcomes:
                    self._record(outcome)
            if options.benchmark or options.max_slowdown:
                self._time_what_passed(executor)
        if cache:
            cache.remember_durations({j.name: round(self._outcomes[j.key].result.total_seconds, 3) for j in self._jobs})
            # Going through a large cache takes longer than a small run that added nothing to it.
            if options.cache_size != Options.cache_size or not all(o.result.cache_hit for o in self._outcomes.values()):
                cache.prune()

    def _run_baseline(self, executor: Executor, target: Target) -> None:
        plan = self._suite.baseline_plan(target)
        results = {item.case: item for item in plan if isinstance(item, Result)}
        self._suite.baseline = Baseline(target.name, results)
        jobs = self._suite.planner.longest_first(item for item in plan if isinstance(item, Job))
        with closing(executor.outcomes(jobs)) as outcomes:
            for result in (outcome.result for outcome in outcomes):
                results[result.case] = result
                self._observer.working(f"baseline [{len(results)}/{len(plan)}] {result.status} {result.case}")

    def _time_what_passed(self, executor: Executor) -> None:
        options, baseline = self._options, self._suite.baseline
        jobs = []
        for job in (job for job in self._jobs if self._outcomes[job.key].result.status is Status.PASSED):
            against = (
                options.target_named(options.baseline or "") if baseline and baseline.passed(job.case.id) else None
            )
            jobs.append(replace(job, repeat=1, timing=Timing(options.threads, against, options.max_slowdown)))
        if options.max_slowdown and baseline and (absent := [j.case.id for j in jobs if not baseline.ran(j.case.id)]):
            self._report.faults.append(
                Fault(f"--max-slowdown cannot be checked without the baseline: {listing(absent)}")
            )
        with closing(executor.outcomes(jobs, alone=True)) as outcomes:
            for done, outcome in enumerate(outcomes, 1):
                timed, first = outcome.result, self._outcomes[outcome.result.key].result
                self._observer.working(f"timing [{done}/{len(jobs)}] {timed.case} on {timed.target}")
                # The stages' times stay those of the ordinary run, so that the history can compare them.
                result = replace(timed, seconds=first.seconds, cache_hit=first.cache_hit)
                self._outcomes[result.key] = replace(
                    outcome, result=result if result.status.is_red else replace(first, latency=timed.latency)
                )

    def _record(self, outcome: Outcome) -> None:
        if outcome.result.log and not outcome.result.status.is_red and not self._options.verbose:
            outcome = replace(outcome, result=replace(outcome.result, log=""))
        self._outcomes[outcome.result.key] = outcome
        self._observer.finished(self._suite.expected(outcome.result))

    def _explain_failures(self) -> None:
        from harness.explain.in_run import explain_failures

        ran = [(job, self._outcomes[job.key].result) for job in self._jobs]
        ran = [(job, result) for job, result in ran if not result.latency]  # no operator is wrong in a slow case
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
        if baseline := self._suite.baseline:
            report.changes = baseline.changes(report.results)
            report.warnings += baseline.warnings(report.results)
        report.note_engine_versions()
        report.require_that_something_ran()
        report.seconds = round(time.perf_counter() - self._started, 3)
        return report
