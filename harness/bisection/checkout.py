"""Checks out a commit with its submodules, and restores the original state. It never overwrites a user's file."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.bisection.backup import WorktreeBackup, content_of
from harness.bisection.git import Git, GitFailed
from harness.bisection.worktree import Worktree, is_worktree
from harness.errors import listing
from harness.support.signals import signals_deferred

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
_PATHS_FROM_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")


class MissingCommit(GitFailed):
    """A submodule lacks the commit that its parent records."""


class RecursiveCheckout:
    """Moves working trees between commits, and files that are in the way to the folder `saved`.

    It calls `write_journal` before each step that would have to be undone after a kill.
    """

    def __init__(self, saved: Path, write_journal: Callable[[], None], say: Callable[[str], None]) -> None:
        self._saved, self._write_journal, self._say = saved, write_journal, say

    def check_out(self, tree: Worktree, commit: str, restoring: bool = False) -> None:
        """Checks out a commit, and what it records for each submodule; if `restoring`, their original state instead."""
        for path in tree.git.gitlinks("HEAD"):
            if path not in tree.submodules and is_worktree(tree.folder / path):  # the build command has made it
                tree.submodules[path] = Worktree(tree.folder / path)
        gitlinks = tree.git.gitlinks(commit)
        to_restore = {path: each for path, each in tree.submodules.items() if restoring and each.original}
        for path in tree.submodules.keys() - gitlinks.keys() - to_restore.keys():
            self._empty_submodule(tree, path, restoring)
        self._switch(tree, commit)
        for submodule in to_restore.values():
            self.restore(submodule)
        for path in sorted(gitlinks.keys() - to_restore.keys()):
            self._update_submodule(tree, path, gitlinks[path], restoring)

    def restore(self, tree: Worktree) -> None:
        """Restores the original commit, files, branch and index flags, also of the submodules."""
        assert tree.original
        if not is_worktree(tree.folder):
            raise GitFailed(f"{tree.folder} is no longer a repository")
        branch_tip = tree.git.resolve(tree.original.branch)
        self.check_out(tree, branch_tip or tree.original.commit, restoring=True)
        self.restore_files(tree)
        if branch_tip:  # last: after a kill, a HEAD that is on a branch counts as the user's
            tree.git("symbolic-ref", "HEAD", tree.original.branch)

    def restore_files(self, tree: Worktree) -> None:
        """Restores what a checkout does not: the files' own bytes and modes, and their index flags."""
        if tree.backup:
            self._restore_backup(tree, tree.backup)
        if tree.original:
            tree.git.restore_flags(tree.original.flags)

    def _restore_backup(self, tree: Worktree, backup: WorktreeBackup) -> None:
        """Writes the copies back. Where a file has been edited since, its copy is set aside instead."""
        git, user_edits = tree.git, tree.user_edits
        edited = git.diff(git.existing([backup.commit])).files | (git.visible_edits() - user_edits.keys())
        # An edit of the user's that is gone has been stashed or undone, and must not come back.
        edited |= {path for path, was in user_edits.items() if content_of(tree.folder / path) not in (was, None)}
        restored, unused = backup.restore(edited)
        git.refresh(restored - user_edits.keys())
        self._set_aside(backup.folder, unused, "the earlier state of files that were edited since")

    def _switch(self, tree: Worktree, commit: str) -> None:
        """Moves one HEAD, and undoes our edits. Any other edit stays in place, unless the commit would overwrite it."""
        git = tree.git
        if tree.visited and (head := git.resolve("HEAD")) not in tree.visited:
            self._say(f"something else had moved the HEAD of {tree.folder} to {head}")
        diff, edits = git.diff([commit]), tree.edits()
        to_undo = {edit.path for edit in edits if edit in tree.our_edits or edit.path in diff.files}
        files = {path for path in to_undo if not is_worktree(tree.folder / path)}
        diff.files.update(files)
        from_backup = files & tree.user_edits.keys()
        tree.visited.append(commit)
        self._write_journal()
        with signals_deferred():
            git.on_paths("reset", "--quiet", *_PATHS_FROM_STDIN, paths=to_undo - from_backup)
            self._set_aside(tree.folder, files | tree.untracked_in_the_way(diff))
            git.refresh(_existing(tree.folder, git.flagged() & diff.files))
            try:
                # Git itself refuses if this would overwrite a file of the user's.
                git("checkout", "--quiet", "--detach", "--no-overwrite-ignore", commit, "--")
            finally:
                if missing := files - from_backup - _existing(tree.folder, files):
                    tracked = missing & git.tracked()
                    git.on_paths("restore", "--ignore-skip-worktree-bits", *_PATHS_FROM_STDIN, paths=tracked)
                for path in from_backup:
                    assert tree.backup
                    tree.backup.restore_file(path)
            # A file with line ends that .gitattributes forbids counts as edited as soon as it is written.
            tree.our_edits = tree.edits() - edits

    def _update_submodule(self, parent: Worktree, path: str, commit: str, restoring: bool) -> None:
        """Checks out a commit in a submodule, like `git submodule update`, but changes no ref and no setting."""
        folder = parent.folder / path
        if not is_worktree(folder):
            was_there = parent.original and path in parent.git.gitlinks(parent.original.commit)
            if restoring or was_there or not folder.is_dir():
                return  # the user has not initialised it
            if not (alternate := _find_alternate(parent, path, commit)):
                self._say(f"the submodule {folder} was never initialised, and stays empty unless --build does that")
                return
            self._init_temporary(parent, path, alternate)
        submodule = parent.submodules.setdefault(path, Worktree(folder))
        if not submodule.git.existing([commit]):
            if restoring:  # the build command has made it, so it has no original commit
                return
            _fetch(parent, path, commit)
            if submodule.original:
                submodule.plan([commit], self._say)
                submodule.back_up()
        self.check_out(submodule, commit, restoring)

    def _init_temporary(self, parent: Worktree, path: str, alternate: Path) -> None:
        """Makes an empty repository for a submodule that has since been moved or removed."""
        git, empty = Git(parent.folder / path), parent.git.empty_commit()
        with signals_deferred():
            parent.submodules[path] = Worktree(git.folder, alternate=alternate, visited=[empty])
            self._write_journal()
            git("init", "--quiet", "--template=", f"--object-format={'sha1' if len(empty) == 40 else 'sha256'}")
            (git.folder / ".git/objects/info/alternates").write_bytes(bytes(alternate / "objects") + b"\n")
            git("update-ref", "--no-deref", "HEAD", git.empty_commit())

    def _empty_submodule(self, parent: Worktree, path: str, restoring: bool) -> None:
        """Removes the tracked files of a submodule, for a commit that does not have it."""
        submodule, folder = parent.submodules[path], parent.folder / path
        if is_worktree(folder) and submodule.git.resolve("HEAD"):
            self.check_out(submodule, submodule.git.empty_commit(), restoring)
        # One that was not there at the start goes altogether.
        if submodule.alternate or (restoring and is_worktree(folder)):
            with signals_deferred():
                del parent.submodules[path]
                if submodule.alternate:
                    shutil.rmtree(folder / ".git", ignore_errors=True)
                if (folder / ".git").is_file():  # it only says where git keeps the repository
                    (folder / ".git").unlink()
                self._set_aside(folder, [each.name for each in folder.glob("*")])
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _set_aside(self, folder: Path, paths: Iterable[str], why: str = "changed during the bisection") -> None:
        """Moves files to a new folder in `saved`. Even an edit during the build command may have been the user's."""
        if not (paths := sorted(_existing(folder, paths))):
            return
        self._saved.mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=self._saved))
        self._say(f"moving {listing(paths)} from {folder} to {place}: {why}")
        for path in paths:
            if os.path.lexists(folder / path):  # else it went with its folder
                (place / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(folder / path, place / path)


def _existing(folder: Path, paths: Iterable[str]) -> set[str]:
    return {path for path in paths if os.path.lexists(folder / path)}


def _fetch(parent: Worktree, path: str, commit: str) -> None:
    """Fetches a commit from the submodule's own remotes, or else from the URL that the parent now gives it."""
    git = parent.submodules[path].git
    sources = [(git, remote) for remote in git("remote").split()]
    # The variable limits a URL from .gitmodules to the protocols that git allows for submodules.
    sources.append((Git(git.folder, GIT_PROTOCOL_FROM_USER="0"), _submodule_url(parent.git, path)))
    for caller, source in sources:
        with contextlib.suppress(GitFailed):
            caller(*_FETCH, "--refmap=", "--", source, commit)
        if git.existing([commit]):
            return
    raise MissingCommit(f"the submodule {git.folder} has no commit {commit}, and git could not fetch it")


def _find_alternate(parent: Worktree, path: str, commit: str) -> Path | None:
    """Finds the repository that git has kept of a removed submodule, or that of a moved one."""
    kept = (parent.alternate or parent.git.git_dir()) / "modules" / _submodule_name(parent.git, path)
    if (kept / "objects").is_dir():
        return kept
    others = (each.git for each in parent.submodules.values() if each.original)
    return next((git.git_dir() for git in others if git.existing([commit])), None)


def _submodule_name(parent: Git, path: str) -> str:
    entries = parent("config", "-z", "--blob", "HEAD:.gitmodules", "--list", check=False).split("\0")
    keys = (entry.removesuffix(f".path\n{path}") for entry in entries if entry.endswith(f".path\n{path}"))
    return next(keys, path).removeprefix("submodule.")


def _submodule_url(parent: Git, path: str) -> str:
    url = parent("config", "--blob", "HEAD:.gitmodules", f"submodule.{_submodule_name(parent, path)}.url", check=False)
    if not url.startswith(("./", "../")):
        return url
    base = parent("config", "remote.origin.url", check=False).rstrip("/") or str(parent.folder)
    while url.startswith("../"):
        base, url = base.rpartition("/")[0], url.removeprefix("../")
    return f"{base}/{url.removeprefix('./')}"
