"""Expected failures, by target and case: what they excuse, and how a run updates them."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from harness.comparison.symptoms import KnownFailure, in_words, symptoms_of
from harness.results import Result, Stage, Status

_REASON_CHARACTERS = 160

Entries = dict[str, dict[str, KnownFailure]]
_Decided = dict[tuple[str, str], Result]  # by target and case


def _bears_on(known: KnownFailure, result: Result) -> bool:
    """A blocked or skipped result shows nothing about a failure, and a mere build nothing about one at run."""
    if result.built_only:
        return known.stage in (Stage.IMPORT, Stage.COMPILE)
    return result.status in (Status.PASSED, Status.FAILED)


def expecting(result: Result, known: KnownFailure | None) -> Result:
    """The result as it reads once this failure is expected of it."""
    if known is None or not _bears_on(known, result):
        return result
    result = replace(result, known_failure=known.reason)
    if result.status is not Status.FAILED:
        message = f"known to fail at {known.stage}, but now passes; remove it from the known failures"
        return replace(result, status=Status.XPASSED, message=message)
    if known.covers(result):
        return replace(result, status=Status.XFAILED)
    if result.stage is not known.stage:
        return replace(result, message=f"{result.message} (known to fail at {known.stage}, not at {result.stage})")
    new = in_words(symptoms_of(known.unexpected(result.failures)))
    return replace(result, message=f"{result.message} (known: {in_words(known.symptoms)}; new: {new})")


@dataclass
class KnownFailures:
    """The entries of a file, by target and then by case. Either may be a glob."""

    entries: Entries = field(default_factory=dict)
    _globs: list[tuple[str, str]] = field(init=False)

    def __post_init__(self) -> None:
        keys = [(target, case) for target, cases in self.entries.items() for case in cases]
        # The longest pattern is taken to be the most specific.
        self._globs = sorted((key for key in keys if re.search(r"[*?[]", "".join(key))), key=lambda key: -len(key[1]))

    def find(self, result: Result) -> KnownFailure | None:
        return next((self.entries[target][case] for target, case in self._keys_for(result)), None)

    def updated(self, results: Iterable[Result], found: Collection[str]) -> "KnownFailures":
        """The list that makes these results green. Entries that they say nothing about stay.

        `found` has the id of every case, selected or not.
        """
        decided = {(r.target, r.case): r for r in results if r.status in (Status.PASSED, Status.FAILED) or r.built_only}
        kept = KnownFailures(self._without_disproved(decided, found))
        entries = {target: dict(cases) for target, cases in kept.entries.items()}
        covered: dict[tuple[str, str], list[Result]] = {}
        for result in decided.values():
            if result.status is not Status.FAILED or not result.stage:
                continue
            key = next(iter(kept._keys_for(result)), None)
            if key and kept.entries[key[0]][key[1]].covers(result):
                covered.setdefault(key, []).append(result)
                continue
            before, cases = self.find(result), entries.setdefault(result.target, {})
            reason = (before and before.reason) or result.message[:_REASON_CHARACTERS]
            cases.pop(result.case, None)
            cases[glob.escape(result.case)] = KnownFailure(result.stage, reason, symptoms_of(result.failures))
        # An entry learns just what fails, once this run has seen every case that it stands for.
        for (target, pattern), its_results in covered.items():
            cases_of_it = fnmatch.filter(found, pattern) or [pattern]
            if all((target, case) in decided for case in cases_of_it):
                symptoms = symptoms_of(failure for result in its_results for failure in result.failures)
                entries[target][pattern] = replace(kept.entries[target][pattern], symptoms=symptoms)
        return KnownFailures(entries)

    def _without_disproved(self, decided: _Decided, found: Collection[str]) -> Entries:
        """A glob that has become wrong for one case gives way to entries for the cases that did not run."""
        entries = {target: dict(cases) for target, cases in self.entries.items()}
        disproved = {
            (target, pattern)
            for result in decided.values()
            if result.status is not Status.FAILED
            for target, pattern in self._keys_for(result)
            if _bears_on(self.entries[target][pattern], result)
        }
        ran = {target for target, _ in decided}
        for target, pattern in sorted(disproved):
            known = entries[target].pop(pattern)
            for case in fnmatch.filter(found, pattern) if (target, pattern) in self._globs else ():
                if not any((name, case) in decided for name in fnmatch.filter(ran, target)):
                    entries[target].setdefault(glob.escape(case), known)
        return entries

    def _keys_for(self, result: Result) -> list[tuple[str, str]]:
        """The entries that cover it, the most specific first."""
        own = self.entries.get(result.target, ())
        exact = [(result.target, case) for case in (result.case, glob.escape(result.case)) if case in own]
        matches = fnmatch.fnmatchcase
        return exact + [key for key in self._globs if matches(result.target, key[0]) and matches(result.case, key[1])]
