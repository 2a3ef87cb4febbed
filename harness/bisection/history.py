"""Searches a repository's history for a good and a bad commit next to each other. It changes nothing there.

`git bisect` takes every ancestor of a good commit for good, and so may name a commit that was never tried.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

from harness.bisection.git import Git
from harness.bisection.trials import Answer, Verdict


@dataclass
class _Change:
    """`new` is the earliest commit with its verdict. `old` has the other one, if such a parent was found."""

    old: str | None
    new: str
    between: list[str]


class Search:
    """Both ends have been tried already. `judge` is asked at most once about any other commit."""

    def __init__(self, git: Git, good: str, bad: str, judge: Callable[[str], Verdict]) -> None:
        self._git, self._good, self._bad, self._judge = git, good, bad, judge
        self._verdicts = {good: Verdict.GOOD, bad: Verdict.BAD}

    def answer(self) -> Answer:
        old, new = self._good, self._bad
        # A merge base tells a break on the way to the bad end from a fix on the way to the good one.
        if base := next((each for each in self._git.merge_bases(old, new) if self._can_judge(each)), None):
            old, new = base, self._bad if self._verdict(base) is Verdict.GOOD else self._good
        change = self._narrow(old, new)
        if not change.old:
            change = self._anchor(change, old, new)
        if self._verdict(change.new) is Verdict.BAD:
            return Answer(change.old, change.new, change.between)
        return Answer(change.new, change.old, change.between)

    def _narrow(self, old: str, new: str) -> _Change:
        """Halves the commits that lead to `new`, as `git bisect` does, and then tries the parent that it would name."""
        olds = [old]
        while commit := self._middle(new, olds):
            if self._verdict(commit) is self._verdict(old):
                olds.append(commit)
            elif self._verdict(commit) is self._verdict(new):
                new = commit
        listed = self._commits("--boundary", new, "--not", *olds)
        between = [commit for commit in listed if commit != new and not commit.startswith("-")]
        parents = sorted((commit[1:] for commit in listed if commit.startswith("-")), key=lambda each: each not in olds)
        return _Change(
            next((each for each in parents if self._verdict(each) is self._verdict(old)), None), new, between
        )

    def _anchor(self, change: _Change, old: str, new: str) -> _Change:
        """Finds the other side of a change that lies at a fork, where that fork is not as `old` is."""
        forks = self._git.merge_bases(old, change.new)
        if forks == [old]:
            found = self._follow(old, change.new)
        elif any(map(self._can_judge, forks)) and self._git.merge_bases(old, new) == [old]:
            return self._follow(old, new)  # a side branch began before `old`, and only inherited its verdict
        else:
            found = self._narrow(change.new, old)
            if found.old:
                return found
            unjudged = [fork for fork in forks if not self._can_judge(fork)]
            found = _Change(found.new, change.new, [*reversed(found.between), *unjudged])
        if found.new == change.new:
            found.between += [commit for commit in change.between if commit not in found.between]
        return found

    def _follow(self, old: str, new: str) -> _Change:
        """Halves only the commits that descend from `old`."""
        while True:
            between = self._commits("--ancestry-path", f"{old}..{new}")[:-1]
            if not (left := [commit for commit in between if not self._is_passed_over(commit)]):
                return _Change(old, new, between)
            middle = left[len(left) // 2]
            if self._verdict(middle) is self._verdict(old):
                old = middle
            elif self._verdict(middle) is self._verdict(new):
                new = middle

    def _middle(self, new: str, olds: list[str]) -> str | None:
        """The commit that best halves those left, if any is left."""
        ranked = [
            line.split()[0] for line in self._git("rev-list", "--bisect-all", new, "--not", *olds, "--").split("\n")
        ]
        left = [commit for commit in ranked if commit != new and not self._is_passed_over(commit)]
        if left and self._is_passed_over(ranked[0]):  # the neighbours of a commit that does not build seldom do
            return random.Random(len(left)).choice(left)
        return left[0] if left else None

    def _commits(self, *revisions: str) -> list[str]:
        return self._git("rev-list", "--topo-order", "--reverse", *revisions, "--").split()

    def _verdict(self, commit: str) -> Verdict:
        if commit not in self._verdicts:
            self._verdicts[commit] = self._judge(commit)
        return self._verdicts[commit]

    def _can_judge(self, commit: str) -> bool:
        return self._verdict(commit) is not Verdict.PASSED_OVER

    def _is_passed_over(self, commit: str) -> bool:
        return self._verdicts.get(commit) is Verdict.PASSED_OVER
