"""Explains one case on one target."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from harness.authoring.adding import refuse_to_overwrite
from harness.cases.discovery import case_at
from harness.config.options import MEASUREMENT_OPTIONS, Options
from harness.engines.builds.environments import interpreter_for
from harness.engines.cache import Cache
from harness.errors import UsageError
from harness.explain.finding import Finding
from harness.explain.investigation import investigate
from harness.explain.probes import Prober
from harness.jobs.dispatch import measure_all
from harness.jobs.job import Job
from harness.results import Result
from harness.suite.planning import Planner
from harness.suite.verdict import decide
from harness.support.files import check_writable, write_text
from harness.workers.pool import Pool


def explain_case(
    folder: Path, options: Options, out: Path | None, json_file: Path | None, say: Callable[[str], None]
) -> tuple[Result, Finding]:
    if out:
        refuse_to_overwrite(out)
    if json_file:
        check_writable(json_file)
    case = case_at(folder)
    planner = Planner(options.for_verdicts_alone(MEASUREMENT_OPTIONS))
    job, *others = planner.plan(case)
    if others:
        raise UsageError("name one target with --target")
    if not isinstance(job, Job):
        raise UsageError(f"{folder} is {decide(job).status} on {job.target}: {job.message}")
    if job.target.build:
        interpreter_for(job.target, say)
    with Pool(options.jobs) as pool:
        # The probes share most of their kernels with the case, and with each other.
        job = job.with_cache(job.target.cache or Cache(pool.scratch / "cache"))
        prober = Prober(pool, options.timeout, None, say)
        say(f"the case on {job.target.name}")
        ((_, measured),) = measure_all(pool, [job])
        result = decide(measured)
        finding = investigate(job, result, prober, None, out)
    if json_file:
        facts = {
            "schema": 1,
            "case": case.id,
            "target": result.target,
            "status": result.status,
            "message": result.message,
        }
        write_text(json_file, json.dumps(facts | asdict(finding), indent=1, ensure_ascii=False) + "\n")
    return result, finding
