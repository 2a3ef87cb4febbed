"""Finds the cases under the roots, and selects those that are to run."""

import fnmatch
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.cases.case import Case
from harness.cases.discovery import discover
from harness.config.options import Options
from harness.errors import UsageError, listing
from harness.results import Exit, Fault, Key
from harness.suite.known_failures import KnownFailures


@dataclass(frozen=True)
class Selection:
    """The cases that a run is to judge, and the failures that are known of them."""

    cases: list[Case]
    known: KnownFailures = field(default_factory=KnownFailures)
    found: Collection[str] = ()  # the id of every case, selected or not
    before_sharding: Sequence[str] = ()  # the ids that all the shards together run
    faults: Sequence[Fault] = ()
    only: Collection[Key] | None = None  # the results to get, where that is not each case on every target

    def has(self, key: Key) -> bool:
        """Says whether this case is to run on this target."""
        return self.only is None or key in self.only


def select_cases(roots: Sequence[Path], options: Options) -> Selection:
    """Discovers, filters and shards the cases, and reads the known failures. Raises UsageError."""
    if not roots:
        raise UsageError("no root was given")
    known = KnownFailures()
    if (path := options.known_failures) and (path.exists() or not options.update_known_failures):
        from harness.suite.known_failures_file import read_known_failures

        known = read_known_failures(path)
    by_root = discover(roots)
    everything = [case for cases in by_root.values() for case in cases]
    selected = matching(everything, options.patterns)
    status = Exit.RED if everything else Exit.NOTHING_RAN
    faults = [Fault(f"{root}: no case found", status) for root, cases in by_root.items() if not cases]
    if everything and not selected:
        faults.append(Fault(f"no case matches {listing(options.patterns)}", Exit.NOTHING_RAN))
    if everything and len(everything) < options.min_cases:
        faults.append(Fault(f"found {len(everything)} cases, but --min-cases is {options.min_cases}"))
    shard = options.shard_numbers()
    cases = shard_of(selected, *shard) if shard else selected
    return Selection(cases, known, {case.id for case in everything}, sorted(case.id for case in selected), faults)


def matching(cases: list[Case], patterns: Sequence[str]) -> list[Case]:
    """Selects cases by `-k`. A pattern is a whole id if there is such a case, and else a glob or a part of one."""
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
    """Deals the sorted ids round robin, which needs nothing that differs between machines."""
    mine = set(sorted(case.id for case in cases)[part - 1 :: parts])
    return [case for case in cases if case.id in mine]
