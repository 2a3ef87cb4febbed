"""Finds what looks like test data in a case's folder, and was not read."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.cases.binding import Binding
from harness.cases.case import Case, TensorSpec
from harness.cases.folder import ARCHIVED_DATA_SET, NUMBERED_TENSOR, Folder, looks_like_a_tensor
from harness.errors import BadInput, listing
from harness.models.formats import is_foreign_model

_OTHER_TOOLS_CONFIGS = ("config.txt", "input.json", "data.json")
_DEEPEST = 8


def check_for_unread_data(case: Case, bindings: Sequence[Binding], other_files: Collection[Path]) -> list[str]:
    """Gives a warning that names the files which were not read. `other_files` are read too, such as the model's.

    Raises BadInput for a data set that `config.yaml` should list. A folder without that file is laid out for MNN's or
    ONNX's own runner, which passes over such files as well.
    """
    read = {*other_files, *case.configs, *(path for binding in bindings for path in binding.paths)}
    samples = case.samples.path if case.samples else None  # these are checked as they are read
    folders = list(_folders(case.folder, _DEEPEST, samples))
    _refuse_unread_settings(case, folders)
    if "config.yaml" in folders[0].files and (unlisted := _unlisted_data_sets(case, bindings, folders, read)):
        cause = f"a data set that config.yaml does not list would never be compared: {listing(unlisted)}"
        raise BadInput(f"{cause}; list it under `data_sets`, or move it out of the case")
    names = _unread_names(case, folders, read)
    return [f"not checked, though it looks like test data: {listing(names, 20)}"] if names else []


def _refuse_unread_settings(case: Case, folders: list[Folder]) -> None:
    """Raises BadInput for a config, in the case's folder or a data set's, whose tolerance would be passed over."""
    names = ("config.yaml", "config.txt", "data.json") if "config.yaml" in folders[0].files else ("config.yaml",)
    listed = {folder.path: folder for folder in folders}
    for path in dict.fromkeys([case.folder, *(data_set.folder for data_set in case.data_sets)]):
        files = (listed.get(path) or Folder.at(path)).files
        for config in (path / name for name in names if name in files):
            if config not in (case.folder / "config.yaml", *case.configs):
                raise BadInput("would not be read; move its settings to the case's own config.yaml", config)


def _folders(path: Path, depth: int, skipped: Path | None) -> Iterator[Folder]:
    """Yields the case's folder and those below it, except for other cases. Raises BadInput."""
    try:
        folder = Folder.at(path)
    except OSError as error:
        raise BadInput(f"cannot tell whether it holds a data set: {error.strerror}", path) from None
    if depth == _DEEPEST or not folder.is_a_case_of_its_own:
        yield folder
        for name in folder.subfolders if depth else ():
            if path / name != skipped:
                yield from _folders(path / name, depth - 1, skipped)


def _unlisted_data_sets(case: Case, bindings: Sequence[Binding], folders: list[Folder], read: set[Path]) -> list[str]:
    """Names each folder that has a file for one of the case's tensors, and is not one of its data sets."""
    listed = {case.folder, *(data_set.folder for data_set in case.data_sets), *(path.parent for path in read)}
    unlisted = [folder for folder in folders if folder.path not in listed]
    own_files = _tensor_files(bindings) if unlisted else set()
    found = [name for name in folders[0].files if ARCHIVED_DATA_SET.fullmatch(name) and case.folder / name not in read]
    for folder in unlisted:
        files = [*own_files, *filter(NUMBERED_TENSOR.fullmatch, folder.files)]
        if any((path := folder.path / file) not in read and path.is_file() for file in files):
            found.append(str(folder.path.relative_to(case.folder)))
    return found


def _tensor_files(bindings: Sequence[Binding]) -> set[str]:
    """Lists the paths that the case's tensors have, or could have, inside a data set."""
    tensors = [item for binding in bindings for item in (*binding.inputs.items(), *binding.outputs.items())]
    files = {file for name, bound in tensors for spec in (TensorSpec(), bound.spec) for file in spec.candidates(name)}
    return files | {bound.spec.fallback_file for _, bound in tensors if bound.spec.fallback_file}


def _unread_names(case: Case, folders: list[Folder], read: set[Path]) -> list[str]:
    """Names the files, or the whole folder where it has several and nothing in it was read."""
    files = [folder.path / name for folder in folders for name in folder.files]
    unread = [path for path in files if path not in read and _looks_like_test_data(path)]
    if not unread:
        return []
    used = {folder for path in read for folder in path.parents} | {case.folder, *case.folder.parents}
    groups: dict[Path, list[Path]] = {}
    for path in unread:
        outermost_unused = next((folder for folder in reversed(path.parents) if folder not in used), path)
        groups.setdefault(outermost_unused, []).append(path)
    return [str((whole if len(paths) > 1 else paths[0]).relative_to(case.folder)) for whole, paths in groups.items()]


def _looks_like_test_data(path: Path) -> bool:
    return path.name in _OTHER_TOOLS_CONFIGS or is_foreign_model(path.name) or looks_like_a_tensor(path)
