"""Joins the reports of a suite's shards."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from harness.errors import UsageError, listing
from harness.reports.json_report import read_report
from harness.results import Changes, Exit, Fault, Report

_FAR_APART = timedelta(hours=6)


def merge_reports(paths: Sequence[Path]) -> Report:
    """Joins JSON reports into one. Raises a HarnessError unless they are the parts of one run, each once."""
    reports = [(path, read_report(path)) for path in paths]
    _check_one_whole_run(reports)
    _check_same_engines(reports)
    shards = [report for _, report in reports]
    results = sorted(
        (result for shard in shards for result in shard.results), key=lambda result: result.case.split("/")
    )
    # One shard may well have nothing to run; the whole may not.
    faults = {f.message: f for shard in shards for f in shard.faults if f.exit_status is not Exit.NOTHING_RAN}
    warnings = [warning for shard in shards for warning in _without_the_loose_default(shard)]
    # A part that is left over from an earlier run would pass cases that tonight's did not.
    stale = _far_apart(reports)
    if len(commits := {shard.commit for shard in shards if shard.commit}) > 1:
        stale.append(f"the shards ran different commits of the suite: {listing(sorted(commits))}")
    merged = replace(
        shards[0],
        results=results,
        faults=[*faults.values(), *map(Fault, stale)],
        warnings=warnings,
        shard=None,
        changes=_baseline_changes(shards),
        history_changes=None,
        started=min(shard.started for shard in shards),
        seconds=max(shard.seconds for shard in shards),
    )
    merged.note_engine_versions()
    merged.warnings = list(dict.fromkeys(merged.warnings + merged.loose_default_warnings()))
    merged.require_that_something_ran()
    return merged


def _without_the_loose_default(shard: Report) -> list[str]:
    """Returns its warnings without that of the loose default, which is given once for the cases of all the shards."""
    own = shard.loose_default_warnings()
    return [warning for warning in shard.warnings if warning not in own]


def _baseline_changes(shards: list[Report]) -> Changes | None:
    if not (parts := [shard.changes for shard in shards if shard.changes and shard.changes.baseline]):
        return None
    versions = list(dict.fromkeys(version for part in parts for version in part.versions))
    changes = replace(parts[0], items=[change for part in parts for change in part.items], versions=versions)
    reasons = dict.fromkeys(why for part in parts for why in part.not_compared)
    changes.not_compared = {why: [case for part in parts for case in part.not_compared.get(why, ())] for why in reasons}
    changes.compared = sum(part.compared or 0 for part in parts)
    changes.is_partial = len(parts) < len(shards) or any(part.is_partial for part in parts)
    changes.sort()
    return changes


def _check_one_whole_run(reports: list[tuple[Path, Report]]) -> None:
    parts: dict[int, Path] = {}
    first_path, first = reports[0]
    for path, report in reports:
        if report.exit_status == Exit.INTERRUPTED and not report.results:
            raise UsageError(f"{path} is from a run that has not finished")
        if not report.shard or not first.shard:
            why = f", or did not start: {report.faults[0].message}" if report.faults else ""
            raise UsageError(f"{path} is from a run that had no --shard{why}")
        number, count = report.shard
        if (count, report.suite_digest, report.suite_id) != (first.shard[1], first.suite_digest, first.suite_id):
            raise UsageError(f"{path} and {first_path} differ in their cases, targets, suite id or number of shards")
        names = sorted(report.settings | first.settings)
        if differing := [name for name in names if report.settings.get(name) != first.settings.get(name)]:
            raise UsageError(f"{path} and {first_path} ran with different settings: {listing(differing)}")
        if number in parts:
            raise UsageError(f"shard {number}/{count} is repeated: {parts[number]} and {path}")
        parts[number] = path
    if len(parts) < count:
        missing = (f"{number}/{count}" for number in range(1, min(count, len(parts) + 8) + 1) if number not in parts)
        raise UsageError(f"shard {listing(missing)} is missing")


def _check_same_engines(reports: list[tuple[Path, Report]]) -> None:
    seen: dict[str, tuple[Path, set[str]]] = {}
    for path, report in reports:
        sides = [side for result in report.results for side in (result, result.baseline) if side and side.engine]
        for target in dict.fromkeys(side.target for side in sides):
            engines = {side.engine for side in sides if side.target == target}
            other_path, others = seen.setdefault(target, (path, engines))
            if engines != others:
                raise UsageError(f"{target} is {listing(engines)} in {path}, but {listing(others)} in {other_path}")


def _far_apart(reports: list[tuple[Path, Report]]) -> list[str]:
    """Names a part that started long after all the earlier ones had ended. Shards may run one after another."""
    try:
        parts = sorted((datetime.fromisoformat(report.started), report.seconds, path) for path, report in reports)
    except (ValueError, TypeError):
        return ["a part has no valid start time, so it may be left over from an earlier run"]
    ends = [(start + timedelta(seconds=seconds), path) for start, seconds, path in parts]
    for number, (start, _, new) in enumerate(parts[1:], 1):
        end, old = max(ends[:number])
        if start - end > _FAR_APART:
            hours = (start - end) / timedelta(hours=1)
            return [f"{old} ended {hours:.0f} hours before {new} started, and may be left over from an earlier run"]
    return []
