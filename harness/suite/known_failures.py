"""Expected failures, by target, case and stage."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases.case import KnownFailure
from harness.errors import BadInput, UsageError
from harness.results import Result, Stage, Status
from harness.support.files import write_text

_SIZE_LIMIT = 32 << 20
_REASON_CHARACTERS = 160
_HEADER = "# Known failures: target, then case id or glob, then the stage at which it fails and why.\n"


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
    if result.stage is known.stage:
        return replace(result, status=Status.XFAILED)
    return replace(result, message=f"{result.message} (known to fail at {known.stage}, not at {result.stage})")


@dataclass
class KnownFailures:
    """The entries of a file, by target and then by case. Either may be a glob."""

    entries: dict[str, dict[str, KnownFailure]] = field(default_factory=dict)
    _globs: list[tuple[str, str]] = field(init=False)

    def __post_init__(self) -> None:
        keys = [(target, case) for target, cases in self.entries.items() for case in cases]
        # The longest pattern is taken to be the most specific.
        self._globs = sorted((key for key in keys if re.search(r"[*?[]", "".join(key))), key=lambda key: -len(key[1]))

    @classmethod
    def read(cls, path: Path) -> "KnownFailures":
        from pydantic import RootModel

        from harness.cases.config_yaml import KnownFailureSettings
        from harness.support.documents import read_yaml

        try:
            document = read_yaml(path, _SIZE_LIMIT)
            given = document.parse(RootModel[dict[str, dict[str, KnownFailureSettings] | None] | None]).root or {}
        except BadInput as error:
            raise UsageError(str(error)) from None
        return cls(
            {t: {c: KnownFailure(k.stage, k.reason) for c, k in (cases or {}).items()} for t, cases in given.items()}
        )

    def write(self, path: Path) -> None:
        import yaml

        plain = {
            target: {case: {"stage": str(known.stage), "reason": known.reason} for case, known in sorted(cases.items())}
            for target, cases in sorted(self.entries.items())
            if cases
        }
        body = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=1 << 20) if plain else ""
        write_text(path, _HEADER + body)

    def find(self, result: Result) -> KnownFailure | None:
        return next((self.entries[target][case] for target, case in self._keys_for(result)), None)

    def updated(self, results: Iterable[Result], found: Collection[str]) -> "KnownFailures":
        """The list that makes these results green. Entries that they say nothing about stay.

        A glob that has become wrong for one case gives way to entries for the other cases in `found` that it covered.
        """
        decided = {(r.target, r.case): r for r in results if r.status in (Status.PASSED, Status.FAILED) or r.built_only}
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
        kept = KnownFailures(entries)
        for result in decided.values():
            now, before = kept.find(result), self.find(result)
            if result.status is Status.FAILED and result.stage and (now is None or now.stage is not result.stage):
                reason = (before and before.reason) or result.message[:_REASON_CHARACTERS]
                cases = entries.setdefault(result.target, {})
                cases.pop(result.case, None)
                cases[glob.escape(result.case)] = KnownFailure(result.stage, reason)
        return KnownFailures(entries)

    def _keys_for(self, result: Result) -> list[tuple[str, str]]:
        """The entries that cover it, the most specific first."""
        own = self.entries.get(result.target, ())
        exact = [(result.target, case) for case in (result.case, glob.escape(result.case)) if case in own]
        matches = fnmatch.fnmatchcase
        return exact + [key for key in self._globs if matches(result.target, key[0]) and matches(result.case, key[1])]
