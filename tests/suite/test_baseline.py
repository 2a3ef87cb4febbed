import json

import pytest
from helpers.builds import suite_of
from helpers.folders import cli, make_case, report_of, run_script, write_files
from hypothesis import given
from hypothesis import strategies as st

from harness.comparison.latency import measure, median_with_interval

# A case's first input says what each build does to it.
MAIN = "y = y + {1: 0, 2: 0, 3: 1, 4: 1, 5: 1, 6: 1, 7: 0, 8: 0}[x[0]]"
PULL = "y = y + {1: 0, 2: 1, 3: 0, 4: 1, 5: 9, 6: np.nan, 7: 0.01, 8: 0}[x[0]]; x[0] == 8 and os.abort()"
CASES = ["same", "broken", "fixed", "shared", "worse", "now_nan", "less_accurate", "crashes"]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("baseline")
    for number, name in enumerate(CASES, 1):
        make_case(work / "models" / name, x=f"{number} 0 0 0", y=f"-{number} 0 0 0")
    make_case(work / "models/blocked", y=None)
    suite_of(work, main=MAIN, pull=PULL, slow="time.sleep(0.003)")
    return work


def test_a_pull_request_against_its_base(work):
    write_files(work, {"known.yaml": "pull: {broken: {stage: compare}}"})
    options = ["--config=suite.yaml", "--target=pull", "--baseline=main", "--known-failures=known.yaml", "--jobs=1"]
    done = run_script("models", *options, "--json=r.json", "--markdown=r.md", cwd=work)
    report = json.loads((work / "r.json").read_text())
    assert {result["case"]: result["status"] for result in report["results"]} == {
        **dict.fromkeys(["same", "fixed", "less_accurate"], "passed"),
        **dict.fromkeys(["broken", "worse", "now_nan", "crashes"], "failed"),
        "shared": "xfailed",
        "blocked": "blocked",
    }
    assert {change["case"]: change["kind"] for change in report["changes"]["items"]} == {
        **dict.fromkeys(["broken", "crashes"], "broken"),
        **dict.fromkeys(["worse", "now_nan"], "fails differently"),
        "less_accurate": "error grew",
        "fixed": "fixed",
    }
    assert next(r for r in report["results"] if r["case"] == "crashes")["failures"][0]["signal"] == "SIGABRT"
    assert done.stdout.startswith("Changes against main:")
    assert "## Changes against main" in (work / "r.md").read_text()


def test_a_baseline_that_is_absent_excuses_nothing(work):
    options = {"config": work / "suite.yaml", "baseline": f"onnxruntime@{work}/nowhere", "patterns": ["shared", "same"]}
    report = report_of(work / "models", ["pull"], **options, max_slowdown=1.2)
    assert [result.status for result in report.results] == ["passed", "failed"]
    assert "there is no Python at" in report.warnings[0]
    assert "cannot be checked" in report.faults[0].message


def test_a_slowdown_fails_and_the_latency_goes_into_the_history(work):
    """The planted sleep is hundreds of times the model's own time, so no noise can hide it."""
    options = {"config": work / "suite.yaml", "baseline": "onnxruntime", "max_slowdown": 2, "history": work / "h.db"}
    report = report_of(work / "models/same", ["slow"], **options)
    (result,) = report.results
    assert (result.status, result.failures[0].kind, report.changes.items[0].kind) == ("failed", "slower", "slower")
    assert result.latency.low <= result.latency.median <= result.latency.high
    assert " ms " in cli("history", work / "h.db", "--case=same").stdout


@given(st.lists(st.floats(0, 1), min_size=11, max_size=101))
def test_an_interval_holds_its_median(samples):
    median, low, high = median_with_interval(samples)
    assert min(samples) <= low <= median <= high <= max(samples)


def test_the_interval_is_the_binomial_one_and_a_drift_of_the_machine_cancels_out():
    assert median_with_interval(range(1, 21)) == (10.5, 4, 17)
    clock = iter(range(1000, 10**6))
    latency = measure(lambda runs: [1.5e-4 * next(clock)] * runs, lambda runs: [1e-4 * next(clock)] * runs, 1)
    assert 1.49 < latency.ratio_low <= latency.ratio <= latency.ratio_high < 1.51
