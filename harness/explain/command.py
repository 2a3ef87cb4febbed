"""The two ways into `explain`: its own command for one case, and `--explain` for the failures of a run."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from harness.cases.discovery import case_at
from harness.comparison.latency import MIN_REPORTED_RATIO
from harness.config.options import MEASUREMENT_OPTIONS, TIMING_OPTIONS, Options
from harness.engines.builds.environments import interpreter_for
from harness.engines.cache import Cache
from harness.errors import Failed, UsageError
from harness.explain.finding import Finding, Kind
from harness.explain.investigator import Investigator
from harness.explain.text import finding_text
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.reports.progress import Observer
from harness.results import Result, Status
from harness.suite.planning import Planner
from harness.suite.verdict import decide
from harness.support.files import check_writable, draft_folder, put_in_place, refuse_to_overwrite, write_text

_MORE_REPEATS, _SECONDS_FOR_MORE_REPEATS = 10, 60


def explain_case(
    folder: Path, options: Options, out: Path | None, json_file: Path | None, say: Callable[[str], None]
) -> tuple[Result, Finding]:
    """Runs a case and explains its result. Writes the reproducers to `out`, and the finding to `json_file`."""
    if out:
        refuse_to_overwrite(out, "remove it, or name another folder")
    if json_file:
        check_writable(json_file)
    job, *others = Planner(options.for_verdicts_alone(MEASUREMENT_OPTIONS)).plan(case_at(folder))
    if others:
        raise UsageError("name one target with --target")
    if not isinstance(job, Job):
        raise UsageError(f"{folder} is {decide(job).status} on {job.target}: {job.message}")
    if job.target.build:
        interpreter_for(job.target, say)
    with Investigator(options.jobs, say) as investigator:
        # The probes share most of their kernels with the case, and with each other.
        job = job.with_cache(job.target.cache or Cache(investigator.scratch / "cache"))
        measured = _measured(job, investigator)
        if (options.baseline or options.benchmark) and decide(measured).status is Status.PASSED:
            job, measured = _timed(job, measured, options, investigator, say)
        result = decide(measured)
        # The worker may be killed at any moment, so it does not write to `out` itself.
        written = investigator.scratch / "reproducers"
        finding = investigator.explain(job, result, out=written if out else None)
        if out and finding.reproducers:
            with draft_folder(out) as draft:
                written.chmod(draft.stat().st_mode)  # the copy passes this on, and a setgid bit has to stay
                shutil.copytree(written, draft, dirs_exist_ok=True)
                put_in_place(draft, out)
            finding = replace(finding, reproducers={op: str(out / sub) for op, sub in finding.reproducers.items()})
    if json_file:
        verdict = {"case": result.case, "target": result.target, "status": result.status, "message": result.message}
        document = {"schema": 1, **verdict, **finding.as_json()}
        write_text(json_file, json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    return result, finding


def _measured(job: Job, investigator: Investigator) -> Measurement:
    """Runs the case. Repeats mean that a fault comes and goes, so a quick case that passes them gets many more."""
    measured = investigator.measure(job)
    is_quick = sum(measured.seconds.values()) * _MORE_REPEATS < min(job.timeout / 4, _SECONDS_FOR_MORE_REPEATS)
    if job.repeat > 1 and is_quick and decide(measured).status is Status.PASSED:
        return investigator.measure(replace(job, repeat=job.repeat * _MORE_REPEATS))
    return measured


def _timed(
    job: Job, measured: Measurement, options: Options, investigator: Investigator, say: Callable[[str], None]
) -> tuple[Job, Measurement]:
    """Times a case that has passed, against the baseline if there is one. Returns that job, and what it found."""
    planner, baseline = Planner(options.for_verdicts_alone([*MEASUREMENT_OPTIONS, *TIMING_OPTIONS])), None
    if options.baseline == job.target.name:
        if "baseline" in options.given:
            raise UsageError(f"{job.target.name} cannot be both the baseline and the target")
        return job, measured  # a suite file's baseline is itself being explained
    if options.baseline:
        planned = planner.plan_baseline(job.case)
        if isinstance(planned, Job) and planned.target.build:
            interpreter_for(planned.target, say)
        baseline = investigator.measure(planned.with_cache(job.target.cache)) if isinstance(planned, Job) else planned
        if (verdict := decide(baseline)).status is not Status.PASSED:
            cause = f"the baseline, {verdict.target}, is {verdict.status}: {verdict.message}"
            refusal = f"the case passes on {job.target.name}, and cannot be timed against its baseline; {cause}"
            if "baseline" in options.given:
                raise UsageError(refusal)
            say(refusal)
            return job, measured
    timing_job = planner.timing_job(job, measured, baseline).with_cache(job.target.cache)
    assert timing_job.timing
    timing = replace(timing_job.timing, settles_at=MIN_REPORTED_RATIO, times_the_original=False)
    timing_job = replace(timing_job, timing=timing)
    return timing_job, measured.with_timing(investigator.measure(timing_job))


def explain_failures(failures: list[tuple[Job, Result]], options: Options, observer: Observer) -> Iterator[Result]:
    """Yields each result with its explanation. The quickest come first, so that the budget covers as many as it can."""
    deadline = time.monotonic() + options.explain_budget
    graphs = [(job, result) for job, result in failures if job.case.files.format.is_explainable]
    with Investigator(options.jobs) as investigator:
        for job, result in sorted(graphs, key=lambda failure: failure[1].total_seconds):
            finding = Finding(Kind.UNDECIDED, "the time ran out; see --explain-budget")
            if (left := deadline - time.monotonic()) > 0:
                observer.working(f"explaining {result.case} on {result.target}", len(graphs))
                try:
                    finding = investigator.explain(job, result, left)
                except Failed as error:
                    finding = Finding(Kind.UNDECIDED, str(error))
            yield _with_finding(result, finding)


def _with_finding(result: Result, finding: Finding) -> Result:
    if finding.kind is Kind.UNDECIDED:
        return replace(result, warnings=[*result.warnings, f"not explained: {finding.summary}"])
    text = finding_text(finding, with_table=False)
    return replace(result, culprit=finding.culprit, explanation=text, passes=finding.passes, error_curve=finding.curve)
