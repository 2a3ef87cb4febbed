"""Refreshes the expected tensors of existing cases."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack

from harness.authoring.adding import reference_for
from harness.authoring.refreshing import Recorded, refresh_case
from harness.cases.case import Case
from harness.config.options import Options
from harness.errors import UsageError
from harness.jobs.job import Job
from harness.jobs.started import task_on
from harness.results import Failure
from harness.suite.known_failures import KnownFailures
from harness.suite.known_failures_file import read_known_failures
from harness.suite.planning import Planner
from harness.support.files import replacing
from harness.support.signals import signals_held
from harness.workers.pool import Pool


def record_cases(cases: list[Case], options: Options, dry_run: bool) -> Iterator[Recorded]:
    planner = Planner(options)
    known = read_known_failures(options.known_failures) if options.known_failures else KnownFailures()
    tasks = []
    for case in cases:
        if case.problem:
            yield Recorded(case.id, error=case.problem)
        elif case.reference:
            yield Recorded(case.id, warnings=["has a live reference, so there is nothing to record"])
        else:
            try:
                job = planner.job(case, reference_for(case.files, options))
                refuse_a_distrusted_engine(job, known)
            except UsageError as error:
                yield Recorded(case.id, error=str(error))
            else:
                tasks.append(task_on(job.target, refresh_case, (job, dry_run), job.timeout))
    with Pool(options.jobs) as pool:
        for finished in pool.run(tasks):
            if isinstance(finished.value, Failure):
                yield Recorded(finished.task.argument[0].case.id, error=f"the reference {finished.value.text}")
            else:
                yield _put_in_place(finished.value)


def refuse_a_distrusted_engine(job: Job, known: KnownFailures) -> None:
    name = job.target.name
    own = job.case.settings_for(name, job.target.base_name)
    if own.skip:
        why = f"the case skips {name} ({own.skip})"
    elif own.known_failure or known.find(job.key):
        why = f"the case is known to fail on {name}"
    else:
        return
    raise UsageError(f"{why}, so nothing is recorded from it; name another engine with --reference")


def _put_in_place(recorded: Recorded) -> Recorded:
    """Every file is written before any takes its place, and a signal waits until they all have."""
    try:
        with signals_held(), ExitStack() as files:
            for path, draft in recorded.drafts.items():
                shutil.copyfile(draft, files.enter_context(replacing(path)))
    except OSError as error:
        return Recorded(recorded.case, error=f"cannot write its files: {error.strerror}")
    finally:
        for draft in recorded.drafts.values():
            draft.unlink(missing_ok=True)
    return recorded
