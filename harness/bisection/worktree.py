"""What a bisection knows of one working tree, the repository's or a submodule's: its original state, and its edits."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.bisection.backup import WorktreeBackup, content_of, folders_of
from harness.bisection.git import Git, TreeDiff
from harness.errors import UsageError, listing


@dataclass
class OriginalHead:
    """Where a working tree was before the bisection."""

    commit: str
    branch: str
    flags: dict[str, list[str]]  # a checkout drops them from the files that it writes

    @property
    def name(self) -> str:
        return self.branch.removeprefix("refs/heads/") or self.commit


class FileEdit(NamedTuple):
    """A tracked file that has been changed. If it is changed again, that is another edit."""

    path: str
    ctime: int | None  # None if it was removed


@dataclass
class Worktree:
    """A working tree with its submodules. One that is newer than the bisection has no `original` and no `backup`."""

    folder: Path
    original: OriginalHead | None = None
    backup: WorktreeBackup | None = None
    alternate: Path | None = None  # for a temporary submodule, the repository whose objects it borrows
    submodules: dict[str, "Worktree"] = field(default_factory=dict)  # by path
    visited: list[str] = field(default_factory=list)  # HEAD should be at the last of these commits
    changing: set[str] = field(default_factory=set)  # the paths that differ among the commits to be tried
    user_edits: dict[str, str | None] = field(default_factory=dict)  # their content; every commit is tried with them
    # By a checkout or the build command. The next checkout undoes them.
    our_edits: set[FileEdit] = field(default_factory=set)

    @property
    def git(self) -> Git:
        # The ceiling keeps git from taking the parent for a submodule that has lost its `.git`.
        return Git(self.folder, GIT_CEILING_DIRECTORIES=str(self.folder.parent))

    @classmethod
    def as_found(cls, folder: Path) -> "Worktree":
        """Returns a working tree whose present state is the one to restore."""
        git = cls(folder).git
        if not (commit := git.resolve("HEAD")):
            raise UsageError(f"{folder} has no commit checked out")
        return cls(folder, OriginalHead(commit, git.branch(), git.flags()), WorktreeBackup(git, commit))

    def walk(self) -> Iterator["Worktree"]:
        """Yields this working tree and its submodules at any depth, parents first."""
        if is_worktree(self.folder):
            yield self
            for submodule in self.submodules.values():
                yield from submodule.walk()

    def check_clean(self, may_have_edits: bool = False) -> None:
        """Raises UsageError if git is in the middle of something, or if `git status` shows changes."""
        if unfinished := self.git.unfinished_operation():
            raise UsageError(unfinished)
        if not may_have_edits and (edited := self.git.visible_edits() - self.user_edits.keys()):
            raise UsageError(
                f"{self.folder} has changes that are not committed, in {listing(sorted(edited))}; "
                "commit or stash them first"
            )

    def plan(self, commits: list[str], say: Callable[[str], None]) -> None:
        """Finds the submodules, the user's edits, and the paths that these commits change. It writes no file.

        Raises UsageError if one of the commits would overwrite a file of the user's.
        """
        diff = self.git.diff(commits)
        self.changing |= diff.files
        if not self.visited:
            edited = self.git.visible_edits() | self.git.hidden_edits()
            self.user_edits = {path: content_of(self.folder / path) for path in edited}
        lost = [f"{path} (untracked or ignored)" for path in sorted(self.untracked_in_the_way(diff))]
        lost += [f"{path} (edited, though git may hide that)" for path in sorted(self.user_edits.keys() & diff.files)]
        if lost:
            raise UsageError(
                f"another commit would overwrite {listing(lost)} in {self.folder}; save it elsewhere first"
            )
        if self.user_edits:
            say(f"your edits to {listing(sorted(self.user_edits))} in {self.folder} stay in place for every commit")
        at_head: dict[str, set[str | None]] = {path: {commit} for path, commit in self.git.gitlinks("HEAD").items()}
        for path, wanted in (at_head | diff.gitlinks).items():
            if not is_worktree(self.folder / path):
                continue
            if not (submodule := self.submodules.get(path)):
                submodule = self.submodules[path] = Worktree.as_found(self.folder / path)
                submodule.check_clean(may_have_edits=wanted == {submodule.git.resolve("HEAD")})
            existing = submodule.git.existing(commit or submodule.git.empty_commit() for commit in wanted)
            if len(existing) < len(wanted):  # until it is fetched, any of its files may change
                self.changing.add(path)
            submodule.plan(existing, say)

    def back_up(self) -> None:
        """Copies the files that will change and those that the user has edited, here and in the submodules."""
        for each in self.walk():
            if each.backup:
                each.backup.add((each.changing | each.user_edits.keys()) - {edit.path for edit in each.our_edits})

    def edits(self) -> set[FileEdit]:
        """Returns the edits since the bisection began: what differs from HEAD, or from what the user had made of it."""
        paths = (self.git.visible_edits() | self.git.hidden_edits()) - self.user_edits.keys()
        paths |= {path for path, content in self.user_edits.items() if content_of(self.folder / path) != content}
        return {FileEdit(path, _ctime(self.folder / path)) for path in paths}

    def untracked_in_the_way(self, diff: TreeDiff) -> set[str]:
        """Returns the untracked or ignored files that a checkout with these differences would overwrite or remove."""
        top = self.folder
        files = diff.files | {path for path in diff.gitlinks if not is_worktree(top / path)}
        found = {path for path in folders_of(*files) if os.path.lexists(top / path) and not _is_folder(top / path)}
        for path in files:
            if not found & folders_of(path):  # else it would be seen through a link
                found.update(str(file.relative_to(top)) for file in _files_at(top / path))
        tracked = self.git.tracked()
        # A submodule is emptied before another commit's files take its place, so its tracked files are safe too.
        for path in folders_of(*found - tracked) & tracked:
            if is_worktree(top / path):
                tracked.update(f"{path}/{each}" for each in Git(top / path).tracked())
        return found - tracked

    def restore_command(self) -> str | None:
        """Returns the shell command that leads back to the original HEAD; None if it is there, or on any branch."""
        original = self.original
        if not original or self.git.branch() or (not original.branch and self.git.resolve("HEAD") == original.commit):
            return None
        detach = [] if original.branch else ["--detach"]
        return shlex.join(["git", "-C", str(self.folder), "switch", *detach, original.name])


def is_worktree(folder: Path) -> bool:
    """Says whether a folder is the top of a working tree, as an initialised submodule is. A link to one is not."""
    return (folder / ".git").exists() and folder.resolve() == folder


def _ctime(file: Path) -> int | None:
    return file.lstat().st_ctime_ns if os.path.lexists(file) else None


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files_at(path: Path) -> Iterator[Path]:
    if _is_folder(path) and path.name != ".git":
        for entry in path.iterdir():
            yield from _files_at(entry)
    elif os.path.lexists(path):
        yield path
