"""A folder's entries, and what a layout has to provide to make a case of them."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from harness.cases.case import Case
from harness.models.formats import format_of


@dataclass(frozen=True)
class Folder:
    """The names in a folder, sorted, and without the hidden ones."""

    path: Path
    files: Collection[str]
    subfolders: Collection[str]

    @classmethod
    def at(cls, path: Path) -> "Folder":
        with os.scandir(path) as scan:
            is_folder = {entry.name: entry.is_dir() for entry in scan if not entry.name.startswith(".")}
        names = sorted(is_folder)
        return cls(path, [name for name in names if not is_folder[name]], [name for name in names if is_folder[name]])

    @property
    def models(self) -> list[str]:
        return [name for name in self.files if format_of(name)]


@dataclass(frozen=True)
class Layout:
    """One way of saying how a model is to be tested."""

    sign: str  # the entry that a folder of this layout has
    read: Callable[[Case, Folder], None]  # gives the case its data sets; raises BadInput
    recognise: Callable[[Folder], bool] | None = None  # where a file called `sign` is not the test

    def fits(self, folder: Folder) -> bool:
        return self.recognise(folder) if self.recognise else self.sign in folder.files
