"""No fault after the verdicts may lose them, or leave an old green report in their place."""

import contextlib
import json
import sqlite3
import subprocess
import sys

import pytest
from helpers.folders import cli, make_case, report_of

from harness.errors import UsageError
from harness.reports import json_report
from harness.reports.merging import merge_reports
from harness.results import Report, Result, Status
from harness.suite.publishing import write_reports
from harness.support.files import scratch_folder


def test_a_report_that_cannot_be_written_takes_the_old_one_away_and_shows_in_the_others(tmp_path):
    (tmp_path / "old.html").write_text("all green")
    write_reports(Report(), [(tmp_path / "r.json", json_report.render), (tmp_path / "old.html", lambda _: 1 / 0)])
    written = json.loads((tmp_path / "r.json").read_text())
    assert not (tmp_path / "old.html").exists()
    assert written["exit_status"] == 1
    assert "old.html" in written["faults"][0]["message"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE runs SET facts = '{'",
        "UPDATE results SET status = 'x'",
        "UPDATE results SET run_seconds = 'x'",
        "DROP TABLE subjects",
    ],
)
def test_a_damaged_history_costs_no_verdict(tmp_path, damage):
    history = tmp_path / "h.db"
    report_of(make_case(tmp_path / "case"), ["onnxruntime"], history=history)
    with contextlib.closing(sqlite3.connect(history)) as database, database:
        database.execute(damage)
    report = report_of(tmp_path / "case", ["onnxruntime"], history=history, json=tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["results"][0]["status"] == "passed"
    assert "h.db" in str(report.warnings + report.faults)


def part(tmp_path, number, engine="tvm 1", started="2026-01-01T02:00:00+00:00", seconds=0, commit=None, **settings):
    results = [Result(f"case{number}", "llvm", Status.PASSED, engine=engine)]
    report = Report(results, shard=(number, 2), started=started, settings={"tolerance": "None"} | settings)
    report.seconds, report.commit = seconds, commit
    (tmp_path / f"{number}.json").write_text(json_report.render(report))
    return tmp_path / f"{number}.json"


def test_merge_warns_once_of_versions_that_differ_within_a_part(tmp_path):
    for number in (1, 2):
        results = [Result(f"case{number}{version}", "llvm", Status.PASSED, engine=f"tvm {version}") for version in "12"]
        report = Report(results, shard=(number, 2), started="2026-01-01T02:00:00+00:00")
        report.note_engine_versions()
        (tmp_path / f"{number}.json").write_text(json_report.render(report))
    merged = merge_reports([tmp_path / "1.json", tmp_path / "2.json"])
    assert merged.warnings == ["the results come from different versions of tvm: 1, 2"]


def test_merge_refuses_unlike_parts_and_is_red_with_an_old_one(tmp_path):
    with pytest.raises(UsageError, match="different settings: tolerance"):
        merge_reports([part(tmp_path, 1), part(tmp_path, 2, tolerance="0.5")])
    with pytest.raises(UsageError, match="llvm is tvm 2"):
        merge_reports([part(tmp_path, 1), part(tmp_path, 2, "tvm 2")])
    assert merge_reports([part(tmp_path, 1), part(tmp_path, 2)]).ok
    tomorrow = {"started": "2026-01-02T02:00:00+00:00"}
    (fault,) = merge_reports([part(tmp_path, 1), part(tmp_path, 2, **tomorrow)]).faults
    assert "1.json ended 24 hours before" in fault.message
    assert merge_reports([part(tmp_path, 1, seconds=20 * 3600), part(tmp_path, 2, **tomorrow)]).ok
    (fault,) = merge_reports([part(tmp_path, 1, commit="a"), part(tmp_path, 2, commit="b")]).faults
    assert "different commits" in fault.message


def test_shards_record_the_settings_that_decide_their_verdicts(tmp_path):
    case = make_case(tmp_path / "case", config="targets: {onnxruntime: {skip: not needed here}}")
    (tmp_path / "k.yaml").write_text("llvm: {a: {stage: run}}")
    variants = [{}, {"tolerance": 0.5}, {"atol": 0.5}, {"known_failures": tmp_path / "k.yaml"}, {"repeat": 2}]
    variants += [{"threads": 2}, {"benchmark": True}, {"baseline": "llvm"}, {"timeout": 9}]
    assert len({str(report_of(case, ["onnxruntime"], **options).settings) for options in variants}) == len(variants)


def test_what_a_killed_process_left_is_removed_by_the_next(tmp_path):
    code = "import os, sys, pathlib; from harness.support.files import scratch_folder as s\n"
    subprocess.run([sys.executable, "-c", code + "with s(pathlib.Path(sys.argv[1]), 'a'): os._exit(0)", tmp_path])
    (left,) = tmp_path.iterdir()
    with scratch_folder(tmp_path, "a") as living, scratch_folder(tmp_path, "a"):
        assert not left.exists()
        assert living.exists()


@pytest.mark.parametrize("setting", ["skip: wrong there", "known_failure: {stage: compare}"])
def test_record_takes_nothing_from_an_engine_that_the_case_distrusts(tmp_path, setting):
    case = make_case(tmp_path, config=f"targets: {{onnxruntime: {{{setting}}}}}", y="1 1 1 1")
    assert (cli("record", case).returncode, (case / "y.txt").read_text()) == (1, "1 1 1 1")


def test_add_refuses_a_stream_past_the_limit(tmp_path):
    model = make_case(tmp_path) / "model.onnxtxt"
    done = cli("add", model, tmp_path / "new", "--dims", "x=1000000", "--steps", 100_000)
    assert done.returncode == 2
    assert "past the limit" in done.stderr
