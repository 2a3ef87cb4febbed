"""One working tree, that of the repository or of a submodule: what is in it, and what a checkout would overwrite."""

import itertools
import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harness.bisection.git import Git
from harness.errors import UsageError, listing

_SUBMODULE = "160000"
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


@dataclass
class Changes:
    """What differs among some commits: files, and the commits of each submodule, with None where it is absent."""

    files: set[str] = field(default_factory=set)
    submodules: dict[str, set[str | None]] = field(default_factory=dict)


@dataclass
class Checkout:
    """A working tree, and those of its submodules by their paths. It has no home if it is newer than the bisection."""

    folder: Path
    home: Home | None = None
    lender: Path | None = None  # for a temporary one, the repository whose commits it uses
    visited: list[str] = field(default_factory=list)
    children: dict[str, "Checkout"] = field(default_factory=dict)
    carried: set[str] = field(default_factory=set)  # hidden edits that no commit touches
    built: dict[str, int | None] = field(default_factory=dict)  # the result of `all_edits` after the last build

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
        return checkout

    def walk(self) -> Iterator["Checkout"]:
        """This one and all below it, parents first."""
        if is_checked_out(self.folder):
            yield self
            for child in self.children.values():
                yield from child.walk()

    def branch(self) -> str:
        return self.git("symbolic-ref", "--quiet", "HEAD", check=False)

    def check_idle(self) -> None:
        """Raises UsageError if git is in the middle of something, or if `git status` shows changes."""
        own_folder = self.git.own_folder()
        for name, what in _UNFINISHED.items():
            if (own_folder / name).exists():
                raise UsageError(f"{self.folder} is in the middle of {what}")
        if edited := self._edits():
            raise UsageError(
                f"{self.folder} has changes that are not committed, in {listing(sorted(edited))}; "
                "commit or stash them first"
            )

    def all_edits(self) -> dict[str, int | None]:
        """The edited files, other than those carried along, and when each last changed."""
        paths = {path: self.folder / path for path in (self._edits() | self.hidden_edits()) - self.carried}
        return {path: file.lstat().st_ctime_ns if os.path.lexists(file) else None for path, file in paths.items()}

    def _edits(self) -> set[str]:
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
        with tempfile.TemporaryDirectory() as scratch:  # an index of those files alone, without their flags
            git = Git(self.folder, GIT_INDEX_FILE=f"{scratch}/index")
            plain = ("-c", "core.ignoreStat=false", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
            git.on_paths(*plain, "update-index", "-z", "--index-info", paths=entries)
            git(*plain, "update-index", "-q", "--refresh", check=False)
            return set(git.records("diff-files", "--name-only", "--ignore-submodules=all"))

    def changes(self, commits: Iterable[str]) -> Changes:
        """What differs between HEAD and any of these commits."""
        pairs = itertools.pairwise([self.git.commit("HEAD"), *commits])
        options = ("--stdin", "-r", "--raw", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
        records = self.git.records("diff-tree", *options, given="".join(f"{new} {old}\n" for old, new in pairs))
        changes = Changes()
        for record, path in zip(records[::2], records[1::2], strict=True):
            old_mode, new_mode, old, new, _ = record[1:].split()
            for mode, content in ((old_mode, old), (new_mode, new)):
                if _SUBMODULE in (old_mode, new_mode):
                    changes.submodules.setdefault(path, set()).add(content if mode == _SUBMODULE else None)
                if int(mode) and mode != _SUBMODULE:
                    changes.files.add(path)
        return changes

    def in_the_way(self, changes: Changes) -> set[str]:
        """The untracked or ignored files that these changes would overwrite or remove."""
        files = changes.files | {path for path in changes.submodules if not is_checked_out(self.folder / path)}
        parents = {str(parent) for path in files for parent in PurePosixPath(path).parents}
        found = {path for path in parents if os.path.lexists(self.folder / path) and not self._is_folder(path)}
        for path in files:
            if not found.intersection(map(str, PurePosixPath(path).parents)):  # else it would be seen through a link
                found.update(self._files_at(path))
        tracked = set(self.git.records("ls-files"))
        # A submodule is emptied before another commit's files take its place, so its tracked files are safe too.
        for path in {str(parent) for each in found - tracked for parent in PurePosixPath(each).parents} & tracked:
            if is_checked_out(self.folder / path):
                tracked.update(f"{path}/{each}" for each in Git(self.folder / path).records("ls-files"))
        return found - tracked

    def submodules(self, commit: str) -> dict[str, str]:
        """The commit of each, by its path."""
        entries = (entry.split("\t", 1) for entry in self.git.records("ls-tree", "-r", commit))
        return {path: facts.split()[2] for facts, path in entries if facts.startswith(_SUBMODULE)}

    def empty_commit(self) -> str:
        """A commit without files, which no ref points to. It has the same hash each time."""
        nobody = "model-harness <> 0 +0000"
        text = f"tree {self.git('mktree')}\nauthor {nobody}\ncommitter {nobody}\n\nThis submodule is absent here\n"
        return self.git("hash-object", "-t", "commit", "-w", "--stdin", given=text)

    def unstage(self, paths: Iterable[str]) -> None:
        self.git.on_paths("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", paths=paths)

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
        tracked, flags = set(self.git.records("ls-files")), self._flags()
        for option, paths in self.home.flags.items():
            self.git.on_paths("update-index", option, "-z", "--stdin", paths=tracked & {*paths} - {*flags[option]})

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

    def _is_folder(self, path: str) -> bool:
        return (self.folder / path).is_dir() and not (self.folder / path).is_symlink()

    def _files_at(self, path: str) -> Iterator[str]:
        if self._is_folder(path) and not path.endswith("/.git"):
            for entry in (self.folder / path).iterdir():
                yield from self._files_at(f"{path}/{entry.name}")
        elif os.path.lexists(self.folder / path):
            yield path


def is_checked_out(submodule: Path) -> bool:
    return (submodule / ".git").exists() and submodule.resolve() == submodule
