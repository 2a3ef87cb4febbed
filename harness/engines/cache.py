"""The compile cache: one folder of files for each key. It holds compiled models, never verdicts.

An entry appears by one rename and is checked against its digest before use, so readers need no lock, and
neither `kill -9` nor a damaged file can lead to a wrong hit.
"""

# A hit uses strings as paths, since pathlib would take longer than the reads do.
# ruff: noqa: PTH110, PTH208

import contextlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.support.digests import digest_of, file_digest
from harness.support.files import FileVersion, version_of, write_text

DEFAULT_GIGABYTES = 10.0
MODEL = "model-"  # starts the key of an entry that stands for a whole model
_STORE, _DIGEST, _ALIASES = "compiled-models", "digest", ".labels"
_DRAFT, _DURATIONS = "draft-", "durations.json"
_MOST_DURATIONS = 50_000
_DRAFT_LIFETIME_SECONDS = 24 * 3600
_PRUNE_AFTER_BYTES = 1 << 24
_FIRST_BLOCK_BYTES = 1 << 16


def default_folder() -> Path:
    """Returns the folder that MODEL_HARNESS_CACHE names, or else the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("MODEL_HARNESS_CACHE") or user_cache_path("model-harness"))


def make_private(store: Path) -> str | None:
    """Creates a folder for code that we will load, or says why it cannot be trusted with that."""
    try:
        store.parent.mkdir(0o700, parents=True, exist_ok=True)
        store.mkdir(0o700, exist_ok=True)
        status = store.stat()
    except OSError as error:
        return f"{store.parent}: {error.strerror}"
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"others can write to {store}; remove it, or choose another --cache-dir"
    return None


@dataclass(frozen=True)
class CacheEntry:
    """One key's folder."""

    path: Path
    size: int
    used: float


@dataclass(frozen=True)
class Cache:
    """The store under `folder`. Any number of runs may use it at once."""

    folder: Path
    limit_bytes: int = int(DEFAULT_GIGABYTES * 1e9)

    @property
    def _store(self) -> Path:
        """A folder of our own, so that clearing never touches what else the user keeps in `folder`."""
        return self.folder / _STORE

    def problem(self) -> str | None:
        """Creates the cache, or says why it cannot be used."""
        return make_private(self._store)

    def find(self, key: str) -> Path | None:
        """Returns the folder of an entry that is present and intact, and marks it as used. A damaged one is removed."""
        entry = f"{self.folder}/{_STORE}/{key}"
        if not os.path.exists(entry):  # another run may be about to publish it, so it must not be discarded
            return None
        try:
            is_intact = _first_block(f"{entry}/{_DIGEST}") == _digest(entry, set(os.listdir(entry)) - {_DIGEST})
        except OSError:
            is_intact = False
        if not is_intact:
            self.discard(key)
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return Path(entry)

    def discard(self, key: str) -> None:
        """Removes an entry, if it exists."""
        shutil.rmtree(self._store / key, ignore_errors=True)

    def publish(self, draft: Path, key: str, files: Iterable[str]) -> None:
        """Turns a draft into an entry, unless another run was first, the disk is full, or one of its files is gone."""
        with contextlib.suppress(OSError):
            (draft / _DIGEST).write_bytes(_digest(draft, files))
            size = _size(draft)
            draft.rename(self._store / key)
            if size > _PRUNE_AFTER_BYTES:
                self.prune()

    def put(self, key: str, files: Mapping[str, bytes | memoryview]) -> None:
        """Stores the files as an entry, unless the disk is full or they alone are over the limit."""
        if sum(memoryview(data).nbytes for data in files.values()) > self.limit_bytes:
            return
        with contextlib.suppress(OSError), self.draft() as draft:
            for name, data in files.items():
                (draft / name).write_bytes(data)
            self.publish(draft, key, files)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """Gives a temporary folder in the store, which `publish` can turn into an entry."""
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=self._store))
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def add_alias(self, name: str, key: str) -> None:
        """Lets an entry be found by another name too. An alias is only a hint, and may outlive its entry."""
        with contextlib.suppress(OSError):
            (self._store / _ALIASES).mkdir(exist_ok=True)
            (self._store / _ALIASES / name).unlink(missing_ok=True)
            (self._store / _ALIASES / name).symlink_to(f"../{key}")

    def resolve_alias(self, name: str) -> str | None:
        """Returns the key that an alias points to."""
        with contextlib.suppress(OSError):
            return (self._store / _ALIASES / name).readlink().name
        return None

    def entries(self) -> list[CacheEntry]:
        """Lists the published entries."""
        return [entry for entry in self._folders() if not entry.path.name.startswith(_DRAFT)]

    def version(self) -> FileVersion:
        """Returns what changes whenever an entry comes or goes."""
        return version_of(self._store)

    def prune(self) -> None:
        """Removes the entries used longest ago until the rest fit, and what killed runs left."""
        total, has_evicted = 0, False
        for entry in sorted(self._folders(), key=lambda entry: -entry.used):
            if entry.path.name.startswith(_DRAFT):
                keep = time.time() - entry.used < _DRAFT_LIFETIME_SECONDS
            else:
                keep = total + entry.size <= self.limit_bytes
                total += entry.size if keep else 0
            if not keep:
                shutil.rmtree(entry.path, ignore_errors=True)
                has_evicted = True
        if has_evicted:
            for alias in (self._store / _ALIASES).glob("*"):
                if not alias.exists():
                    alias.unlink(missing_ok=True)

    def clear(self) -> None:
        """Removes the whole store."""
        shutil.rmtree(self._store, ignore_errors=True)

    def durations(self) -> dict[str, float]:
        """Returns how long each job took when it last ran. That decides only the order of jobs."""
        try:
            stored = json.loads((self._store / _DURATIONS).read_bytes())
            return {job: float(seconds) for job, seconds in stored.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def store_durations(self, latest: dict[str, float]) -> None:
        """Stores these durations first, and then as many of the older ones as fit."""
        older = [(job, seconds) for job, seconds in self.durations().items() if job not in latest]
        with contextlib.suppress(OSError):
            write_text(self._store / _DURATIONS, json.dumps(dict([*latest.items(), *older][:_MOST_DURATIONS])))

    def _folders(self) -> Iterator[CacheEntry]:
        for path in self._store.glob("[!.]*/"):
            with contextlib.suppress(OSError):  # another run may be removing it
                yield CacheEntry(path, _size(path), path.stat().st_mtime)


def _size(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in os.scandir(folder))


def _digest(folder: str | Path, files: Iterable[str]) -> bytes:
    return digest_of([(name, _file_digest(f"{folder}/{name}")) for name in sorted(files)]).encode()


def _file_digest(path: str) -> str:
    block = _first_block(path)
    return digest_of(block) if len(block) < _FIRST_BLOCK_BYTES else file_digest(Path(path))


def _first_block(path: str) -> bytes:
    """Reads the start of a file, which is all of most. `open` would make twice as many system calls."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _FIRST_BLOCK_BYTES)
    finally:
        os.close(descriptor)
