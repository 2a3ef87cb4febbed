"""Groups failures by cause, so that hundreds of one kind read as one."""

from collections import Counter
from dataclasses import dataclass, field

from harness.reports.text import shortened
from harness.results import FailureKind, Report, Result, Stage, Status

_TITLES = {
    FailureKind.MISMATCH: "Wrong numbers",
    FailureKind.NOT_FINITE: "NaN or infinity out of place",
    FailureKind.WRONG_SHAPE: "Wrong shape",
    FailureKind.WRONG_DTYPE: "Wrong dtype",
    FailureKind.CRASH: "Crash",
    FailureKind.TIMEOUT: "Timeout",
    FailureKind.SLOWER: "Slower than the baseline",
    FailureKind.UNAVAILABLE: "Target not available",
}
_TITLE_CHARACTERS = 110


@dataclass
class Cause:
    """The results that failed for one reason."""

    title: str
    stage: Stage | None
    results: list[Result] = field(default_factory=list)
    operators: Counter[str] = field(default_factory=Counter)

    @property
    def red(self) -> int:
        return sum(result.status.is_red for result in self.results)


def causes_of(report: Report) -> list[Cause]:
    """Known failures are among them. The causes with most red results come first."""
    causes: dict[tuple[str, Stage | None], Cause] = {}
    for result in report.results:
        if result.status.is_red or result.status is Status.XFAILED:
            title, operators = _classify(result)
            cause = causes.setdefault((title, result.stage), Cause(title, result.stage))
            cause.results.append(result)
            cause.operators.update(operators)
    return sorted(causes.values(), key=lambda cause: (-cause.red, -len(cause.results)))


def _classify(result: Result) -> tuple[str, list[str]]:
    culprit = [result.culprit.op_type] if result.culprit else []
    if result.status is Status.XPASSED:
        return "Known failure that now passes", []
    if not result.failures:  # in a report of the first release
        return f"Failed at {result.stage}" if result.stage else "Not run", culprit
    failure = result.failures[0]
    if failure.kind is FailureKind.UNSUPPORTED and failure.operators:
        return "Unsupported operator", list(failure.operators)
    return _TITLES.get(failure.kind) or shortened(failure.gist, _TITLE_CHARACTERS), culprit
