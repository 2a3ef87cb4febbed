"""What the history says across nights on which a case had no verdict."""

import pytest

from harness import Report, Result, Stage, Status
from harness.history import views
from harness.history.keeping import RUNS_LOOKED_AT, add_to_history
from harness.reports import json_report
from harness.results import UNFINISHED, Exit, Failure, FailureKind, Fault

WRONG = Failure(FailureKind.MISMATCH, tensor="y", stage=Stage.COMPARE)
NIGHTS = {
    "green": (Status.PASSED, None),
    "red": (Status.FAILED, WRONG),
    "known": (Status.XFAILED, WRONG),
    "crash": (Status.FAILED, Failure(FailureKind.CRASH, stage=Stage.RUN)),
    "skip": (Status.SKIPPED, None),
    "no_file": (Status.BLOCKED, Failure(FailureKind.BAD_INPUT, stage=Stage.LOAD)),
    "no_build": (Status.BLOCKED, Failure(FailureKind.BAD_INPUT, stage=Stage.LOAD, in_setup=True)),
    "required": (Status.BLOCKED, Failure(FailureKind.UNAVAILABLE, stage=Stage.LOAD)),
    "optional": (Status.SKIPPED, Failure(FailureKind.UNAVAILABLE, stage=Stage.LOAD)),
    "unfinished": (Status.BLOCKED, UNFINISHED),
}


def report_of_night(night, alone=False):
    """Case `a` on target `t`. Unless it is `alone`, another case passes, so that the night counts."""
    results = [] if alone else [Result("b", "t", Status.PASSED)]
    if night != "gone":
        status, failure = NIGHTS[night]
        results.append(
            Result("a", "t", status, failure and failure.stage, night, failures=[failure] if failure else [])
        )
    return Report(results, [Fault("interrupted", Exit.INTERRUPTED)] if night == "unfinished" else [])


def after(path, nights, alone=False):
    return [add_to_history(report_of_night(night, alone), path / "h.db", None) for night in nights.split()][-1]


@pytest.mark.parametrize(
    ("nights", "kinds"),
    [
        *((f"red {gap} green", ["fixed"]) for gap in ("skip", "no_file", "no_build", "optional", "gone", "unfinished")),
        *((f"green {gap} red", ["newly failing"]) for gap in ("skip", "no_file", "no_build", "optional", "gone")),
        *((f"red {gap} red", []) for gap in ("skip", "no_file", "no_build", "optional")),
        *((f"green {gap} green", []) for gap in ("skip", "no_build", "required", "optional")),
        *((f"{first} {gap}", []) for first in ("green", "red") for gap in ("no_build", "required", "optional")),
        ("known skip known", []),
        ("known skip red", ["newly failing"]),
        ("red skip crash", ["fails differently"]),
        ("red green skip green", []),
        ("green no_file", ["newly failing"]),
        ("green no_file green", ["fixed"]),
        ("red no_file no_file", []),
        ("green gone green", ["added"]),
        ("gone no_build", []),
        ("green optional skip", ["no longer run"]),
        ("green skip skip", []),
        ("skip red", ["newly failing"]),
        ("no_build red", ["failing, no past"]),
        ("gone no_build red red", []),
        ("gone no_build red", ["failing, no past"]),
        ("no_build known", []),
        ("green red green red no_build", []),
        (f"red {'skip ' * RUNS_LOOKED_AT} green", ["fixed"]),
        (f"red {'no_build ' * RUNS_LOOKED_AT} red", []),
        (f"red green {'optional ' * RUNS_LOOKED_AT} red", ["newly failing"]),
    ],
)
def test_a_result_is_compared_with_its_last_verdict(tmp_path, nights, kinds):
    assert [change.kind for change in after(tmp_path, nights).changes.items] == kinds


def test_a_change_across_a_gap_names_the_run_that_it_is_against(tmp_path):
    (change,) = after(tmp_path, "red skip green").changes.items
    assert change.detail.startswith("in run 1 (") and change.detail.endswith("failed at compare: red")
    assert change.detail in views.compare(tmp_path / "h.db", "2", "3")
    assert "; in run 3 (" in after(tmp_path, "skip red").changes.items[0].detail


def test_a_night_without_its_build_is_not_compared_with_and_starts_no_failure(tmp_path):
    assert after(tmp_path, "green no_build", alone=True).changes.if_empty == "nothing was compared"
    report = after(tmp_path, "red", alone=True)
    assert report.changes.since.startswith("run 1 ")
    assert (report.results[0].trend.first_red, report.results[0].trend.kinds[1]) == ("this run", "not tested")
    assert "first went red in run 3 " in views.case_over_time(tmp_path / "h.db", "a", None, 9)


def test_only_a_whole_comparison_says_a_plain_none(tmp_path):
    assert after(tmp_path, "green green").changes.if_empty == "none"
    assert after(tmp_path, "optional").changes.if_empty == "none among the results that could be compared"


@pytest.mark.parametrize("void", ["no_build", "unfinished", "gone"])
def test_comparing_with_a_report_that_tested_nothing_says_so_either_way_round(tmp_path, void):
    paths = [tmp_path / "red.json", tmp_path / "void.json"]
    for path, night in zip(paths, ["red", void], strict=True):
        path.write_text(json_report.render(report_of_night(night, alone=True)))
    forward, backward = (views.compare(None, *map(str, pair)).splitlines() for pair in (paths, paths[::-1]))
    assert forward[0] == backward[0] and forward[0].startswith(f"{paths[1]}: ")
    assert forward[1].endswith(": nothing was compared")
    assert backward[2:] == ["  failing, no past (1)", "    a on t: failed at compare: red"]


def test_on_a_new_target_a_failure_is_listed_and_the_comparison_is_partial(tmp_path):
    after(tmp_path, "green")
    report = report_of_night("green")
    report.results += [Result("a", "new", Status.FAILED), Result("b", "new", Status.PASSED)]
    changes = add_to_history(report, tmp_path / "h.db", None).changes
    assert [(change.kind, change.case) for change in changes.items] == [("failing, no past", "a")]
    assert (changes.compared, changes.is_partial) == (2, True)


def test_comparing_backwards_never_compares_a_run_with_itself(tmp_path):
    after(tmp_path, "red skip")
    assert "newly failing" in views.compare(tmp_path / "h.db", "2", "1")


def test_nights_without_the_build_are_called_neither_green_nor_interrupted(tmp_path):
    after(tmp_path, "green no_build no_build unfinished", alone=True)
    title = views.case_over_time(tmp_path / "h.db", "a", None, 9).splitlines()[0]
    assert title.startswith("a on t: not tested since run 2 (") and title.endswith("; last passed in run 1")
    runs = views.list_runs(tmp_path / "h.db", 9)
    assert (runs.count("(nothing tested)"), runs.count("(incomplete)")) == (2, 1)
    after(tmp_path, "green", alone=True)
    assert "never red when it was tested" in views.case_over_time(tmp_path / "h.db", "a", None, 9)


def test_a_whole_run_against_one_that_selected_cases_is_a_partial_comparison(tmp_path):
    after(tmp_path, "red")
    add_to_history(Report([Result("b", "t", Status.PASSED)], patterns=["b"]), tmp_path / "h.db", None)
    after(tmp_path, "red")
    assert views.compare(tmp_path / "h.db", "2", "3").endswith("none among the results that could be compared")
