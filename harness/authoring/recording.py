"""Refreshes the expected tensors of existing cases."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from harness.authoring.drafting import Draft, draft_task, run_drafts
from harness.authoring.editing import CaseEdit, make_edit, objections, plan_on
from harness.authoring.recipe import reference_for, refuse_a_distrusted_engine
from harness.authoring.refreshing import draft_expected_files
from harness.cases.case import Case
from harness.config.options import Options
from harness.errors import UsageError
from harness.jobs.job import Job
from harness.suite.known_failures import KnownFailures
from harness.suite.known_failures_file import read_known_failures
from harness.support.files import locked, temporary_folder
from harness.support.signals import signals_deferred


def record_cases(
    cases: Sequence[Case],
    all_cases: Sequence[Case],
    options: Options,
    dry_run: bool,
    done: dict[str, Draft],
    on_advance: Callable[[str], None] = lambda text: None,
) -> None:
    """Drafts each case's new files, tries the case with them, and puts them in place if it passes.

    `all_cases` includes those that were not selected. Each case is entered in `done` together with the writing of its
    files, so that `done` is right after an interrupt too.
    """
    jobs = _plan(cases, options, done)
    with temporary_folder() as scratch:
        tasks = {
            job.case.id: draft_task(job.target, partial(draft_expected_files, job, scratch / str(number)), job.timeout)
            for number, job in enumerate(jobs.values())
        }
        drafts, edits = {}, []
        for case_id, draft in run_drafts(tasks, options.jobs, on_advance):
            job = jobs[case_id]
            if draft.error:
                done[case_id] = Draft(error=job.case.shorten(draft.error))
            else:
                drafts[case_id] = draft
                edits.append(CaseEdit(job.case, job.target, draft.files, draft.versions))
        refused = objections(edits, options, all_cases)
        for edit in edits:
            with locked(edit.case.folder), signals_deferred():
                error = refused.get(edit.case.id)
                if not error and not dry_run:
                    error = make_edit(edit)
                done[edit.case.id] = Draft(error=error) if error else drafts[edit.case.id]


def _plan(cases: Sequence[Case], options: Options, done: dict[str, Draft]) -> dict[str, Job]:
    """Returns the job of each case that can be recorded, by its id, and enters the other cases in `done`."""
    known = read_known_failures(options.known_failures) if options.known_failures else KnownFailures()
    jobs = {}
    by_folder: dict[Path, Case] = {}
    for case in cases:
        if case.problem:
            done[case.id] = Draft(error=case.problem)
        elif case.reference:
            done[case.id] = Draft(warnings=["has a live reference, so there is nothing to record"])
        elif (first := by_folder.setdefault(case.folder.resolve(), case)) is not case:
            done[case.id] = Draft(warnings=[f"is the same folder as {first.id}"])
        else:
            try:
                reference = reference_for(case.files, options)
                refuse_a_distrusted_engine(case, reference, bool(known.find((case.id, reference.name))))
                planned = plan_on(reference, case, options)
                if not isinstance(planned, Job):
                    raise UsageError(planned.message)
                jobs[case.id] = planned
            except UsageError as error:
                done[case.id] = Draft(error=str(error))
    return jobs
