"""A job summary, which is always short enough to post as a comment on GitHub."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.reports import side_by_side
from harness.reports.causes import Cause, causes_of, untested_in
from harness.reports.changes import not_compared_lines, rows_by_title
from harness.reports.console import totals, worst_under_rules
from harness.reports.samples import original_table, sample_rows, sign_offs
from harness.reports.text import counted, one_line, shortened
from harness.results import Changes, Report, Status

# GitHub takes 65,536 characters. No way of counting them gives more than the bytes of UTF-8, and the rest is left for
# a line or two of the user's own.
MOST_BYTES = 64_000
_SHORTENED = "Shortened to fit a comment on GitHub. The HTML and JSON reports have everything."


class _SizeLimits(NamedTuple):
    """The most that is shown of each thing."""

    cases_per_change: int
    causes: int
    results_per_cause: int
    lines: int  # of any other list
    characters: int  # of one text; a command may have three times as many
    sign_offs: int = 0
    timed_results: int = 0


# The first that fits is taken. The last always does, as escaping makes at most 9 bytes of a character.
_LIMITS = (
    _SizeLimits(100, 40, 10, 40, 300, 20, 200),
    _SizeLimits(100, 40, 3, 40, 300, 20, 100),
    _SizeLimits(50, 40, 1, 20, 300, 10, 50),
    _SizeLimits(25, 20, 1, 20, 300, 10, 50),
    _SizeLimits(10, 10, 1, 10, 300, 5, 20),
    _SizeLimits(5, 5, 1, 5, 200, 2, 10),
    _SizeLimits(3, 3, 1, 3, 100),
    _SizeLimits(1, 1, 1, 2, 40),
)


def render(report: Report) -> str:
    """Writes the report as Markdown, with as much detail as fits."""
    causes = causes_of(report)
    if report.changes and report.changes.baseline:
        # On a pull request, the old failures are only a number.
        causes = [cause for cause in causes if cause.red]
    for limits in _LIMITS:
        text = "\n\n".join(filter(None, _Summary(limits).blocks(report, causes))) + "\n"
        if len(text.replace("\n", "\r\n").encode()) <= MOST_BYTES:
            break
    return text


class _Summary:
    """Writes a report within one set of limits. Each list says how much it leaves out."""

    def __init__(self, limits: _SizeLimits) -> None:
        self._most = limits

    def blocks(self, report: Report, causes: list[Cause]) -> Iterator[str]:
        """Yields the headings, paragraphs and tables."""
        yield f"# {'✅' if report.ok else '❌'} {self._text(report.suite_name)}"
        yield _escaped(totals(report))
        yield from self._lines("**Error:** ", [fault.message for fault in report.faults], "error")
        yield from self._lines("> ", untested_in(report), "reason")
        for changes in report.all_changes:
            yield from self._changes(changes)
        yield from self._lines("**Warning:** ", report.warnings, "warning")
        yield from self._targets(report)
        yield from self._side_by_side(report)
        yield from self._sign_offs(report)
        if causes:
            yield "## Failures by cause"
        for cause in causes[: self._most.causes]:
            yield from self._cause(cause)
        yield _more(len(causes) - self._most.causes, "cause")
        yield self._text(", ".join(f"{name} {version}" for name, version in report.versions.items()))
        if self._most != _LIMITS[0]:
            yield _SHORTENED

    def _changes(self, changes: Changes) -> Iterator[str]:
        yield f"## Changes {self._text(changes.heading)}"
        yield "\n".join(f"- {self._text(version)}" for version in changes.versions[: self._most.lines])
        yield _more(len(changes.versions) - self._most.lines, "version")
        yield from self._lines("", not_compared_lines(changes), "reason")
        groups, most = rows_by_title(changes), self._most.cases_per_change
        rows = [
            self._cells(title, row.case, row.targets, "; ".join(row.details))
            for title, own in groups.items()
            for row in own[:most]
        ]
        yield _table(["change", "case", "target", "detail"], rows) or f"{changes.if_empty.capitalize()}."
        left_out = [f"{len(own) - most:,} more {title}" for title, own in groups.items() if len(own) > most]
        yield f"And {', '.join(left_out)}." if left_out else ""

    def _targets(self, report: Report) -> Iterator[str]:
        counts = Counter((result.target, result.status) for result in report.results)
        targets = report.targets
        if len(targets) > self._most.lines:
            targets.sort(key=lambda target: -sum(counts[target, status] for status in Status if status.is_red))
        rows = [self._cells(t, *(str(counts[t, status]) for status in Status)) for t in targets[: self._most.lines]]
        yield _table(["target", *Status], rows)
        yield _more(len(targets) - len(rows), "target")

    def _side_by_side(self, report: Report) -> Iterator[str]:
        rows, most = side_by_side.rows_of(report), self._most.timed_results
        if rows and most:
            yield f"## {side_by_side.TITLE}"
            yield _table(side_by_side.HEADERS, [self._cells(*row) for row in rows[:most]])
            yield _more(len(rows) - most, "row")

    def _sign_offs(self, report: Report) -> Iterator[str]:
        results, most = sign_offs(report), self._most.sign_offs
        for result in results[:most]:
            yield f"## {self._text(result.case)} on {self._text(result.target)}: {result.status}"
            if rows := [self._cells(*row) for row in sample_rows(result)]:
                yield _table(rows[0], rows[1:])
            if rows := [self._cells(*row) for row in original_table(result)]:
                yield _table(rows[0], rows[1:])
        yield _more(len(results) - most, "such result") if most else ""

    def _cause(self, cause: Cause) -> Iterator[str]:
        red = cause.red
        known = len(cause.results) - len(red)
        facts = [f"{count} {what}" for count, what in ((len(red), "red"), (known, "known")) if count]
        if cause.stage:
            facts.append(f"at {cause.stage}")
        yield f"### {self._text(cause.title)} ({', '.join(facts)})"
        yield from self._lines("Fails ", cause.conditions, "sweep")
        rows = [
            [*self._cells(r.case, r.target, "; ".join([r.message, *worst_under_rules(r)])), self._command(r.rerun)]
            for r in red[: self._most.results_per_cause]
        ]
        yield _table(["case", "target", "message", "rerun"], rows)
        yield _more(len(red) - len(rows), "result")

    def _command(self, text: str) -> str:
        """Escapes a command. Half of one could run something else, so a long one is left out."""
        return _escaped(text) if len(text) <= 3 * self._most.characters else "(too long; see the HTML or JSON report)"

    def _lines(self, label: str, texts: Sequence[str], what: str) -> Iterator[str]:
        yield from (label + self._text(text) for text in texts[: self._most.lines])
        yield _more(len(texts) - self._most.lines, what)

    def _cells(self, *texts: str) -> list[str]:
        return list(map(self._text, texts))

    def _text(self, text: str) -> str:
        # Cut first, so that no escape is cut in two.
        return _escaped(shortened(text, self._most.characters))


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""


def _more(count: int, what: str) -> str:
    return f"And {counted(count, f'more {what}')}." if count > 0 else ""


def _escaped(text: str) -> str:
    """Escapes all that Markdown, HTML or GitHub's links and mentions would act on."""
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.", r"\\\g<0>", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@<!-- -->")
