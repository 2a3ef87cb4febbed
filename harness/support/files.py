"""Reading users' files with clear errors, and writing files whole or not at all."""

import fcntl
import io
import json
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from harness.errors import BadInput, UsageError
from harness.support import limits
from harness.support.signals import signals_deferred

LFS_POINTER = b"version https://git-lfs"
_SCRATCH, _CLAIMED = ".scratch", ".claimed"

FileVersion = tuple[int, int, int] | None


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Opens a user's file for reading. Raises BadInput, also for an OSError inside the block."""
    try:
        _size_of_regular_file(path)
        with path.open("rb") as file:
            _refuse_an_lfs_pointer(file.peek(len(LFS_POINTER)), path)
            yield file
    except OSError as error:
        raise BadInput(error.strerror or str(error), path) from None


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """Reads a user's whole file, of at most `limit` bytes. Raises BadInput."""
    try:
        size = _size_of_regular_file(path)
        if limit is not None and size > limit:
            raise BadInput(f"larger than the limit of {limit:,} bytes", path)
        with io.FileIO(path) as file:  # a buffer would take longer to set up than most files take to read
            data = file.readall()
    except OSError as error:
        raise BadInput(error.strerror or str(error), path) from None
    _refuse_an_lfs_pointer(data, path)
    return data


def _size_of_regular_file(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a named pipe would wait for ever
        raise BadInput("not a regular file", path)
    return status.st_size


def _refuse_an_lfs_pointer(start: bytes, path: Path) -> None:
    if start.startswith(LFS_POINTER):
        raise BadInput("this is a Git LFS pointer, not the file itself; run `git lfs pull`", path)


def read_text(path: Path, limit: int | None = limits.CONFIG_BYTES) -> str:
    """Reads a UTF-8 file, with or without a byte order mark. Raises BadInput."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput("not UTF-8 text; save the file as UTF-8", path, line) from None
    if "\0" in text:
        raise BadInput("not UTF-8 text; save the file as UTF-8", path, text.count("\n", 0, text.index("\0")) + 1)
    return text


def read_json(path: Path, limit: int | None = limits.CONFIG_BYTES) -> Any:
    """Reads a JSON file. Raises BadInput."""
    try:
        return json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise BadInput(f"not valid JSON: {error.msg}", path, error.lineno) from None
    except (RecursionError, ValueError):
        raise BadInput("nested too deeply, or holds a number that is too long", path) from None


def empty_file_fault(path: Path | None, remedy: str) -> BadInput:
    """Makes the error for an empty config. A full disk or a bad merge leaves one, and its tolerance would be lost."""
    return BadInput(f"has no settings, as if it had been emptied by accident; if that is meant, {remedy}", path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which takes the place of `path` only if the block succeeds."""
    suffix, path = path.suffix, path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{suffix}")
    try:
        yield draft
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes a text file atomically."""
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "backslashreplace")


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Holds a lock that leaves no file behind and ends with its process. Without `wait`, raises BlockingIOError."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Makes a folder that is removed afterwards or, if this process is killed, by the next one with this prefix."""
    for other in parent.glob(f"{prefix}*{_SCRATCH}"):
        _remove_if_abandoned(other)
    folder = parent / f"{prefix}{uuid.uuid4().hex[:12]}{_SCRATCH}"
    folder.mkdir(0o700)
    try:
        with locked(folder):
            (folder / _CLAIMED).touch()
            yield folder
    finally:
        with signals_deferred():
            shutil.rmtree(folder, ignore_errors=True)


def temporary_folder() -> AbstractContextManager[Path]:
    """Makes a scratch folder among the system's temporary files."""
    return scratch_folder(Path(tempfile.gettempdir()), "model-harness-")


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if (folder / _CLAIMED).exists():  # else its maker is just about to lock it
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(descriptor)


def version_of(path: Path) -> FileVersion:
    """Gives what changes whenever the file is written or replaced; None if there is no file."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def check_writable(path: Path) -> None:
    """Checks that a file can be written at this path. Raises UsageError."""
    path = path.resolve()
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if os.path.lexists(path) and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    probe = folder / f".{uuid.uuid4().hex}"
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that discovery does not see, on the file system of `folder`, so that it can be renamed."""
    with scratch_folder(next(parent for parent in folder.resolve().parents if parent.exists()), ".draft-") as scratch:
        (scratch / "case").mkdir()
        yield scratch / "case"


def put_in_place(draft: Path, folder: Path) -> None:
    """Renames a draft folder to `folder`, which must be missing or empty."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder.is_dir() and folder.samefile(Path.cwd()):  # renaming onto it would pull it from under the shell
        with signals_deferred():
            for path in list(draft.iterdir()):
                path.rename(folder / path.name)
    else:
        draft.rename(folder)


def refuse_to_overwrite(folder: Path, remedy: str) -> None:
    """Raises UsageError unless the folder is missing or empty."""
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise UsageError(f"{folder} exists, and is not overwritten; {remedy}")
