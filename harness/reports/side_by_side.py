"""The table that sets the targets side by side: each case's error, latency and memory."""

from harness.reports.text import duration, grouped, size
from harness.results import Report, Result, Status

TITLE = "Error, latency and memory"
HEADERS = ["case", "target", "error", "median", "95th percentile", "peak memory", "leak per run"]


def rows_of(report: Report) -> list[list[str]]:
    """Returns a row for each target of each case that was timed on any. The fastest target of a case comes first."""
    rows: list[list[str]] = []
    for results in grouped(report.results, lambda result: result.case).values():
        if any(result.latency for result in results):
            rows += map(
                _row, sorted(results, key=lambda each: (not each.latency, each.latency and each.latency.median))
            )
    return rows


def _row(result: Result) -> list[str]:
    latency, memory = result.latency, result.memory
    return [
        result.case,
        result.target,
        _error(result),
        duration(latency.median) if latency else "",
        duration(latency.p95) if latency and latency.p95 else "",
        size(memory.peak) if memory else "",
        (size(memory.growth) if memory.growth else "none") if memory else "",
    ]


def _error(result: Result) -> str:
    """Returns the error of a right result, and the status of any other, so that no wrong one looks like a choice."""
    if result.status.is_right or result.is_too_slow:
        return str(result.accuracy or "equal")
    return f"{result.status} at {result.stage}" if result.status is Status.FAILED else str(result.status)
