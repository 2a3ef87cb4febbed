"""Names what looks like test data in a case's folder, and was not checked."""

from collections.abc import Collection, Iterator
from pathlib import Path

from harness.cases.case import Case
from harness.cases.folder import Folder, looks_like_a_tensor
from harness.errors import listing
from harness.models.formats import is_foreign_model

_CONFIGS = ("config.txt", "input.json", "data.json")
_DEEPEST = 8


def unread_warnings(case: Case, read: Collection[Path]) -> list[str]:
    """`read` has the files of the case's tensors and of its model."""
    unread = list(_unread(case.folder, {*read, *case.configs}, _DEEPEST))
    names = [str(path.relative_to(case.folder)) for path in unread]
    return [f"not checked, though it looks like test data: {listing(names, 20)}"] if names else []


def _unread(path: Path, read: set[Path], depth: int) -> Iterator[Path]:
    try:
        folder = Folder.at(path)
    except OSError:
        yield path
        return
    if depth < _DEEPEST and folder.is_a_case_of_its_own:
        return
    for name in folder.files:
        file = path / name
        if file not in read and (name in _CONFIGS or is_foreign_model(name) or looks_like_a_tensor(file)):
            yield file
    for name in folder.subfolders if depth else ():
        inside = list(_unread(path / name, read, depth - 1))
        # A folder of which nothing is read is named as a whole.
        yield from [path / name] if len(inside) > 1 and not any(path / name in p.parents for p in read) else inside
