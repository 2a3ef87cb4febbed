"""The report of a whole run, with its exit status."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import IntEnum

from harness.results.changes import Changes
from harness.results.failures import UNFINISHED
from harness.results.outputs import OutputResult
from harness.results.result import Result, Status


class Exit(IntEnum):
    """The exit statuses of every command."""

    OK = 0
    RED = 1
    USAGE = 2
    NOTHING_RAN = 3
    INTERRUPTED = 130

    @classmethod
    def most_serious(cls, statuses: Collection["Exit"]) -> "Exit":
        """Returns the one that a command ends with, if all of these are called for."""
        by_rank = (cls.INTERRUPTED, cls.USAGE, cls.RED, cls.NOTHING_RAN)
        return next((status for status in by_rank if status in statuses), cls.OK)


@dataclass(slots=True)
class Fault:
    """A fault of the run itself, not of a case."""

    message: str
    exit_status: Exit = Exit.RED


@dataclass(slots=True)
class PastRun:
    """One of the runs that the trends cover."""

    number: int
    started: str
    complete: bool


@dataclass
class Report:
    """A whole run: its results, and the facts that make it comparable with another."""

    results: list[Result] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    suite_id: str = "MODEL"
    suite_name: str = "model test"
    roots: list[str] = field(default_factory=list)
    root_names: list[str] = field(default_factory=list)  # the same wherever the suite is checked out
    patterns: list[str] = field(default_factory=list)
    shard: tuple[int, int] | None = None
    suite_digest: str = ""  # of the targets, and of the cases selected before sharding
    commit: str | None = None
    started: str = ""
    seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    changes: Changes | None = None
    settings: dict[str, str] = field(default_factory=dict)  # whatever else decides a verdict, for `merge`
    repeat: int = 1
    runs: list[PastRun] = field(default_factory=list)  # from the history, oldest first, ending with this one
    directory: str = ""  # where the commands of its results are to be run
    python: str = ""
    history_changes: Changes | None = None  # where `changes` holds those against a baseline

    @property
    def all_changes(self) -> list[Changes]:
        return list(filter(None, [self.changes, self.history_changes]))

    @property
    def summary(self) -> dict[str, int]:
        """The four counts of the summary lines. A fault of the run counts as one blocked result."""
        # An interruption already counts through the cases that it left unfinished.
        unfinished = any(UNFINISHED in result.failures for result in self.results)
        at_fault = any(fault.exit_status is not Exit.INTERRUPTED or not unfinished for fault in self.faults)
        counts = {"blocked": int(at_fault), "failed": 0, "passed": 0, "skipped": 0}
        for result in self.results:
            counts[result.status.counted_as] += 1
        return counts

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(result.target for result in self.results))

    @property
    def exit_status(self) -> int:
        """The most serious of the statuses that its faults and results call for."""
        faults = {fault.exit_status for fault in self.faults}
        if any(result.status.is_red for result in self.results):
            faults.add(Exit.RED)
        return int(Exit.most_serious(faults))

    @property
    def ok(self) -> bool:
        return self.exit_status == Exit.OK

    def note_engine_versions(self) -> None:
        """Copies the engines' versions from the results, and warns where they differ for one engine."""
        versions: dict[str, list[str]] = {}
        # Another build than the installed one goes by its target's name.
        for build, text in sorted({(r.target if r.build else "", r.engine) for r in self.results if r.engine}):
            engine, _, version = text.partition(" ")
            versions.setdefault(build or engine, []).append(version)
        for engine, found in versions.items():
            self.versions[engine] = ", ".join(found)
            if len(found) > 1:
                self.warnings.append(f"the results come from different versions of {engine}: {', '.join(found)}")

    def loose_default_warnings(self) -> list[str]:
        """Gives one warning for all the float32 cases that pass only by their layout's default tolerance."""
        loose = [(r.case, o) for r in self.results if r.status.is_right for o in r.outputs if o.suited_tolerance]
        if not loose:
            return []
        worst: dict[str, OutputResult] = {}
        for case, output in sorted(loose, key=lambda pair: (-(pair[1].relative_max_diff or 0), pair[0])):
            worst.setdefault(case, output)
        shown = [f"{case} ({output.relative_max_diff:.3g})" for case, output in list(worst.items())[:3]]
        more = f" and {len(worst) - len(shown)} more" if len(worst) > len(shown) else ""
        first = next(iter(worst.values()))
        return [
            f"passed only by the default tolerance of {first.tolerance:g}, at over a hundred times the rounding of "
            f"float32: {', '.join(shown)}{more}; check the layout and the scale of the inputs, and set "
            f"`tolerance: {first.suited_tolerance:g}`, which suits float32"
        ]

    def require_that_something_ran(self) -> None:
        """Adds a fault if no case ran, so that an empty run is never green."""
        if not self.faults and all(r.status is Status.SKIPPED and not r.built_only for r in self.results):
            cause = "every case was skipped" if self.results else "no case was selected"
            self.faults.append(Fault(f"nothing ran: {cause}", Exit.NOTHING_RAN))
