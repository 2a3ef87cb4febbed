import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.folders import counts, make_case
from helpers.in_process import cli, run_script

import harness
from harness import OutputResult, Report, Result
from harness.history.database import open_history
from harness.history.keeping import add_to_history
from harness.results import UNFINISHED, Exit, Failure, FailureKind, Fault


def night(path, status="passed", diff=1e-7, seconds=1.0, tvm="1", **facts):
    output = OutputResult("y", True, "relative_max_diff", 0.05, "", relative_max_diff=diff)
    result = Result("a", "llvm", harness.Status(status), seconds={"run": seconds}, outputs=[output])
    report = Report([result], versions={"tvm": tvm}, **facts)
    return add_to_history(report, path, {"a"}).changes


@pytest.mark.parametrize(
    ("setting", "values", "kinds"),
    [
        ("status", ["passed", "xfailed", "xfailed"], []),
        ("status", ["failed", "xfailed"], []),
        ("status", ["xfailed", "failed"], ["newly failing"]),
        ("status", ["xfailed", "xpassed"], ["fixed"]),
        ("status", ["passed", "skipped"], ["no longer run"]),
        ("status", ["passed", "failed", "passed", "failed"], ["newly failing", "flaky"]),
        ("diff", [1e-5, 1.3e-5, 1.7e-5, 2.2e-5], ["error growing"]),
        ("diff", [1e-7, 1e-3, 1e-3], []),
        ("diff", [0, 3e-7], []),
        ("seconds", [1, 1.1, 0.9, 2], ["slower"]),
        ("seconds", [1, 2.5, 0.4, 1.8, 2.8], []),
        ("seconds", [0.001, 0.001, 0.001, 0.01], []),
    ],
)
def test_kinds_of_change(tmp_path, setting, values, kinds):
    changes = [night(tmp_path / "h.db", **{setting: value}) for value in values][-1]
    assert [change.kind for change in changes.items] == kinds


def test_only_a_run_of_the_same_suite_is_the_previous_run(tmp_path):
    night(tmp_path / "h.db", root_names=["models"])
    assert night(tmp_path / "h.db", "failed", root_names=["other"]) is None
    night(tmp_path / "h.db", "failed", root_names=["models"], patterns=["a"])
    changes = night(tmp_path / "h.db", "failed", tvm="2", root_names=["models"])
    assert changes.since.startswith("run 1 ")
    assert (changes.versions, changes.items[0].kind) == (["tvm: 1 -> 2"], "newly failing")


def test_the_morning_after(tmp_path):
    def run(*options):
        return run_script("suite", "--target=onnxruntime", "--history=h.db", *options, cwd=tmp_path)

    odd = "it's; DROP TABLE runs"
    for name in (odd, "goes", "stays"):
        make_case(tmp_path / "suite" / name)
    run("--json=old.json")
    assert run("-k", "stays").stdout.splitlines()[0].endswith("none")
    shutil.move(tmp_path / "suite/goes", tmp_path / "suite/comes")
    make_case(tmp_path / "suite" / odd, y="0 0 0 0")
    opening = run("--json=new.json").stdout.partition("\n\n")[0].splitlines()
    assert [line.strip().partition(" on ")[0] for line in opening[1:]] == [
        *("newly failing (1)", odd, "vanished (1)", "goes", "added (1)", "comes")
    ]
    assert counts(run("--min-cases=4").stdout)["blocked"] == 1

    assert len(cli("history", "h.db", cwd=tmp_path).stdout.splitlines()) == 2 + 4
    assert "first went red in run 3 " in cli("history", "h.db", "--case", odd, cwd=tmp_path).stdout
    for arguments in (["h.db", "--compare", "1", "3"], ["--compare", "old.json", "new.json"]):
        assert cli("history", *arguments, cwd=tmp_path).stdout.splitlines()[1:] == opening[1:]


def test_concurrent_writers_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(night, [tmp_path / "h.db"] * 16))
    with open_history(tmp_path / "h.db") as history:
        assert [len(history.with_samples(run).samples) for run in history.runs()] == [1] * 16


KILLED = """
import os, pathlib, sys
from harness import Report, Result, Status
from harness.history import database, keeping
row = database._row
database._row = lambda sample: os.kill(os.getpid(), 9) if sample.message == "last" else row(sample)
results = [Result(str(n), "llvm", Status.FAILED, message="x" * 500) for n in range(20_000)]
results[-1].message = "last"
keeping.add_to_history(Report(results), pathlib.Path(sys.argv[1]), None)
"""


def test_a_writer_killed_half_way_leaves_no_trace(tmp_path):
    night(tmp_path / "h.db")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "h.db"]).returncode == -9
    with open_history(tmp_path / "h.db") as history:
        assert (len(history.runs()), history.cases()) == (1, ["a"])


@pytest.mark.parametrize(
    ("statement", "cause"), [("user_version = 99", "later"), ("application_id = 0", "not a history")]
)
def test_a_database_that_is_not_ours_to_write_is_refused_before_the_run(tmp_path, statement, cause):
    night(tmp_path / "h.db")
    sqlite3.connect(tmp_path / "h.db").execute(f"PRAGMA {statement}").connection.close()
    before = (tmp_path / "h.db").read_bytes()
    with pytest.raises(harness.UsageError, match=cause):
        harness.run(make_case(tmp_path / "case"), history=tmp_path / "h.db")
    assert (tmp_path / "h.db").read_bytes() == before


def test_failing_in_another_way_is_a_change_and_repeating_is_no_slowdown(tmp_path):
    def kinds(kind, stage="compare", status="failed", diff=0.007):
        output = OutputResult("y", False, "relative_max_diff", 1e-3, "", relative_max_diff=diff)
        result = Result(
            "a", "llvm", harness.Status(status), harness.Stage(stage), outputs=[output], failures=[Failure(kind)]
        )
        changes = add_to_history(Report([result]), tmp_path / "h.db", {"a"}).changes
        return changes and [change.kind for change in changes.items]

    kinds(FailureKind.BAD_INPUT, "load", "blocked")
    nights = [kinds("mismatch"), kinds("mismatch"), kinds("mismatch", diff=0.4), kinds("not finite", diff=0.4)]
    assert nights == [["fails differently"], [], ["fails differently"], ["fails differently"]]
    for _ in range(3):
        night(tmp_path / "timed.db")
    assert night(tmp_path / "timed.db", seconds=5, repeat=5).items == []


def test_an_interrupted_run_reports_the_changes_of_what_finished_and_an_old_failure_its_first_night(tmp_path):
    def run(status, *more, **facts):
        return add_to_history(
            Report([Result("a", "llvm", harness.Status(status)), *more], **facts), tmp_path / "h.db", None
        )

    run("passed", Result("b", "llvm", harness.Status.PASSED))
    unfinished = Result("b", "llvm", harness.Status.BLOCKED, message=UNFINISHED.detail, failures=[UNFINISHED])
    report = run("failed", unfinished, faults=[Fault("interrupted", Exit.INTERRUPTED)])
    assert [(change.kind, change.case) for change in report.changes.items] == [("newly failing", "a")]
    assert (report.changes.compared, report.changes.is_partial) == (1, True)
    assert [run("failed") for _ in range(13)][-1].results[0].trend.first_red.startswith("run 2 (")
