"""Says once why results have no verdict, where a missing build or an interruption would repeat it for every case."""

from collections.abc import Mapping

from harness.errors import listing
from harness.reports.text import counted, first_reasons
from harness.results import Key, Report

_MOST_REASONS = 10


def untested_in(report: Report) -> list[str]:
    """Gives the lines that open a report."""
    return untested_lines({result.key: result.message for result in report.results if result.is_untested})


def untested_lines(messages: Mapping[Key, str]) -> list[str]:
    """Gives a line for each message, the commonest first."""
    by_message: dict[str, list[Key]] = {}
    for key, message in messages.items():
        by_message.setdefault(message, []).append(key)
    lines = {}
    for message, keys in sorted(by_message.items(), key=lambda reason: -len(reason[1])):
        cases, targets = (list(dict.fromkeys(names)) for names in zip(*keys, strict=True))
        subject = listing(cases) if len(cases) <= 3 else counted(len(cases), "case")
        lines[f"Not tested: {subject} on {listing(targets, 3)}: {message}"] = len(keys)
    return first_reasons(lines, _MOST_REASONS, "Not tested", "result")
