"""Finds the files of a case that are not its alone, and so must not be rewritten."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness.cases.case import Case
from harness.cases.folder import Folder
from harness.cases.reader import looks_like_a_case, read_case
from harness.errors import BadInput


class SharedFiles:
    """What cases use of each other's files. It knows the given ones, and those beside a case that is to change."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._waiting = list(cases)
        self._seen: set[Path] = set()  # the folders of the cases that have been looked at
        self._listed: set[Path] = set()  # the folders that have been searched for cases
        # By real path: who uses it, and the real folder of that case. A link counts even in the case itself.
        self._users: defaultdict[Path, list[tuple[str, Path | None]]] = defaultdict(list)

    def refuse_to_change(self, path: Path, case: Case) -> None:
        """Raises BadInput if another file, or another case, would change with this file of the case."""
        parts = [part for part in (path, *path.parents) if part.is_relative_to(case.folder)]
        if link := next((part for part in parts[:-1] if part.is_symlink()), None):
            cause = f"is a link to {link.readlink()}, which is not written to; put a copy in the link's place"
            raise BadInput(cause, link)
        if not path.exists():
            return
        self._index_neighbours(case)
        own = _real(case.folder)
        if others := [user for part in parts for user, folder in self._users[_real(part)] if folder != own]:
            raise BadInput(f"is shared with {others[0]}, which would change too; give that a copy", path)

    def _index_neighbours(self, case: Case) -> None:
        while self._waiting:
            self._index(self._waiting.pop())
        self._index(case)
        if (parent := case.folder.parent) not in self._listed:
            self._listed.add(parent)
            for path in parent.glob("[!.]*/"):
                with suppress(OSError):  # a folder that cannot be read is nobody's case
                    if path not in self._seen and looks_like_a_case(folder := Folder.at(path)):
                        self._index(read_case(path.name, folder))

    def _index(self, case: Case) -> None:
        if case.folder in self._seen:
            return
        self._seen.add(case.folder)
        user = f"the case {case.id}", _real(case.folder)
        for path in _named_paths(case):
            self._users[_real(path)].append(user)
        for link in _links(case.folder):
            self._users[_real(link)].append((f"the link {link.relative_to(case.folder)} in {case.id}", None))


def _named_paths(case: Case) -> Iterator[Path]:
    yield case.folder
    for model in filter(None, (case.model, case.reference.model if case.reference else None)):
        yield from filter(None, (model.path, model.weights))
    for data_set in case.data_sets:
        yield data_set.samples.path if data_set.samples else data_set.folder
        specs = [*data_set.inputs.values(), *data_set.outputs.values()]
        yield from (data_set.folder / spec.candidates("")[0] for spec in specs if spec.file)


def _links(folder: Path) -> Iterator[Path]:
    """Yields the links under a folder, but for those to a whole case: a config names what is used through them."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in (*folders, *files)):
            with suppress(OSError):
                if path.is_symlink() and not (path.is_dir() and Folder.at(path).is_a_case_of_its_own):
                    yield path


def _real(path: Path) -> Path:
    """Resolves links. Unlike `Path.resolve`, it takes a loop of them."""
    return Path(os.path.realpath(path))
