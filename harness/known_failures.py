"""Expected failures, by target, case and stage."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from harness.cases.case import KnownFailure
from harness.errors import BadInput, UsageError
from harness.files import write_text
from harness.results import Result, Status

_SIZE_LIMIT = 32 << 20
_REASON_CHARACTERS = 160
_HEADER = "# Known failures: target, then case id or glob, then the stage at which it fails and why.\n"


def excuse(result: Result, known: KnownFailure | None) -> None:
    """A blocked or skipped result is left as it is: it shows nothing about the failure."""
    if known is None or result.status not in (Status.PASSED, Status.FAILED) and not result.built_only:
        return
    if result.built_only and known.stage not in ("import", "compile"):
        return
    result.known_failure = known.reason
    if result.status is not Status.FAILED:
        result.status = Status.XPASSED
        result.message = f"known to fail at {known.stage}, but now passes; remove it from the known failures"
    elif result.stage is known.stage:
        result.status = Status.XFAILED
    else:
        result.message += f" (known to fail at {known.stage}, not at {result.stage})"


@dataclass
class KnownFailures:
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
        from harness.documents import read_yaml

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
        key = self._key_for(result)
        return key and self.entries[key[0]][key[1]]

    def updated(self, results: Iterable[Result], complete_targets: Iterable[str] = ()) -> "KnownFailures":
        """The list that makes these results green. Entries that they say nothing about stay.

        A glob that has become wrong for one of its cases gives way to entries for those that still fail.
        """
        decided = [r for r in results if r.status in (Status.PASSED, Status.FAILED) or r.built_only]
        entries = {target: dict(cases) for target, cases in self.entries.items()}
        for result in decided:
            if result.status is not Status.FAILED:
                for target, case in self._keys_for(result):
                    if not result.built_only or self.entries[target][case].stage in ("import", "compile"):
                        entries[target].pop(case, None)
        kept = KnownFailures(entries)
        for result in decided:
            if result.status is Status.FAILED and result.stage:
                now, before = kept.find(result), self.find(result)
                if now is None or now.stage is not result.stage:
                    reason = (before and before.reason) or result.message[:_REASON_CHARACTERS]
                    entries.setdefault(result.target, {})[result.case] = KnownFailure(result.stage, reason)
        return KnownFailures(entries)

    def _key_for(self, result: Result) -> tuple[str, str] | None:
        return next(iter(self._keys_for(result)), None)

    def _keys_for(self, result: Result) -> list[tuple[str, str]]:
        exact = [(result.target, result.case)] * (result.case in self.entries.get(result.target, ()))
        return exact + [
            (target, case)
            for target, case in self._globs
            if fnmatch.fnmatchcase(result.target, target)
            and (case == result.case or fnmatch.fnmatchcase(result.case, case))
        ]
