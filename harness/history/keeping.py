"""Adds a run to the history, and tells its report of the runs before."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from harness.history.changes import changes_between
from harness.history.database import open_history
from harness.history.records import RunRecord
from harness.results import Key, Report, Stage, Trend

RUNS_LOOKED_AT = 10


def keep_in_history(report: Report, path: Path, found: Collection[str] | None) -> Report:
    """Returns the report with its changes and trends. `found` has the id of every case, selected or not."""
    now = RunRecord.of(report)
    with open_history(path, create=True) as history:
        comparable = [run for run in history.runs() if run.is_baseline_for(now)]
        # A try of one target by day must not become the baseline of the night's run on several.
        comparable = [run for run in comparable if set(run.targets) >= set(now.targets)] or comparable
        earlier = [history.with_samples(run) for run in comparable[-RUNS_LOOKED_AT:]]
        history.add(now)
    report = replace(report, warnings=[*report.warnings, *history.warnings])
    if not earlier or (report.results and not now.complete):
        return report
    results = [replace(result, trend=_trend(result.key, [*earlier, now])) for result in report.results]
    changes = changes_between(earlier, now, found)
    if report.changes:
        return replace(report, results=results, history_changes=changes)
    return replace(report, results=results, changes=changes)


def _trend(key: Key, runs: list[RunRecord]) -> Trend:
    samples = [run.samples[key] for run in runs if key in run.samples]
    return Trend(
        [sample.status for sample in samples],
        [sample.relative_max_diff and float(f"{sample.relative_max_diff:.3g}") for sample in samples],
        [round(sample.seconds_in(Stage.RUN), 4) for sample in samples],
        [sample.latency for sample in samples],
        [str(sample.accuracy or "") for sample in samples] if any(sample.figure for sample in samples) else [],
    )
