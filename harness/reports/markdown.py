"""A job summary. It stays short, as GitHub drops one over a megabyte."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from harness.reports.causes import Cause, causes_of
from harness.reports.console import not_compared_lines, totals
from harness.reports.text import one_line, shortened
from harness.results import Changes, Report, Status

MOST_CHANGES, MOST_CAUSES, MOST_PER_CAUSE, MOST_CHARACTERS = 100, 40, 10, 300


def render(report: Report) -> str:
    blocks = [f"# {'✅' if report.ok else '❌'} {_text(report.suite_name)}", _text(totals(report))]
    blocks += [f"**Error:** {_text(fault.message)}" for fault in report.faults]
    blocks += [block for changes in report.all_changes for block in _changes(changes)]
    blocks += [f"**Warning:** {_text(warning)}" for warning in report.warnings[:MOST_PER_CAUSE]]
    counts = Counter((result.target, result.status) for result in report.results)
    if counts:
        rows = [[target, *(str(counts[target, status]) for status in Status)] for target in report.targets]
        blocks.append(_table(["target", *Status], rows))
    causes = causes_of(report)
    if report.changes and report.changes.baseline:
        # On a pull request, the old failures are only a number.
        causes = [cause for cause in causes if cause.red]
    if causes:
        blocks.append("## Failures by cause")
    blocks += [block for cause in causes[:MOST_CAUSES] for block in _cause(cause)]
    blocks += _more(len(causes) - MOST_CAUSES, "causes")
    blocks.append(_text(", ".join(f"{name} {version}" for name, version in report.versions.items())))
    return "\n\n".join(blocks) + "\n"


def _changes(changes: Changes) -> Iterator[str]:
    yield f"## Changes {_text(changes.heading)}"
    if changes.versions:
        yield "\n".join(f"- {_text(version)}" for version in changes.versions)
    rows = [[change.title, change.case, change.target, change.detail] for change in changes.items[:MOST_CHANGES]]
    yield from map(_text, not_compared_lines(changes))
    if rows:
        yield _table(["change", "case", "target", "detail"], rows)
    elif not changes.not_compared:
        yield "None."
    yield from _more(len(changes.items) - MOST_CHANGES, "changes")


def _cause(cause: Cause) -> Iterator[str]:
    red = [result for result in cause.results if result.status.is_red]
    known = len(cause.results) - len(red)
    facts = [f"{count} {what}" for count, what in ((len(red), "red"), (known, "known")) if count]
    if cause.stage:
        facts.append(f"at {cause.stage}")
    yield f"### {_text(cause.title)} ({', '.join(facts)})"
    if red:
        rows = [[r.case, r.target, r.message, r.rerun] for r in red[:MOST_PER_CAUSE]]
        yield _table(["case", "target", "message", "rerun"], rows)
    yield from _more(len(red) - MOST_PER_CAUSE, "results")


def _more(count: int, what: str) -> list[str]:
    return [f"And {count:,} more {what}."] if count > 0 else []


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """Escapes all that Markdown, HTML or GitHub's links and mentions would act on."""
    text = shortened(one_line(text), MOST_CHARACTERS)
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@<!-- -->")
