"""The three lines that dashboards parse, in MNN's exact form."""

import json

from harness.results import Report


def summary_lines(report: Report) -> list[str]:
    counts = report.summary
    # The last line has no field for the blocked, so they count as failed.
    totals = {"name": report.suite_name, "failed": counts["failed"] + counts["blocked"], "passed": counts["passed"]}
    return [
        f"TEST_NAME_{report.suite_id}: {report.suite_name}",
        f"TEST_CASE_AMOUNT_{report.suite_id}: {json.dumps(counts, separators=(',', ':'))}",
        f"TEST_CASE={json.dumps(totals, separators=(',', ':'), ensure_ascii=False)}",
    ]
