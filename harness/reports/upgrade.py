"""Upgrades what earlier releases stored, as it is read. Only here is a stored message read for its words."""

import re
from collections.abc import Sequence
from dataclasses import replace

from harness.results import UNFINISHED, ChangeKind, Changes, Failure, Mismatch, PastRun, Report, Status

_MISSING_BUILD = re.compile(r".*the build of .+ cannot be had: |the build of .+ does not start: |\S+ loaded .+, but ")


def upgrade_report(report: Report) -> None:
    """Fills in the fields that a JSON report of an earlier release lacks."""
    for result in report.results:
        result.failures = upgraded_failures(result.status, result.message, result.failures)
        for output in result.outputs:
            mismatch = output.mismatch
            if mismatch and not mismatch.histogram_off:
                if output.rule == "elementwise":  # a small error may be wrong and a larger one right
                    mismatch.histogram = []
                mismatch.histogram_off = _largest_errors(mismatch)
            for figure in output.figures:
                if figure.error is None and figure.value is not None:
                    figure.error = error_of_figure(figure.value)
    for changes in report.all_changes:
        _upgrade_changes(changes, report)
    _number_the_runs(report)


def upgraded_failures(status: Status, message: str, failures: Sequence[Failure]) -> list[Failure]:
    """Returns a stored result's failures, marking an interruption or a missing build that only its message tells of."""
    if message == UNFINISHED.detail:
        return [UNFINISHED]
    if status is Status.BLOCKED and _MISSING_BUILD.match(message):
        return [replace(failure, in_setup=True) for failure in failures]
    return list(failures)


def error_of_figure(value: float) -> float:
    """Returns the error of a figure that was stored without one. Its rule is cosine or top_k, both perfect at 1."""
    return 1 - value


def _largest_errors(mismatch: Mismatch) -> list[int]:
    """Returns the histogram of the wrong elements, taking them to be those with the largest errors."""
    counts, left = [], mismatch.off
    for count in reversed(mismatch.histogram):
        counts.append(min(count, left))
        left -= counts[-1]
    return counts[::-1]


def _upgrade_changes(changes: Changes, report: Report) -> None:
    """Drops the untested results that were listed as broken, and copies each slowdown's ratio from its result."""
    untested = {result.key for result in report.results if result.is_untested}
    changes.items = [change for change in changes.items if (change.case, change.target) not in untested]
    changes.is_partial |= bool(untested)
    tested = len(report.results) - len(untested)
    if changes.compared is None or not tested:
        changes.compared = tested
    ratios = {result.key: result.latency.ratio for result in report.results if result.latency}
    for change in changes.items:
        if changes.baseline and change.kind in (ChangeKind.SLOWER, ChangeKind.FASTER):
            change.ratio = change.ratio or ratios.get((change.case, change.target))


def _number_the_runs(report: Report) -> None:
    """Numbers the runs of trends that have no numbers, counting back from this run as 0."""
    trends = [result.trend for result in report.results if result.trend and not result.trend.runs]
    for trend in trends:
        trend.runs = list(range(1 - len(trend.statuses), 1))
    if trends and not report.runs:
        report.runs = [PastRun(number, "", True) for number in max((trend.runs for trend in trends), key=len)]
