"""Bisects the commits of an engine's repository: checks each one out, runs the build command, and tries the case."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness.bisection.checkout import MissingCommit
from harness.bisection.git import BUILD_COMMAND_ACTION, environment
from harness.bisection.repository import Repository
from harness.bisection.search import CommitSearch
from harness.bisection.trials import BisectResult, NothingToFind, Trials, Verdict
from harness.bisection.worktree import Worktree
from harness.cases.case import Case
from harness.engines.targets import Target
from harness.errors import HarnessError, UsageError, listing
from harness.models.formats import open_model
from harness.support.signals import signals_deferred

_LOG_LINES = 3
_SECONDS_TO_STOP = 3


class CommitBisection:
    """Bisects a repository, with the user's command that compiles a commit in `folder`."""

    def __init__(self, repository: Repository, trials: Trials, folder: Path, build_command: str | None) -> None:
        self._repository, self._trials = repository, trials
        self._folder, self._build_command = folder, build_command
        self._commands: dict[str, str] = {}  # for each commit that was tried, the shell command that gets it back

    def run(self, target: Target, good: str, bad: str) -> tuple[BisectResult, str]:
        """Finds the change. Also returns the shell command that checks out and compiles the first bad commit."""
        trials, git = self._trials, self._repository.git
        good, bad = self._resolve(good), self._resolve(bad)
        if good == bad:
            raise UsageError("--good and --bad are the same commit")

        def judge(commit: str) -> Verdict:
            failure = self._prepare(commit)
            return trials.pass_over(commit, failure) if failure else trials.judge(commit, target)

        search = CommitSearch(git, good, bad, judge)
        check_case_is_unchanged(trials.case, git.folder, self._repository.plan(search.commits))
        for end, check in ((good, trials.check_good), (bad, trials.check_bad)):
            if failure := self._prepare(end):
                raise NothingToFind(f"the end {trials.label(end)} cannot be built: {failure}")
            check(end, target)
        result = search.run()
        return result, self._commands[str(result.first_bad)]

    def _resolve(self, name: str) -> str:
        if commit := self._repository.git.resolve(name):
            return commit
        raise UsageError(f"{self._folder} has no commit {name!r}")

    def _prepare(self, commit: str) -> str | None:
        """Checks out and compiles a commit. Returns why that failed, if it did."""
        try:
            self._repository.check_out(commit)
        except MissingCommit as error:
            return str(error)
        self._commands[commit] = self._shell_command(commit)
        if not self._build_command:
            return None
        if not self._folder.is_dir():
            return f"it has no folder {self._folder}"
        self._trials.say(f"building {self._trials.label(commit)}")
        try:
            failure = _run_build_command(self._build_command, self._folder)
        finally:
            self._repository.accept_edits()
        self._repository.check_heads(allow_patches=True)
        return failure

    def _shell_command(self, commit: str) -> str:
        """Returns the command that leads from the original state to the present one, and compiles that."""

        def git(tree: Worktree, *arguments: str) -> str:
            place = os.path.relpath(tree.folder, self._folder.resolve())
            return shlex.join(["git", *([] if place == "." else ["-C", place]), *arguments])

        before, after = [f"cd {shlex.quote(os.path.abspath(self._folder))}"], []  # noqa: PTH100
        for tree in self._repository.top.walk():
            # Naming those in use lets `--init` find one that has moved, and leaves the others alone.
            if in_use := sorted(tree.submodules.keys() & tree.git.gitlinks("HEAD").keys()):
                after.append(git(tree, "submodule", "update", "--init", "--checkout", "--", *in_use))
            for path, submodule in tree.submodules.items():
                if path not in in_use and tree.git("ls-files", "--", path):  # plain files take its place
                    emptied = (each for each in submodule.walk() if each.original)
                    before += [git(each, "checkout", "--detach", each.git.empty_commit()) for each in emptied]
        if self._build_command:
            after.append(shlex.join(["sh", "-c", self._build_command]))
        steps = [*before, f"git checkout --no-overwrite-ignore {commit}", *after]
        return f"({' && '.join(steps)})"


def _run_build_command(command: str, folder: Path) -> str | None:
    with tempfile.TemporaryFile() as log, contextlib.ExitStack() as on_interrupt:
        with signals_deferred():
            shell = subprocess.Popen(
                ["sh", "-c", command],
                cwd=folder,
                env=environment(BUILD_COMMAND_ACTION),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            on_interrupt.callback(_terminate_group, shell)
        status = shell.wait()
        on_interrupt.pop_all()
        log.seek(0)
        last_lines = log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
    return f"the build ended with status {status}: {' '.join(last_lines)}" if status else None


def _terminate_group(shell: subprocess.Popen[bytes]) -> None:
    """Ends a process group. SIGTERM comes first, so that git and make can remove locks and half-written files."""
    deadline = time.monotonic() + _SECONDS_TO_STOP
    with signals_deferred(), contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.02)
            shell.poll()  # until it is reaped, the shell counts as a member of its group
            os.killpg(shell.pid, 0)  # raises once the last member has ended
        os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()


def check_case_is_unchanged(case: Case, repository: Path, changing: set[Path]) -> None:
    """Raises UsageError if a path that changes in the repository is the case's, or would be added to its folders."""
    named = {*_model_files(case), *case.configs, *_walk(case.folder, repository, set())}
    places = {place for path in named for place in _symlink_chain(path.absolute(), set())}
    parents = {folder for place in places for folder in place.parents}  # a whole submodule may change
    inside = {place for place in places if place.is_relative_to(repository)}
    if changed := sorted(path for path in changing if path in parents or inside.intersection([path, *path.parents])):
        raise UsageError(
            f"the case would change from commit to commit, in {listing(map(str, changed))}; "
            "copy the case and its model out of the repository, and bisect the copy"
        )


def _model_files(case: Case) -> Iterator[Path]:
    for model in filter(None, (case.model, case.reference.model if case.reference else None)):
        yield from filter(None, (model.path, model.weights))
        # Only the model knows its further files. They lie beside it, so those in the case folder are seen anyway.
        if not (model.format.is_code or model.path.resolve().is_relative_to(case.folder.resolve())):
            with contextlib.suppress(HarnessError):  # the first trial will say what is wrong with it
                yield from (model.path.parent / name for name in open_model(model).data_files)


def _walk(path: Path, repository: Path, seen: set[str]) -> Iterator[Path]:
    """Yields a path and all below it, through links. A repository that was cloned into the case is no part of it."""
    yield path
    if path.is_dir() and (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if os.path.realpath(entry) != str(repository):
                    yield from _walk(entry, repository, seen)


def _symlink_chain(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yields where a path really leads, and each link on the way there."""
    yield Path(os.path.realpath(path))
    for step in (path, *path.parents):
        if step.is_symlink() and (link := Path(os.path.realpath(step.parent), step.name)) not in seen:
            seen.add(link)
            yield link
            # A link to a folder is only a way to the file, so the rest of the path follows it.
            yield from _symlink_chain(link.parent / link.readlink() / path.relative_to(step), seen)
