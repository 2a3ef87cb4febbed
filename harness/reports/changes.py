"""Arranges changes as every format shows them: by kind, with one row a case, the worst first."""

from dataclasses import dataclass, field

from harness.errors import listing
from harness.reports.text import first_reasons
from harness.results import Change, ChangeKind, Changes, Key, Report, ratio_text

_MOST_REASONS = 15


@dataclass
class Row:
    """One kind of change in one case, on all its targets."""

    case: str
    changes: list[Change] = field(default_factory=list)

    @property
    def targets(self) -> str:
        return ", ".join(dict.fromkeys(change.target for change in self.changes))

    @property
    def details(self) -> list[str]:
        """Gives each detail once, with its targets unless it holds for all of them."""
        targets: dict[str, list[str]] = {}
        for change in self.changes:
            targets.setdefault(change.detail, []).append(change.target)
        named = ((", ".join(names), detail) for detail, names in targets.items() if detail)
        return [detail if names == self.targets else f"{names}: {detail}" for names, detail in named]


def rows_by_title(changes: Changes) -> dict[str, list[Row]]:
    groups: dict[str, dict[str, Row]] = {}
    # A new case that fails on one target is listed there alone, and not as merely added too.
    titles = {(change.case, change.kind): change.title for change in changes.items if change.is_red}
    for change in sorted(changes.items, key=lambda change: change.urgency):
        rows = groups.setdefault(titles.get((change.case, change.kind), change.title), {})
        rows.setdefault(change.case, Row(change.case)).changes.append(change)
    return {title: list(rows.values()) for title, rows in groups.items()}


def slowdowns(report: Report) -> dict[Key, list[str]]:
    """Gives the words for each slowdown of each result, the worst first."""
    slower = [(c, changes) for changes in report.all_changes for c in changes.items if c.kind is ChangeKind.SLOWER]
    words: dict[Key, list[str]] = {}
    for change, changes in sorted(slower, key=lambda pair: pair[0].urgency):
        ratio = f"{ratio_text(change.ratio)}x" if change.ratio else ""
        parts = [change.stage, ratio, "slower" if changes.baseline else "slower than usual"]
        words.setdefault((change.case, change.target), []).append(" ".join(filter(None, parts)))
    return words


def not_compared_lines(changes: Changes) -> list[str]:
    """Gives a line for each reason why some cases were not compared with the baseline."""
    lines = {f"not compared: {why} [{listing(cases, 3)}]": len(cases) for why, cases in changes.not_compared.items()}
    return first_reasons(lines, _MOST_REASONS, "not compared", "case")
