"""Explains one case on one target."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.authoring.adding import draft_folder, put_in_place, refuse_to_overwrite
from harness.cases.discovery import case_at
from harness.config.options import MEASUREMENT_OPTIONS, Options
from harness.engines.builds.environments import interpreter_for
from harness.engines.cache import Cache
from harness.errors import UsageError
from harness.explain.finding import Finding
from harness.explain.investigator import Investigator
from harness.jobs.job import Job
from harness.results import Result
from harness.suite.planning import Planner
from harness.suite.verdict import decide
from harness.support.files import check_writable, write_text


def explain_case(
    folder: Path, options: Options, out: Path | None, json_file: Path | None, say: Callable[[str], None]
) -> tuple[Result, Finding]:
    """Runs a case and explains its result. Writes the reproducers to `out`, and the finding to `json_file`."""
    if out:
        refuse_to_overwrite(out)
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
        result = investigator.judge(job)
        # The worker may be killed at any moment, so it does not write to `out` itself.
        written = investigator.scratch / "reproducers"
        finding = investigator.explain(job, result, out=written if out else None)
        if out and finding.reproducers:
            with draft_folder(out) as draft:
                shutil.copytree(written, draft, dirs_exist_ok=True)
                put_in_place(draft, out)
            finding = replace(finding, reproducers={op: str(out / sub) for op, sub in finding.reproducers.items()})
    if json_file:
        verdict = {"case": result.case, "target": result.target, "status": result.status, "message": result.message}
        document = {"schema": 1, **verdict, **finding.as_json()}
        write_text(json_file, json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    return result, finding
