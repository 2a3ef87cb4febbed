"""Groups failures by cause, so that hundreds of one kind read as one."""

from dataclasses import dataclass, field, replace

from harness.errors import listing
from harness.reports.text import shortened
from harness.results import Failure, FailureKind, Report, Result, Stage, Status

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

    @property
    def red(self) -> int:
        return sum(result.status.is_red for result in self.results)


def causes_of(report: Report) -> list[Cause]:
    """Groups the red results that were tested, and the known failures. The causes with most red results come first."""
    causes: dict[tuple[str, Stage | None], Cause] = {}
    for result in sorted(report.results, key=lambda result: -_slowdown(result)):
        if (result.status.is_red or result.status is Status.XFAILED) and not result.is_untested:
            title = _title_of(result)
            cause = causes.setdefault((title, result.stage), Cause(title, result.stage))
            cause.results.append(result)
    return sorted(causes.values(), key=lambda cause: (-cause.red, -len(cause.results)))


def _slowdown(result: Result) -> float:
    return (result.latency and result.latency.ratio) or 0


def _title_of(result: Result) -> str:
    """The title leads with the operator, where one is known."""
    if result.status is Status.XPASSED:
        return "Known failure that now passes"
    operators = [result.culprit.op_type] if result.culprit else []
    if not result.failures:  # in a report of the first release
        what = f"Failed at {result.stage}" if result.stage else "Not run"
    elif (failure := result.failures[0]).kind is FailureKind.UNSUPPORTED and failure.operators:
        what, operators = "not supported", list(failure.operators)
    else:
        what, operators = (
            _TITLES.get(failure.kind) or _in_words(failure),
            operators or list(filter(None, [failure.operator])),
        )
    what = shortened(what, _TITLE_CHARACTERS) + (
        f", from the pass {' with '.join(result.passes)}" if result.passes else ""
    )
    return f"{listing(operators, 3)}: {what}" if operators else what


def _in_words(failure: Failure) -> str:
    """All that a KeyError says is its key."""
    if failure.error_type == "KeyError":
        return f"the engine looked for {failure.detail}, and did not find it"
    return replace(failure, error_type=None).gist or failure.gist
