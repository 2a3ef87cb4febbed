"""What users stored or wrote against a release works in this one. Each folder here was written by the commit it names.

Never edit or regenerate one: add a folder for a later release.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers.folders import report_of
from helpers.in_process import run_script
from helpers.in_process import cli
from harness.results import UNFINISHED
import harness


@pytest.fixture(params=["0664c12", "4ecf010"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_its_cases_suite_file_known_failures_and_history_serve_a_later_run(stored):
    done = run_script("models", "--config=suite.yaml", "--history=history.db", "--json=now.json", "--jobs=1", cwd=stored)
    then, now = (json.loads((stored / name).read_text()) for name in ("report.json", "now.json"))
    verdicts = [[[r[key] for key in ("case", "target", "status", "stage")] for r in each["results"]] for each in (then, now)]
    assert verdicts[0] == verdicts[1]
    assert done.stdout.splitlines()[-3:] == (stored / "summary.txt").read_text().splitlines()
    assert now['changes']['since'].startswith('run 2 ')
    assert now['changes']['items'] == []
    assert "first went red in run 1" in cli("history", "history.db", "--case=wrong", cwd=stored).stdout
    assert sqlite3.connect(stored / "history.db").execute("SELECT count(*) FROM results").fetchone() == (3 * len(now["results"]),)


def test_an_update_fills_its_known_failures_in_and_keeps_their_reasons(stored):
    before = yaml.safe_load((stored / "known.yaml").read_text())
    report_of(stored / "models", ["ort"], config=stored / "suite.yaml", known_failures=stored / "known.yaml", update_known_failures=True)
    after = yaml.safe_load((stored / "known.yaml").read_text())
    assert (after["ort"]["wrong"]["elements"], after["ort"]["wrong"]["off_by"]) == (2, {"diff": 0.874})
    assert [entry["reason"] for entry in after["ort"].values()] == [entry["reason"] for entry in before["ort"].values()]
    assert after["fused"] == before["fused"]


def test_its_history_answers_without_being_changed(stored):
    before = (stored / "history.db").read_bytes()
    assert cli("history", "history.db", "--compare", "1", "2", cwd=stored).stdout.strip().endswith("none")
    assert (stored / "history.db").read_bytes() == before


def test_its_json_report_opens_whole(stored):
    assert cli("merge", "report.json", "--json=again.json", "--html=page.html", "--markdown=m.md", cwd=stored).stderr == ""
    then, again = (json.loads((stored / name).read_text()) for name in ("report.json", "again.json"))
    assert is_within(then | {"shard": None, "changes": None}, again)


def test_a_program_on_its_api_prints_the_same(stored):
    done = subprocess.run([sys.executable, "script.py"], cwd=stored, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", (stored / "script.txt").read_text())


def test_its_engine_plug_in_runs(stored, monkeypatch):
    monkeypatch.syspath_prepend(stored / "plug_in")
    mine, absent = report_of(stored / "models/stream", config=stored / "plug_in/suite.yaml").results
    assert (mine.status, mine.engine, mine.warnings) == ("passed", "mine 1.0", ["True"])
    assert (absent.status, absent.message) == ("skipped", "absent is not available: absent has no board")


def test_a_result_that_never_ran_can_still_be_made():
    result = harness.Result.not_run(("a", "llvm"), harness.Status.BLOCKED, UNFINISHED)
    assert (result.key, result.status, result.message) == (("a", "llvm"), "blocked", UNFINISHED.detail)
