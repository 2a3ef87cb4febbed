"""Groups failed and untested results by cause, so that hundreds of one kind read as one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.errors import listing
from harness.reports.text import counted, first_reasons, grouped, shortened
from harness.results import Failure, FailureKind, Key, Report, Result, Stage, Status

_TITLES = {
    FailureKind.MISMATCH: "Wrong numbers",
    FailureKind.NOT_FINITE: "NaN or infinity out of place",
    FailureKind.WRONG_SHAPE: "Wrong shape",
    FailureKind.WRONG_DTYPE: "Wrong dtype",
    FailureKind.LOST_ACCURACY: "Lost accuracy",
    FailureKind.CRASH: "Crash",
    FailureKind.TIMEOUT: "Timeout",
    FailureKind.SLOWER: "Slower than the baseline",
    FailureKind.UNAVAILABLE: "Target not available",
}
_TITLE_CHARACTERS = 110
_MOST_UNTESTED_REASONS = 10


@dataclass
class Cause:
    """The results that failed for one reason."""

    title: str
    stage: Stage | None
    results: list[Result]

    @property
    def red(self) -> list[Result]:
        """Its results without the known failures."""
        return [result for result in self.results if result.status.is_red]


def causes_of(report: Report) -> list[Cause]:
    """Groups the red results that were tested, and the known failures. The causes with most red results come first."""
    failing = [r for r in report.results if (r.status.is_red or r.status is Status.XFAILED) and not r.is_untested]
    failing.sort(key=_slowdown, reverse=True)
    groups = grouped(failing, lambda result: (_title_of(result), result.stage))
    causes = [Cause(title, stage, results) for (title, stage), results in groups.items()]
    return sorted(causes, key=lambda cause: (-len(cause.red), -len(cause.results)))


def _slowdown(result: Result) -> float:
    return (result.latency and result.latency.ratio) or 0


def _title_of(result: Result) -> str:
    """Names a result's cause, leading with the operator where one is known."""
    if result.status is Status.XPASSED:
        return "Known failure that now passes"
    operators = [result.culprit.op_type] if result.culprit else []
    failure = result.failures[0] if result.failures else None
    if not failure:  # as where no output was compared
        title = f"Failed at {result.stage}" if result.stage else "Not run"
    elif failure.kind is FailureKind.UNSUPPORTED and failure.operators:
        title, operators = "not supported", list(failure.operators)
    else:
        title = shortened(_TITLES.get(failure.kind) or _error_title(failure), _TITLE_CHARACTERS)
        if failure.operator and not operators:
            operators = [failure.operator]
    if result.passes:
        title += f", from the pass {' with '.join(result.passes)}"
    return f"{listing(operators, 3)}: {title}" if operators else title


def _error_title(failure: Failure) -> str:
    if failure.error_type == "KeyError":  # whose text is only the key
        return f"the engine looked for {failure.detail}, and did not find it"
    return replace(failure, error_type=None).gist or failure.gist


def untested_in(report: Report) -> list[str]:
    """Returns the lines that open a report in which some results were not tested."""
    return untested_lines({result.key: result.message for result in report.results if result.is_untested})


def untested_lines(messages: Mapping[Key, str]) -> list[str]:
    """Returns a line for each reason why results were not tested, the commonest first."""
    by_message = grouped(messages, messages.__getitem__)
    lines = {}
    for message, keys in sorted(by_message.items(), key=lambda reason: -len(reason[1])):
        cases, targets = (list(dict.fromkeys(names)) for names in zip(*keys, strict=True))
        subject = listing(cases) if len(cases) <= 3 else counted(len(cases), "case")
        lines[f"Not tested: {subject} on {listing(targets, 3)}: {message}"] = len(keys)
    return first_reasons(lines, _MOST_UNTESTED_REASONS, "Not tested", "result")
