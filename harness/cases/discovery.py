"""Finds the case folders under the roots."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.cases.case import Case
from harness.cases.folder import Folder
from harness.cases.layouts import layout_of
from harness.cases.reader import looks_like_a_case, read_case
from harness.errors import UsageError, listing
from harness.support import limits


def discover(roots: Sequence[Path]) -> dict[Path, list[Case]]:
    """Finds the cases of each root, sorted by path. Raises UsageError."""
    found: dict[Path, list[Case]] = {}
    model_only: set[str] = set()
    for root in roots:
        if not root.is_dir():
            raise UsageError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}")
        if root in found:
            raise UsageError(f"{root} is given twice")
        # Not resolved: a linked root keeps the name that the user gave it.
        folder = Path(os.path.abspath(root))  # noqa: PTH100
        walk = _Walk(folder.name, model_only)
        found[root] = list(walk.cases(folder, (folder.name,) if len(roots) > 1 else ()))

    cases = [case for cases in found.values() for case in cases]
    repeated = [case_id for case_id, count in Counter(case.id for case in cases).items() if count > 1]
    if repeated:
        raise UsageError(f"cases with equal ids: {listing(repeated)}; give the roots different names")
    shared = _shared_model_folders(cases, model_only)
    return {root: [case for case in cases if case.id not in shared] for root, cases in found.items()}


def case_at(folder: Path) -> Case:
    """Reads the case that is this very folder. Raises UsageError."""
    cases = discover([folder])[folder]
    if not cases or not cases[0].folder.samefile(folder):
        inside = f"; cases inside it: {listing(case.id for case in cases)}" if cases else ""
        raise UsageError(f"{folder} is not a case folder{inside}")
    return cases[0]


class _Walk:
    """One root's tree, depth first."""

    def __init__(self, root_name: str, model_only: set[str]) -> None:
        self._root_name = root_name
        self._model_only = model_only
        self._ancestors: set[tuple[int, int]] = set()
        self._data_set_folders: set[Path] = set()

    def cases(self, folder: Path, parts: tuple[str, ...], inside_case: bool = False) -> Iterator[Case]:
        case_id = ("/".join(parts) or self._root_name).encode("utf-8", "backslashreplace").decode()
        try:
            status = folder.stat()
            entries = Folder.at(folder)
        except OSError as error:
            yield Case(case_id, folder, problem=f"cannot read the folder: {error.strerror}")
            return
        identity = status.st_dev, status.st_ino
        if identity in self._ancestors:  # a link back up the tree
            return
        if len(parts) > limits.FOLDER_DEPTH:
            yield Case(case_id, folder, problem=f"nested deeper than the limit of {limits.FOLDER_DEPTH} folders")
            return

        if entries.is_a_case_of_its_own if inside_case else looks_like_a_case(entries):
            case = read_case(case_id, entries)
            self._data_set_folders.update(data_set.folder for data_set in case.data_sets if data_set.name)
            if layout_of(entries):
                inside_case = True
            else:
                self._model_only.add(case_id)
            yield case
        elif not inside_case:
            for name in entries.files:
                if "." not in name and not (folder / name).exists():
                    yield Case("/".join((*parts, name)), folder / name, problem="a symbolic link that leads nowhere")

        self._ancestors.add(identity)
        for name in entries.subfolders:
            if folder / name not in self._data_set_folders:
                yield from self.cases(folder / name, (*parts, name), inside_case)
        self._ancestors.remove(identity)


def _shared_model_folders(cases: list[Case], model_only: set[str]) -> set[str]:
    """Finds the folders that are no cases, as they only hold a model that other cases use."""
    if not model_only:
        return set()
    models = [
        model
        for case in cases
        if case.id not in model_only
        for model in (case.model, case.reference and case.reference.model)
        if model
    ]
    paths = [path for model in models for path in (model.path, model.weights) if path]
    used = {path.resolve().parent for path in paths} | {path.parent.resolve() for path in paths}
    return {case.id for case in cases if case.id in model_only and case.folder.resolve() in used}
