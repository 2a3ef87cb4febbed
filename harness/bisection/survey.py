"""Finds out what checking out other commits would change, and refuses if that would cost a file of the user's."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.bisection.checkout import SUBMODULE, Checkout, is_checked_out
from harness.bisection.git import Git
from harness.bisection.originals import content_of, folders_of
from harness.errors import UsageError, listing


@dataclass
class Changes:
    """What differs among some commits: files, and the commits of each submodule, with None where it is absent."""

    files: set[str] = field(default_factory=set)
    submodules: dict[str, set[str | None]] = field(default_factory=dict)


def survey(checkout: Checkout, commits: list[str], say: Callable[[str], None]) -> None:
    """Notes in the checkout, and in those of its submodules, which files these commits touch and which are carried."""
    changes = changes_to(checkout, commits)
    checkout.touched |= changes.files
    if not checkout.visited:
        edited = checkout.visible_edits() | checkout.hidden_edits()
        checkout.carried = {path: content_of(checkout.folder / path) for path in edited}
    lost = [f"{path} (untracked or ignored)" for path in sorted(in_the_way(checkout, changes))]
    lost += [f"{path} (edited, though git may hide that)" for path in sorted(checkout.carried.keys() & changes.files)]
    if lost:
        raise UsageError(
            f"another commit would overwrite {listing(lost)} in {checkout.folder}; save it elsewhere first"
        )
    if checkout.carried:
        say(f"your edits to {listing(sorted(checkout.carried))} in {checkout.folder} stay in place for every commit")
    recorded: dict[str, set[str | None]] = {path: {each} for path, each in checkout.submodules("HEAD").items()}
    for path, wanted in (recorded | changes.submodules).items():
        if not is_checked_out(checkout.folder / path):
            continue
        if not (child := checkout.children.get(path)):
            child = checkout.children[path] = Checkout.found_at(checkout.folder / path)
            child.check_idle(may_have_edits=wanted == {child.git.commit("HEAD")})
        present = child.git.present(each or child.empty_commit() for each in wanted)
        if len(present) < len(wanted):  # until it is fetched, any of its files may change
            checkout.touched.add(path)
        survey(child, present, say)


def changes_to(checkout: Checkout, commits: Iterable[str]) -> Changes:
    """What differs between HEAD and any of these commits."""
    pairs = itertools.pairwise([checkout.git.commit("HEAD"), *commits])
    options = ("--stdin", "-r", "--raw", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
    records = checkout.git.records("diff-tree", *options, given="".join(f"{new} {old}\n" for old, new in pairs))
    changes = Changes()
    for record, path in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, old, new, _ = record[1:].split()
        for mode, content in ((old_mode, old), (new_mode, new)):
            if SUBMODULE in (old_mode, new_mode):
                changes.submodules.setdefault(path, set()).add(content if mode == SUBMODULE else None)
            if int(mode) and mode != SUBMODULE:
                changes.files.add(path)
    return changes


def in_the_way(checkout: Checkout, changes: Changes) -> set[str]:
    """The untracked or ignored files that these changes would overwrite or remove."""
    top = checkout.folder
    files = changes.files | {path for path in changes.submodules if not is_checked_out(top / path)}
    folders = {folder for path in files for folder in folders_of(path)}
    found = {path for path in folders if os.path.lexists(top / path) and not _is_folder(top / path)}
    for path in files:
        if not found.intersection(folders_of(path)):  # else it would be seen through a link
            found.update(str(file.relative_to(top)) for file in _files_at(top / path))
    tracked = set(checkout.git.records("ls-files"))
    # A submodule is emptied before another commit's files take its place, so its tracked files are safe too.
    for path in {folder for each in found - tracked for folder in folders_of(each)} & tracked:
        if is_checked_out(top / path):
            tracked.update(f"{path}/{each}" for each in Git(top / path).records("ls-files"))
    return found - tracked


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files_at(path: Path) -> Iterator[Path]:
    if _is_folder(path) and path.name != ".git":
        for entry in path.iterdir():
            yield from _files_at(entry)
    elif os.path.lexists(path):
        yield path
