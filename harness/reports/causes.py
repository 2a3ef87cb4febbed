"""Groups failures by cause, so that hundreds of one kind read as one."""

import re
from collections import Counter
from dataclasses import dataclass, field

from harness.results import Report, Result, Stage, Status

_UNSUPPORTED = re.compile(
    r"operators are not (?:yet )?supported (?:for|in) (?:the )?frontend \w+: ([\w', ]+)"
    r"|Operator (\w+) not implemented"
    r"|Could not find an implementation for (\w+)"
    r"|layer '.*?' \((\w+)[^)]*\)(?:: this (?:type of layer|operator))? is not supported"
)
_KINDS = {
    r"crashed with \w+|the worker exited": "Crash",
    r"timed out": "Timeout",
    r"is not available": "Target not available",
}
_MISMATCHES = {
    r"wrong (shape|size)": "Wrong shape",
    r"wrong dtype": "Wrong dtype",
    r"NaN or infinity out of place": "NaN or infinity out of place",
    r"": "Wrong numbers",
}
# The data set, repeat and step that open a message, as distinct from the name of an exception.
_PLACE = re.compile(r"^(?:(?:[a-z][\w-]*|run \d+ of \d+|step \d+): )+")
_PARTICULARS = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|\[[^\]]*\]|(?<![A-Za-z\d])\d[\d.,x]*(?<![,.])|^\S+\.\w+(?::\d+)?(?=: )"
)
_TITLE_CHARACTERS = 110


@dataclass
class Cause:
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
    if match := _UNSUPPORTED.search(result.message):
        return "Unsupported operator", re.findall(r"\w+", match[match.lastindex or 0])
    kinds = _KINDS | (_MISMATCHES if result.stage is Stage.COMPARE else {})
    for pattern, title in kinds.items():
        if re.search(pattern, result.message):
            return title, culprit
    general = _PARTICULARS.sub("…", _PLACE.sub("", result.message))
    return general[:_TITLE_CHARACTERS] + "…" * (len(general) > _TITLE_CHARACTERS), culprit
