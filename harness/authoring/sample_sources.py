"""Reads the samples of `add --samples`, in each of the forms that people have them."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases.case import StoredSample
from harness.cases.samples import SampleFiles, check_the_count, files_under, names_of
from harness.errors import BadInput
from harness.support.imports import OwnImports, error_in, executed
from harness.tensors.files import from_stored, mapped_npy, read_tensor, refuse_raw_media
from harness.tensors.signature import Array

SAMPLE_NAME = "sample_name"  # a loader's key for the name of a sample
UNNAMED = "arr_0"  # what numpy calls an array that was saved without a name
_FILE_NAME = re.compile(r'(?!\.)[^\\<>:"|?*\x00-\x1f]{1,200}')  # not hidden, and legal on Windows too


def is_a_loader(path: Path) -> bool:
    """Says whether the samples come from code."""
    return path.suffix == ".py" and not path.is_dir()


def is_stacked(path: Path) -> bool:
    """Says whether the samples are the rows of one file."""
    return path.suffix in (".npz", ".npy") and not path.is_dir()


def read_samples(path: Path) -> Iterator[StoredSample]:
    """Yields the samples at a path, in the order that labels without names are taken to have. Raises BadInput."""
    if is_a_loader(path):
        return _from_a_loader(path)
    if path.is_dir():
        return _from_a_folder(path)
    if not is_stacked(path):
        refuse_raw_media(path)
        forms = "a folder of .npz or .npy files, one such file with a row for each sample, or a Python file"
        raise BadInput(f"--samples takes {forms}" if path.exists() else "no such file or folder", path)
    return _rows_of(path) if path.suffix == ".npy" else _from_archives(path)


def _from_archives(path: Path) -> Iterator[StoredSample]:
    files = SampleFiles(path)
    return files.read(files.names)


def _from_a_folder(folder: Path) -> Iterator[StoredSample]:
    files = list(files_under(folder))
    names = names_of(files, ".npy", folder)
    if any(file.endswith(".npz") for file in files):
        if names:
            raise BadInput(f"holds both .npz and .npy files, such as {names[0]}.npy; keep one kind in it", folder)
        return _from_archives(folder)
    if not names:
        for file in files:
            refuse_raw_media(folder / file)
        raise BadInput("holds no .npz or .npy file", folder)
    paths = {name: folder / f"{name}.npy" for name in names}
    return (StoredSample(name, path, {UNNAMED: read_tensor(path, None).values}) for name, path in paths.items())


def _rows_of(path: Path) -> Iterator[StoredSample]:
    rows = mapped_npy(path)
    if not rows.ndim:
        raise BadInput("holds one number, but its first axis should count the samples", path)
    check_the_count(len(rows), path)
    return (
        StoredSample(str(number), path, {UNNAMED: from_stored(rows[number, ...], None, path)})
        for number in range(len(rows))
    )


def _from_a_loader(path: Path) -> Iterator[StoredSample]:
    taken: set[str] = set()
    for number, given in enumerate(_in_its_own_folder(_yielded_by(path))):
        check_the_count(number + 1, path)
        if not isinstance(given, Mapping):
            cause = f"load_data() should yield a dict of arrays for each sample, and not a {type(given).__name__}"
            raise BadInput(cause, path)
        name = str(given.get(SAMPLE_NAME, number))
        if not all(_FILE_NAME.fullmatch(part) for part in name.split("/")):
            raise BadInput(f"the {SAMPLE_NAME} {name!r} cannot be a file's name", path)
        if name.lower() in taken:
            raise BadInput(f"two samples have the {SAMPLE_NAME} {name!r}", path)
        taken.add(name.lower())
        arrays = {
            str(key): _as_array(value, f"{key} of sample {name}", path)
            for key, value in given.items()
            if key != SAMPLE_NAME
        }
        yield StoredSample(name, path, arrays)


def _in_its_own_folder(items: Iterator[Any]) -> Iterator[Any]:
    """Yields the items. The code that makes them may change the current folder, and that holds for it alone."""
    folder, end = Path.cwd(), object()
    while True:
        with contextlib.chdir(folder):
            item, folder = next(items, end), Path.cwd()
        if item is end:
            return
        yield item


def _yielded_by(path: Path) -> Iterator[Any]:
    """Runs the file, and yields what its `load_data()` does. An error in it is given with its line."""
    with OwnImports(path.parent).in_force():
        module = executed(path, "model_harness_loader")
        if not callable(load_data := getattr(module, "load_data", None)):
            raise BadInput("defines no function `load_data`", path)
        try:
            yield from load_data()
        except (Exception, SystemExit) as error:
            raise error_in(path, error) from None


def _as_array(value: Any, subject: str, path: Path) -> Array:
    try:
        array = np.asarray(value)
    except Exception as error:  # a ragged list, or a tensor on a GPU
        raise BadInput(f"{subject} is no array: {error}", path) from None
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        raise BadInput(f"{subject} is a {type(value).__name__}, and no array of numbers or strings", path)
    return array.copy() if array.dtype.isbuiltin == 2 else from_stored(array, None, path)
