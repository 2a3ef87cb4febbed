"""Searches a commit graph for a good and a bad commit next to each other. It changes nothing in the repository.

`git bisect` takes every ancestor of a good commit for good, and so may name a commit that was never tried.
"""

import random
from collections.abc import Callable, Sequence

from harness.bisection.git import Git
from harness.bisection.trials import BisectResult, Verdict
from harness.errors import UsageError


class CommitSearch:
    """Searches `commits`: those that only one end has, and their parents. `judge` is asked once at most about each."""

    def __init__(self, git: Git, good: str, bad: str, judge: Callable[[str], Verdict]) -> None:
        self._git, self._good, self._bad, self._judge = git, good, bad, judge
        self._verdicts = {good: Verdict.GOOD, bad: Verdict.BAD}
        self._bases = git("merge-base", "--all", good, bad, check=False).split()
        if not self._bases:
            raise UsageError(
                "--good and --bad have no common ancestor; in a shallow clone, run `git fetch --unshallow`"
            )
        self.commits = [each.lstrip("-") for each in self._rev_list("--boundary", good, bad)]

    def run(self) -> BisectResult:
        """Finds the change. The caller has checked both ends."""
        # A merge base tells a break on the way to the bad end from a fix on the way to the good one.
        base = next((each for each in self._bases if self._verdict(each) is not Verdict.PASSED_OVER), None)
        if not base:
            return self._search_both_branches()
        end = self._bad if self._verdict(base) is Verdict.GOOD else self._good
        result = self._bisect(base, end)
        if result.last_good and result.first_bad:
            return result
        # It led into a merged branch whose start is unlike the base, and so proves nothing.
        return self._bisect_ancestry_path(base, end)

    def _search_both_branches(self) -> BisectResult:
        """Looks for a break, and then for a fix. If neither is found, the change is near the merge base."""
        if (broken := self._bisect(self._good, self._bad)).last_good:
            return broken
        if (fixed := self._bisect(self._bad, self._good)).first_bad:
            return fixed
        between = [*reversed(fixed.between), *self._bases, *broken.between]
        return BisectResult(fixed.last_good, broken.first_bad, between)

    def _bisect(self, old: str, new: str) -> BisectResult:
        """Halves the commits that lead to `new`, as `git bisect` does, and then tries the parents of those left.

        The older side of the result is None if no parent has the verdict of `old`.
        """
        olds = [old]
        while commit := self._midpoint(new, olds):
            if self._verdict(commit) is self._verdict(old):
                olds.append(commit)
            elif self._verdict(commit) is self._verdict(new):
                new = commit
        listed = self._rev_list("--boundary", new, without=olds)
        parents = sorted((each[1:] for each in listed if each.startswith("-")), key=lambda each: each not in olds)
        parent = next((each for each in parents if self._verdict(each) is self._verdict(old)), None)
        return self._result(parent, new, listed)

    def _bisect_ancestry_path(self, old: str, new: str) -> BisectResult:
        """Halves only the commits that descend from `old`. If it ends at a merge, all that was merged is suspect."""
        while True:
            path = self._git("rev-list", "--topo-order", "--ancestry-path", f"{old}..{new}", "--").split()
            if not (candidates := self._candidates(path, new)):
                return self._result(old, new, self._rev_list(new, without=[old]))
            middle = candidates[len(candidates) // 2]
            if self._verdict(middle) is self._verdict(old):
                old = middle
            elif self._verdict(middle) is self._verdict(new):
                new = middle

    def _midpoint(self, new: str, olds: list[str]) -> str | None:
        """Returns the commit that best halves those left, if any is left."""
        lines = self._git("rev-list", "--bisect-all", new, "--not", *olds, *self._bases, "--").splitlines()
        ranked = [line.split()[0] for line in lines]
        if not (candidates := self._candidates(ranked, new)):
            return None
        if self._verdicts.get(ranked[0]) is Verdict.PASSED_OVER:  # its neighbours seldom compile either
            return random.Random(len(candidates)).choice(candidates)
        return candidates[0]

    def _candidates(self, commits: list[str], new: str) -> list[str]:
        """Returns the commits that can still narrow the search."""
        return [each for each in commits if each != new and self._verdicts.get(each) is not Verdict.PASSED_OVER]

    def _rev_list(self, *revisions: str, without: Sequence[str] = ()) -> list[str]:
        """Lists the commits since the merge bases, oldest first. `--boundary` adds their parents, each after a `-`."""
        excluded = ("--not", *without, *self._bases)
        return self._git("rev-list", "--topo-order", "--reverse", *revisions, *excluded, "--").split()

    def _verdict(self, commit: str) -> Verdict:
        if commit not in self._verdicts:
            # With commit dates out of order, git may list a commit that it left out before.
            self._verdicts[commit] = self._judge(commit) if commit in self.commits else Verdict.PASSED_OVER
        return self._verdicts[commit]

    def _result(self, old: str | None, new: str, listed: list[str]) -> BisectResult:
        between = [each for each in listed if each != new and not each.startswith("-")]
        is_a_break = self._verdict(new) is Verdict.BAD
        return BisectResult(old, new, between) if is_a_break else BisectResult(new, old, between)
