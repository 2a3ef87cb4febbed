"""Joins the reports of a suite's shards."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from harness.errors import UsageError, listing
from harness.reports.json_report import read_report
from harness.results import Changes, Exit, Report

_FAR_APART = timedelta(hours=6)


def merge_reports(paths: Sequence[Path]) -> Report:
    """Raises a HarnessError unless the files are each part of one run, once."""
    parts: dict[int, tuple[Path, Report]] = {}
    reports = [(path, read_report(path)) for path in paths]
    first = reports[0][1]
    for path, report in reports:
        if not report.shard or not first.shard:
            why = f", or did not start: {report.faults[0].message}" if report.faults else ""
            raise UsageError(f"{path} is from a run that had no --shard{why}")
        number, count = report.shard
        if (count, report.suite_digest, report.suite_id) != (first.shard[1], first.suite_digest, first.suite_id):
            raise UsageError(f"{path} and {paths[0]} differ in their cases, targets, suite id or number of shards")
        _refuse_unlike(path, report, paths[0], first)
        if number in parts:
            raise UsageError(f"shard {number}/{count} is repeated: {parts[number][0]} and {path}")
        parts[number] = path, report
    if len(parts) < count:
        missing = (f"{number}/{count}" for number in range(1, min(count, len(parts) + 8) + 1) if number not in parts)
        raise UsageError(f"shard {listing(missing)} is missing")

    shards = [report for _, report in reports]
    results = sorted(
        (result for shard in shards for result in shard.results), key=lambda result: result.case.split("/")
    )
    # One shard may well have nothing to run; the whole may not.
    faults = {f.message: f for shard in shards for f in shard.faults if f.exit_status is not Exit.NOTHING_RAN}
    warnings = [warning for shard in shards for warning in shard.warnings]
    if len(commits := {shard.commit or "none" for shard in shards}) > 1:
        warnings.append(f"the shards ran different commits of the suite: {listing(sorted(commits))}")
    _refuse_unlike_engines(reports)
    warnings += _far_apart(reports)
    merged = replace(
        first,
        results=results,
        faults=list(faults.values()),
        warnings=list(dict.fromkeys(warnings)),
        shard=None,
        changes=_baseline_changes(shards),
        history_changes=None,
        started=min(shard.started for shard in shards),
        seconds=max(shard.seconds for shard in shards),
    )
    merged.note_engine_versions()
    merged.require_that_something_ran()
    return merged


def _baseline_changes(shards: list[Report]) -> Changes | None:
    if not (parts := [shard.changes for shard in shards if shard.changes and shard.changes.baseline]):
        return None
    versions = list(dict.fromkeys(version for part in parts for version in part.versions))
    changes = replace(parts[0], items=[change for part in parts for change in part.items], versions=versions)
    changes.sort()
    return changes


def _refuse_unlike(path: Path, report: Report, first_path: Path, first: Report) -> None:
    """A report of the first release records no settings, and is taken on trust."""
    if report.settings and first.settings and report.settings != first.settings:
        names = sorted(n for n in report.settings | first.settings if report.settings.get(n) != first.settings.get(n))
        raise UsageError(f"{path} and {first_path} ran with different settings: {listing(names)}")


def _refuse_unlike_engines(reports: list[tuple[Path, Report]]) -> None:
    seen: dict[str, tuple[Path, set[str]]] = {}
    for path, report in reports:
        for target in report.targets:
            if engines := {result.engine for result in report.results if result.target == target and result.engine}:
                other_path, others = seen.setdefault(target, (path, engines))
                if engines != others:
                    raise UsageError(f"{target} is {listing(engines)} in {path}, but {listing(others)} in {other_path}")


def _far_apart(reports: list[tuple[Path, Report]]) -> list[str]:
    try:
        starts = sorted((datetime.fromisoformat(report.started), path) for path, report in reports)
    except (ValueError, TypeError):
        return ["a part has no valid start time, so it may be left over from an earlier run"]
    (earliest, old), (latest, new) = starts[0], starts[-1]
    if latest - earliest <= _FAR_APART:
        return []
    hours = (latest - earliest) / timedelta(hours=1)
    return [f"{old} started {hours:.0f} hours before {new}, and may be left over from an earlier run"]
