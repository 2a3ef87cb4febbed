"""Makes sure that the case stays the same while the engine's repository moves."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from harness.cases.case import Case
from harness.errors import HarnessError, UsageError, listing
from harness.models.formats import open_model


def check_case_stays(case: Case, repository: Path, changing: set[Path]) -> None:
    """Raises UsageError if a path that changes in the repository is the case's, or would be added to its folders."""
    named = {*_model_files(case), *case.configs, *_tree(case.folder, repository, set())}
    places = {place for path in named for place in _links_and_end(path.absolute(), set())}
    holders = {folder for place in places for folder in place.parents}  # a whole submodule may change
    inside = {place for place in places if place.is_relative_to(repository)}
    if changed := sorted(path for path in changing if path in holders or inside.intersection([path, *path.parents])):
        raise UsageError(
            f"the case would change from commit to commit, in {listing(map(str, changed))}; "
            "copy the case and its model out of the repository, and bisect the copy"
        )


def _model_files(case: Case) -> Iterator[Path]:
    for model in filter(None, (case.model, case.reference.model if case.reference else None)):
        yield from filter(None, (model.path, model.weights))
        # Only the model knows its further files. They lie beside it, so those in the case folder are seen anyway.
        if not (model.format.is_code or model.path.resolve().is_relative_to(case.folder.resolve())):
            with contextlib.suppress(HarnessError):  # the first trial will say what is wrong with it
                yield from (model.path.parent / name for name in open_model(model).data_files)


def _tree(path: Path, repository: Path, seen: set[str]) -> Iterator[Path]:
    """A path and all below it, through links. A repository that was cloned into the case folder is no part of it."""
    yield path
    if path.is_dir() and (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if os.path.realpath(entry) != str(repository):
                    yield from _tree(entry, repository, seen)


def _links_and_end(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Where a path really leads, and each link on the way there."""
    yield Path(os.path.realpath(path))
    for step in (path, *path.parents):
        if step.is_symlink() and (link := Path(os.path.realpath(step.parent), step.name)) not in seen:
            seen.add(link)
            yield link
            # A link to a folder is only a way to the file, so the rest of the path follows it.
            yield from _links_and_end(link.parent / link.readlink() / path.relative_to(step), seen)
