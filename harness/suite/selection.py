"""Which of the cases found are to run."""

import fnmatch
from collections.abc import Sequence

from harness.cases.case import Case


def matching(cases: list[Case], patterns: Sequence[str]) -> list[Case]:
    """A pattern is a whole id if there is such a case, so that a rerun command runs one; else a glob or a part."""
    if not patterns:
        return cases
    ids = {case.id for case in cases}
    chosen: set[str] = set()
    for pattern in patterns:
        if pattern in ids:
            chosen.add(pattern)
        else:
            chosen.update(name for name in ids if pattern in name or fnmatch.fnmatchcase(name, pattern))
    return [case for case in cases if case.id in chosen]


def shard_of(cases: list[Case], part: int, parts: int) -> list[Case]:
    """Deals the sorted ids round, which needs nothing that differs between machines."""
    mine = set(sorted(case.id for case in cases)[part - 1 :: parts])
    return [case for case in cases if case.id in mine]
