"""Keeps copies of the user's files, since git does not give a file back exactly.

It keeps no modes but the executable bit, converts line ends, and forgets what a clean filter strips.
"""

import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.bisection.git import Git
from harness.support.digests import file_digest


class Originals:
    """Copies of files of one working tree, in its git folder. They were taken while `commit` was checked out."""

    def __init__(self, git: Git, commit: str, name: str = "", modes: dict[str, int] | None = None) -> None:
        self.commit, self.name = commit, name or f"model-harness-originals-{uuid.uuid4().hex[:8]}"
        self.modes = modes or {}  # of the files and of their folders, by path
        self._git = git
        self._asked_for: set[str] = set()

    @cached_property
    def store(self) -> Path:
        return self._git.own_folder() / self.name

    def keep(self, paths: set[str]) -> None:
        """Copies those that are tracked. Only the first call for a path counts: later, it may be another commit's."""
        new, self._asked_for = paths - self._asked_for, self._asked_for | paths
        for path in new.intersection(self._git.records("ls-files") if new else []):
            if content_of(file := self._git.folder / path):
                self.store.mkdir(0o700, exist_ok=True)
                (self.store / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, self.store / path, follow_symlinks=False)
                for each in (path, *folders_of(path)):
                    self.modes.setdefault(each, (self._git.folder / each).lstat().st_mode)

    def restore(self, path: str) -> None:
        """Writes one file, if there is a copy. It gets a new mtime, so that make sees the change."""
        if content_of(self.store / path):
            (file := self._git.folder / path).parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink():  # a move would follow it into a folder
                file.unlink()
            shutil.move(shutil.copy(self.store / path, self.store / uuid.uuid4().hex, follow_symlinks=False), file)

    def put_back(self, edited: set[str]) -> tuple[set[str], set[str]]:
        """Restores bytes and modes, but not of a file that has been edited since, whether git sees that or not.

        Gives the files that it has changed, and the edited ones whose copy holds something that git does not have.
        """
        folder, copies = self._git.folder, {path: content_of(self.store / path) for path in self.modes}
        differing = {path for path, copy in copies.items() if copy and copy != content_of(folder / path)}
        plain = self._as_git_writes(differing)
        written = {path for path in differing - edited if content_of(folder / path) == plain.get(path, "")}
        for path in written:
            self.restore(path)
        unedited = self.modes.keys() - edited - (differing - written)
        changed = written | {path for path in unedited if _restore_mode(folder / path, self.modes[path])}
        return changed, {path for path in differing - written if copies[path] != plain.get(path)}

    def discard(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)

    def _as_git_writes(self, paths: set[str]) -> dict[str, str | None]:
        """The content that a checkout of the commit gives these files."""
        if not paths:
            return {}
        with self._git.with_empty_index() as git, tempfile.TemporaryDirectory(dir=self.store) as scratch:
            git("read-tree", self.commit)
            paths = paths.intersection(git.records("ls-files"))
            git.on_paths("checkout-index", f"--prefix={scratch}/", "-z", "--stdin", paths=paths)
            return {path: content_of(Path(scratch, path)) for path in paths}


def content_of(file: Path) -> str | None:
    """The digest of a file, or where a link leads. None for anything else."""
    if file.is_symlink():
        return f"-> {file.readlink()}"
    return file_digest(file) if file.is_file() else None


def folders_of(path: str) -> Iterable[str]:
    return map(str, PurePosixPath(path).parents[:-1])


def _restore_mode(path: Path, mode: int) -> bool:
    """Says whether there was anything to do."""
    now = path.lstat().st_mode if os.path.lexists(path) else mode
    if is_changed := now != mode and stat.S_IFMT(now) == stat.S_IFMT(mode):
        path.chmod(stat.S_IMODE(mode))
    return is_changed
