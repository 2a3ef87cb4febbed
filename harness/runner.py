"""A run, from roots to a report."""

import os
import platform
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import xxhash

from harness.cases.case import Case
from harness.cases.discovery import discover
from harness.cases.selection import matching, shard_of
from harness.configuration import override, suite_options
from harness.errors import UsageError, listing
from harness.execution.agreement import note_stale_tensors
from harness.execution.commands import explain_command, rerun_command
from harness.execution.job import Job, Outcome, outcome_of
from harness.execution.planning import Planner
from harness.execution.pool import Pool
from harness.execution.tasks import Finished
from harness.formats import GRAPH_FORMATS
from harness.known_failures import KnownFailures, excuse
from harness.machine import describe_machine, git_commit
from harness.options import Options
from harness.publishing import check_destinations, publish
from harness.reports.progress import Observer
from harness.results import UNFINISHED, Exit, Fault, Report, Result, Stage, Status
from harness.version import VERSION

PathLike = str | os.PathLike[str]


def run(
    roots: PathLike | Sequence[PathLike],
    targets: Sequence[str] | None = None,
    *,
    config: PathLike | None = None,
    **options: Any,
) -> Report:
    """Runs the cases under `roots`, prints nothing, and returns the report.

    `options` are those of the command line, with underscores: `tolerance=1e-4`, `json="report.json"`.
    `-k` is `patterns`. A wrong call raises UsageError.
    """
    paths = [Path(roots)] if isinstance(roots, str | os.PathLike) else list(map(Path, roots))
    report = Run(paths, override(suite_options(config), targets, **options)).execute()
    if report.exit_status == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    return report


def new_report(roots: Sequence[Path], options: Options) -> Report:
    return Report(
        suite_id=options.suite_id,
        suite_name=options.suite_name,
        roots=list(map(str, roots)),
        patterns=list(options.patterns),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"model-harness": VERSION, "python": platform.python_version()},
        machine=describe_machine(),
    )


class Run:
    def __init__(
        self, roots: list[Path], options: Options, observer: Observer | None = None, program: str = "model-harness run"
    ) -> None:
        self._roots, self._options, self._program = roots, options, program
        self._observer = observer or Observer()
        self._report = new_report(roots, options)
        self._cases: dict[str, Case] = {}
        self._planned: list[Job | Result] = []
        self._results: dict[tuple[str, str], Result] = {}
        self._known = KnownFailures()

    def execute(self) -> Report:
        """Raises UsageError, but only before any case has run."""
        started = time.perf_counter()
        options, report = self._options, self._report
        try:
            check_destinations(options)
            if options.known_failures and (options.known_failures.exists() or not options.update_known_failures):
                self._known = KnownFailures.read(options.known_failures)
            self._select()
            planner = Planner(options)
            report.warnings += planner.warnings
            self._planned = [item for case in self._cases.values() for item in planner.plan(case)]
            self._run_jobs(planner)
        except KeyboardInterrupt:
            report.faults.append(Fault("interrupted", Exit.INTERRUPTED))
        finally:
            self._observer.ended()
        self._conclude()
        report.seconds = round(time.perf_counter() - started, 3)
        publish(report, options)
        return report

    def _select(self) -> None:
        options, report = self._options, self._report
        if not self._roots:
            raise UsageError("no root was given")
        found = discover(self._roots)
        report.faults += [Fault(f"{root}: no case found", Exit.NOTHING_RAN) for root in found if not found[root]]
        if any(found.values()):
            report.faults = [Fault(fault.message) for fault in report.faults]
        everything = [case for cases in found.values() for case in cases]
        cases = matching(everything, options.patterns)
        if everything and not cases:
            report.faults.append(Fault(f"no case matches {listing(options.patterns)}", Exit.NOTHING_RAN))
        if everything and len(everything) < options.min_cases:
            report.faults.append(Fault(f"found {len(everything)} cases, but --min-cases is {options.min_cases}"))
        report.suite_digest = xxhash.xxh3_64_hexdigest("\0".join(sorted(case.id for case in cases)).encode())
        report.commit = git_commit(self._roots[0])
        report.shard = options.shard_numbers()
        self._cases = {case.id: case for case in (shard_of(cases, *report.shard) if report.shard else cases)}

    def _run_jobs(self, planner: Planner) -> None:
        jobs = planner.longest_first(item for item in self._planned if isinstance(item, Job))
        self._observer.started(len(self._planned))
        for item in self._planned:
            if isinstance(item, Result):
                self._record(item)
        pending: defaultdict[str, int] = defaultdict(int)
        for job in jobs:
            pending[job.case.id] += 1
        outcomes: defaultdict[str, list[Outcome]] = defaultdict(list)
        with closing(self._finished(jobs)) as results:
            for finished in results:
                outcome = outcome_of(finished)
                case_id = outcome.result.case
                self._record(outcome.result)
                outcomes[case_id].append(outcome)
                if len(outcomes[case_id]) == pending[case_id]:
                    note_stale_tensors(sorted(outcomes.pop(case_id), key=lambda each: each.result.target))
        if planner.cache:
            ran = {job.name: self._results[job.case.id, job.target.name] for job in jobs}
            planner.cache.remember_durations({name: round(result.total_seconds, 3) for name, result in ran.items()})
            if any(result.cache_hit is False for result in ran.values()):
                planner.cache.prune()
        if self._options.explain:
            from harness.explain.in_run import explain_failures

            failures = [(job, self._results[job.case.id, job.target.name]) for job in jobs]
            wanted = [(job, result) for job, result in failures if self._excused_status(result) is Status.FAILED]
            explain_failures(wanted, self._options, self._observer)

    def _finished(self, jobs: list[Job]) -> Iterator[Finished]:
        if self._options.scheduler:
            from harness.execution.cluster import run_on_cluster

            yield from run_on_cluster(self._options.scheduler, jobs, self._report)
        else:
            with Pool(self._options.jobs) as pool:
                yield from pool.run(job.task() for job in jobs)

    def _record(self, result: Result) -> None:
        if not result.status.is_red and not self._options.verbose:
            result.log = ""
        self._results[result.case, result.target] = result
        self._observer.finished(result, self._excused_status(result))

    def _excused_status(self, result: Result) -> Status:
        trial = Result(result.case, result.target, result.status, result.stage, built_only=result.built_only)
        self._excuse(trial)
        return trial.status

    def _excuse(self, result: Result) -> None:
        own = self._cases[result.case].settings_for(result.target).known_failure
        excuse(result, own or self._known.find(result))

    def _conclude(self) -> None:
        options, report = self._options, self._report
        for item in self._planned:
            key = (item.case, item.target) if isinstance(item, Result) else (item.case.id, item.target.name)
            unfinished = item if isinstance(item, Result) else Result(*key, Status.BLOCKED, None, UNFINISHED)
            report.results.append(self._results.get(key, unfinished))
        if options.known_failures and options.update_known_failures:
            self._update_known_failures(options.known_failures)
        for result in report.results:
            self._excuse(result)
            self._suggest_commands(result)
            if result.engine:
                engine, _, version = result.engine.partition(" ")
                report.versions[engine] = version
        report.require_that_something_ran()

    def _update_known_failures(self, path: Path) -> None:
        # A case that declares its own known failure is not the file's business.
        results = [r for r in self._report.results if not self._cases[r.case].settings_for(r.target).known_failure]
        self._known = self._known.updated(results)
        try:
            self._known.write(path)
        except OSError as error:
            self._report.faults.append(Fault(f"cannot write {path}: {error.strerror}"))

    def _suggest_commands(self, result: Result) -> None:
        case = self._cases[result.case]
        if result.status is not Status.PASSED:
            result.rerun = rerun_command(self._program, self._roots, result, self._options)
        explainable = case.model and case.model.format in GRAPH_FORMATS and result.stage is not Stage.LOAD
        if result.status is Status.FAILED and explainable and not result.explanation:
            result.explain_command = explain_command(self._program, case, result, self._options)
