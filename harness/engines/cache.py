"""The compile cache: one folder of files for each key. It holds compiled models, never verdicts.

An entry appears by one rename and is checked against its digest before use, so readers need no lock, and
neither `kill -9` nor a damaged file can lead to a wrong hit.
"""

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
from harness.support.files import write_text

DEFAULT_GIGABYTES = 10.0
MODEL = "model-"  # starts the key of an entry that stands for a whole model
_DIGEST, _LABELS = "digest", ".labels"
_DRAFT = "draft-"
_DRAFT_LIFETIME_SECONDS = 24 * 3600
_PRUNE_AFTER_BYTES = 1 << 24


def default_folder() -> Path:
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
class Entry:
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
        return self.folder / "compiled-models"

    def problem(self) -> str | None:
        """Creates the cache, or says why it cannot be used."""
        return make_private(self._store)

    def find(self, key: str) -> Path | None:
        entry = self._store / key
        if not entry.exists():  # another run may be about to publish it, so it must not be discarded
            return None
        try:
            sound = (entry / _DIGEST).read_bytes() == _digest(entry, set(os.listdir(entry)) - {_DIGEST})  # noqa: PTH208
        except OSError:
            sound = False
        if not sound:
            self.discard(key)
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return entry

    def discard(self, key: str) -> None:
        shutil.rmtree(self._store / key, ignore_errors=True)

    def draft(self) -> Path:
        return Path(tempfile.mkdtemp(prefix=_DRAFT, dir=self._store))

    def publish(self, draft: Path, key: str, files: Iterable[str]) -> None:
        """Does nothing if another run was first, if the disk is full, or if one of its files has been removed."""
        with contextlib.suppress(OSError):
            (draft / _DIGEST).write_bytes(_digest(draft, files))
            size = _size(draft)
            draft.rename(self._store / key)
            if size > _PRUNE_AFTER_BYTES:
                self.prune()

    def put(self, key: str, files: Mapping[str, bytes | memoryview]) -> None:
        """Does nothing if the disk is full, or if the files alone are over the limit."""
        if sum(memoryview(data).nbytes for data in files.values()) > self.limit_bytes:
            return
        with contextlib.suppress(OSError), self.drafting() as draft:
            for name, data in files.items():
                (draft / name).write_bytes(data)
            self.publish(draft, key, files)

    @contextlib.contextmanager
    def drafting(self) -> Iterator[Path]:
        draft = self.draft()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def label(self, name: str, key: str) -> None:
        """Lets an entry be found by another name too. A label is only a hint, and may outlive its entry."""
        with contextlib.suppress(OSError):
            (self._store / _LABELS).mkdir(exist_ok=True)
            (self._store / _LABELS / name).unlink(missing_ok=True)
            (self._store / _LABELS / name).symlink_to(f"../{key}")

    def labelled(self, name: str) -> str | None:
        with contextlib.suppress(OSError):
            return (self._store / _LABELS / name).readlink().name
        return None

    def entries(self) -> list[Entry]:
        return [entry for entry in self._folders() if not entry.path.name.startswith(_DRAFT)]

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
        for label in (self._store / _LABELS).glob("*") if has_evicted else ():
            if not label.exists():
                label.unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._store, ignore_errors=True)

    def durations(self) -> dict[str, float]:
        """How long each job took when it last ran. It decides only the order of jobs."""
        try:
            return {job: float(seconds) for job, seconds in json.loads(self._durations.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def remember_durations(self, latest: dict[str, float], most: int = 50_000) -> None:
        with contextlib.suppress(OSError):
            write_text(self._durations, json.dumps(dict(list((latest | self.durations() | latest).items())[:most])))

    @property
    def _durations(self) -> Path:
        return self._store / "durations.json"

    def _folders(self) -> Iterator[Entry]:
        for path in self._store.glob("[!.]*/"):
            with contextlib.suppress(OSError):  # another run may be removing it
                yield Entry(path, _size(path), path.stat().st_mtime)


def _size(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in os.scandir(folder))


def _digest(folder: Path, files: Iterable[str]) -> bytes:
    return digest_of([(name, file_digest(folder / name)) for name in sorted(files)]).encode()
