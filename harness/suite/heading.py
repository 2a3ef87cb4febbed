"""The facts at the head of a report, by which two runs are known to be comparable."""

import platform
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from harness.config.options import VERDICT_OPTIONS, Options
from harness.results import Report
from harness.suite.known_failures import KnownFailures
from harness.suite.selection import Selection
from harness.support.digests import digest_of
from harness.support.machine import describe_machine, place_in_git
from harness.version import VERSION


def new_report(roots: Sequence[Path], options: Options) -> Report:
    """Starts a report, with what is known before any case has been found."""
    places = [place_in_git(root) for root in roots]
    return Report(
        suite_id=options.suite_id,
        suite_name=options.suite_name,
        roots=list(map(str, roots)),
        root_names=sorted(name for name, _ in places),
        commit=next((commit for _, commit in places if commit), None),
        patterns=list(options.patterns),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"model-harness": VERSION, "python": platform.python_version()},
        machine=describe_machine(),
        directory=str(Path.cwd()),
        python=sys.executable,
    )


def with_selection(report: Report, selection: Selection, options: Options) -> Report:
    """Adds what the run is to cover, and the settings that it is judged by."""
    return replace(
        report,
        faults=list(selection.faults),
        shard=options.shard_numbers(),
        repeat=options.repeat,
        suite_digest=digest_of([selection.before_sharding, sorted(target.name for target in options.targets)]),
        settings=_verdict_settings(options, selection.known),
    )


def _verdict_settings(options: Options, known: KnownFailures) -> dict[str, str]:
    """Collects all that decides a verdict, beside the cases and the engines. Shards must agree on it."""
    settings = {name: str(getattr(options, name)) for name in (*VERDICT_OPTIONS, "suite_tolerance")}
    # The list counts by its content. Shards that update it read it at different times, and judge by what they write.
    entries = {(t, case): (k.stage, k.symptoms) for t, cases in known.entries.items() for case, k in cases.items()}
    settings["known_failures"] = "updated" if options.update_known_failures else digest_of(sorted(entries.items()))
    used = [*options.targets, *map(options.target_named, filter(None, [options.reference, options.baseline]))]
    return settings | {f"target {target.name}": digest_of(target.verdict_settings) for target in used}
