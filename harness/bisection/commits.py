"""Bisects the commits of an engine's repository, by driving `git bisect`."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.bisection.trials import Answer, NothingToFind, Trials, Verdict
from harness.engines.targets import Target
from harness.errors import UsageError

_BUILD_LOG_LINES = 3


class Repository:
    """A clean checkout, and the command that builds it."""

    def __init__(self, folder: Path, build: str | None, say: Callable[[str], None]) -> None:
        """Raises UsageError."""
        self._folder, self._build, self._say = folder, build, say
        if self.git("status", "--porcelain", "--untracked-files=no"):
            raise UsageError(f"{folder} has changes that are not committed; commit or stash them first")
        if (folder / self.git("rev-parse", "--git-path", "BISECT_START")).exists():
            raise UsageError(f"{folder} is in the middle of a bisection; end it with `git bisect reset`")

    def git(self, *arguments: str, check: bool = True) -> str:
        # In a session of its own, Ctrl-C cannot stop git half-way through a checkout.
        command = ["git", "-C", str(self._folder), *arguments]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as git:
            try:
                output, errors = git.communicate()
            except KeyboardInterrupt:
                git.communicate()
                raise
        if check and git.returncode:
            raise UsageError(
                f"git {arguments[0]} failed in {self._folder}: {' '.join((errors or output).split())[:300]}"
            )
        return output.strip()

    def commit(self, name: str) -> str:
        if commit := self.git(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False
        ):
            return commit
        raise UsageError(f"{self._folder} has no commit {name!r}")

    @contextlib.contextmanager
    def head_put_back(self) -> Iterator[None]:
        head = self.git("symbolic-ref", "--quiet", "--short", "HEAD", check=False) or self.commit("HEAD")
        try:
            yield
        finally:
            self.git("bisect", "reset", check=False)
            self._check_out(head)
            if self._build:
                self._say(f"{self._folder} is back at {head}; what is built there is still from the last commit tried")

    def build(self, commit: str) -> str | None:
        """Checks it out and builds it. Returns why that failed, if it did."""
        self._check_out(commit)
        if not self._build:
            return None
        self._say(f"building {commit[:10]}")
        with tempfile.TemporaryFile() as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log.fileno(), "stderr": subprocess.STDOUT}
            build = subprocess.Popen(["sh", "-c", self._build], cwd=self._folder, start_new_session=True, **streams)  # type: ignore[call-overload]
            try:
                status = build.wait()
            except KeyboardInterrupt:
                os.killpg(build.pid, signal.SIGKILL)
                build.wait()
                raise
            log.seek(0)
            last_lines = log.read().decode(errors="replace").splitlines()[-_BUILD_LOG_LINES:]
        return f"the build ended with status {status}: {' '.join(last_lines)}" if status else None

    def _check_out(self, revision: str) -> None:
        # Python trusts its bytecode if a file has the same size, and was written in the same second.
        time.sleep(1.01 - time.time() % 1)
        # The tree was clean, so all that this can discard is what a build did to it.
        self.git("checkout", "--quiet", "--force", revision, "--")


def bisect_commits(trials: Trials, target: Target, good: str, bad: str, repository: Repository) -> Answer:
    good, bad = repository.commit(good), repository.commit(bad)
    if good == bad:
        raise UsageError("--good and --bad are the same commit")
    finds_a_fix = repository.git("merge-base", good, bad, check=False) == bad
    old, new = (bad, good) if finds_a_fix else (good, bad)
    words = {Verdict.GOOD: "old", Verdict.BAD: "new", Verdict.PASSED_OVER: "skip"}
    words |= {Verdict.GOOD: "new", Verdict.BAD: "old"} if finds_a_fix else {}
    with repository.head_put_back():
        _build_an_end(repository, good)
        trials.check_good(good, target, stays=False)
        _build_an_end(repository, bad)
        trials.check_bad(bad, target)
        repository.git("bisect", "start", "--no-checkout", "--term-old=old", "--term-new=new", new, old, "--")
        olds, skipped = [old], set[str]()
        while set(left := repository.git("rev-list", "--topo-order", new, "--not", *olds).split()) - skipped - {new}:
            commit = repository.commit("BISECT_HEAD")
            failure = repository.build(commit)
            word = words[trials.pass_over(commit, failure) if failure else trials.judge(commit, target)]
            if word == "new" and commit not in left:
                raise NothingToFind(f"the two ends lie on different branches, and their common commit {commit} is bad")
            if word == "old":
                olds.append(commit)
            elif word == "new":
                new = commit
            else:
                skipped.add(commit)
            # With only skipped commits left, git says so by failing.
            repository.git("bisect", word, commit, check=not skipped)
    boundary = repository.git("rev-list", "--boundary", "--topo-order", new, "--not", *olds).split()
    old = next(line[1:] for line in boundary if line.startswith("-"))
    between = [commit for commit in reversed(left) if commit != new]
    return Answer(new, old, between) if finds_a_fix else Answer(old, new, between)


def _build_an_end(repository: Repository, commit: str) -> None:
    if failure := repository.build(commit):
        raise NothingToFind(f"the end {commit} cannot be built: {failure}")
