"""How every format lists changes, and what was not tested."""

import json
import re
import sys
from dataclasses import replace

import pytest
from helpers.builds import suite_of
from helpers.folders import make_case, report_of, write_files
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Report, Result, Stage, Status, UsageError
from harness.engines.failures import unless_a_disk_is_full
from harness.history.changes import changes_against_baseline
from harness.history.keeping import add_to_history
from harness.reports import console, html, json_report, junit, markdown
from harness.reports.causes import causes_of
from harness.reports.changes import rows_by_title
from harness.reports.merging import merge_reports
from harness.results import (
    UNFINISHED,
    BaselineResult,
    Change,
    ChangeKind,
    Changes,
    Exit,
    Failure,
    FailureKind,
    Fault,
    Latency,
)

UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6}


def timed(case, ratio, median=0.003, baseline_median=None):
    latency = Latency(median, median, median, 9, 1, ratio, ratio, ratio, baseline_median or median / ratio)
    latency.median_round = 2 * median / ratio, 2 * median
    return Result(case, "pr", Status.PASSED, latency=latency)


def against_main(results, **facts):
    items = [c for r in results for c in changes_against_baseline(Result(r.case, "main", Status.PASSED), r, None)]
    return Report(results, changes=Changes("main", items, baseline="main", compared=len(results)), **facts)


def merged(folder, *shards):
    started = "2026-03-01T02:00"
    parts = {
        f"{number}.json": json_report.render(replace(shard, shard=(number, len(shards)), started=started))
        for number, shard in enumerate(shards, 1)
    }
    return merge_reports([write_files(folder, parts) / name for name in parts])


def times_and_ratio(detail):
    times = [float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+) (s|ms|µs)\b", detail)]
    return *times, re.search(r"([\d.]+)x", detail)[1]


def gives(ratio, shown):
    return f"{ratio:.{len(shown.partition('.')[2])}f}" == shown


@settings(max_examples=300)
@given(st.floats(-6, 3), st.floats(0.05, 3), st.sampled_from([1, -1]), st.floats(0.7, 1.4))
def test_two_measured_times_give_the_ratio_though_the_medians_do_not(time, size, direction, drift):
    median, ratio = 10**time, 10 ** (size * direction)
    (change,) = against_main([timed("a", ratio, median, drift * median / ratio)]).changes.items
    before, now, shown = times_and_ratio(change.detail)
    assert gives(now / before, shown)
    measured = (
        (2 * median / ratio, 2 * median) if "in the median round" in change.detail else (drift * median / ratio, median)
    )
    assert (before, now) == pytest.approx(measured, rel=0.006)


def test_the_worst_slowdown_and_the_best_gain_come_first_after_a_merge(tmp_path):
    shards = [against_main([timed("a", 1.5), timed("b", 0.5)]), against_main([timed("c", 0.1), timed("d", 62)])]
    shards[1].changes.items[1].ratio = None  # as an earlier release wrote it
    report = merged(tmp_path, *shards)
    assert [change.case for change in report.changes.items] == ["d", "a", "c", "b"]
    assert re.search(r"(?m)^d +passed, 3.00 ms, 62.0x slower$", console.render(report))
    for result in report.results:
        result.status, result.failures = Status.FAILED, [Failure(FailureKind.SLOWER)]
    assert [result.case for result in causes_of(report)[0].results][:2] == ["d", "a"]


def test_slowdowns_in_the_history_come_worst_first_with_times_that_give_their_ratio(tmp_path):
    for night in [{"a": 0.104, "b": 0.0149, "c": 0.0}] * 3 + [{"a": 0.236, "b": 0.924, "c": 0.06}]:
        results = [Result(case, "t", Status.PASSED, seconds={"run": seconds}) for case, seconds in night.items()]
        report = add_to_history(Report(results), tmp_path / "h.db", None)
    assert [change.case for change in report.changes.items] == ["c", "b", "a"]
    assert report.changes.items[1].detail == "run took 924 ms; usually 14.9 ms (62.0x)"
    assert report.changes.items[0].detail == "run took 60.0 ms; usually too quick to measure"
    assert all(gives(now / usual, x) for now, usual, x in (times_and_ratio(c.detail) for c in report.changes.items[1:]))


def test_the_matrix_names_a_slow_stage_and_keeps_the_ratio_of_the_latency(tmp_path):
    for seconds in (0.01, 0.01, 0.01, 1.1):
        result = replace(timed("a", 1.02), seconds={"compile": seconds})
        report = add_to_history(against_main([result]), tmp_path / "h.db", None)
    assert "passed, 3.00 ms, 1.02x, compile 110x slower than usual" in console.render(report)


def test_a_case_is_listed_once_with_its_targets():
    items = [Change(ChangeKind.FIXED, "same", target, "it failed") for target in "xy"]
    items += [Change(ChangeKind.ADDED, "new", "x", "passed"), Change(ChangeKind.ADDED, "new", "y", "failed", True)]
    report = Report([Result("same", "x", Status.PASSED)], changes=Changes("run 1", items))
    assert console.changes_text(report.changes).splitlines()[1:] == [
        *("  added and failing (1)", "    new on y, x", "      y: failed", "      x: passed"),
        *("  fixed (1)", "    same on x, y: it failed"),
    ]
    assert "| fixed | same | x, y | it failed |" in markdown.render(report)
    assert "same on x, y" in junit.render(report)
    assert len(json.loads(json_report.render(report))["changes"]["items"]) == 4


def test_two_slow_stages_of_one_result_make_one_row():
    items = [Change(ChangeKind.SLOWER, "a", "x", stage, ratio=ratio) for stage, ratio in (("compile", 2), ("run", 9))]
    (row,) = rows_by_title(Changes("", items))["slower"]
    assert (row.targets, row.details) == ("x", ["run", "compile"])


def test_the_matrix_says_which_cases_are_red_on_both_builds():
    pairs = {
        "a": ("xfailed", "failed"),
        "b": ("failed", "failed"),
        "c": ("failed", "passed"),
        "d": ("passed", "failed"),
    }
    results = [
        Result(case, "pr", Status(now), Stage.RUN, baseline=BaselineResult("main", Status(before)))
        for case, (now, before) in pairs.items()
    ]
    assert re.findall(r"(?m)^(\w) .*fails on the baseline too$", console.render(Report(results))) == ["a", "b"]


def visible_texts(report):
    """Of the page, the part that needs no script."""
    page = html.render(report).partition("<body>")[2].partition("<script")[0]
    return [console.render(report), markdown.render(report), page, junit.render(report).rpartition("<system-out>")[2]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause", "status"),
    [
        ("{engine: onnxruntime, python: nowhere}", "there is no Python", "blocked"),
        ("{engine: onnxruntime, env: {PYTHONPATH: DYING}}", "does not start", "blocked"),
        (f"{{provider: NoSuch, python: {sys.executable}, required: true}}", "has no NoSuch", "blocked"),
        ("{provider: NoSuch}", "has no NoSuch", "skipped"),
        ("{engine: onnxruntime, disabled_optimizers: [NoSuch]}", "NoSuch", "blocked"),
    ],
)
def test_a_target_that_cannot_be_had_is_said_once_and_changes_nothing(tmp_path, settings, cause, status):
    def night(settings):
        write_files(tmp_path, {"suite.yaml": f"targets: {{pr: {settings}}}".replace("DYING", str(tmp_path / "dying"))})
        options = {"config": tmp_path / "suite.yaml", "baseline": "onnxruntime", "history": tmp_path / "h.db"}
        return report_of(tmp_path / "models", **options)

    write_files(tmp_path, {"dying/sitecustomize.py": "import os; os._exit(1)"})
    for name in "abcd":
        make_case(tmp_path / "models" / name)
    sound = "{engine: onnxruntime, opt_level: 0}"
    night(sound)
    report = night(settings)
    assert ({result.status for result in report.results}, report.ok) == ({status}, False)
    assert [(changes.items, changes.if_empty) for changes in report.all_changes] == [([], "nothing was compared")] * 2
    for text in visible_texts(report):
        assert (text.count("Not tested: 4 cases on pr: "), text.count(cause)) == (1, 1)
    make_case(tmp_path / "models/b", y="0 0 0 1")
    assert [(change.kind, change.case) for change in night(sound).history_changes.items] == [("newly failing", "b")]


@pytest.mark.slow
def test_in_a_stream_a_rule_shows_the_step_that_broke_it(tmp_path):
    graph = "g (float[3] x, float[3] s) => (float[3] y) { y = Add (x, s) }"
    config = "{cosine: 0.99, stream: {steps: 2, state: {y: s}}}"
    report = report_of(make_case(tmp_path, graph, config, x="1 2 3\n1 2 3", y="1 2 3\n2 4 -6"), ["onnxruntime"])
    assert "step 1: y: worst under cosine: [2] got 6.0, expected -6.0" in console.render(report)


def test_a_fault_of_the_folder_is_not_put_down_to_the_target(tmp_path):
    (result,) = report_of(make_case(tmp_path, y="1 two 3 4"), ["onnxruntime"]).results
    assert (result.status, result.is_untested) == ("blocked", False)


def test_a_run_that_has_not_finished_never_says_that_nothing_changed(tmp_path):
    started = Report(faults=[Fault("not finished", Exit.INTERRUPTED)])
    assert markdown.render(started) == "# ❌ model test\n\nno results\n\n**Error:** not finished\n"
    assert console.render(started) == "error: not finished\nno results"
    write_files(tmp_path, {"1.json": json_report.render(started)})
    with pytest.raises(UsageError, match="has not finished"):
        merge_reports([tmp_path / "1.json"])
    add_to_history(Report([Result("a", "t", Status.PASSED)]), tmp_path / "h.db", None)
    results = [Result("a", "t", Status.BLOCKED, message=UNFINISHED.detail, failures=[UNFINISHED])]
    results += [Result("skipped", "t", Status.SKIPPED)]
    report = add_to_history(replace(started, results=results), tmp_path / "h.db", None)
    assert report.changes.compared == 0
    assert all(text.count(f"Not tested: a on t: {UNFINISHED.detail}") == 1 for text in visible_texts(report))


def test_the_console_has_the_values_that_break_a_rule_with_their_place(tmp_path):
    files = {"more/x.txt": "1 2 3 4", "more/y.txt": "-1 -2 -3 4"}
    report = report_of(
        make_case(tmp_path, config="{top_k: 1, data_sets: [more]}", files=files, x=None, y=None), ["onnxruntime"]
    )
    assert "more: y: worst under top_k: [0] got -1.0, expected -1.0; [3] got -4.0, expected 4.0" in console.render(
        report
    )
    assert "got -4.0, expected 4.0" in markdown.render(report)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["import no_such_package", "return None"])
def test_a_case_that_a_started_engine_blocks_is_listed_with_its_cause_and_command(tmp_path, fault):
    def night(change):
        options = {"config": suite_of(tmp_path, pr=change), "baseline": "onnxruntime", "history": tmp_path / "h.db"}
        return report_of(tmp_path / "models", **options)

    make_case(tmp_path / "models/a")
    make_case(tmp_path / "models/b", x="7 0 0 0", y="-7 0 0 0")
    night("pass")
    report = night(f"if x[0] == 7: {fault}")
    listed = [(change.kind, change.case) for changes in report.all_changes for change in changes.items]
    assert listed == [("broken", "b"), ("newly failing", "b")]
    (result,) = causes_of(report)[0].results
    assert result.status == "blocked"
    assert "Not tested" not in console.render(report)
    assert result.rerun in markdown.render(report)


@pytest.mark.parametrize(("stage", "is_untested"), [(Stage.LOAD, True), (Stage.COMPILE, False)])
def test_a_target_that_refuses_one_model_was_tested_on_it(stage, is_untested):
    failure = Failure(FailureKind.UNAVAILABLE, "it took none of the nodes", stage=stage)
    assert Result("a", "t", Status.BLOCKED, failures=[failure]).is_untested is is_untested


def test_a_full_disk_is_not_put_down_to_the_target(tmp_path):
    failure = unless_a_disk_is_full(Failure(FailureKind.ENGINE_ERROR, "No space left on device"), tmp_path)
    assert Result("a", "t", Status.BLOCKED, failures=[failure]).is_untested


@pytest.mark.parametrize("words", ["cannot be had", "does not start"])
def test_a_missing_build_that_an_earlier_release_stored_is_neither_broken_nor_fixed(tmp_path, words):
    old = Result("a", "pr", Status.BLOCKED, Stage.LOAD, f"the build of pr {words}: no")
    old.failures = [Failure(FailureKind.BAD_INPUT, old.message)]
    changes = merged(tmp_path, against_main([old])).changes
    assert (changes.items, changes.if_empty) == ([], "nothing was compared")
    for result in (timed("a", 1), old, timed("a", 1)):
        report = add_to_history(Report([result]), tmp_path / "h.db", None)
    assert report.changes.items == []
