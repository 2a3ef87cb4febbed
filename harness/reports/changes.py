"""Arranges changes as every format shows them: by kind, with one row a case, the worst first."""

from dataclasses import dataclass
from typing import NamedTuple

from harness.errors import listing
from harness.reports.text import first_reasons, grouped
from harness.results import Change, ChangeKind, Changes, Key, Report, ratio_text

_MOST_REASONS = 15


@dataclass
class ChangeRow:
    """One kind of change in one case, on all its targets."""

    case: str
    changes: list[Change]

    @property
    def targets(self) -> str:
        return ", ".join(dict.fromkeys(change.target for change in self.changes))

    @property
    def details(self) -> list[str]:
        """Each detail once, with its targets unless it holds for all of them."""
        details = []
        for detail, changes in grouped(self.changes, lambda change: change.detail).items():
            targets = ", ".join(change.target for change in changes)
            if detail:
                details.append(detail if targets == self.targets else f"{targets}: {detail}")
        return details


class Slowdown(NamedTuple):
    """A slowdown, as a cell of the matrix shows it."""

    words: str
    is_against_baseline: bool  # if so, the words have the ratio of the result's latency


def rows_by_title(changes: Changes) -> dict[str, list[ChangeRow]]:
    """Returns the rows under each kind of change, the most urgent first."""
    # A new case that fails on one target is listed there alone, and not as merely added too.
    titles = {(change.case, change.kind): change.title for change in changes.items if change.is_red}
    items = sorted(changes.items, key=lambda change: change.urgency)
    by_title = grouped(items, lambda change: titles.get((change.case, change.kind), change.title))
    return {
        title: [ChangeRow(*row) for row in grouped(own, lambda change: change.case).items()]
        for title, own in by_title.items()
    }


def slowdowns(report: Report) -> dict[Key, list[Slowdown]]:
    """Returns the slowdowns of each result, the worst first."""
    slower = [(c, changes) for changes in report.all_changes for c in changes.items if c.kind is ChangeKind.SLOWER]
    found: dict[Key, list[Slowdown]] = {}
    for change, changes in sorted(slower, key=lambda pair: pair[0].urgency):
        ratio = f"{ratio_text(change.ratio)}x" if change.ratio else ""
        words = " ".join(filter(None, [change.stage, ratio, "slower" if changes.baseline else "slower than usual"]))
        found.setdefault((change.case, change.target), []).append(Slowdown(words, bool(changes.baseline)))
    return found


def not_compared_lines(changes: Changes) -> list[str]:
    """Returns a line for each reason why some cases were not compared with the baseline."""
    lines = {f"not compared: {why} [{listing(cases, 3)}]": len(cases) for why, cases in changes.not_compared.items()}
    return first_reasons(lines, _MOST_REASONS, "not compared", "case")
