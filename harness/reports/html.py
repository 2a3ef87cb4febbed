"""One self-contained page. The report is embedded as data, and the page's script draws only what is in view."""

import json
from dataclasses import fields
from typing import Any

from harness.reports.causes import causes_of
from harness.reports.console import totals
from harness.reports.text import visible
from harness.results import Report


def render(report: Report) -> str:
    import jinja2
    from markupsafe import Markup

    positions = {id(result): position for position, result in enumerate(report.results)}
    causes = [
        {
            "title": cause.title,
            "stage": cause.stage,
            "operators": cause.operators.most_common(),
            "results": [positions[id(result)] for result in cause.results],
        }
        for cause in causes_of(report)
    ]
    data = json.dumps({"report": report, "causes": causes}, default=_given, separators=(",", ":"), allow_nan=False)
    pages = jinja2.Environment(loader=jinja2.PackageLoader("harness.reports", "page"), autoescape=True)
    style, script = (Markup(pages.loader.get_source(pages, name)[0]) for name in ("page.css", "page.js"))  # type: ignore[union-attr]
    return pages.get_template("page.html").render(
        report=report,
        name=visible(report.suite_name),
        totals=totals(report),
        style=style,
        script=script,
        # With no `<` in it, no text can end the script element.
        data=Markup(data.replace("<", "\\u003c")),
    )


def _given(record: Any) -> dict[str, Any]:
    """Without its empty fields, which are most of a large report."""
    values = ((field.name, getattr(record, field.name)) for field in fields(record))
    return {name: value for name, value in values if value not in (None, "", {})}
