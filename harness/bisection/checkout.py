"""One working tree, that of the repository or of a submodule: where it was found, and what is in it now."""

import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.bisection.git import BUILD_ACTION, CHECKOUT_ACTION, Git
from harness.bisection.originals import Originals, content_of
from harness.errors import UsageError, listing
from harness.support.files import replacing

SUBMODULE = "160000"
_UNFINISHED = {
    "BISECT_START": "a bisection; end it with `git bisect reset`",
    "MERGE_HEAD": "a merge; finish or abort it first",
    "rebase-merge": "a rebase; finish or abort it first",
    "rebase-apply": "a rebase or `git am`; finish or abort it first",
    "CHERRY_PICK_HEAD": "a cherry-pick; finish or abort it first",
    "REVERT_HEAD": "a revert; finish or abort it first",
    "sequencer": "a cherry-pick or a revert; finish or abort it first",
    "index.lock": "another git command; if none is running, remove its index.lock",
}


@dataclass
class Home:
    """Where a working tree was found."""

    commit: str
    branch: str  # with `refs/heads/`; empty for a detached HEAD
    flags: dict[str, list[str]]  # by option of `git update-index`; a checkout drops them from the files that it writes

    @property
    def name(self) -> str:
        return self.branch.removeprefix("refs/heads/") or self.commit


class Edit(NamedTuple):
    """A tracked file that has been changed. If it is changed again, that is another edit."""

    path: str
    ctime: int | None  # None if it was removed


@dataclass
class Checkout:
    """A working tree, and those of its submodules by their paths. It has no home if it is newer than the bisection."""

    folder: Path
    home: Home | None = None
    lender: Path | None = None  # for a temporary one, the repository whose commits it uses
    originals: Originals | None = None
    visited: list[str] = field(default_factory=list)  # HEAD should be at the last of these commits
    children: dict[str, "Checkout"] = field(default_factory=dict)
    touched: set[str] = field(default_factory=set)  # the paths that differ among the commits to be tried
    carried: dict[str, str | None] = field(default_factory=dict)  # the content of the user's edits that stay in place
    own_edits: set[Edit] = field(default_factory=set)  # those made by the bisection, which the next checkout undoes

    @property
    def git(self) -> Git:
        # The ceiling keeps git from taking the parent for a submodule that has lost its `.git`.
        return Git(self.folder, GIT_CEILING_DIRECTORIES=str(self.folder.parent))

    @classmethod
    def found_at(cls, folder: Path) -> "Checkout":
        """A working tree that is at home as it is now."""
        checkout = cls(folder)
        if not (commit := checkout.git.commit("HEAD")):
            raise UsageError(f"{folder} has no commit checked out")
        checkout.home = Home(commit, checkout.branch(), checkout._flags())
        checkout.originals = Originals(checkout.git, commit)
        return checkout

    def walk(self) -> Iterator["Checkout"]:
        """This one and all below it, parents first."""
        if is_checked_out(self.folder):
            yield self
            for child in self.children.values():
                yield from child.walk()

    def branch(self) -> str:
        return self.git("symbolic-ref", "--quiet", "HEAD", check=False)

    def was_moved_by_the_user(self, start: str | None = None) -> bool:
        """Whether anyone but a build has moved HEAD since the bisection last did, or since it was at `start`."""
        reflog = self.git("log", "--walk-reflogs", "--max-count=1000", "--format=%H %gs", "HEAD", "--", check=False)
        for commit, _, action in (line.partition(" ") for line in reflog.splitlines()):
            if action == CHECKOUT_ACTION or commit == start:  # a checkout that stays in place is not logged
                return False
            # `git stash` logs a reset that moves nothing.
            if action not in ("", "reset: moving to HEAD") and not action.startswith(BUILD_ACTION):
                return True
        return False

    def unfinished(self) -> str | None:
        """Says what git is in the middle of, if anything."""
        own_folder = self.git.own_folder()
        found = (what for name, what in _UNFINISHED.items() if (own_folder / name).exists())
        return next((f"{self.folder} is in the middle of {what}" for what in found), None)

    def check_idle(self, may_have_edits: bool = False) -> None:
        """Raises UsageError if git is in the middle of something, or if `git status` shows changes."""
        if unfinished := self.unfinished():
            raise UsageError(unfinished)
        if not may_have_edits and (edited := self.visible_edits() - self.carried.keys()):
            raise UsageError(
                f"{self.folder} has changes that are not committed, in {listing(sorted(edited))}; "
                "commit or stash them first"
            )

    def keep_originals(self) -> None:
        """Copies the files that are touched or carried, here and in the submodules."""
        for each in self.walk():
            if each.originals:
                each.originals.keep((each.touched | each.carried.keys()) - {edit.path for edit in each.own_edits})

    def edits(self) -> set[Edit]:
        """The tracked files that differ from HEAD, and the carried ones that differ from what the user left."""
        paths = (self.visible_edits() | self.hidden_edits()) - self.carried.keys()
        paths |= {path for path, content in self.carried.items() if content_of(self.folder / path) != content}
        files = {path: self.folder / path for path in paths}
        return {Edit(path, file.lstat().st_ctime_ns if os.path.lexists(file) else None) for path, file in files.items()}

    def visible_edits(self) -> set[str]:
        """The tracked files that differ from HEAD, as far as git looks."""
        status = self.git.records("status", "--porcelain", "-uno", "--no-renames", "--ignore-submodules=all")
        staged = self.git.records("diff-index", "--cached", "--name-only", "--ignore-submodules=none", "HEAD", "--")
        return {line[3:] for line in status} | set(staged)

    def hidden_edits(self) -> set[str]:
        """The edits that assume-unchanged and skip-worktree hide from git."""
        is_sparse = self.git("config", "--type=bool", "core.sparseCheckout", check=False) == "true"
        entries = [
            entry[2:]
            for entry in self.git.records("ls-files", "-v", "--stage")
            if entry[0] in "hsS" and (not is_sparse or os.path.lexists(self.folder / entry.partition("\t")[2]))
        ]
        if not entries:
            return set()
        with self.git.with_empty_index() as git:  # an index of those files alone, without their flags
            git.on_paths("update-index", "-z", "--index-info", paths=entries)
            git("update-index", "-q", "--refresh", check=False)
            return set(git.records("diff-files", "--name-only", "--ignore-submodules=all"))

    def submodules(self, commit: str) -> dict[str, str]:
        """The commit of each, by its path."""
        entries = (entry.split("\t", 1) for entry in self.git.records("ls-tree", "-r", commit))
        return {path: facts.split()[2] for facts, path in entries if facts.startswith(SUBMODULE)}

    def empty_commit(self) -> str:
        """A commit without files, which no ref points to. It has the same hash each time."""
        nobody = "model-harness <> 0 +0000"
        text = f"tree {self.git('mktree')}\nauthor {nobody}\ncommitter {nobody}\n\nThis submodule is absent here\n"
        return self.git("hash-object", "-t", "commit", "-w", "--stdin", given=text)

    def unstage(self, paths: Iterable[str]) -> None:
        self.git.on_paths("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", paths=paths)

    def refresh(self, paths: set[str]) -> None:
        """Has git read these files again. Otherwise a new size, or a new ctime under a flag, counts as an edit."""
        if not paths:
            return
        flags, entries = self._flags(), self.git.records("ls-files", "--stage")
        entries = [entry for entry in entries if entry.partition("\t")[2] in paths]
        with replacing(index := self.git.own_folder() / "index") as draft:  # so that no kill finds the flags missing
            git = Git(self.folder, GIT_INDEX_FILE=str(shutil.copy2(index, draft)))
            git.on_paths("update-index", "-z", "--index-info", paths=entries)
            git("update-index", "-q", "--refresh", check=False)
            for option, flagged in flags.items():
                git.on_paths("update-index", option, "-z", "--stdin", paths=paths.intersection(flagged))

    def flagged_files(self) -> set[str]:
        """Those under assume-unchanged or skip-worktree, which git never looks at again by itself."""
        return {path for paths in self._flags().values() for path in paths if os.path.lexists(self.folder / path)}

    def write_missing(self, paths: set[str]) -> None:
        """Writes those of these files that are tracked and not there."""
        if missing := {path for path in paths if not os.path.lexists(self.folder / path)}:
            options = ("--ignore-skip-worktree-bits", "--pathspec-from-file=-", "--pathspec-file-nul")
            self.git.on_paths("restore", *options, paths=missing.intersection(self.git.records("ls-files")))

    def switch(self, commit: str) -> None:
        """Git itself refuses if this would overwrite a file of the user's."""
        self.git("checkout", "--quiet", "--detach", "--no-overwrite-ignore", commit, "--")

    def settle(self) -> None:
        """Once the files are those of home, restores its branch and its flags."""
        assert self.home
        if self.home.branch and self.git.commit(self.home.branch):
            self.git("symbolic-ref", "HEAD", self.home.branch)
        tracked, present = set(self.git.records("ls-files")), self._flags()
        for option, paths in self.home.flags.items():
            self.git.on_paths("update-index", option, "-z", "--stdin", paths=tracked & {*paths} - {*present[option]})

    def way_home(self) -> str | None:
        """The shell command that leads there, unless it is there."""
        if not self.home or self.branch() or (not self.home.branch and self.git.commit("HEAD") == self.home.commit):
            return None
        detach = [] if self.home.branch else ["--detach"]
        return shlex.join(["git", "-C", str(self.folder), "switch", *detach, self.home.name])

    def _flags(self) -> dict[str, list[str]]:
        entries = self.git.records("ls-files", "-v")
        tags = {"--assume-unchanged": "hs", "--skip-worktree": "sS"}
        return {option: [entry[2:] for entry in entries if entry[0] in letters] for option, letters in tags.items()}


def is_checked_out(submodule: Path) -> bool:
    return (submodule / ".git").exists() and submodule.resolve() == submodule
