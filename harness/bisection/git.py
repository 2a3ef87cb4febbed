"""Calls git on one working tree."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from harness.errors import HarnessError
from harness.support.signals import signals_held

# A hook or a CI job may have set these, for another repository.
_PLACES = ("DIR", "WORK_TREE", "COMMON_DIR", "INDEX_FILE", "OBJECT_DIRECTORY", "NAMESPACE", "PREFIX")
_IGNORED_VARIABLES = {f"GIT_{name}" for name in (*_PLACES, "GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS")}
_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
# In the reflog, these tell our moves of HEAD from the user's. `git checkout -` then passes over ours.
CHECKOUT_ACTION, BUILD_ACTION = "model-harness", "model-harness build"
_VARIABLES["GIT_REFLOG_ACTION"] = CHECKOUT_ACTION
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "submodule.recurse=false")


class GitFailed(HarnessError):
    """The text has git's own words."""


def environment() -> dict[str, str]:
    """This process's variables, without those that would lead git to another repository."""
    return {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}


class Git:
    """Runs git in a folder, without hooks, and with these options and variables added."""

    def __init__(self, folder: Path, *options: str, **variables: str) -> None:
        self.folder, self._options, self._variables = folder, options, variables

    def __call__(self, *arguments: str, given: str = "", check: bool = True) -> str:
        """Returns the output. No signal stops git half-way, unless it only fetches."""
        can_stop = arguments[0] == "fetch"
        # A pipe for its warnings would end git if this process were killed.
        with nullcontext() if can_stop else signals_held(), tempfile.TemporaryFile() as errors:
            done = subprocess.run(
                ["git", "-C", self.folder, *_SETTINGS, *self._options, *arguments],
                input=os.fsencode(given),
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment() | _VARIABLES | self._variables,
                start_new_session=True,
            )
            if check and done.returncode:
                errors.seek(0)
                words = " ".join(os.fsdecode(errors.read()).split())
                raise GitFailed(f"git {arguments[0]} failed in {self.folder}: {words[:500]}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def records(self, command: str, *arguments: str, given: str = "") -> list[str]:
        """The output of a command that takes `-z`, which leaves file names as they are."""
        return self(command, "-z", *arguments, given=given).split("\0")[:-1]

    def on_paths(self, *arguments: str, paths: Iterable[str]) -> None:
        """Runs a command that reads a list of files from its input, unless the list is empty."""
        if given := "".join(f"{path}\0" for path in paths):
            self(*arguments, given=given)

    @contextmanager
    def with_empty_index(self) -> Iterator["Git"]:
        """Git on the same files, with a temporary index that hides none of them."""
        plain = ("-c", "core.ignoreStat=false", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        with tempfile.TemporaryDirectory() as scratch:
            yield Git(self.folder, *plain, GIT_INDEX_FILE=f"{scratch}/index")

    def commit(self, name: str) -> str:
        """The full hash, or an empty string if there is no such commit."""
        found = self("rev-parse", "--verify", "--quiet", "--end-of-options", name, check=False)
        if not found.isalnum():  # nothing, or `^name`
            return ""
        # Apart, since a name such as `:/text` would take the suffix for its own.
        return self("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}", check=False)

    def present(self, commits: Iterable[str]) -> list[str]:
        """Those that this repository has."""
        lines = self("cat-file", "--batch-check", given="".join(f"{commit}\n" for commit in commits)).splitlines()
        return [line.split()[0] for line in lines if line.split()[1] == "commit"]

    def subject(self, commit: str) -> str:
        text = self("rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%s", commit, "--").partition("\n")[2]
        return os.fsencode(text).decode(errors="replace")

    def own_folder(self) -> Path:
        """Where git keeps this working tree's HEAD and index."""
        return Path(self("rev-parse", "--absolute-git-dir"))
