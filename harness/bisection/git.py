"""Git's commands on one working tree. Nothing here knows the state of a bisection."""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from harness.errors import HarnessError
from harness.support.files import replacing
from harness.support.signals import signals_deferred

# In the reflog, these tell our moves of HEAD from the user's. `git checkout -` then passes over ours.
_CHECKOUT_ACTION, BUILD_COMMAND_ACTION = "model-harness", "model-harness build"
# A hook or a CI job may have set these, for another repository.
_PLACES = ("DIR", "WORK_TREE", "COMMON_DIR", "INDEX_FILE", "OBJECT_DIRECTORY", "NAMESPACE", "PREFIX")
_IGNORED_VARIABLES = {f"GIT_{name}" for name in (*_PLACES, "GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS")}
_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "submodule.recurse=false")
_GITLINK_MODE = "160000"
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


class GitFailed(HarnessError):
    """A git command failed. The text has git's own words."""


class TreeDiff(NamedTuple):
    """What differs among some commits: files, and the commits of each submodule, with None where it is absent."""

    files: set[str]
    gitlinks: dict[str, set[str | None]]


def environment(reflog_action: str) -> dict[str, str]:
    """Returns this process's variables, without those that would lead git to another repository."""
    variables = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    return variables | {"GIT_REFLOG_ACTION": reflog_action}


class Git:
    """Runs git in a folder, without hooks, and with these options and variables added."""

    def __init__(self, folder: Path, *options: str, **variables: str) -> None:
        self.folder, self._options, self._variables = folder, options, variables

    def __call__(self, *arguments: str, stdin: str = "", check: bool = True) -> str:
        """Runs a command and returns its output. No signal stops git half-way, unless it only fetches."""
        can_stop = arguments[0] == "fetch"
        # A pipe for its warnings would end git if this process were killed.
        with nullcontext() if can_stop else signals_deferred(), tempfile.TemporaryFile() as errors:
            done = subprocess.run(
                ["git", "-C", self.folder, *_SETTINGS, *self._options, *arguments],
                input=os.fsencode(stdin),
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment(_CHECKOUT_ACTION) | _VARIABLES | self._variables,
                start_new_session=True,
            )
            if check and done.returncode:
                errors.seek(0)
                words = " ".join(os.fsdecode(errors.read()).split())
                raise GitFailed(f"git {arguments[0]} failed in {self.folder}: {words[:500]}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def records(self, command: str, *arguments: str, stdin: str = "") -> list[str]:
        """Runs a command with `-z`, which leaves file names unquoted, and splits its output."""
        return self(command, "-z", *arguments, stdin=stdin).split("\0")[:-1]

    def on_paths(self, *arguments: str, paths: Iterable[str]) -> None:
        """Runs a command that reads a list of files from its input, unless the list is empty."""
        if stdin := "".join(f"{path}\0" for path in paths):
            self(*arguments, stdin=stdin)

    def git_dir(self) -> Path:
        """Returns the folder in which git keeps this working tree's HEAD and index."""
        return Path(self("rev-parse", "--absolute-git-dir"))

    def unfinished_operation(self) -> str | None:
        """Says what git is in the middle of, if anything."""
        git_dir = self.git_dir()
        found = [operation for name, operation in _UNFINISHED.items() if (git_dir / name).exists()]
        return f"{self.folder} is in the middle of {found[0]}" if found else None

    def resolve(self, name: str) -> str:
        """Returns the full hash of a commit, or an empty string if there is no such commit."""
        found = self("rev-parse", "--verify", "--quiet", "--end-of-options", name, check=False)
        if not found.isalnum():  # nothing, or `^name`
            return ""
        # Apart, since a name such as `:/text` would take the suffix for its own.
        return self("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}", check=False)

    def branch(self) -> str:
        """Returns the current branch with `refs/heads/`, or an empty string for a detached HEAD."""
        return self("symbolic-ref", "--quiet", "HEAD", check=False)

    def existing(self, commits: Iterable[str]) -> list[str]:
        """Returns those of the commits that this repository has."""
        lines = self("cat-file", "--batch-check", stdin="".join(f"{commit}\n" for commit in commits)).splitlines()
        return [line.split()[0] for line in lines if line.split()[1] == "commit"]

    def subject(self, commit: str) -> str:
        """Returns the first line of a commit's message."""
        text = self("rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%s", commit, "--").partition("\n")[2]
        return os.fsencode(text).decode(errors="replace")

    def gitlinks(self, commit: str) -> dict[str, str]:
        """Returns the commit that is recorded for each submodule, by its path."""
        entries = (entry.split("\t", 1) for entry in self.records("ls-tree", "-r", commit))
        return {path: fields.split()[2] for fields, path in entries if fields.startswith(_GITLINK_MODE)}

    def empty_commit(self) -> str:
        """Makes a commit without files, which no ref points to. It has the same hash each time."""
        nobody = "model-harness <> 0 +0000"
        text = f"tree {self('mktree')}\nauthor {nobody}\ncommitter {nobody}\n\nThis submodule is absent here\n"
        return self("hash-object", "-t", "commit", "-w", "--stdin", stdin=text)

    def diff(self, commits: Iterable[str]) -> TreeDiff:
        """Returns what differs between HEAD and any of these commits."""
        pairs = itertools.pairwise([self.resolve("HEAD"), *commits])
        options = ("--stdin", "-r", "--raw", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
        records = self.records("diff-tree", *options, stdin="".join(f"{new} {old}\n" for old, new in pairs))
        diff = TreeDiff(set(), {})
        for record, path in zip(records[::2], records[1::2], strict=True):
            old_mode, new_mode, old, new, _ = record[1:].split()
            for mode, content in ((old_mode, old), (new_mode, new)):
                if _GITLINK_MODE in (old_mode, new_mode):
                    diff.gitlinks.setdefault(path, set()).add(content if mode == _GITLINK_MODE else None)
                if int(mode) and mode != _GITLINK_MODE:
                    diff.files.add(path)
        return diff

    def has_user_moved_head(self, since: str | None = None) -> bool:
        """Says whether anyone but the build command has moved HEAD since our last checkout, or since that commit."""
        reflog = self("log", "--walk-reflogs", "--max-count=1000", "--format=%H %gs", "HEAD", "--", check=False)
        for line in reflog.splitlines():
            commit, _, action = line.partition(" ")
            if action == _CHECKOUT_ACTION or commit == since:  # a checkout that stays in place is not logged
                return False
            # `git stash` logs a reset that moves nothing.
            if action not in ("", "reset: moving to HEAD") and not action.startswith(BUILD_COMMAND_ACTION):
                return True
        return False

    def tracked(self) -> set[str]:
        """Returns the paths in the index."""
        return set(self.records("ls-files"))

    def visible_edits(self) -> set[str]:
        """Returns the tracked files that differ from HEAD, as far as `git status` looks."""
        status = self.records("status", "--porcelain", "-uno", "--no-renames", "--ignore-submodules=all")
        staged = self.records("diff-index", "--cached", "--name-only", "--ignore-submodules=none", "HEAD", "--")
        return {line[3:] for line in status} | set(staged)

    def hidden_edits(self) -> set[str]:
        """Returns the edited files that assume-unchanged and skip-worktree hide from `git status`."""
        flagged = self.flagged()
        if self("config", "--type=bool", "core.sparseCheckout", check=False) == "true":
            flagged = {path for path in flagged if os.path.lexists(self.folder / path)}
        if not flagged:
            return set()
        with self.with_empty_index() as git:
            git._reread(self._index_entries(flagged))
            return set(git.records("diff-files", "--name-only", "--ignore-submodules=all"))

    def flags(self) -> dict[str, list[str]]:
        """Returns the files under assume-unchanged and under skip-worktree, by the option that sets the flag."""
        entries = self.records("ls-files", "-v")
        tags = {"--assume-unchanged": "hs", "--skip-worktree": "sS"}
        return {option: [entry[2:] for entry in entries if entry[0] in letters] for option, letters in tags.items()}

    def flagged(self) -> set[str]:
        """Returns the files under either flag, which git never looks at again by itself."""
        return {path for paths in self.flags().values() for path in paths}

    def restore_flags(self, flags: dict[str, list[str]]) -> None:
        """Sets these flags again on the tracked files that have lost them."""
        tracked, current = self.tracked(), self.flags()
        for option, paths in flags.items():
            lost = tracked.intersection(paths).difference(current[option])
            self.on_paths("update-index", option, "-z", "--stdin", paths=lost)

    def refresh(self, paths: set[str]) -> None:
        """Has git read these files again. Otherwise a new size, or a new ctime under a flag, counts as an edit."""
        if not paths:
            return
        index = self.git_dir() / "index"
        with replacing(index) as draft:  # so that no kill finds the flags missing
            git = Git(self.folder, GIT_INDEX_FILE=str(shutil.copy2(index, draft)))
            git._reread(self._index_entries(paths))
            git.restore_flags(self.flags())

    @contextmanager
    def with_empty_index(self) -> Iterator["Git"]:
        """Yields git on the same files, with a temporary index that hides none of them."""
        plain = ("-c", "core.ignoreStat=false", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        with tempfile.TemporaryDirectory() as scratch:
            yield Git(self.folder, *plain, GIT_INDEX_FILE=f"{scratch}/index")

    def _index_entries(self, paths: set[str]) -> list[str]:
        return [entry for entry in self.records("ls-files", "--stage") if entry.partition("\t")[2] in paths]

    def _reread(self, entries: list[str]) -> None:
        """Writes these entries without their flags and timestamps, and compares them with the files."""
        self.on_paths("update-index", "-z", "--index-info", paths=entries)
        self("update-index", "-q", "--refresh", check=False)
