"""A run, from roots to a report. The command line, `harness.run`, the pytest plugin and `bisect` all call it."""

import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from harness.config.options import Options
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.reports.progress import Observer
from harness.results import Exit, Fault, Report, Status
from harness.suite.conclusion import RunState, conclude, unfinished
from harness.suite.execution import Executor
from harness.suite.heading import new_report, with_selection
from harness.suite.last_failed import LastFailed
from harness.suite.planning import Planner
from harness.suite.publishing import publish, start_publishing, write_reports
from harness.suite.selection import Selection, select_cases
from harness.suite.verdict import decide
from harness.support.digests import digest_of


def run_suite(
    roots: Sequence[Path],
    options: Options,
    observer: Observer | None = None,
    *,
    command_prefix: str = "model-harness run",
    selection: Selection | None = None,
    executor: Executor | None = None,
) -> Report:
    """Runs the cases under the roots, writes the history and the report files, and returns the report.

    `command_prefix` starts the commands that red results suggest. A caller that makes many small runs passes the
    `selection` for each, and may keep one `executor` with its workers. Raises UsageError.
    """
    started, observer = time.perf_counter(), observer or Observer()
    report = new_report(roots, options)
    start_publishing(report, options)
    last_failed = LastFailed([] if selection else roots, options)
    selection = selection or select_cases(roots, options)
    report = with_selection(report, selection, options)

    planner = Planner(options)
    if options.last_failed:
        selection, report = _only_what_failed(last_failed, selection, planner, report, observer)
    plan = [item for case in selection.cases for item in planner.plan(case) if selection.has(item.key)]
    jobs = [item for item in plan if isinstance(item, Job)]
    measurements = {item.key: unfinished(item.key) if isinstance(item, Job) else item for item in plan}
    state = RunState({case.id: case for case in selection.cases}, selection.known, measurements)
    report.warnings += planner.warnings
    timing_jobs: list[Job] = []

    try:
        with nullcontext(executor) if executor else Executor(options, observer.say) as executor:
            executor.show_advances(observer.advanced)
            if options.baseline:
                _run_baseline(jobs, planner, executor, state, observer)
            _run_targets(plan, planner, executor, state, observer, last_failed, keep_logs=options.verbose)
            if options.benchmark or options.max_slowdown:
                timing_jobs = _time_what_passed(jobs, planner, executor, state, observer)
            report.warnings += executor.warnings
        if options.update_known_failures and options.known_failures:
            report.faults += _update_known_failures(options.known_failures, state, selection, options)
        if options.explain:
            # The verdicts are on disk before anything else can go wrong.
            write_reports(conclude(report, state, roots, options, command_prefix), options.report_files())
            report.warnings += _explain_failures([*jobs, *timing_jobs], state, options, observer)
    except KeyboardInterrupt:
        report.faults.append(Fault("interrupted", Exit.INTERRUPTED))
    finally:
        observer.ended()

    report = conclude(report, state, roots, options, command_prefix)
    report.seconds = round(time.perf_counter() - started, 3)
    last_failed.update(report.results, state.cases)
    return publish(report, options, selection.found)


def _only_what_failed(
    last_failed: LastFailed, selection: Selection, planner: Planner, report: Report, observer: Observer
) -> tuple[Selection, Report]:
    """Narrows the run for `--last-failed`, and says how."""
    failed, remark = last_failed.among(selection.cases, planner.targets_of)
    report = replace(report, warnings=[remark])
    if failed is None:
        observer.say(remark)  # before the full run starts, which may take all night
        return selection, report
    # Named as its selection, so that neither the history nor `merge` takes it for a whole run.
    patterns = sorted({case for case, _ in failed})
    return replace(selection, only=failed), replace(report, patterns=patterns, suite_digest=digest_of(sorted(failed)))


def _run_baseline(jobs: list[Job], planner: Planner, executor: Executor, state: RunState, observer: Observer) -> None:
    """Measures the baseline on each case that a target is to run."""
    plan = [planner.plan_baseline(state.cases[case]) for case in dict.fromkeys(job.case.id for job in jobs)]
    state.baselines = {item.key[0]: unfinished(item.key) if isinstance(item, Job) else item for item in plan}
    baseline_jobs = [item for item in plan if isinstance(item, Job)]
    total = len(baseline_jobs)
    with closing(executor.measure(baseline_jobs)) as measurements:
        for done, measured in enumerate(measurements, 1):
            state.baselines[measured.case] = measured
            observer.working(f"baseline [{done}/{total}] {decide(measured).status} {measured.case}", total)


def _run_targets(
    plan: list[Job | Measurement],
    planner: Planner,
    executor: Executor,
    state: RunState,
    observer: Observer,
    last_failed: LastFailed,
    keep_logs: bool,
) -> None:
    """Measures each case on each target. What the engine printed is kept for failures, or with `keep_logs`."""

    def show(measured: Measurement) -> None:
        result = state.verdict(measured)
        last_failed.add(result, state.cases[result.case])
        observer.finished(result)

    observer.started(len(plan))
    for item in plan:
        if isinstance(item, Measurement):
            show(item)
    jobs = [planner.with_baseline(job, state.baselines.get(job.case.id)) for job in plan if isinstance(job, Job)]
    with closing(executor.measure(jobs)) as measurements:
        for measured in measurements:
            state.measurements[measured.key] = measured if measured.failures or keep_logs else replace(measured, log="")
            show(measured)


def _time_what_passed(
    jobs: list[Job], planner: Planner, executor: Executor, state: RunState, observer: Observer
) -> list[Job]:
    """Times each case that passed, alone, and against the baseline where that passed too. Returns those jobs."""
    passed = {case: measured for case, measured in state.baselines.items() if decide(measured).status.is_right}
    timing_jobs = [
        planner.timing_job(job, state.measurements[job.key], passed.get(job.case.id))
        for job in jobs
        if decide(state.measurements[job.key]).status.is_right
    ]
    with closing(executor.measure(timing_jobs, alone=True)) as measurements:
        for done, timed in enumerate(measurements, 1):
            observer.working(f"timing [{done}/{len(timing_jobs)}] {timed.case} on {timed.target}", len(timing_jobs))
            state.measurements[timed.key] = state.measurements[timed.key].with_timing(timed)
    return timing_jobs


def _update_known_failures(path: Path, state: RunState, selection: Selection, options: Options) -> list[Fault]:
    """Rewrites the file from this run, which is then judged by the new list."""
    from harness.suite.known_failures_file import update_known_failures

    results = state.for_the_known_failures_file()
    try:
        state.known = update_known_failures(path, results, selection.found, options.known_targets)
    except Exception as error:  # the file may have been broken since the run began
        return [Fault(f"cannot write {path}: {error.strerror if isinstance(error, OSError) else error}")]
    return []


def _explain_failures(jobs: list[Job], state: RunState, options: Options, observer: Observer) -> list[str]:
    """Looks for the operator at fault in each failure that is not excused. Returns a warning if it had to stop."""
    from harness.explain.command import explain_failures

    latest = {job.key: job for job in jobs}  # a case that failed after it had passed did so in its timing job
    failed = [job for key, job in latest.items() if state.verdict(state.measurements[key]).status is Status.FAILED]
    failures = [(job, decide(state.measurements[job.key])) for job in failed]
    try:
        for result in explain_failures(failures, options, observer):
            state.explained[result.key] = result
    except Exception as error:  # the night's verdicts matter more than their explanations
        return [f"--explain stopped: {error!r}"]
    return []
