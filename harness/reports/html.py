"""One self-contained page. The report is embedded as data, and the page's scripts draw only what is in view."""

import json
import shlex
from dataclasses import fields
from typing import Any

from harness.reports import side_by_side
from harness.reports.causes import causes_of, untested_in
from harness.reports.changes import not_compared_lines, rows_by_title, slowdowns
from harness.reports.console import totals
from harness.reports.samples import original_table, sample_rows
from harness.reports.text import visible
from harness.results import Change, Changes, Report, Result

# In the order in which they need each other.
_SCRIPTS = (
    "elements",
    "data",
    "place",
    "charts",
    "changes",
    "matrix",
    "causes",
    "samples",
    "side_by_side",
    "detail",
    "main",
)
# What the page needs beside the fields.
_PROPERTIES: dict[type, tuple[str, ...]] = {
    Result: ("is_untested", "baseline_remark"),
    Change: ("title",),
    Changes: ("heading", "if_empty"),
}


def render(report: Report) -> str:
    """Writes the report as one HTML page."""
    import jinja2
    from markupsafe import Markup

    positions = {id(result): position for position, result in enumerate(report.results)}
    causes = [
        vars(cause) | {"results": [positions[id(result)] for result in cause.results]} for cause in causes_of(report)
    ]
    content = {
        "report": report,
        "causes": causes,
        "changeLists": [_change_list(changes) for changes in report.all_changes],
        "slowdowns": [[*key, own] for key, own in slowdowns(report).items()],
        "sideBySide": {
            "title": side_by_side.TITLE,
            "headers": side_by_side.HEADERS,
            "rows": side_by_side.rows_of(report),
        },
        "shell": _shell(report),
    }
    data = json.dumps(content, default=_filled_fields, separators=(",", ":"), allow_nan=False)
    loader = jinja2.PackageLoader("harness.reports", "page")
    pages = jinja2.Environment(loader=loader, autoescape=True)
    style, *scripts = (loader.get_source(pages, name)[0] for name in ("page.css", *(f"{s}.js" for s in _SCRIPTS)))
    return pages.get_template("page.html").render(
        report=report,
        name=visible(report.suite_name),
        totals=totals(report),
        untested=list(map(visible, untested_in(report))),
        style=Markup(style),
        script=Markup("\n".join(['"use strict";', *scripts])),
        # With no `<` in it, no text can end the script element.
        data=Markup(data.replace("<", "\\u003c")),
    )


def _change_list(changes: Changes) -> dict[str, Any]:
    """Returns the page's data for a list of changes. Each row opens the result of its worst target, the first."""
    groups = {
        title: [
            {"case": r.case, "target": r.changes[0].target, "targets": r.targets, "details": r.details} for r in rows
        ]
        for title, rows in rows_by_title(changes).items()
    }
    return {"groups": groups, "gaps": not_compared_lines(changes)}


def _shell(report: Report) -> dict[str, str]:
    """Returns what replaces the first word of a command, so that it works when pasted into any terminal."""
    if not (report.directory and report.python):
        return {}
    python = f"cd {shlex.quote(report.directory)} && {shlex.quote(report.python)}"
    return {"python": python, "model-harness": f"{python} -m harness"}


def _filled_fields(record: Any) -> dict[str, Any]:
    """Returns a record without its empty fields, which are most of a large report."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    values |= {name: getattr(record, name) for name in _PROPERTIES.get(type(record), ())}
    if isinstance(record, Result):
        values["accuracy"] = str(record.accuracy or "")
        values |= {"sample_rows": sample_rows(record), "original_table": original_table(record)}
    return {name: value for name, value in values.items() if value not in (None, "", {}, []) and value is not False}
