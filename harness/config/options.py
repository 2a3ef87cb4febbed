"""The options of a run. Each is declared here and nowhere else: flags, suite files and `harness.run` all read this."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any

from harness.comparison.tolerance import TOLERANCE_KEYS, Tolerance
from harness.engines.cache import DEFAULT_GIGABYTES, default_folder
from harness.engines.registry import BUILT_IN, plug_in_targets
from harness.engines.targets import Target
from harness.errors import UsageError, suggestion
from harness.reports import html as html_report
from harness.reports import json_report
from harness.reports import junit as junit_report
from harness.reports import markdown as markdown_report
from harness.reports.summary import check_suite_id, check_suite_name
from harness.results import Report
from harness.support.settings import ABOVE_ZERO, SettingSpec, as_list, setting, spec_of

Renderer = Callable[[Report], str]


class Group(StrEnum):
    """The sections of `--help`."""

    WHAT = "what to run"
    VERDICTS = "verdicts"
    CHANGE = "judging a change"
    REPORTS = "reports"
    RESOURCES = "resources"


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line."""

    group: Group
    metavar: str | None  # None for one that takes no value
    help: str
    names: tuple[str, ...] = ()  # by default the option's own, with dashes


class Decides(Enum):
    """What an option can change about a result. Rerun commands, the check of shards and other verbs go by this."""

    NOTHING = auto()
    MEASUREMENT = auto()  # what one case on one target is found to do
    STATUS = auto()  # only how a run judges that


def option(default: Any, flag: Flag, declared: SettingSpec | None = None, decides: Decides = Decides.NOTHING) -> Any:
    """Declares an option: its default, its flag, its checks, and what it can change about a result."""
    return setting(default, declared, flag=flag, decides=decides)


def report_file(render: Renderer, purpose: str) -> Any:
    """Declares an option that names a file to write the report to."""
    return setting(None, flag=Flag(Group.REPORTS, "FILE", purpose), render=render)


def parse_shard(text: str) -> tuple[int, int]:
    """Reads `I/N`. Raises ValueError."""
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"is I/N with I from 1 to N, as in 2/3, not {text!r}")
    return int(match[1]), int(match[2])


def _over_one(ratio: float) -> None:
    if not 1 <= ratio < math.inf:
        raise ValueError(f"is a ratio of 1 or more, as in 1.2, not {ratio}")


WHAT, VERDICTS, CHANGE, REPORTS, RESOURCES = Group
MEASUREMENT, STATUS = Decides.MEASUREMENT, Decides.STATUS


@dataclass
class Options:
    """What a run was asked to do. A field without a flag is worked out from the suite file and `--target`."""

    targets: list[Target] = field(default_factory=list)  # none: each case's default
    known_targets: dict[str, Target] = field(default_factory=lambda: dict(BUILT_IN))
    config: Path | None = None
    suite_tolerance: Tolerance | None = None
    warnings: list[str] = field(default_factory=list)  # about the suite file
    given: set[str] = field(default_factory=set)  # the options that the call set, over the suite file

    patterns: list[str] = option(
        [],
        Flag(WHAT, "PATTERN", "only cases with this id, or whose id holds this text or matches this glob", ("-k",)),
        SettingSpec(parse=as_list, key="k"),
    )
    allow_code: bool = option(
        False, Flag(WHAT, None, "load model.py and .pt2 files, which can run code"), decides=MEASUREMENT
    )
    shard: str | None = option(
        None,
        Flag(WHAT, "I/N", "only part I of N, counted from 1; `merge` joins the parts"),
        SettingSpec(check=parse_shard),
    )
    last_failed: bool = option(False, Flag(WHAT, None, "only what was red when it last ran; implies --rerun"))
    rerun: bool = option(
        False, Flag(WHAT, None, "ignore the suite file's reports, history, shard and update of known failures")
    )

    tolerance: float | None = option(
        None, Flag(VERDICTS, "X", "relative max diff, over every other setting"), decides=MEASUREMENT
    )
    rtol: float | None = option(
        None, Flag(VERDICTS, "X", "the same for the elementwise rule: atol + rtol * |expected|"), decides=MEASUREMENT
    )
    atol: float | None = option(None, Flag(VERDICTS, "X", "goes with --rtol, or stands alone"), decides=MEASUREMENT)
    repeat: int = option(
        1, Flag(VERDICTS, "N", "run each compiled model N times; all must pass"), ABOVE_ZERO, MEASUREMENT
    )
    threads: int | None = option(
        None, Flag(VERDICTS, "N", "threads of each inference (default: 2, and 1 for timing)"), ABOVE_ZERO, MEASUREMENT
    )
    reference: str | None = option(
        None, Flag(VERDICTS, "TARGET", "take expected tensors from this target, not files"), decides=MEASUREMENT
    )
    pad_tensors: bool = option(
        False, Flag(VERDICTS, None, "pad or cut tensor files of the wrong size, with a warning"), decides=MEASUREMENT
    )
    known_failures: Path | None = option(
        None, Flag(VERDICTS, "FILE", "failures to excuse, by target and case"), decides=STATUS
    )
    update_known_failures: bool = option(False, Flag(VERDICTS, None, "create or rewrite that file from this run"))
    min_cases: int = option(0, Flag(VERDICTS, "N", "fail if fewer cases than this are found"))
    baseline: str | None = option(
        None, Flag(CHANGE, "TARGET", "run this too, and excuse the failures that it shares"), decides=STATUS
    )
    benchmark: bool = option(
        False, Flag(CHANGE, None, "time each passing case, alone; against the baseline if there is one"), decides=STATUS
    )
    max_slowdown: float | None = option(
        None,
        Flag(CHANGE, "X", "fail a case that takes over X times the baseline's time"),
        SettingSpec(check=_over_one),
        STATUS,
    )
    explain: bool = option(False, Flag(VERDICTS, None, "look for the operator at fault in each failure"))
    explain_budget: float = option(600.0, Flag(VERDICTS, "S", "for all of them together"), ABOVE_ZERO)

    html: Path | None = report_file(html_report.render, "one page that works offline")
    junit: Path | None = report_file(junit_report.render, "for Jenkins and GitLab")
    markdown: Path | None = report_file(markdown_report.render, "for a job summary")
    # Written last, so that it records any other report that could not be written.
    json: Path | None = report_file(json_report.render, "the whole report")
    history: Path | None = option(None, Flag(REPORTS, "DB", "record the run there, and report what changed"))
    suite_id: str = option("MODEL", Flag(REPORTS, "ID", "for the summary lines"), SettingSpec(check=check_suite_id))
    suite_name: str = option(
        "model test", Flag(REPORTS, "TEXT", "for the summary lines"), SettingSpec(check=check_suite_name)
    )
    verbose: bool = option(
        False,
        Flag(REPORTS, None, "show every case and progress line, and all that the engines printed", ("-v", "--verbose")),
    )

    jobs: int | None = option(None, Flag(RESOURCES, "N", "worker processes (default: the usable cores)"), ABOVE_ZERO)
    timeout: float = option(600.0, Flag(RESOURCES, "S", "limit per case and target"), ABOVE_ZERO, MEASUREMENT)
    cache_dir: Path | None = option(None, Flag(RESOURCES, "DIR", "for compiled models (default: your cache folder)"))
    cache_size: float = option(DEFAULT_GIGABYTES, Flag(RESOURCES, "GB", "its limit"), ABOVE_ZERO)
    no_cache: bool = option(False, Flag(RESOURCES, None, "compile everything, and keep nothing"))
    scheduler: str | None = option(None, Flag(RESOURCES, "ADDRESS", "run the jobs on this Dask cluster"))

    def check(self) -> None:
        """Checks each value, and that the options go together. Raises UsageError."""
        for name, declared in SETTABLE.items():
            check, value = spec_of(declared).check, getattr(self, name)
            try:
                if check and value is not None:
                    check(value)
            except ValueError as error:
                raise UsageError(f"{flag_for(name)} {error}") from None
        try:
            self.override_tolerance()
        except ValueError as error:
            flags = [flag_for(name) for name in TOLERANCE_KEYS if getattr(self, name) is not None]
            raise UsageError(f"{', '.join(flags)}: {error}") from None
        if self.update_known_failures and not self.known_failures:
            raise UsageError("--update-known-failures needs --known-failures FILE")
        if self.baseline:
            self.target_named(self.baseline)
        elif self.max_slowdown:
            raise UsageError("--max-slowdown needs --baseline TARGET")
        if self.max_slowdown and self.baseline and self.target_named(self.baseline).settings.only_compiles:
            raise UsageError(f"--max-slowdown needs a baseline that runs, and {self.baseline} only builds")
        if self.reference and self.target_named(self.reference).name in [target.name for target in self.targets]:
            raise UsageError(f"{self.reference} cannot be both the reference and a target")

    def for_verdicts_alone(self, deciding: Sequence[str] | None = None) -> "Options":
        """Returns a copy that runs on this machine, writes no file, and explains nothing.

        It keeps the targets, the workers and the cache, and the options in `deciding`: by default, VERDICT_OPTIONS.
        """
        kept = {*(deciding or VERDICT_OPTIONS), "jobs", "cache_dir", "cache_size", "no_cache"}
        defaults = Options()
        return replace(self, **{name: getattr(defaults, name) for name in SETTABLE if name not in kept})

    def target_named(self, name: str) -> Target:
        """Looks a target up, also as `name@build`. A name that a suite file defines wins. Raises UsageError."""
        if name not in self.known_targets and name.partition("@")[0] not in self.known_targets:
            self.add_plug_in_targets()
        if name not in self.known_targets:
            bases = [base for base in self.known_targets if name.startswith(f"{base}@") and name != f"{base}@"]
            if not bases:
                raise UsageError(f"unknown target {name!r}; {suggestion(name.partition('@')[0], self.known_targets)}")
            base = max(bases, key=len)
            try:
                self.known_targets[name] = self.known_targets[base].at(name.removeprefix(f"{base}@"))
            except ValueError as error:
                raise UsageError(f"target {name}: {error}") from None
        self.known_targets[name] = self.with_cache_folder(self.known_targets[name])
        return self.known_targets[name]

    def add_plug_in_targets(self) -> None:
        """Makes the targets of other packages known. Looking for them takes time, so it waits until one is wanted."""
        for name, target in plug_in_targets().items():
            self.known_targets.setdefault(name, target)

    def with_cache_folder(self, target: Target) -> Target:
        """Returns the target with its build's environment in this run's cache folder."""
        return (
            replace(target, build=replace(target.build, cache_folder=self.cache_folder())) if target.build else target
        )

    def cache_folder(self) -> Path:
        """Returns the folder for compiled models and environments."""
        return (self.cache_dir or default_folder()).absolute()

    def override_tolerance(self) -> Tolerance | None:
        """Returns the tolerance that the flags set, over every other. Raises ValueError."""
        source = "--tolerance" if self.tolerance is not None else "--rtol and --atol"
        return Tolerance.given(source, self.tolerance, self.rtol, self.atol)

    def shard_numbers(self) -> tuple[int, int] | None:
        """Returns I and N of `--shard I/N`."""
        return None if self.shard is None else parse_shard(self.shard)

    def report_files(self) -> list[tuple[Path, Renderer]]:
        """Returns each report file to write, with the function that renders it."""
        return [(path, render) for name, render in RENDERERS.items() if (path := getattr(self, name))]


SETTABLE: dict[str, Field[Any]] = {each.name: each for each in fields(Options) if "flag" in each.metadata}
MEASUREMENT_OPTIONS = [name for name, each in SETTABLE.items() if each.metadata.get("decides") is MEASUREMENT]
VERDICT_OPTIONS = [name for name, each in SETTABLE.items() if each.metadata.get("decides") in (MEASUREMENT, STATUS)]
TIMING_OPTIONS = ["baseline", "benchmark", "max_slowdown"]
RENDERERS: dict[str, Renderer] = {name: f.metadata["render"] for name, f in SETTABLE.items() if "render" in f.metadata}
RERUN_OPTIONS = ("last_failed", "rerun")  # these are for one call, so no suite file has them


def flag_for(name: str) -> str:
    """Returns the flag for an option's name."""
    return f"--{name.replace('_', '-')}"
