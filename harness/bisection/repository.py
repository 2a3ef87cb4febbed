"""Locks a repository for a bisection, checks that nothing else changes it meanwhile, and restores it.

A journal in the git folder holds the state of each working tree, for the next bisection to restore after a kill.
"""

import contextlib
import json
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from harness.bisection.backup import WorktreeBackup
from harness.bisection.checkout import RecursiveCheckout
from harness.bisection.git import Git, GitFailed
from harness.bisection.worktree import OriginalHead, Worktree, is_worktree
from harness.errors import BadInput, HarnessError, UsageError, listing
from harness.support.files import locked, read_json, write_text
from harness.support.signals import signals_deferred


class Repository:
    """A context manager that restores the repository at its end. One bisection at a time can enter it."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.git = Git(Path(Git(folder)("rev-parse", "--show-toplevel")))
        self._git_dir, self._say = self.git.git_dir(), say
        self._journal = self._git_dir / "model-harness-bisect.json"
        self._said: set[str] = set()
        self._checkout = RecursiveCheckout(self._git_dir / "model-harness-saved", self._write_journal, self._say_once)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self._git_dir, wait=False))
            except BlockingIOError:
                raise UsageError(f"another bisection is running in {self.git.folder}") from None
            if self._journal.exists():
                self._recover()
                self._said.clear()
            self.top = Worktree.as_found(self.git.folder)
            self.top.check_clean()
            self._lock = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            try:
                if self._journal.exists():
                    self._restore()
            except HarnessError as error:
                if not kind:
                    raise
                self._say_once(f"error: {error}")  # the first error goes on

    def plan(self, commits: list[str]) -> set[Path]:
        """Returns the paths that these commits change. Raises UsageError if one would overwrite a user's file."""
        self.top.plan(commits, self._say_once)
        return {tree.folder / path for tree in self.top.walk() for path in tree.changing}

    def check_out(self, commit: str) -> None:
        """Checks out a commit with its submodules. Raises MissingCommit if one of those cannot follow."""
        for tree in self.top.walk():
            if edited := sorted(edit.path for edit in tree.edits() - tree.our_edits):
                raise UsageError(f"stopped, since {listing(edited)} in {tree.folder} changed after the build")
        if not self._journal.exists():
            assert self.top.original
            self._say_once(f"{self.git.folder} is at {self.top.original.name}, and will be put back there")
            self._write_journal()
            self.top.back_up()
        _wait_for_the_next_second()
        self._checkout.check_out(self.top, commit)

    def accept_edits(self) -> None:
        """Takes the present edits for those of the build command, so that the next checkout undoes them."""
        with signals_deferred():
            for tree in self.top.walk():
                tree.our_edits = tree.edits()

    def check_heads(self, allow_patches: bool = False) -> None:
        """Raises UsageError if a HEAD has moved, since the verdict would be another commit's.

        `allow_patches` accepts new commits that the build command has made on top, as `git am` does.
        """
        gitlinks: dict[Path, str] = {}  # a patch may also record another commit of a submodule
        for tree in self.top.walk():
            head = tree.git.resolve("HEAD")
            if not tree.visited or head == (commit := tree.visited[-1]):
                continue
            is_patched = allow_patches and (head == gitlinks.get(tree.folder) or _is_a_patch(tree, head))
            if not is_patched or tree.git.has_user_moved_head(since=commit):
                raise UsageError(f"stopped, since the HEAD of {tree.folder} moved from {commit} to {head} meanwhile")
            self._say_once(f"the build has put {head} on top of {commit} in {tree.folder}")
            tree.visited.append(head)
            self._write_journal()
            gitlinks |= {tree.folder / path: recorded for path, recorded in tree.git.gitlinks(head).items()}

    def _restore(self) -> None:
        assert self.top.original
        folder, name = self.git.folder, self.top.original.name
        with signals_deferred():
            try:
                _wait_for_the_next_second()
                self._checkout.restore(self.top)
            except (HarnessError, OSError) as error:
                raise GitFailed(f"{folder} could not be put back: {error}{self._restore_hint()}") from None
            self._remove_journal()
            self._say_once(f"{folder} is back at {name}; what was built there is from another commit")
            for tree in self.top.walk():
                if unfinished := tree.git.unfinished_operation():
                    self._say_once(f"but since a build, {unfinished}")

    def _recover(self) -> None:
        """Restores what a killed bisection left. A HEAD that the user has moved since stays where it is."""
        try:
            entry = read_json(self._journal, None)
            self.top, original = _from_journal(entry, self.git.folder), OriginalHead(**entry["home"])
        except (BadInput, LookupError, TypeError, AttributeError):
            problem = "a killed bisection left this, and it is damaged; check HEAD, and remove it"
            raise BadInput(problem, self._journal) from None
        self._say_once(f"an earlier bisection found {self.git.folder} at {original.name}, and did not put it back")
        needs_checkout = any(tree.alternate or tree.restore_command() for tree in self.top.walk())
        try:
            for tree in self.top.walk():
                if tree.original:
                    tree.check_clean(may_have_edits=not needs_checkout)
        except UsageError as error:
            raise UsageError(f"{error}{self._restore_hint()}") from None
        if needs_checkout:
            self._restore()
            return
        for tree in self.top.walk():
            self._checkout.restore_files(tree)
        self._remove_journal()

    def _write_journal(self) -> None:
        write_text(self._journal, json.dumps(_to_journal(self.top)))

    def _remove_journal(self) -> None:
        """Removes the backups, and then the journal that names them."""
        for tree in self.top.walk():
            if tree.backup:
                shutil.rmtree(tree.backup.folder, ignore_errors=True)
        self._journal.unlink()

    def _restore_hint(self) -> str:
        commands = " && ".join(filter(None, (tree.restore_command() for tree in self.top.walk())))
        return f"; to go back after that, run: {commands}" if commands else ""

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            with contextlib.suppress(OSError):  # a terminal that has hung up must not stop the restore
                self._say(text)


def _to_journal(tree: Worktree) -> dict[str, Any]:
    backup = tree.backup
    return {
        "home": asdict(tree.original) if tree.original else None,
        "is_temporary": bool(tree.alternate),
        "visited": tree.visited,
        "carried": tree.user_edits,
        "originals": {"commit": backup.commit, "name": backup.name, "modes": backup.modes} if backup else None,
        "children": {path: _to_journal(submodule) for path, submodule in tree.submodules.items()},
    }


def _from_journal(entry: dict[str, Any], folder: Path, gitlink: str | None = None) -> Worktree:
    """Reads a working tree back. If the user has moved its HEAD since, that is now the state to restore.

    `gitlink` is the commit that its parent records for it, if the user has moved the parent.
    """
    original = OriginalHead(**entry["home"]) if entry["home"] else None
    tree = Worktree(folder, original, alternate=folder if entry["is_temporary"] else None, visited=entry["visited"])
    head, gitlinks = tree.git.resolve("HEAD"), {}
    is_as_we_left_it = head in tree.visited and not tree.git.branch() and not tree.git.has_user_moved_head()
    if head and (head == gitlink or not is_as_we_left_it):
        tree = Worktree.as_found(folder)
        if not original or original.commit != head:
            gitlinks = tree.git.gitlinks(head)
    tree.user_edits = entry["carried"]
    tree.backup = WorktreeBackup(tree.git, **entry["originals"]) if entry["originals"] else None
    for path, submodule in entry["children"].items():
        if is_worktree(folder / path):
            tree.submodules[path] = _from_journal(submodule, folder / path, gitlinks.get(path))
    return tree


def _is_a_patch(tree: Worktree, head: str) -> bool:
    """Says whether only new commits lead from the checked-out one to `head`. A branch's later commit is no patch."""
    known = ["--branches", "--tags", "--remotes", *tree.visited, *([tree.original.commit] if tree.original else [])]
    new = tree.git("rev-list", "--first-parent", head, "--not", *known, "--", check=False).split()
    return bool(new) and tree.git.resolve(f"{new[-1]}^") == tree.visited[-1]


def _wait_for_the_next_second() -> None:
    # Python trusts its bytecode if a file has the same size, and was written in the same second.
    time.sleep(1.01 - time.time() % 1)
