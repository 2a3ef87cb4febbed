"""Known failures, by target and case: finding the entry for a result, and how a run updates them."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from harness.comparison.symptoms import KnownFailure, has_grown, has_multiplied
from harness.results import Key, Result, Stage, Status
from harness.suite.verdict import rules_out_failure_at

_REASON_CHARACTERS = 160

Entries = dict[str, dict[str, KnownFailure]]
_Decided = dict[tuple[str, str], Result]  # by target and case


@dataclass
class KnownFailures:
    """The entries of a file, by target and then by case. Either may be a glob."""

    entries: Entries = field(default_factory=dict)
    _globs: list[tuple[str, str]] = field(init=False)

    def __post_init__(self) -> None:
        keys = [(target, case) for target, cases in self.entries.items() for case in cases]
        # The longest pattern is taken to be the most specific.
        self._globs = sorted((key for key in keys if re.search(r"[*?[]", "".join(key))), key=lambda key: -len(key[1]))

    def find(self, key: Key) -> KnownFailure | None:
        """Gives the most specific entry for a case and a target."""
        return next((self.entries[target][case] for target, case in self._keys_for(key)), None)

    def updated(self, results: Iterable[Result], found: Collection[str], targets: Collection[str]) -> "KnownFailures":
        """Gives the list that makes these results green. Entries that they say nothing about stay.

        The results are without any excuse. `found` has the id of every case, selected or not, and `targets`
        has the name of every target that the run knows.
        """
        decided = {(r.target, r.case): r for r in results if r.status in (Status.PASSED, Status.FAILED) or r.built_only}
        failed = [result for result in decided.values() if _has_failed(result)]
        kept = KnownFailures(self._without_disproved(decided, found, targets))
        narrowed = KnownFailures(kept._narrowed(failed, decided, found))
        entries = _copy_of(narrowed.entries)
        for result in failed:
            own = _entry_for(result, self.find(result.key))
            if not _covers(narrowed.find(result.key), result, own):
                cases = entries.setdefault(result.target, {})
                cases.pop(result.case, None)
                cases[glob.escape(result.case)] = own
        return KnownFailures(entries)

    def _narrowed(self, failed: list[Result], decided: _Decided, found: Collection[str]) -> Entries:
        """Narrows each entry to just what fails, once this run has seen every case that it stands for."""
        excused: dict[tuple[str, str], list[Result]] = {}
        for result in failed:
            key = next(iter(self._keys_for(result.key)), None)
            if key and not self.entries[key[0]][key[1]].difference(result.stage, result.failures):
                excused.setdefault(key, []).append(result)
        entries = _copy_of(self.entries)
        for (target, pattern), results in excused.items():
            if all((target, case) in decided for case in fnmatch.filter(found, pattern) or [pattern]):
                old = entries[target][pattern]
                stage = old.stage if any(result.stage is old.stage for result in results) else Stage.COMPARE
                failures = [failure for result in results for failure in result.failures]
                new = KnownFailure.of(stage, failures, old.reason, old.symptoms)
                entries[target][pattern] = old if _is_alike(old, new) else new
        return entries

    def _without_disproved(self, decided: _Decided, found: Collection[str], targets: Collection[str]) -> Entries:
        """Drops the entries that a pass disproves. A glob gives way to entries for what did not run."""
        entries = _copy_of(self.entries)
        disproved = {
            (target, pattern)
            for result in decided.values()
            if not _has_failed(result)
            for target, pattern in self._keys_for(result.key)
            if rules_out_failure_at(result.built_only, self.entries[target][pattern].stage)
        }
        ran = {target for target, _ in decided}
        for target, pattern in sorted(disproved):
            known = entries[target].pop(pattern)
            for case in fnmatch.filter(found, pattern) if (target, pattern) in self._globs else ():
                if not any((name, case) in decided for name in fnmatch.filter(ran, target)):
                    entries[target].setdefault(glob.escape(case), known)
            for name in sorted(set(fnmatch.filter(targets, target)) - ran):
                entries.setdefault(name, {}).setdefault(pattern, known)
        return entries

    def _keys_for(self, key: Key) -> list[tuple[str, str]]:
        """Finds the entries for a case and a target, the most specific first."""
        case, target = key
        exact = [(target, name) for name in (case, glob.escape(case)) if name in self.entries.get(target, ())]
        matches = fnmatch.fnmatchcase
        return exact + [each for each in self._globs if matches(target, each[0]) and matches(case, each[1])]


def _copy_of(entries: Entries) -> Entries:
    return {target: dict(cases) for target, cases in entries.items()}


def _entry_for(result: Result, before: KnownFailure | None) -> KnownFailure:
    """Makes the narrowest entry for a result, with the reason that was on record."""
    reason = (before and before.reason) or result.message[:_REASON_CHARACTERS]
    return KnownFailure.of(result.stage, result.failures, reason, before.symptoms if before else ())


def _covers(entry: KnownFailure | None, result: Result, narrowest: KnownFailure) -> bool:
    """Says whether an entry excuses a result and, where values are wrong, about as narrowly as its own would."""
    if not entry or entry.difference(result.stage, result.failures):
        return False
    return result.stage is not Stage.COMPARE or _is_alike(entry, narrowest)


def _has_failed(result: Result) -> bool:
    """Says whether a result belongs on the list. A slowdown is never excused, and so does not."""
    return bool(result.failures) and not result.is_too_slow


def _is_alike(entry: KnownFailure, narrowest: KnownFailure) -> bool:
    """Says whether an entry allows little more than the narrowest would. Rewriting it would let the error creep."""
    wide = {symptom.without_size(): symptom for symptom in entry.symptoms}
    narrow = {symptom.without_size(): symptom for symptom in narrowest.symptoms}
    if wide.keys() != narrow.keys():
        return False
    for key, now in narrow.items():
        then = wide[key]
        if (then.step, then.off_by.keys(), not then.elements) != (now.step, now.off_by.keys(), not now.elements):
            return False
        has_shrunk = any(has_grown(now.off_by[rule], size) for rule, size in then.off_by.items())
        if has_shrunk or set(then.samples) != set(now.samples) or has_multiplied(now.elements, then.elements):
            return False
    return True
