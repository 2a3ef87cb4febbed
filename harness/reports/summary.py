"""The three lines that dashboards parse, in MNN's exact form."""

import json
import re

from harness.reports.text import SUMMARY_MARKER
from harness.results import Report


def check_suite_id(suite_id: str) -> None:
    """Checks that an id can go into the summary lines as it is. Raises ValueError."""
    if not re.fullmatch(r"[\w.-]+", suite_id) or SUMMARY_MARKER.search(suite_id):
        raise ValueError(f"takes letters, digits, '_', '.' and '-', not {suite_id!r}")


def check_suite_name(name: str) -> None:
    """Checks that a name can go into the summary lines as it is. Raises ValueError."""
    has_controls = re.search("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", name)
    if not name.strip() or has_controls or SUMMARY_MARKER.search(name):
        raise ValueError(f"must be one line of text that is unlike a summary line, not {name!r}")


def summary_lines(report: Report) -> list[str]:
    """Returns the three summary lines."""
    return lines_for(report.suite_id, report.suite_name, report.summary)


def lines_for(suite_id: str, name: str, counts: dict[str, int]) -> list[str]:
    """Returns the summary lines for these counts of blocked, failed, passed and skipped."""
    # The last line has no field for the blocked, so they count as failed.
    totals = {"name": name, "failed": counts["failed"] + counts["blocked"], "passed": counts["passed"]}
    return [
        f"TEST_NAME_{suite_id}: {name}",
        f"TEST_CASE_AMOUNT_{suite_id}: {json.dumps(counts, separators=(',', ':'))}",
        f"TEST_CASE={json.dumps(totals, separators=(',', ':'), ensure_ascii=False)}",
    ]
