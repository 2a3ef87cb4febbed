"""The JSON report, which holds all of the report and can be read back."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from harness.errors import BadInput
from harness.results import MISSING_BUILD, UNFINISHED, ChangeKind, Changes, Report, Result, Status
from harness.support.files import read_json

SCHEMA = 1


def render(report: Report) -> str:
    """One result a line, for grep and diff."""
    head = {"schema": SCHEMA, "summary": report.summary, "exit_status": report.exit_status, **_plain(report)}
    results = ",\n".join(map(_encode, head.pop("results")))
    return f'{_encode(head)[:-1]},\n"results": [\n{results}\n]}}\n'


def read_report(path: Path) -> Report:
    from pydantic import RootModel

    from harness.support.documents import Document

    data = read_json(path, limit=None)
    if not isinstance(data, dict) or not isinstance(data.get("schema"), int) or "results" not in data:
        raise BadInput("not a JSON report of model-harness", path)
    if data["schema"] > SCHEMA:
        raise BadInput(f"has schema {data['schema']}, from a later model-harness; upgrade to read it", path)
    report = Document(path, data).parse(RootModel[Report]).root
    for result in report.results:
        _upgrade(result)
    for changes in report.all_changes:
        _upgrade_changes(changes, report.results)
    return report


def _upgrade_changes(changes: Changes, results: list[Result]) -> None:
    """Earlier releases listed untested results as broken, and kept a slowdown's ratio only in its result."""
    if untested := {result.key for result in results if result.is_untested}:
        changes.items = [change for change in changes.items if (change.case, change.target) not in untested]
        changes.is_partial = True
        if len(untested) == len(results):
            changes.compared = 0
    ratios = {result.key: result.latency.ratio for result in results if result.latency}
    for change in changes.items:
        if changes.baseline and change.kind in (ChangeKind.SLOWER, ChangeKind.FASTER):
            change.ratio = change.ratio or ratios.get((change.case, change.target))


def _upgrade(result: Result) -> None:
    """Fills in what earlier releases did not write."""
    if result.message == UNFINISHED.detail:  # the summary lines count on this failure
        result.failures = [UNFINISHED]
    if result.status is Status.BLOCKED and MISSING_BUILD.match(result.message):
        result.failures = [replace(failure, in_setup=True) for failure in result.failures]
    for figure in (figure for output in result.outputs for figure in output.figures):
        if figure.error is None and figure.value is not None:  # its rules, cosine and top_k, are both perfect at 1
            figure.error = 1 - figure.value


def _plain(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain).encode
