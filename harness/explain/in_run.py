"""Explains the failures of a run, within its budget."""

import time

from harness.execution.job import Job
from harness.execution.pool import Pool
from harness.explain.finding import Kind
from harness.explain.investigation import investigate
from harness.explain.probes import Prober
from harness.explain.text import finding_text
from harness.formats import GRAPH_FORMATS
from harness.options import Options
from harness.reports.progress import Observer
from harness.results import Result


def explain_failures(failures: list[tuple[Job, Result]], options: Options, observer: Observer) -> None:
    """The quickest first, so that the budget covers as many as it can."""
    deadline = time.monotonic() + options.explain_budget
    graphs = [(job, result) for job, result in failures if job.case.files.format in GRAPH_FORMATS]
    with Pool(options.jobs) as pool:
        prober = Prober(pool, options.timeout, deadline, say=lambda text: None)
        for job, result in sorted(graphs, key=lambda failure: failure[1].total_seconds):
            if time.monotonic() > deadline:
                result.warnings.append("not explained: the time ran out; see --explain-budget")
                continue
            observer.say(f"explaining {result.case} on {result.target}")
            try:
                finding = investigate(job, result, prober)
            except Exception as error:  # the night's verdicts matter more than one explanation
                result.warnings.append(f"not explained: {error!r}")
                continue
            if finding.kind is Kind.UNDECIDED:
                result.warnings.append(f"not explained: {finding.summary}")
            else:
                result.culprit, result.explanation = finding.culprit, finding_text(finding, with_table=False)
