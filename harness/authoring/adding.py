"""Makes new case folders, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.authoring.drafting import draft_case
from harness.authoring.recipe import Drafted, Recipe
from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import UsageError
from harness.jobs.started import task_on
from harness.models.model import ModelFiles
from harness.results import Failure
from harness.support.files import scratch_folder
from harness.support.signals import signals_held
from harness.workers.pool import Pool
from harness.workers.tasks import Finished


def add_case(recipe: Recipe, timeout: float) -> Drafted:
    refuse_to_overwrite(recipe.folder)
    with draft_folder(recipe.folder) as draft, Pool(1) as pool:
        drafted = drafted_by(pool.call(task_on(recipe.reference, draft_case, (recipe, draft), timeout)))
        if not drafted.error:
            put_in_place(draft, recipe.folder)
    return drafted


def reference_for(model: ModelFiles, options: Options) -> Target:
    reference = options.target_named(options.reference) if options.reference else options.usual_reference(model.format)
    if reference.settings.only_builds or not reference.takes(model.format):
        raise UsageError(f"the reference, {reference.name}, does not run {model.format} models")
    if model.format.is_code and not options.allow_code:
        raise UsageError(f"{model.path.name} is code; pass --allow-code to run it")
    return reference.as_reference()


def drafted_by(finished: Finished[Any, Drafted]) -> Drafted:
    if isinstance(finished.value, Failure):
        cause = f"the reference {finished.value.text} at {finished.progress.stage}"
        return Drafted(error=f"{finished.partial.error}: {cause}" if finished.partial else cause)
    return finished.value


def refuse_to_overwrite(folder: Path, remedy: str = "`record` refreshes the tensors of a case") -> None:
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise UsageError(f"{folder} exists, and is not overwritten; {remedy}")


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """Hidden from discovery, and on the file system of `folder`, so that one rename puts it there."""
    with scratch_folder(next(parent for parent in folder.resolve().parents if parent.exists()), ".draft-") as scratch:
        (scratch / "case").mkdir()
        yield scratch / "case"


def put_in_place(draft: Path, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder.is_dir() and folder.samefile(Path.cwd()):  # renaming onto it would pull it from under the shell
        with signals_held():
            for path in list(draft.iterdir()):
                path.rename(folder / path.name)
    else:
        draft.rename(folder)
