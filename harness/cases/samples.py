"""Reads a case's samples, one at a time: a folder with one `.npz` a sample, or one `.npz` with a row for each."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from harness.cases.case import TRUE_LABEL, StoredSample
from harness.cases.folder import Folder
from harness.errors import BadInput
from harness.support import limits
from harness.support.sorting import natural_order
from harness.tensors.archives import Archive
from harness.tensors.signature import Array


class Outline(NamedTuple):
    """What is known of a sample before it is read."""

    name: str
    dims: object  # equal for samples whose inputs have the same dims
    label: Array | None


class SampleFiles:
    """The samples at a path. A file's sample has the file's name, and a row's has its number. Raises BadInput."""

    def __init__(self, path: Path, only: list[str] | None = None) -> None:
        """`only` names some files of a folder, to which the samples are narrowed."""
        self.path, self.is_stacked = path, not path.is_dir()
        self.names = _row_names(path) if self.is_stacked else only or _file_names(path)
        if not self.names:
            raise BadInput("holds no sample, so the case would check nothing", path)

    def file_of(self, name: str) -> Path:
        """Returns the file that holds a sample."""
        return self.path if self.is_stacked else self.path / f"{name}.npz"

    def read(self, names: Sequence[str]) -> Iterator[StoredSample]:
        """Yields these samples. Rows have to be asked for in their order, and with none left out between them."""
        if self.is_stacked:
            yield from self._rows(names)
            return
        for name in names:
            with Archive(self.file_of(name)) as archive:
                arrays = {array: archive.read(array) for array in archive.names}
            yield StoredSample(name, archive.path, arrays)

    def one(self, name: str) -> StoredSample:
        """Reads one sample."""
        (sample,) = self.read([name])
        return sample

    def outlines(self, inputs: Collection[str]) -> Iterator[Outline]:
        """Yields the outline of each sample. `inputs` has every name that an input's array may have."""
        if self.is_stacked:
            with Archive(self.path) as archive:
                labels = archive.rows(TRUE_LABEL) if TRUE_LABEL in archive.names else iter(())
                yield from (Outline(name, (), next(labels, None)) for name in self.names)
            return
        for name in self.names:
            with Archive(self.file_of(name)) as archive:
                dims = tuple((array, archive.shape_of(array)) for array in sorted(archive.names) if array in inputs)
                label = archive.read(TRUE_LABEL) if TRUE_LABEL in archive.names else None
            yield Outline(name, dims, label)

    def _rows(self, names: Sequence[str]) -> Iterator[StoredSample]:
        with Archive(self.path) as archive, ExitStack() as readers:
            rows = {name: readers.enter_context(closing(archive.rows(name, int(names[0])))) for name in archive.names}
            for name in names:
                yield StoredSample(name, self.path, {array: next(row) for array, row in rows.items()})


def files_under(folder: Path, depth: int = limits.SAMPLE_FOLDER_DEPTH) -> Iterator[str]:
    """Yields the path of each file in a folder and its subfolders, such as `cat/1.npz`. Raises BadInput."""
    try:
        entries = Folder.at(folder)
    except OSError as error:
        raise BadInput(error.strerror or str(error), folder) from None
    if entries.subfolders and not depth:
        raise BadInput(f"nested deeper than the limit of {limits.SAMPLE_FOLDER_DEPTH} folders", folder)
    for name in entries.files:
        if not name.endswith(".npz") and not (folder / name).exists():  # it may have led to a folder of samples
            raise BadInput("a symbolic link that leads nowhere", folder / name)
    yield from entries.files
    for name in entries.subfolders:
        yield from (f"{name}/{file}" for file in files_under(folder / name, depth - 1))


def names_of(files: Iterable[str], suffix: str, folder: Path) -> list[str]:
    """Returns the names of the samples among these files, in which 2 comes before 10. Raises BadInput."""
    names = [file.removesuffix(suffix) for file in files if file.endswith(suffix)]
    check_the_count(len(names), folder)
    if odd := [name for name in names if name.encode(errors="ignore").decode() != name]:
        raise BadInput(f"the name {odd[0]!r} is not UTF-8; rename that file", folder)
    return sorted(names, key=natural_order)


def check_the_count(count: int, path: Path) -> None:
    """Raises BadInput for more samples than the limit."""
    if count > limits.SAMPLES:
        raise BadInput(f"has more samples than the limit of {limits.SAMPLES:,}", path)


def _file_names(folder: Path) -> list[str]:
    files = list(files_under(folder))
    for file in files:
        if file.lower().endswith((".npy", ".npz", ".pb")) and not file.endswith(".npz"):
            raise BadInput("would never be compared, as a sample is an .npz file; see `add --samples`", folder / file)
    return names_of(files, ".npz", folder)


def _row_names(path: Path) -> list[str]:
    with Archive(path) as archive:
        shapes = {name: archive.shape_of(name) for name in archive.names}
    counts = {shape[:1] for shape in shapes.values()}
    if len(counts) > 1 or () in counts:
        found = ", ".join(f"{name} is {list(shape)}" for name, shape in shapes.items())
        raise BadInput(f"the first axis of each array should count the samples, but {found}", path)
    (count,) = counts.pop() if counts else (0,)
    check_the_count(count, path)
    return [str(row) for row in range(count)]
