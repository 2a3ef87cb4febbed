"""Searches a repository's history for a good and a bad commit next to each other. It changes nothing there.

`git bisect` takes every ancestor of a good commit for good, and so may name a commit that was never tried.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.bisection.git import Git
from harness.bisection.trials import Answer, Verdict
from harness.errors import UsageError


@dataclass
class _Change:
    """`new` is the earliest commit with its verdict. `old` is an ancestor with the other one, if one was found."""

    old: str | None
    new: str
    between: list[str]


class Search:
    """Searches `commits`: those that only one end has, and their parents. `judge` is asked once at most about each."""

    def __init__(self, git: Git, good: str, bad: str, judge: Callable[[str], Verdict]) -> None:
        self._git, self._good, self._bad, self._judge = git, good, bad, judge
        self._verdicts = {good: Verdict.GOOD, bad: Verdict.BAD}
        self._bases = git("merge-base", "--all", good, bad, check=False).split()
        if not self._bases:
            raise UsageError(
                "--good and --bad have no common ancestor; in a shallow clone, run `git fetch --unshallow`"
            )
        self.commits = [each.lstrip("-") for each in self._list("--boundary", good, bad)]

    def answer(self) -> Answer:
        """Both ends must have been tried."""
        # A merge base tells a break on the way to the bad end from a fix on the way to the good one.
        base = next((each for each in self._bases if self._verdict(each) is not Verdict.PASSED_OVER), None)
        if not base:
            return self._search_both_branches()
        end = self._bad if self._verdict(base) is Verdict.GOOD else self._good
        change = self._halve(base, end)
        if not change.old:  # it led into a merged branch whose start is unlike the base, and so proves nothing
            change = self._halve_descendants(base, end)
        return self._answer(change)

    def _search_both_branches(self) -> Answer:
        """Looks for a break, and then for a fix. If neither is found, the change is near the merge base."""
        if (broken := self._halve(self._good, self._bad)).old:
            return self._answer(broken)
        if (fixed := self._halve(self._bad, self._good)).old:
            return self._answer(fixed)
        return Answer(fixed.new, broken.new, [*reversed(fixed.between), *self._bases, *broken.between])

    def _halve(self, old: str, new: str) -> _Change:
        """Halves the commits that lead to `new`, as `git bisect` does, and then tries the parents of those left."""
        olds = [old]
        while commit := self._middle(new, olds):
            if self._verdict(commit) is self._verdict(old):
                olds.append(commit)
            elif self._verdict(commit) is self._verdict(new):
                new = commit
        listed = self._list("--boundary", new, without=olds)
        parents = sorted((each[1:] for each in listed if each.startswith("-")), key=lambda each: each not in olds)
        parent = next((each for each in parents if self._verdict(each) is self._verdict(old)), None)
        return _Change(parent, new, [each for each in listed if each != new and not each.startswith("-")])

    def _halve_descendants(self, old: str, new: str) -> _Change:
        """Halves only the commits that descend from `old`. If it ends at a merge, all that was merged is suspect."""
        while True:
            path = self._git("rev-list", "--topo-order", "--ancestry-path", f"{old}..{new}", "--").split()
            if not (left := self._open(path, new)):
                return _Change(old, new, [each for each in self._list(new, without=[old]) if each != new])
            middle = left[len(left) // 2]
            if self._verdict(middle) is self._verdict(old):
                old = middle
            elif self._verdict(middle) is self._verdict(new):
                new = middle

    def _middle(self, new: str, olds: list[str]) -> str | None:
        """The commit that best halves those left, if any is left."""
        lines = self._git("rev-list", "--bisect-all", new, "--not", *olds, *self._bases, "--").splitlines()
        ranked = [line.split()[0] for line in lines]
        left = self._open(ranked, new)
        if left and self._verdicts.get(ranked[0]) is Verdict.PASSED_OVER:
            return random.Random(len(left)).choice(left)  # the neighbours of a commit that does not build seldom do
        return left[0] if left else None

    def _open(self, commits: list[str], new: str) -> list[str]:
        """Those that can still narrow the search."""
        return [each for each in commits if each != new and self._verdicts.get(each) is not Verdict.PASSED_OVER]

    def _list(self, *revisions: str, without: Sequence[str] = ()) -> list[str]:
        """The commits since the merge bases, oldest first. `--boundary` adds their parents, each after a `-`."""
        return self._git(
            "rev-list", "--topo-order", "--reverse", *revisions, "--not", *without, *self._bases, "--"
        ).split()

    def _verdict(self, commit: str) -> Verdict:
        if commit not in self._verdicts:
            # With commit dates out of order, git may list a commit that it left out before.
            self._verdicts[commit] = self._judge(commit) if commit in self.commits else Verdict.PASSED_OVER
        return self._verdicts[commit]

    def _answer(self, change: _Change) -> Answer:
        if self._verdict(change.new) is Verdict.BAD:
            return Answer(change.old, change.new, change.between)
        return Answer(change.new, change.old, change.between)
