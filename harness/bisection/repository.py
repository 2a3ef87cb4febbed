"""Moves a repository and its submodules from commit to commit, and back. It never overwrites a file of the user's."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from harness.bisection import journal, submodules
from harness.bisection.checkout import Checkout, is_checked_out
from harness.bisection.git import Git, GitFailed
from harness.errors import HarnessError, UsageError, listing
from harness.support.signals import signals_held


class Repository:
    """A context manager, which puts the repository back at its end. One bisection at a time can enter it."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.git = Git(Path(Git(folder)("rev-parse", "--show-toplevel")))
        self._own_folder, self._tell = self.git.own_folder(), say
        self._journal = self._own_folder / "model-harness-bisect.json"
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            lock = os.open(self._own_folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another bisection is running in {self.git.folder}") from None
            if self._journal.exists():
                self._undo_a_killed_bisection()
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

    def check(self, commits: list[str]) -> None:
        """Raises UsageError if any of these commits would overwrite a file of the user's."""
        self._check(self.top, commits)

    def check_out(self, commit: str) -> None:
        """Raises MissingCommit if a submodule cannot follow."""
        for each in self.top.walk():
            if edited := [path for path, when in each.all_edits().items() if each.built.get(path, 0) != when]:
                raise UsageError(f"stopped, since {listing(sorted(edited))} in {each.folder} changed after the build")
        if not self._journal.exists():
            self._say(f"{self.git.folder} is at {self._home()}, and will be put back there")
        _wait_for_the_next_second()
        self._move(self.top, commit)

    def note_build(self) -> None:
        """Takes the edits that are there now for the build's."""
        with signals_held():
            for each in self.top.walk():
                each.built = each.all_edits()

    def _check(self, checkout: Checkout, commits: list[str]) -> None:
        changes, hidden = checkout.changes(commits), checkout.hidden_edits() - checkout.built.keys()
        lost = [f"{path} (untracked or ignored)" for path in sorted(checkout.in_the_way(changes))]
        lost += [f"{path} (edited under assume-unchanged or skip-worktree)" for path in sorted(hidden & changes.files)]
        if lost:
            raise UsageError(
                f"another commit would overwrite {listing(lost)} in {checkout.folder}; save it elsewhere first"
            )
        if hidden:
            checkout.carried = hidden
            self._say(f"your edits to {listing(sorted(hidden))} in {checkout.folder} stay in place for every commit")
        recorded: dict[str, set[str | None]] = {path: {each} for path, each in checkout.submodules("HEAD").items()}
        for path, wanted in (recorded | changes.submodules).items():
            if is_checked_out(checkout.folder / path):
                if not (child := checkout.children.get(path)):
                    child = checkout.children[path] = Checkout.found_at(checkout.folder / path)
                    child.check_idle()
                self._check(child, child.git.present(each or child.empty_commit() for each in wanted))

    def _move(self, checkout: Checkout, commit: str, homeward: bool = False) -> None:
        """Checks the commit out. Its submodules go to the commits that it records, or to their homes."""
        for path in checkout.submodules("HEAD"):
            if path not in checkout.children and is_checked_out(checkout.folder / path):  # a build has made it
                checkout.children[path] = Checkout(checkout.folder / path)
        wanted = checkout.submodules(commit)
        homes = {path: child for path, child in checkout.children.items() if homeward and child.home}
        for path in checkout.children.keys() - wanted.keys() - homes.keys():
            self._empty(checkout, path)
        self._switch(checkout, commit)
        for child in homes.values():
            self._go_home(child)
        for path in sorted(wanted.keys() - homes.keys()):
            self._follow(checkout, path, wanted[path], homeward)

    def _switch(self, checkout: Checkout, commit: str) -> None:
        """Undoes the edits of the build. A later edit stays in place, unless the commit would overwrite it."""
        if checkout.visited and (head := checkout.git.commit("HEAD")) not in checkout.visited:
            self._say(f"something else had moved the HEAD of {checkout.folder} to {head}")
        changes, edits = checkout.changes([commit]), checkout.all_edits()
        undone = {path for path, when in edits.items() if path in changes.files or checkout.built.get(path, 0) == when}
        changes.files |= (files := {path for path in undone if not is_checked_out(checkout.folder / path)})
        checkout.visited.append(commit)
        journal.write(self._journal, self.top)
        with signals_held():
            checkout.unstage(undone)
            self._set_aside(checkout, files | checkout.in_the_way(changes))
            try:
                checkout.switch(commit)
            finally:
                checkout.write_missing(files)
            # A file with line ends that .gitattributes forbids counts as edited as soon as it is written.
            checkout.built = {path: when for path, when in checkout.all_edits().items() if edits.get(path, 0) != when}

    def _follow(self, parent: Checkout, path: str, commit: str, homeward: bool) -> None:
        folder = parent.folder / path
        if not is_checked_out(folder):
            if homeward or not folder.is_dir() or (parent.home and path in parent.submodules(parent.home.commit)):
                return  # the user has not initialised it
            if not (temporary := submodules.temporary_checkout(parent, path, commit)):
                self._say(f"the submodule {folder} was never initialised, and stays empty unless --build does that")
                return
            with signals_held():
                parent.children[path] = temporary
                temporary.visited.append(parent.empty_commit())
                journal.write(self._journal, self.top)
                submodules.create(temporary, commit)
        child = parent.children.setdefault(path, Checkout(folder))
        if not child.git.present([commit]):
            if homeward:  # a build has made it, so no commit is its own
                return
            submodules.fetch(parent, path, commit)
            if child.home:
                self._check(child, [commit])
        self._move(child, commit, homeward)

    def _empty(self, parent: Checkout, path: str) -> None:
        """Takes the tracked files of a submodule away, for a commit that does not have it."""
        child = parent.children[path]
        if is_checked_out(child.folder) and child.git.commit("HEAD"):
            self._move(child, child.empty_commit())
        if child.lender:
            with signals_held():
                del parent.children[path]
                shutil.rmtree(child.folder / ".git", ignore_errors=True)
                self._set_aside(child, [each.name for each in child.folder.glob("*")])  # it began empty

    def _set_aside(self, checkout: Checkout, paths: Iterable[str]) -> None:
        """Keeps files that changed during the bisection. Even during a build, it may have been the user's doing."""
        if not (paths := sorted(path for path in paths if os.path.lexists(checkout.folder / path))):
            return
        (store := self._own_folder / "model-harness-saved").mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=store))
        self._say(f"moving {listing(paths)} from {checkout.folder} to {place}: changed during the bisection")
        for path in paths:
            if os.path.lexists(checkout.folder / path):  # else it went with its folder
                (place / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(checkout.folder / path, place / path)

    def _go_home(self, checkout: Checkout) -> None:
        assert checkout.home
        if not is_checked_out(checkout.folder):
            raise GitFailed(f"{checkout.folder} is no longer a repository")
        self._move(checkout, checkout.git.commit(checkout.home.branch) or checkout.home.commit, homeward=True)
        checkout.settle()

    def _put_back(self) -> None:
        with signals_held():
            try:
                _wait_for_the_next_second()
                self._go_home(self.top)
            except (HarnessError, OSError) as error:
                raise GitFailed(f"{self.git.folder} could not be put back: {error}{self._way_home()}") from None
            self._journal.unlink()
            self._say(f"{self.git.folder} is back at {self._home()}; what was built there is from another commit")

    def _undo_a_killed_bisection(self) -> None:
        self.top, home = journal.read(self._journal, self.git.folder)
        self._say(f"an earlier bisection found {self.git.folder} at {home.name}, and did not put it back")
        if not any(each.lender or each.way_home() for each in self.top.walk()):
            self._journal.unlink()
            return
        try:
            for each in self.top.walk():
                if each.home:
                    each.check_idle()
                    each.carried = each.hidden_edits()
        except UsageError as error:
            raise UsageError(f"{error}{self._way_home()}") from None
        self._put_back()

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


def _wait_for_the_next_second() -> None:
    # Python trusts its bytecode if a file has the same size, and was written in the same second.
    time.sleep(1.01 - time.time() % 1)
