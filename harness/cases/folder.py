"""A folder's entries, and what a layout has to provide to make a case of them."""

import contextlib
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from harness.cases.case import Case
from harness.errors import BadInput
from harness.models.formats import format_of, is_foreign_model, is_weights
from harness.support.files import opened

# The tensor files of ONNX's layout.
NUMBERED_TENSOR = re.compile(r"(in|out)put_\d+\.pb")
ARCHIVED_DATA_SET = re.compile(r"test_data_.*\.npz")

_STARTS_WITH_NUMBERS = re.compile(
    r"""\s*(#.*\s+)*(array\(|tensor\()?[\s\[{"']*([-+]?(\.?\d[\d.e+-]*|nan|inf)([\s,;\[\]{}"')]+|$)){1,2}(?![a-hj-mo-z])""",
    re.IGNORECASE,
)
_RAW_TENSOR = re.compile(r"(input|output|expected|golden).*\.(bin|raw|dat|csv)", re.IGNORECASE)


@dataclass(frozen=True)
class Folder:
    """The names in a folder, sorted, and without the hidden ones."""

    path: Path
    files: Collection[str]
    subfolders: Collection[str]

    @classmethod
    def at(cls, path: Path) -> "Folder":
        """Lists a folder. Raises OSError."""
        with os.scandir(path) as scan:
            is_folder = {entry.name: entry.is_dir() for entry in scan if not entry.name.startswith(".")}
        names = sorted(is_folder)
        return cls(path, [name for name in names if not is_folder[name]], [name for name in names if is_folder[name]])

    @property
    def models(self) -> list[str]:
        return [name for name in self.files if format_of(name)]

    @property
    def foreign_models(self) -> list[str]:
        return [name for name in self.files if is_foreign_model(name)]

    @property
    def tensor_files(self) -> list[str]:
        return [name for name in self.files if looks_like_a_tensor(self.path / name)]

    @property
    def is_a_case_of_its_own(self) -> bool:
        """For a folder inside a case, where a subfolder of tensors may well hold an input_0.txt."""
        return bool(self.models) or "config.yaml" in self.files


def looks_like_a_tensor(path: Path) -> bool:
    """Guesses whether a file holds a tensor. A README.txt or a list of labels does not."""
    if path.suffix == ".txt":
        with contextlib.suppress(BadInput), opened(path) as file:
            return bool(_STARTS_WITH_NUMBERS.match(file.read(200).decode("utf-8-sig", "replace")))
        return False
    if path.suffix in (".npy", ".npz", ".pb"):
        return not (format_of(path.name) or is_weights(path.name) or is_foreign_model(path.name))
    return bool(_RAW_TENSOR.fullmatch(path.name))


@dataclass(frozen=True)
class Layout:
    """One way of saying how a model is to be tested."""

    sign: str  # the entry that a folder of this layout has
    read: Callable[[Case, Folder], None]  # gives the case its data sets; raises BadInput
    recognise: Callable[[Folder], bool] | None = None  # where a file called `sign` is not the test

    def fits(self, folder: Folder) -> bool:
        """Says whether the folder has this layout."""
        return self.recognise(folder) if self.recognise else self.sign in folder.files
