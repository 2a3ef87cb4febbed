"""Moves a working tree and its submodules from commit to commit, and home. It never overwrites a file of the user's."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.bisection import submodules
from harness.bisection.checkout import Checkout, is_checked_out
from harness.bisection.git import GitFailed
from harness.bisection.originals import content_of
from harness.bisection.survey import changes_to, in_the_way, survey
from harness.errors import listing
from harness.support.signals import signals_held


class Mover:
    """Calls `write_journal` before each step that would have to be undone, and keeps files in the way in `saved`."""

    def __init__(self, saved: Path, write_journal: Callable[[], None], say: Callable[[str], None]) -> None:
        self._saved, self._write_journal, self._say = saved, write_journal, say

    def move(self, checkout: Checkout, commit: str, homeward: bool = False) -> None:
        """Checks the commit out. Its submodules go to the commits that it records, or to their homes."""
        for path in checkout.submodules("HEAD"):
            if path not in checkout.children and is_checked_out(checkout.folder / path):  # a build has made it
                checkout.children[path] = Checkout(checkout.folder / path)
        wanted = checkout.submodules(commit)
        homes = {path: child for path, child in checkout.children.items() if homeward and child.home}
        for path in checkout.children.keys() - wanted.keys() - homes.keys():
            self._empty(checkout, path, homeward)
        self._switch(checkout, commit)
        for child in homes.values():
            self.go_home(child)
        for path in sorted(wanted.keys() - homes.keys()):
            self._follow(checkout, path, wanted[path], homeward)

    def go_home(self, checkout: Checkout) -> None:
        assert checkout.home
        if not is_checked_out(checkout.folder):
            raise GitFailed(f"{checkout.folder} is no longer a repository")
        self.move(checkout, checkout.git.commit(checkout.home.branch) or checkout.home.commit, homeward=True)
        self.put_originals_back(checkout)
        checkout.settle()

    def put_originals_back(self, checkout: Checkout) -> None:
        """Gives the files their own bytes and modes again. Where one has been edited since, its copy is saved."""
        if not (originals := checkout.originals):
            return
        committed = changes_to(checkout, checkout.git.present([originals.commit])).files
        edited = committed | (checkout.visible_edits() - checkout.carried.keys())
        # A carried edit that is gone has been stashed or undone, and must not come back.
        edited |= {
            path for path, was in checkout.carried.items() if content_of(checkout.folder / path) not in (was, None)
        }
        restored, unused = originals.put_back(edited)
        checkout.refresh(restored - checkout.carried.keys())
        self._set_aside(originals.store, unused, "the earlier state of files that were edited since")

    def _switch(self, checkout: Checkout, commit: str) -> None:
        """Undoes the edits of the build. A later edit stays in place, unless the commit would overwrite it."""
        if checkout.visited and (head := checkout.git.commit("HEAD")) not in checkout.visited:
            self._say(f"something else had moved the HEAD of {checkout.folder} to {head}")
        changes, edits = changes_to(checkout, [commit]), checkout.edits()
        undone = {edit.path for edit in edits if edit in checkout.own_edits or edit.path in changes.files}
        changes.files |= (files := {path for path in undone if not is_checked_out(checkout.folder / path)})
        carried = files & checkout.carried.keys()
        checkout.visited.append(commit)
        self._write_journal()
        with signals_held():
            checkout.unstage(undone - carried)
            self._set_aside(checkout.folder, files | in_the_way(checkout, changes))
            checkout.refresh(checkout.flagged_files() & changes.files)
            try:
                checkout.switch(commit)
            finally:
                checkout.write_missing(files - carried)
                for path in carried:
                    assert checkout.originals
                    checkout.originals.restore(path)
            # A file with line ends that .gitattributes forbids counts as edited as soon as it is written.
            checkout.own_edits = checkout.edits() - edits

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
                self._write_journal()
                submodules.create(temporary, commit)
        child = parent.children.setdefault(path, Checkout(folder))
        if not child.git.present([commit]):
            if homeward:  # a build has made it, so no commit is its own
                return
            submodules.fetch(parent, path, commit)
            if child.home:
                survey(child, [commit], self._say)
                child.keep_originals()
        self.move(child, commit, homeward)

    def _empty(self, parent: Checkout, path: str, homeward: bool) -> None:
        """Takes the tracked files of a submodule away, for a commit that does not have it."""
        child = parent.children[path]
        if is_checked_out(child.folder) and child.git.commit("HEAD"):
            self.move(child, child.empty_commit(), homeward)
        # One that was not there at the start goes altogether.
        if child.lender or (homeward and is_checked_out(child.folder)):
            with signals_held():
                del parent.children[path]
                if child.lender:
                    shutil.rmtree(child.folder / ".git", ignore_errors=True)
                if (child.folder / ".git").is_file():  # it only says where git keeps the repository
                    (child.folder / ".git").unlink()
                self._set_aside(child.folder, [each.name for each in child.folder.glob("*")])
                with contextlib.suppress(OSError):
                    child.folder.rmdir()

    def _set_aside(self, folder: Path, paths: Iterable[str], why: str = "changed during the bisection") -> None:
        """Moves files to a new folder in `saved`. Even a change during a build may have been the user's doing."""
        if not (paths := sorted(path for path in paths if os.path.lexists(folder / path))):
            return
        self._saved.mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=self._saved))
        self._say(f"moving {listing(paths)} from {folder} to {place}: {why}")
        for path in paths:
            if os.path.lexists(folder / path):  # else it went with its folder
                (place / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(folder / path, place / path)
