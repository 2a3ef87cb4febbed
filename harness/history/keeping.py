"""Adds a run to the history, and tells its report of the runs before."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from harness.history.changes import changes_between
from harness.history.database import History, open_history
from harness.history.records import PastSample, RunRecord, Sample, start_of_last_failure
from harness.results import Key, PastRun, Report, Stage, Trend

RUNS_LOOKED_AT = 10
# Finding where an old failure began takes a query of its own.
_MOST_TRACED_BACK = 300
T = TypeVar("T")


def add_to_history(report: Report, path: Path, found: Collection[str] | None) -> Report:
    """Stores a run, and returns its report with changes and trends. `found` has every case's id, selected or not."""
    now = RunRecord.of(report)
    with open_history(path, create=True) as history:
        alike = [run for run in history.runs() if run.covers(now)]
        # A try of one target by day must not become the previous run of the night's run on several.
        whole = [run for run in alike if set(run.targets) >= set(now.targets) or not run.complete]
        alike = whole if any(run.complete for run in whole) else alike
        earlier = [history.with_samples(run) for run in [run for run in alike if run.complete][-RUNS_LOOKED_AT:]]
        # Incomplete runs appear in trends, but are never compared against.
        incomplete = [history.with_samples(run) for run in alike[-RUNS_LOOKED_AT:] if not run.complete]
        older = older_verdicts(history, earlier, now)
        now.number = history.add(now)
        now.label = "this run"
        shown = [*sorted([*earlier, *incomplete], key=lambda run: run.number), now]
        trends = {result.key: _trend(result.key, shown) for result in report.results} if earlier else {}
        if len(alike) >= len(shown):
            _trace_back(history, [result.key for result in report.results if result.status.is_red], trends, alike)
    report = replace(report, warnings=[*report.warnings, *history.warnings])
    if not earlier:
        return report
    changes = changes_between(earlier, now, found, older)
    results = [replace(result, trend=trends[result.key]) for result in report.results]
    runs = [PastRun(run.number, run.started, run.complete or run.tested_nothing) for run in shown]
    report = replace(report, results=results, runs=runs)
    return replace(report, history_changes=changes) if report.changes else replace(report, changes=changes)


def older_verdicts(history: History, earlier: Sequence[RunRecord], now: RunRecord) -> dict[Key, PastSample]:
    """Looks further back for the results that have a verdict now, and none in the runs to compare with."""
    keys = {key for key, sample in now.samples.items() if sample.has_verdict}
    keys -= {key for run in earlier for key, sample in run.samples.items() if sample.has_verdict}
    if not (keys and earlier):
        return {}
    runs = [run for run in history.runs() if run.number < earlier[0].number and run.complete and run.covers(now)]
    return history.last_verdicts(keys, runs)


def _trend(key: Key, runs: list[RunRecord]) -> Trend:
    runs = [run for run in runs if key in run.samples and not run.samples[key].is_unfinished]
    samples = [run.samples[key] for run in runs]
    first_red = _failing_since(dict(enumerate(samples)))
    may_be_older = first_red == 0 and len(runs) > RUNS_LOOKED_AT
    return Trend(
        [sample.status for sample in samples],
        [sample.relative_max_diff and float(f"{sample.relative_max_diff:.3g}") for sample in samples],
        [round(sample.seconds_in(Stage.RUN), 4) for sample in samples],
        latencies=_unless_empty([sample.latency for sample in samples]),
        runs=[run.number for run in runs],
        kinds=_unless_empty(["not tested" if sample.is_untested else sample.kind for sample in samples]),
        first_red=None if first_red is None else runs[first_red].label + (", or earlier" if may_be_older else ""),
        figures=[str(sample.accuracy or "") for sample in samples] if any(sample.figure for sample in samples) else [],
    )


def _unless_empty(values: list[T | None]) -> list[T | None]:
    return values if any(values) else []


def _failing_since(samples: dict[int, Sample]) -> int | None:
    """Returns the run in which the failure of the last sample began, or None if that is not failing."""
    return start_of_last_failure(samples) if samples and samples[max(samples)].is_failing else None


def _trace_back(history: History, keys: list[Key], trends: dict[Key, Trend], runs: list[RunRecord]) -> None:
    """Finds the first red run of each failure that is older than its trend."""
    labels = {run.number: run.label for run in runs}
    old = [key for key in keys if key in trends and not any(status.is_right for status in trends[key].statuses)]
    for key in old[:_MOST_TRACED_BACK]:
        samples = history.samples_of(key[0]).get(key, {})
        start = _failing_since({n: sample for n, sample in samples.items() if n in labels and not sample.is_unfinished})
        if start is not None:
            trends[key].first_red = labels[start]
