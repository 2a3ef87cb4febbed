"""Puts drafted files in place safely. An edit of a case is tried on a preview before it is made."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness.authoring.sharing import SharedFiles
from harness.cases.case import Case
from harness.cases.folder import Folder
from harness.cases.reader import read_case
from harness.config.options import MEASUREMENT_OPTIONS, Options
from harness.engines.targets import Target
from harness.errors import BadInput
from harness.jobs.dispatch import measure_all
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.reports.text import grouped
from harness.results import Status
from harness.suite.planning import Planner
from harness.suite.verdict import decide
from harness.support.files import (
    FileVersion,
    put_in_place,
    replacing,
    temporary_folder,
    version_of,
)
from harness.support.signals import signals_deferred
from harness.workers.pool import Pool

# Each file or new folder of a case that is to change, with the path of its new content. None removes a file.
NewFiles = Mapping[Path, Path | None]


@dataclass(frozen=True)
class CaseEdit:
    """New files for one case, and the engine that gave its expected tensors."""

    case: Case
    reference: Target
    files: NewFiles
    versions: Mapping[Path, FileVersion]  # of the files to change, when it was decided that they may be


def objections(edits: Sequence[CaseEdit], options: Options, others: Sequence[Case] = ()) -> dict[str, str]:
    """Says, by case id, why an edit must not be made: it would change another case, or leave one that does not pass.

    `others` are cases that may share files with these, beside the ones in the same folder.
    """
    refused, shared, plan = {}, SharedFiles(others), []
    with temporary_folder() as scratch:
        for number, edit in enumerate(edits):
            try:
                for path in edit.files:
                    shared.refuse_to_change(path, edit.case)
                _mirror(edit.case.folder, edit.files, scratch / str(number))
                preview = read_case(edit.case.id, Folder.at(scratch / str(number)), models_from=edit.case)
                plan.append(plan_on(edit.reference, preview, options))
            except (BadInput, OSError) as error:
                refused[edit.case.id] = edit.case.shorten(str(error))
        measurements = [item for item in plan if isinstance(item, Measurement)]
        # New workers, since an engine may repeat its random numbers for as long as its process lives.
        with Pool(options.jobs) as pool:
            measurements += [each for _, each in measure_all(pool, [job for job in plan if isinstance(job, Job)])]
    by_case = {edit.case.id: edit for edit in edits}
    for result in map(decide, measurements):
        edit = by_case[result.case]
        # Nothing is recorded for a case with a live reference, so it may well fail.
        if result.status is Status.BLOCKED or (result.status.is_red and not edit.case.reference):
            opening = "nothing is written, as the case would be" if edit.files else "the case is"
            refused[result.case] = f"{opening} {result.status} on {result.target}: {result.message}"
    return refused


def make_edit(edit: CaseEdit) -> str | None:
    """Puts the new files in place, in their order, or says why not. A signal waits until they all are."""
    if changed := [path for path in edit.files if version_of(path) != edit.versions[path]]:
        return edit.case.shorten(f"{changed[0]} has changed meanwhile, so nothing is written; try again")
    contents = {path: content for path, content in edit.files.items() if content}
    folders = [path for path, content in contents.items() if content.is_dir()]
    try:
        with signals_deferred():
            with ExitStack() as renames:  # every file is written before any is renamed, and the last in is first out
                for path in reversed([path for path in contents if path not in folders]):
                    shutil.copyfile(contents[path], renames.enter_context(replacing(path)))
                for path in folders:
                    put_in_place(contents[path], path)
            for path in edit.files.keys() - contents.keys():
                path.unlink()
    except OSError as error:
        return f"cannot write its files: {error.strerror}"
    return None


def plan_on(reference: Target, case: Case, options: Options) -> Job | Measurement:
    """Returns the job that runs the case on the reference, or the measurement that says why there is none."""
    targets = [replace(reference, required=True)]
    alone = replace(options.for_verdicts_alone(MEASUREMENT_OPTIONS), targets=targets, reference=None)
    return Planner(alone).plan(case)[0]


def _mirror(path: Path, files: NewFiles, mirror: Path) -> None:
    """Links `mirror` to the path, or to its new content. A folder with new files in it is mirrored entry by entry."""
    if path in files:
        if content := files[path]:
            mirror.symlink_to(content.absolute())
    elif inside := grouped(
        (each for each in files if each.is_relative_to(path)), lambda each: each.parts[len(path.parts)]
    ):
        mirror.mkdir()
        for name in inside.keys() | {each.name for each in path.glob("*")}:
            _mirror(path / name, {each: files[each] for each in inside.get(name, ())}, mirror / name)
    else:
        mirror.symlink_to(path.absolute())
