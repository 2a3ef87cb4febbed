"""Bisects the commits of an engine's repository: checks each one out, builds it and tries it."""

import contextlib
import functools
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.bisection.git import environment
from harness.bisection.history import Search
from harness.bisection.repository import Repository
from harness.bisection.submodules import MissingCommit
from harness.bisection.trials import Answer, NothingToFind, Trials, Verdict
from harness.engines.targets import Target
from harness.errors import UsageError
from harness.support.signals import signals_held

_BUILD_LOG_LINES = 3
_SECONDS_TO_STOP = 3


class Commits:
    """The commits of a repository, and the command that builds them in `folder`."""

    def __init__(self, repository: Repository, folder: Path, build: str | None, say: Callable[[str], None]) -> None:
        self._repository, self._git = repository, repository.git
        self._folder, self._build, self._say = folder, build, say
        self._updates: dict[str, list[str]] = {}  # by commit, the commands that make its submodules follow

    def bisect(self, trials: Trials, target: Target, good: str, bad: str) -> Answer:
        good, bad = self._commit(good), self._commit(bad)
        if good == bad:
            raise UsageError("--good and --bad are the same commit")
        trials.subject_of = functools.cache(self._git.subject)

        def build_an_end(commit: str) -> None:
            if failure := self._prepare(commit, trials):
                raise NothingToFind(f"the end {trials.label(commit)} cannot be built: {failure}")

        def judge(commit: str) -> Verdict:
            failure = self._prepare(commit, trials)
            return trials.pass_over(commit, failure) if failure else trials.judge(commit, target)

        search = Search(self._git, good, bad, judge)
        self._repository.check(search.commits)
        build_an_end(good)
        trials.check_good(good, target, stays=False)
        build_an_end(bad)
        trials.check_bad(bad, target)
        return search.answer()

    def command_for(self, commit: str) -> str:
        """The shell command that checks out and builds a commit that has been tried."""
        steps = [f"cd {shlex.quote(os.path.abspath(self._folder))}"]  # noqa: PTH100
        steps += [f"git checkout --no-overwrite-ignore {commit}", *self._updates[commit]]
        steps += [shlex.join(["sh", "-c", self._build])] if self._build else []
        return f"({' && '.join(steps)})"

    def _commit(self, name: str) -> str:
        if commit := self._git.commit(name):
            return commit
        raise UsageError(f"{self._folder} has no commit {name!r}")

    def _prepare(self, commit: str, trials: Trials) -> str | None:
        """Checks it out and builds it. Returns why that failed, if it did."""
        try:
            self._repository.check_out(commit)
        except MissingCommit as error:
            return str(error)
        self._updates[commit] = self._submodule_updates()
        if not self._build:
            return None
        if not self._folder.is_dir():
            return f"it has no folder {self._folder}"
        self._say(f"building {trials.label(commit)}")
        try:
            return _run_build(self._build, self._folder)
        finally:
            self._repository.note_build()

    def _submodule_updates(self) -> list[str]:
        """They name the submodules in use, so that `--init` finds one that has moved, and leaves the others alone."""
        commands = []
        for each in self._repository.top.walk():
            if paths := sorted(each.children.keys() & each.submodules("HEAD").keys()):
                place = os.path.relpath(each.folder, self._folder.resolve())
                git = ["git"] if place == "." else ["git", "-C", place]
                commands.append(shlex.join([*git, "submodule", "update", "--init", "--checkout", "--", *paths]))
        return commands


def _run_build(command: str, folder: Path) -> str | None:
    with tempfile.TemporaryFile() as log, contextlib.ExitStack() as on_interrupt:
        with signals_held():
            build = subprocess.Popen(
                ["sh", "-c", command],
                cwd=folder,
                env=environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            on_interrupt.callback(_stop, build)
        status = build.wait()
        on_interrupt.pop_all()
        log.seek(0)
        last_lines = log.read().decode(errors="replace").splitlines()[-_BUILD_LOG_LINES:]
    return f"the build ended with status {status}: {' '.join(last_lines)}" if status else None


def _stop(build: subprocess.Popen[bytes]) -> None:
    """Asks first, so that git and make can remove their locks and half-written files."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(build.pid, number)
            build.wait(_SECONDS_TO_STOP)
