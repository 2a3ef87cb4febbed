"""Keeps copies of the user's files, since git does not give a file back exactly.

Git keeps no modes but the executable bit, converts line ends, and forgets what a clean filter strips.
"""

import os
import shutil
import stat
import tempfile
import uuid
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.bisection.git import Git
from harness.support.digests import file_digest


class WorktreeBackup:
    """Copies of files of one working tree, in its git folder. They were taken while `commit` was checked out."""

    def __init__(self, git: Git, commit: str, name: str = "", modes: dict[str, int] | None = None) -> None:
        self.commit, self.name = commit, name or f"model-harness-originals-{uuid.uuid4().hex[:8]}"
        self.modes = modes or {}  # of the files and of their folders, by path
        self._git = git
        self._seen: set[str] = set()

    @cached_property
    def folder(self) -> Path:
        return self._git.git_dir() / self.name

    def add(self, paths: set[str]) -> None:
        """Copies the tracked ones of these files. Only the first call for a path counts: later, it may have changed."""
        new = (paths - self._seen) & self._git.tracked()
        self._seen |= paths
        for path in new:
            if content_of(file := self._git.folder / path):
                self.folder.mkdir(0o700, exist_ok=True)
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, self.folder / path, follow_symlinks=False)
                for each in (path, *folders_of(path)):
                    self.modes.setdefault(each, (self._git.folder / each).lstat().st_mode)

    def restore_file(self, path: str) -> None:
        """Writes one file, if there is a copy. It gets a new mtime, so that make sees the change."""
        if content_of(self.folder / path):
            file = self._git.folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink():  # a move would follow it into a folder
                file.unlink()
            draft = shutil.copy(self.folder / path, self.folder / uuid.uuid4().hex, follow_symlinks=False)
            shutil.move(draft, file)

    def restore(self, edited: set[str]) -> tuple[set[str], set[str]]:
        """Restores bytes and modes, but not of a file that has been edited since, whether git sees that or not.

        Returns the files that it has changed, and the edited ones whose copy holds something that git does not have.
        """
        top, copies = self._git.folder, {path: content_of(self.folder / path) for path in self.modes}
        differing = {path for path, copy in copies.items() if copy and copy != content_of(top / path)}
        from_git = self._as_git_writes(differing)
        written = {path for path in differing - edited if content_of(top / path) == from_git.get(path, "")}
        for path in written:
            self.restore_file(path)
        not_written = differing - written
        with_new_mode = {path for path in self.modes.keys() - edited - not_written if self._has_new_mode(path)}
        for path in with_new_mode:
            (top / path).chmod(stat.S_IMODE(self.modes[path]))
        return written | with_new_mode, {path for path in not_written if copies[path] != from_git.get(path)}

    def _has_new_mode(self, path: str) -> bool:
        file, old = self._git.folder / path, self.modes[path]
        new = file.lstat().st_mode if os.path.lexists(file) else old
        return new != old and stat.S_IFMT(new) == stat.S_IFMT(old)

    def _as_git_writes(self, paths: set[str]) -> dict[str, str | None]:
        """Returns the content that a checkout of the commit gives these files."""
        if not paths:
            return {}
        with self._git.with_empty_index() as git, tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            git("read-tree", self.commit)
            paths = paths & git.tracked()
            git.on_paths("checkout-index", f"--prefix={scratch}/", "-z", "--stdin", paths=paths)
            return {path: content_of(Path(scratch, path)) for path in paths}


def content_of(file: Path) -> str | None:
    """Returns the digest of a file, or where a link leads. None for anything else."""
    if file.is_symlink():
        return f"-> {file.readlink()}"
    return file_digest(file) if file.is_file() else None


def folders_of(*paths: str) -> set[str]:
    """Returns the folders that lead to these relative paths."""
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1]}
