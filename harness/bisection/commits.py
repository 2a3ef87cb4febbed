"""Bisects the commits of an engine's repository: checks each one out, builds it and tries it."""

import contextlib
import functools
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness.bisection.case_files import check_case_stays
from harness.bisection.checkout import Checkout
from harness.bisection.git import BUILD_ACTION, environment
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
        self._checkouts: dict[str, list[str]] = {}  # by commit, the commands that lead there from home

    def bisect(self, trials: Trials, target: Target, good: str, bad: str) -> Answer:
        good, bad = self._commit(good), self._commit(bad)
        if good == bad:
            raise UsageError("--good and --bad are the same commit")
        trials.subject_of = functools.cache(self._git.subject)
        trials.check_build = self._repository.check_heads

        def build_an_end(commit: str) -> None:
            if failure := self._prepare(commit, trials):
                raise NothingToFind(f"the end {trials.label(commit)} cannot be built: {failure}")

        def judge(commit: str) -> Verdict:
            failure = self._prepare(commit, trials)
            return trials.pass_over(commit, failure) if failure else trials.judge(commit, target)

        search = Search(self._git, good, bad, judge)
        check_case_stays(trials.case, self._git.folder, self._repository.check(search.commits))
        build_an_end(good)
        trials.check_good(good, target, stays=False)
        build_an_end(bad)
        trials.check_bad(bad, target)
        return search.answer()

    def command_for(self, commit: str) -> str:
        """The shell command that checks out and builds a commit that has been tried."""
        steps = [f"cd {shlex.quote(os.path.abspath(self._folder))}"]  # noqa: PTH100
        steps += self._checkouts[commit]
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
        self._checkouts[commit] = self._checkout_commands(commit)
        if not self._build:
            return None
        if not self._folder.is_dir():
            return f"it has no folder {self._folder}"
        self._say(f"building {trials.label(commit)}")
        try:
            failure = _run_build(self._build, self._folder)
        finally:
            self._repository.note_build()
        self._repository.check_heads(after_build=True)
        return failure

    def _checkout_commands(self, commit: str) -> list[str]:
        """The commands that check out what is there now."""

        def git(checkout: Checkout, *arguments: str) -> str:
            place = os.path.relpath(checkout.folder, self._folder.resolve())
            return shlex.join(["git", *([] if place == "." else ["-C", place]), *arguments])

        before, after = [], []
        for each in self._repository.top.walk():
            # Naming those in use lets `--init` find one that has moved, and leaves the others alone.
            if in_use := sorted(each.children.keys() & each.submodules("HEAD").keys()):
                after.append(git(each, "submodule", "update", "--init", "--checkout", "--", *in_use))
            for path, child in each.children.items():
                if path not in in_use and each.git("ls-files", "--", path):  # plain files take its place
                    emptied = (inner for inner in child.walk() if inner.home)
                    before += [git(inner, "checkout", "--detach", inner.empty_commit()) for inner in emptied]
        return [*before, f"git checkout --no-overwrite-ignore {commit}", *after]


def _run_build(command: str, folder: Path) -> str | None:
    with tempfile.TemporaryFile() as log, contextlib.ExitStack() as on_interrupt:
        with signals_held():
            build = subprocess.Popen(
                ["sh", "-c", command],
                cwd=folder,
                env=environment() | {"GIT_REFLOG_ACTION": BUILD_ACTION},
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
    """Ends all of its processes. It asks first, so that git and make can remove locks and half-written files."""
    deadline = time.monotonic() + _SECONDS_TO_STOP
    with signals_held(), contextlib.suppress(ProcessLookupError):
        os.killpg(build.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.02)
            build.poll()  # until it is reaped, the shell counts as a member of its group
            os.killpg(build.pid, 0)  # raises once the last member has ended
        os.killpg(build.pid, signal.SIGKILL)
    build.wait()
