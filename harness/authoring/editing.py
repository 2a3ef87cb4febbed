"""Changes a case's files safely: the change is tried on a preview of the case, and only then made."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.cases.case import Case
from harness.cases.folder import Folder
from harness.cases.reader import read_case
from harness.config.options import MEASUREMENT_OPTIONS, Options
from harness.engines.targets import Target
from harness.jobs.dispatch import measure_all
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.results import Status
from harness.suite.planning import Planner
from harness.suite.verdict import decide
from harness.support.files import replacing
from harness.support.signals import signals_held
from harness.workers.pool import Pool

Drafts = Mapping[Path, Path | None]  # each path in a case that is to change, with its new content; None removes it


def preview(case: Case, drafts: Drafts, folder: Path) -> Case:
    """The case as it would be with the drafts in place. `folder` is made for it, and filled with links."""
    _mirror(case.folder, drafts, folder)
    return read_case(case.id, Folder.at(folder), case.model)


def _mirror(real: Path, drafts: Drafts, mirror: Path) -> None:
    mirror.mkdir(parents=True)
    drafted = {real / path.relative_to(real).parts[0] for path in drafts if path.is_relative_to(real)}
    for path in drafted.union(real.iterdir() if real.is_dir() else ()):
        if path in drafted and path not in drafts:
            _mirror(path, drafts, mirror / path.name)
        elif content := drafts.get(path, path):
            (mirror / path.name).symlink_to(content.absolute())


def plan_on(reference: Target, case: Case, options: Options) -> Job | Measurement:
    """The job that holds the reference to the case's files, or the measurement that says why there is none."""
    alone = replace(options.for_verdicts_alone(MEASUREMENT_OPTIONS), targets=[reference], reference=None)
    return Planner(alone).plan(case)[0]


def objections(previews: Iterable[tuple[Case, Target]], options: Options) -> dict[str, str]:
    """Runs each case on its reference. Says, by id, why those that do not pass must not be written.

    The workers are new ones, since an engine may repeat its random numbers for as long as its process lives.
    """
    plan = [plan_on(reference, case, options) for case, reference in previews]
    measurements = [item for item in plan if isinstance(item, Measurement)]
    with Pool(options.jobs) as pool:
        measurements += [measured for _, measured in measure_all(pool, [job for job in plan if isinstance(job, Job)])]
    return {
        result.case: f"nothing is written, as the case would be {result.status} on {result.target}: {result.message}"
        for result in map(decide, measurements)
        if result.status is not Status.PASSED
    }


def replace_files(drafts: Drafts) -> None:
    """Writes every file before any takes its place, and makes a signal wait until they all have. Raises OSError."""
    with signals_held():
        with ExitStack() as files:
            for path, content in drafts.items():
                if content:
                    shutil.copyfile(content, files.enter_context(replacing(path)))
        for path, content in drafts.items():
            if not content:
                path.unlink()
