"""The JSON report, which holds all of the report and can be read back."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from harness.errors import BadInput
from harness.reports.upgrade import upgrade_report
from harness.results import Report
from harness.support.files import read_json

SCHEMA = 1


def render(report: Report) -> str:
    """Writes the report as JSON, with one result a line for grep and diff."""
    head = {"schema": SCHEMA, "summary": report.summary, "exit_status": report.exit_status, **_plain(report)}
    results = ",\n".join(map(_encode, head.pop("results")))
    return f'{_encode(head)[:-1]},\n"results": [\n{results}\n]}}\n'


def read_report(path: Path) -> Report:
    """Reads a JSON report of this or an earlier release. Raises BadInput for any other file."""
    from pydantic import RootModel

    from harness.support.documents import Document

    data = read_json(path, limit=None)
    if not isinstance(data, dict) or not isinstance(data.get("schema"), int) or "results" not in data:
        raise BadInput("not a JSON report of model-harness", path)
    if data["schema"] > SCHEMA:
        raise BadInput(f"has schema {data['schema']}, from a later model-harness; upgrade to read it", path)
    report = Document(path, data).parse(RootModel[Report]).root
    upgrade_report(report)
    return report


def _plain(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain).encode
