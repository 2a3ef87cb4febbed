"""Explains the failures of a run, within its budget."""

import functools
import time
from collections.abc import Iterator
from dataclasses import replace

from harness.config.options import Options
from harness.explain.finding import Finding, Kind
from harness.explain.text import finding_text
from harness.jobs.job import Job
from harness.reports.progress import Observer
from harness.results import Failure, Result, Stage
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Task

# The probes stop themselves when the budget is spent. This is for an investigation that hangs between two.
_GRACE_SECONDS = 30


def explain_failures(failures: list[tuple[Job, Result]], options: Options, observer: Observer) -> Iterator[Result]:
    """Yields each result with its explanation. The quickest first, so that the budget covers as many as it can."""
    deadline = time.monotonic() + options.explain_budget
    graphs = [(job, result) for job, result in failures if job.case.files.format.is_explainable]
    with Pool(1) as pool:
        for job, result in sorted(graphs, key=lambda failure: failure[1].total_seconds):
            if (left := deadline - time.monotonic()) <= 0:
                yield _unexplained(result, "the time ran out; see --explain-budget")
                continue
            observer.say(f"explaining {result.case} on {result.target}")
            finding = pool.call(Task(_investigate, (job, result, options.jobs, left), left + _GRACE_SECONDS)).value
            if isinstance(finding, Failure):
                yield _unexplained(result, finding.text)
                continue
            if finding.kind is Kind.UNDECIDED:
                yield _unexplained(result, finding.summary)
            else:
                text = finding_text(finding, with_table=False)
                yield replace(
                    result, culprit=finding.culprit, explanation=text, passes=finding.passes, error_curve=finding.curve
                )


def _investigate(argument: tuple[Job, Result, int | None, float], link: Link) -> Finding:
    """In a worker, since reading and cutting a model can crash or run out of memory too."""
    from harness.explain.investigation import investigate
    from harness.explain.probes import Prober

    job, result, jobs, seconds = argument
    link.enter(Stage.LOAD)
    prober = Prober(_probe_pool(jobs), job.timeout, time.monotonic() + seconds, lambda text: None)
    try:
        return investigate(job, result, prober, link)
    except Exception as error:
        return Finding(Kind.UNDECIDED, repr(error))


# One for the life of the worker, so that its own workers import their engines once.
_probe_pool = functools.cache(Pool)


def _unexplained(result: Result, cause: str) -> Result:
    return replace(result, warnings=[*result.warnings, f"not explained: {cause}"])
