"""Borrows a repository for a bisection, watches that nothing else changes it meanwhile, and puts it back."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from harness.bisection import journal
from harness.bisection.checkout import Checkout
from harness.bisection.git import Git, GitFailed
from harness.bisection.moving import Mover
from harness.bisection.survey import survey
from harness.errors import HarnessError, UsageError, listing
from harness.support.files import locked
from harness.support.signals import signals_held


class Repository:
    """A context manager, which puts the repository back at its end. One bisection at a time can enter it."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.git = Git(Path(Git(folder)("rev-parse", "--show-toplevel")))
        self._own_folder, self._tell = self.git.own_folder(), say
        self._journal = self._own_folder / "model-harness-bisect.json"
        self._said: set[str] = set()
        self._mover = Mover(self._own_folder / "model-harness-saved", self._write_journal, self._say)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self._own_folder, wait=False))
            except BlockingIOError:
                raise UsageError(f"another bisection is running in {self.git.folder}") from None
            if self._journal.exists():
                self._undo_a_killed_bisection()
                self._said.clear()
            self.top = Checkout.found_at(self.git.folder)
            self.top.check_idle()
            self._lock = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            try:
                if self._journal.exists():
                    self._put_back()
            except HarnessError as error:
                if not kind:
                    raise
                self._say(f"error: {error}")  # the first error goes on

    def check(self, commits: list[str]) -> set[Path]:
        """Gives the paths that these commits change. Raises UsageError if one would overwrite a file of the user's."""
        survey(self.top, commits, self._say)
        return {each.folder / path for each in self.top.walk() for path in each.touched}

    def check_out(self, commit: str) -> None:
        """Raises MissingCommit if a submodule cannot follow."""
        for each in self.top.walk():
            if edited := sorted(edit.path for edit in each.edits() - each.own_edits):
                raise UsageError(f"stopped, since {listing(edited)} in {each.folder} changed after the build")
        if not self._journal.exists():
            self._say(f"{self.git.folder} is at {self._home()}, and will be put back there")
            self._write_journal()
            self.top.keep_originals()
            self._write_journal()
        _wait_for_the_next_second()
        self._mover.move(self.top, commit)

    def note_build(self) -> None:
        """Takes the edits that are there now for the build's."""
        with signals_held():
            for each in self.top.walk():
                each.own_edits = each.edits()

    def check_heads(self, after_build: bool = False) -> None:
        """Raises UsageError if a HEAD has moved, since the verdict would be another commit's. A build may patch it."""
        recorded: dict[Path, str] = {}  # a patch may also record another commit of a submodule
        for each in self.top.walk():
            if each.visited and (head := each.git.commit("HEAD")) != (commit := each.visited[-1]):
                is_patched = after_build and (head == recorded.get(each.folder) or _is_a_patch(each, head))
                if not is_patched or each.was_moved_by_the_user(commit):
                    raise UsageError(
                        f"stopped, since the HEAD of {each.folder} moved from {commit} to {head} meanwhile"
                    )
                self._say(f"the build has put {head} on top of {commit} in {each.folder}")
                each.visited.append(head)
                self._write_journal()
                recorded |= {each.folder / path: pin for path, pin in each.submodules(head).items()}

    def _write_journal(self) -> None:
        journal.write(self._journal, self.top)

    def _forget(self) -> None:
        """Removes the copies, and then the journal that names them."""
        for each in self.top.walk():
            if each.originals:
                each.originals.discard()
        self._journal.unlink()

    def _put_back(self) -> None:
        with signals_held():
            try:
                _wait_for_the_next_second()
                self._mover.go_home(self.top)
            except (HarnessError, OSError) as error:
                raise GitFailed(f"{self.git.folder} could not be put back: {error}{self._way_home()}") from None
            self._forget()
            self._say(f"{self.git.folder} is back at {self._home()}; what was built there is from another commit")
            for unfinished in filter(None, (each.unfinished() for each in self.top.walk())):
                self._say(f"but since a build, {unfinished}")

    def _undo_a_killed_bisection(self) -> None:
        self.top, home = journal.read(self._journal, self.git.folder)
        self._say(f"an earlier bisection found {self.git.folder} at {home.name}, and did not put it back")
        is_away = any(each.lender or each.way_home() for each in self.top.walk())
        try:
            for each in self.top.walk():
                if each.home:
                    each.check_idle(may_have_edits=not is_away)
        except UsageError as error:
            raise UsageError(f"{error}{self._way_home()}") from None
        if is_away:
            self._put_back()
            return
        for each in self.top.walk():
            self._mover.put_originals_back(each)
        self._forget()

    def _home(self) -> str:
        assert self.top.home
        return self.top.home.name

    def _way_home(self) -> str:
        commands = " && ".join(filter(None, (each.way_home() for each in self.top.walk())))
        return f"; to go back after that, run: {commands}" if commands else ""

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            with contextlib.suppress(OSError):  # a terminal that has hung up must not stop the way back
                self._tell(text)


def _is_a_patch(checkout: Checkout, head: str) -> bool:
    """Whether only new commits lead from the checked-out one to `head`. A branch's later commit is no patch."""
    known = ["--branches", "--tags", "--remotes", *checkout.visited, *([checkout.home.commit] if checkout.home else [])]
    new = checkout.git("rev-list", "--first-parent", head, "--not", *known, "--", check=False).split()
    return bool(new) and checkout.git.commit(f"{new[-1]}^") == checkout.visited[-1]


def _wait_for_the_next_second() -> None:
    # Python trusts its bytecode if a file has the same size, and was written in the same second.
    time.sleep(1.01 - time.time() % 1)
