"""Groups failed and untested results by cause, so that hundreds of one kind read as one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from harness.errors import listing
from harness.reports.sweeps import Sweeps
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
    stage: Stage | None  # None if its results differ in that
    results: list[Result]
    conditions: list[str] = field(default_factory=list)  # for a sweep: the parameters that decide

    @property
    def red(self) -> list[Result]:
        """Its results without the known failures."""
        return [result for result in self.results if result.status.is_red]


def causes_of(report: Report) -> list[Cause]:
    """Groups the red results that were tested, and the known failures. The causes with most red results come first."""
    failing = [r for r in report.results if (r.status.is_red or r.status is Status.XFAILED) and not r.is_untested]
    failing.sort(key=_slowdown, reverse=True)
    sweeps, causes = Sweeps(report.results), []
    for results in grouped(failing, _key_of).values():
        titles, stages = {_title_of(result) for result in results}, {result.stage for result in results}
        title = titles.pop() if len(titles) == 1 else _title_of(results[0], error_title="Engine errors")
        causes.append(Cause(title, stages.pop() if len(stages) == 1 else None, results, sweeps.conditions(results)))
    return sorted(causes, key=lambda cause: (-len(cause.red), -len(cause.results)))


def _slowdown(result: Result) -> float:
    return (result.latency and result.latency.ratio) or 0


def _key_of(result: Result) -> tuple[str, Stage | None]:
    """Groups by operator and kind of failure. An error's words and its stage count only if no operator is known."""
    return (
        (_title_of(result, error_title="error"), None) if _operators_of(result) else (_title_of(result), result.stage)
    )


def _operators_of(result: Result) -> list[str]:
    """Returns the operators that the engine lacks, or else the one at fault, if that is known."""
    failure = result.failures[0] if result.failures else None
    if not failure or failure.blocks:
        return []
    if failure.kind is FailureKind.UNSUPPORTED and failure.operators:
        return list(failure.operators)
    operator = result.culprit.op_type if result.culprit else failure.operator or result.only_operator
    return [operator] if operator else []


def _title_of(result: Result, error_title: str | None = None) -> str:
    """Names a result's cause, leading with the operator where one is known. `error_title` replaces an error's words."""
    if result.status is Status.XPASSED:
        return "Known failure that now passes"
    failure = result.failures[0] if result.failures else None
    if not failure:  # as where no output was compared
        title = f"Failed at {result.stage}" if result.stage else "Not run"
    elif failure.kind is FailureKind.UNSUPPORTED and failure.operators:
        title = "not supported"
    else:
        title = shortened(_TITLES.get(failure.kind) or error_title or _error_title(failure), _TITLE_CHARACTERS)
    if result.passes:
        title += f", from the pass {' with '.join(result.passes)}"
    operators = _operators_of(result)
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
