"""Explains the failures of a run, within its budget."""

import time
from collections.abc import Iterator
from dataclasses import replace

from harness.config.options import Options
from harness.errors import Failed
from harness.explain.finding import Finding, Kind
from harness.explain.investigator import Investigator
from harness.explain.text import finding_text
from harness.jobs.job import Job
from harness.reports.progress import Observer
from harness.results import Result


def explain_failures(failures: list[tuple[Job, Result]], options: Options, observer: Observer) -> Iterator[Result]:
    """Yields each result with its explanation. The quickest come first, so that the budget covers as many as it can."""
    deadline = time.monotonic() + options.explain_budget
    graphs = [(job, result) for job, result in failures if job.case.files.format.is_explainable]
    with Investigator(options.jobs) as investigator:
        for job, result in sorted(graphs, key=lambda failure: failure[1].total_seconds):
            finding = Finding(Kind.UNDECIDED, "the time ran out; see --explain-budget")
            if (left := deadline - time.monotonic()) > 0:
                observer.say(f"explaining {result.case} on {result.target}")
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
