"""Refreshes the expected tensors of existing cases."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.authoring.adding import reference_for
from harness.authoring.editing import Edit, make_edit, objections, plan_on
from harness.authoring.refreshing import Recorded, refresh_case
from harness.cases.case import Case
from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import UsageError
from harness.jobs.job import Job
from harness.jobs.started import task_on
from harness.results import Failure
from harness.suite.known_failures import KnownFailures
from harness.suite.known_failures_file import read_known_failures
from harness.support.files import locked, temporary_folder
from harness.support.signals import signals_held
from harness.workers.pool import Pool

_Done = Callable[[Recorded], None]


def record_cases(
    cases: Sequence[Case], everything: Sequence[Case], options: Options, dry_run: bool, done: _Done
) -> None:
    """Drafts each case's new files, tries the case with them, and puts them in place if it passes.

    `everything` also has the cases that were not selected. `done` hears of each case once, and a signal cannot come
    between that and the writing of its files.
    """
    jobs = list(_jobs(cases, options, done))
    with temporary_folder() as scratch:
        drafted: list[tuple[Edit, Recorded]] = []
        for job, recorded in _draft(jobs, scratch, options):
            if recorded.error:
                done(recorded)
            else:
                drafted.append((Edit(job.case, job.target, recorded.drafts, recorded.versions), recorded))
        refused = objections([edit for edit, _ in drafted], options, everything)
        for edit, recorded in drafted:
            with locked(edit.case.folder), signals_held():
                error = refused.get(recorded.case) or (None if dry_run else make_edit(edit))
                done(Recorded(recorded.case, error=error) if error else recorded)


def refuse_a_distrusted_engine(case: Case, reference: Target, known: KnownFailures) -> None:
    name = reference.name
    own = case.settings_for(name, reference.base_name)
    if own.skip:
        why = f"the case skips {name} ({own.skip})"
    elif own.known_failure or known.find((case.id, name)):
        why = f"the case is known to fail on {name}"
    else:
        return
    raise UsageError(f"{why}, so nothing is recorded from it; name another engine with --reference")


def _jobs(cases: Sequence[Case], options: Options, done: _Done) -> Iterator[Job]:
    """Gives the job of each case that can be recorded. The others are done."""
    known = read_known_failures(options.known_failures) if options.known_failures else KnownFailures()
    by_folder: dict[Path, Case] = {}
    for case in cases:
        if case.problem:
            done(Recorded(case.id, error=case.problem))
        elif case.reference:
            done(Recorded(case.id, warnings=["has a live reference, so there is nothing to record"]))
        elif (first := by_folder.setdefault(case.folder.resolve(), case)) is not case:
            done(Recorded(case.id, warnings=[f"is the same folder as {first.id}"]))
        else:
            try:
                reference = reference_for(case.files, options)
                refuse_a_distrusted_engine(case, reference, known)
                if not isinstance(job := plan_on(reference, case, options), Job):
                    raise UsageError(job.message)
            except UsageError as error:
                done(Recorded(case.id, error=str(error)))
            else:
                yield job


def _draft(jobs: list[Job], scratch: Path, options: Options) -> Iterator[tuple[Job, Recorded]]:
    tasks = [task_on(job.target, refresh_case, (job, scratch / str(n)), job.timeout) for n, job in enumerate(jobs)]
    with Pool(options.jobs) as pool:
        for finished in pool.run(tasks):
            (job, _), value = finished.task.argument, finished.value
            if isinstance(value, Failure):
                value = Recorded(job.case.id, error=f"the reference {value.text}")
            yield job, value
