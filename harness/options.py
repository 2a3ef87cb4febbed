"""The options of a run, wherever they were given."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.cache import DEFAULT_GIGABYTES
from harness.errors import UsageError, suggestion
from harness.targets import BUILT_IN, Target
from harness.tolerance import Tolerance

SUMMARY_MARKER = re.compile("TEST_(?=CASE|NAME)")


@dataclass
class Options:
    targets: list[Target] = field(default_factory=list)  # none: each case's default
    known_targets: dict[str, Target] = field(default_factory=lambda: dict(BUILT_IN))
    config: Path | None = None
    patterns: Sequence[str] = ()
    jobs: int | None = None
    timeout: float = 600.0
    tolerance: float | None = None
    suite_tolerance: Tolerance | None = None
    repeat: int = 1
    reference: str | None = None
    pad_tensors: bool = False
    allow_code: bool = False
    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None
    markdown: Path | None = None
    history: Path | None = None
    suite_id: str = "MODEL"
    suite_name: str = "model test"
    known_failures: Path | None = None
    update_known_failures: bool = False
    min_cases: int = 0
    cache_dir: Path | None = None
    cache_size: float = DEFAULT_GIGABYTES
    no_cache: bool = False
    shard: str | None = None
    scheduler: str | None = None
    explain: bool = False
    explain_budget: float = 600.0
    verbose: bool = False

    def check(self) -> None:
        for name in ("jobs", "timeout", "repeat", "cache_size", "explain_budget"):
            value = getattr(self, name)
            if value is not None and not (value > 0 and math.isfinite(value)):
                raise UsageError(f"--{name.replace('_', '-')} must be a number above 0, not {value}")
        try:
            Tolerance.given("", self.tolerance)
        except ValueError as error:
            raise UsageError(f"--tolerance: {error}") from None
        check_suite_label(self.suite_id, self.suite_name)
        if self.update_known_failures and not self.known_failures:
            raise UsageError("--update-known-failures needs --known-failures FILE")
        if self.reference and self.target_named(self.reference).name in [target.name for target in self.targets]:
            raise UsageError(f"{self.reference} cannot be both the reference and a target")
        self.shard_numbers()

    def target_named(self, name: str) -> Target:
        if name not in self.known_targets:
            raise UsageError(f"unknown target {name!r}; {suggestion(name, self.known_targets)}")
        return self.known_targets[name]

    def shard_numbers(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", self.shard.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"--shard is I/N with I from 1 to N, as in 2/3, not {self.shard!r}")
        return int(match[1]), int(match[2])


def check_suite_label(suite_id: str, name: str) -> None:
    """Both go into the summary lines as they are."""
    if not re.fullmatch(r"[\w.-]+", suite_id) or SUMMARY_MARKER.search(suite_id):
        raise UsageError(f"--suite-id takes letters, digits, '_', '.' and '-', not {suite_id!r}")
    if (
        not name.strip()
        or re.search("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", name)
        or SUMMARY_MARKER.search(name)
    ):
        raise UsageError(f"--suite-name must be one line of text that is unlike a summary line, not {name!r}")
