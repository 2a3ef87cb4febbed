"""What an earlier release stored is whole once it has been read."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.history.database import open_history
from harness.reports.json_report import read_report
from harness.results import UNFINISHED

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("release", ["0664c12", "4ecf010"])
def test_a_report_gets_what_the_page_and_merge_need(release):
    report = read_report(RELEASED / release / "report.json")
    wrong = next(result for result in report.results if result.case == "wrong")
    assert wrong.trend.runs == [run.number for run in report.runs]
    assert len(wrong.trend.runs) == 2
    assert wrong.outputs[0].mismatch.histogram_off == wrong.outputs[0].mismatch.histogram
    assert (report.changes.compared, report.changes.if_empty) == (len(report.results), "none")


@pytest.mark.parametrize(
    ("status", "message", "kind", "is_untested", "is_unfinished"),
    [
        ("blocked", UNFINISHED.detail, None, True, True),
        ("blocked", "the build of pr cannot be had: no", None, True, False),
        ("blocked", "the build of pr does not start: no", "bad input", True, False),
        ("skipped", "npu is not available", "unavailable", True, False),
        ("skipped", "later", None, False, False),
        ("blocked", "x.txt is missing", None, False, False),
        ("blocked", "x.txt is missing", "bad input", False, False),
    ],
)
def test_a_history_row_without_failures_says_whether_it_was_tested(
    tmp_path, status, message, kind, is_untested, is_unfinished
):
    path = Path(shutil.copy(RELEASED / "4ecf010/history.db", tmp_path))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE results SET status = ?, message = ?", (status, message))
        database.execute("UPDATE details SET facts = ?", (json.dumps({"kind": kind}),))
    with open_history(path) as history:
        sample = history.samples_of("blocked")["blocked", "ort"][1]
    assert (sample.is_untested, sample.is_unfinished) == (is_untested, is_unfinished)


def test_no_histogram_is_guessed_under_the_elementwise_rule(tmp_path):
    stored = json.loads((RELEASED / "0664c12/report.json").read_text())
    position = next(n for n, result in enumerate(stored["results"]) if result["case"] == "wrong")
    stored["results"][position]["outputs"][0]["rule"] = "elementwise"
    (tmp_path / "r.json").write_text(json.dumps(stored))
    mismatch = read_report(tmp_path / "r.json").results[position].outputs[0].mismatch
    assert (mismatch.histogram, mismatch.histogram_off) == ([], [])
    assert mismatch.worst
