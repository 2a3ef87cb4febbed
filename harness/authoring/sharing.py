"""Finds the files of a case that are not its alone, and so must not be rewritten."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from harness.cases.case import Case
from harness.errors import BadInput


def refuse_a_link(path: Path, folder: Path) -> None:
    """Raises BadInput if writing to this path of a case's folder would go through a symbolic link."""
    for part in (path, *path.parents):
        if part == folder:
            return
        if part.is_symlink():
            cause = f"is a link to {part.readlink()}, which is not written to; put a copy in the link's place"
            raise BadInput(cause, part)


class SharedFiles:
    """What the cases under some roots use of each other's files."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases

    def refuse_to_change(self, path: Path, case: Case) -> None:
        """Raises BadInput if another file, or another case, would change with this file of the case."""
        refuse_a_link(path, case.folder)
        if not path.exists():
            return
        own, real = _real(case.folder), _real(path)
        for part in (real, *real.parents):
            others = [name for folder, name in self._users.get(part, ()) if folder != own]
            if others:
                raise BadInput(f"is shared with {others[0]}, which would change too; give that a copy", path)
            if part == own:
                return

    @cached_property
    def _users(self) -> dict[Path, list[tuple[Path | None, str]]]:
        """For each real file or folder, the links that lead to it, and the cases that own it or name it."""
        users: dict[Path, list[tuple[Path | None, str]]] = {}
        for case in self._cases:
            for path in (case.folder, *_named_files(case)):
                users.setdefault(_real(path), []).append((_real(case.folder), f"the case {case.id}"))
            for link in _links(case.folder):
                name = f"the link {link.relative_to(case.folder)} in {case.id}"
                users.setdefault(_real(link), []).append((None, name))
        return users


def _named_files(case: Case) -> list[Path]:
    specs = [(each.folder, spec) for each in case.data_sets for spec in (*each.inputs.values(), *each.outputs.values())]
    return [folder / spec.candidates("")[0] for folder, spec in specs if spec.file]


def _links(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (path for name in (*folders, *files) if (path := Path(parent, name)).is_symlink())


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it takes a loop of links."""
    return Path(os.path.realpath(path))
