"""Explains the failures of a run, within its budget."""

import time
from collections.abc import Iterator
from dataclasses import replace

from harness.config.options import Options
from harness.explain.finding import Kind
from harness.explain.investigation import investigate
from harness.explain.probes import Prober
from harness.explain.text import finding_text
from harness.jobs.job import Job
from harness.reports.progress import Observer
from harness.results import Result
from harness.workers.pool import Pool


def explain_failures(failures: list[tuple[Job, Result]], options: Options, observer: Observer) -> Iterator[Result]:
    """Yields each result with its explanation. The quickest first, so that the budget covers as many as it can."""
    deadline = time.monotonic() + options.explain_budget
    graphs = [(job, result) for job, result in failures if job.case.files.format.is_graph]
    with Pool(options.jobs) as pool:
        prober = Prober(pool, options.timeout, deadline, say=lambda text: None)
        for job, result in sorted(graphs, key=lambda failure: failure[1].total_seconds):
            if time.monotonic() > deadline:
                yield _unexplained(result, "the time ran out; see --explain-budget")
                continue
            observer.say(f"explaining {result.case} on {result.target}")
            try:
                finding = investigate(job, result, prober)
            except Exception as error:  # the night's verdicts matter more than one explanation
                yield _unexplained(result, repr(error))
                continue
            if finding.kind is Kind.UNDECIDED:
                yield _unexplained(result, finding.summary)
            else:
                yield replace(result, culprit=finding.culprit, explanation=finding_text(finding, with_table=False))


def _unexplained(result: Result, cause: str) -> Result:
    return replace(result, warnings=[*result.warnings, f"not explained: {cause}"])
