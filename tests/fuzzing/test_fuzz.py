"""`fuzz` as users call it, on real engines with planted faults."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest
from helpers import in_process
from helpers.builds import suite_of
from helpers.folders import PROJECT, cli, counts, report_of, snapshot, write_files

HIDDEN_FAULTS = f"targets:\n  pr: {{engine: tvm, env: {{PYTHONPATH: {PROJECT / 'tests/helpers/hidden_faults'}}}}}"
ONLY_FLOAT64 = "y = y + 1 if y.dtype == np.float64 else y"


def fuzz(folder, *options, out="found"):
    done = cli("fuzz", out, "--json=f.json", *options, cwd=folder)
    assert "Traceback" not in done.stderr
    report = json.loads((folder / "f.json").read_text())
    assert (done.returncode, counts(done.stdout)) == (report["exit_status"], report["summary"])
    return done, report


def on_patched(folder, change):
    return f"--config={suite_of(folder, pr=change)}", "--target=pr"


@pytest.mark.slow
def test_each_fault_of_a_pull_request_becomes_one_small_case_with_its_condition(tmp_path):
    write_files(tmp_path, {"suite.yaml": HIDDEN_FAULTS})
    options = "--config=suite.yaml", "--target=pr", "--operators=LeakyRelu,Floor,Sigmoid,Det", "--cases=110"
    done, report = fuzz(tmp_path, *options)
    assert (done.returncode, report["tried"], report["not_tried"]) == (1, 110, ["Det"])
    assert [(f["operators"], f["kind"], f["condition"].partition(";")[0]) for f in report["findings"]] == [
        (["Floor"], "mismatch", "Floor is wrong when `X` is float64"),
        (["LeakyRelu"], "mismatch", "LeakyRelu is wrong when `alpha` is set"),
        (["Sigmoid"], "crash", "Sigmoid crashes when `X` is float64"),
    ]
    for finding in report["findings"]:
        case = tmp_path / finding["case"]
        assert len(onnx.load(case / "model.onnx").graph.node) == 1
        assert all(path.stat().st_size <= 136 for path in case.glob("*.npy"))  # a header and one element
        assert "import harness" not in (case / "reproduce.py").read_text()
        assert finding["condition"] in (case / "bug_report.md").read_text()
    results = report_of(tmp_path / "found", ["pr", "llvm"], config=tmp_path / "suite.yaml").results
    assert {(r.target, r.status, *r.warnings) for r in results} == {("pr", "failed"), ("llvm", "passed")}


@pytest.mark.slow
def test_the_same_seed_gives_the_same_cases_on_any_workers_and_a_second_run_adds_only_what_is_new(tmp_path):
    options = *on_patched(tmp_path, ONLY_FLOAT64), "--operators=Neg,Abs", "--cases=130", "--seed=3"
    _, first = fuzz(tmp_path, *options, "--jobs=1")
    _, second = fuzz(tmp_path, *options, "--jobs=3", out="other")
    assert first["outcomes"] == second["outcomes"]
    assert [f["condition"] for f in first["findings"]] == [f["condition"] for f in second["findings"]]
    models = [
        [path.read_bytes() for path in sorted(tmp_path.glob(f"{out}/*/model.onnx"))] for out in ("found", "other")
    ]
    assert models[0] == models[1]
    assert len(models[0]) == 2

    (tmp_path / "found/filed").mkdir()
    (tmp_path / "found/Abs-wrong-1").rename(tmp_path / "found/filed/mine")
    shutil.rmtree(tmp_path / "found/Neg-wrong-1")
    before = snapshot(write_files(tmp_path / "found", {"Neg-wrong-1/notes.txt": "mine"}))
    done, third = fuzz(tmp_path, *options[:-1], "--seed=4")
    assert {f["case"]: f["new"] for f in third["findings"]} == {"found/filed/mine": False, "found/Neg-wrong-2": True}
    assert done.returncode == 1
    assert before.items() <= snapshot(tmp_path / "found").items()


@pytest.mark.slow
def test_a_fault_that_every_operator_shows_is_one_finding(tmp_path):
    _, report = fuzz(tmp_path, *on_patched(tmp_path, ONLY_FLOAT64), "--operators=Neg,Abs,Floor,Identity", "--cases=120")
    assert [f["condition"].partition(";")[0] for f in report["findings"]] == [
        "Identity is wrong when `input` is float64"
    ]


@pytest.mark.slow
def test_only_what_the_baseline_gets_right_is_reported(tmp_path):
    suite = suite_of(tmp_path, main=ONLY_FLOAT64, pr="y = y + 1 if y.dtype in (np.float64, np.int8) else y")
    options = f"--config={suite}", "--operators=Neg", "--cases=60"
    _, report = fuzz(tmp_path, *options, "--target=pr", "--baseline=main")
    assert [f["condition"].partition(";")[0] for f in report["findings"]] == ["Neg is wrong when `X` is int8"]
    done, report = fuzz(tmp_path, *options, "--target=main", "--baseline=pr", out="none")
    assert (done.returncode, report["findings"], list((tmp_path / "none").iterdir())) == (0, [], [])
    assert report["summary"]["skipped"] == report["outcomes"]["fails on the baseline too"] > 0


@pytest.mark.slow
def test_a_baseline_that_is_the_same_code_excuses_nothing(tmp_path):
    write_files(tmp_path, {"suite.yaml": "targets: {same: {engine: tvm}}"})
    done, _ = fuzz(
        tmp_path, "--config=suite.yaml", "--target=llvm", "--baseline=same", "--operators=Softsign", "--cases=6"
    )
    assert done.returncode == 1
    assert "so nothing is excused" in done.stdout


@pytest.mark.slow
def test_a_finding_that_needs_nan_is_marked_and_comes_last(tmp_path):
    change = "y = np.where(np.isnan(y), y.dtype.type(0), y); assert y.dtype != np.int8"
    done, report = fuzz(tmp_path, *on_patched(tmp_path, change), "--operators=Neg", "--cases=60")
    assert [(f["kind"], f["special"]) for f in report["findings"]] == [("engine error", False), ("not finite", True)]
    assert "1 finding with NaN, an infinity or an empty tensor:\n  found/Neg-wrong-1\n" in done.stdout


@pytest.mark.slow
def test_two_faults_that_depend_on_shapes_alone_are_two_findings(tmp_path):
    change = "y = y + 1 if y.ndim == 0 or y.shape[-1] > 8 else y"
    _, report = fuzz(tmp_path, *on_patched(tmp_path, change), "--operators=relu", "--cases=150")
    assert sorted(f["condition"].partition(";")[0].partition(" and ")[0] for f in report["findings"]) == [
        "Relu is wrong when `X` has a dim over 8",
        "Relu is wrong when `X` is a scalar",
    ]


@pytest.mark.slow
def test_rounding_excuses_no_crash_and_a_hang_is_a_finding(tmp_path):
    change = "x is not None and x.dtype == np.float32 and (x == np.float32(1e20)).any() and os.abort()"
    change += "; y.dtype == np.float16 and y.size > 1 and time.sleep(60)"
    _, report = fuzz(tmp_path, *on_patched(tmp_path, change), "--operators=Sin", "--cases=70", "--timeout=2")
    assert [f["kind"] for f in report["findings"]] == ["crash", "timeout"]


@pytest.mark.slow
def test_a_failure_that_never_comes_back_is_still_red(tmp_path):
    mark = repr(str(tmp_path / "done"))
    once = f"y = y + 1 if y.dtype == np.float64 and not os.path.exists({mark}) and open({mark}, 'w') else y"
    done, report = fuzz(tmp_path, *on_patched(tmp_path, once), "--operators=Neg", "--cases=30", "--jobs=1")
    assert (done.returncode, report["findings"], report["summary"]["blocked"]) == (1, [], 1)
    assert "Neg is wrong, but no case was written: it did not fail again" in done.stdout


@pytest.mark.slow
def test_an_opset_that_the_target_refuses_is_named_and_is_red_if_the_baseline_runs_it(tmp_path):
    change = "assert __import__('onnx').load_from_string(session._model_bytes)"
    options = *on_patched(tmp_path, f"{change}.opset_import[0].version <= 20"), "--operators=Neg", "--cases=12"
    done, report = fuzz(tmp_path, *options)
    assert (done.returncode, report["opsets"]) == (0, list(range(7, 21)))
    assert "no opset over 20 was tried, since pr does not run even a trivial model of opset 21" in done.stdout
    done, report = fuzz(tmp_path, *options, "--baseline=onnxruntime")
    assert (done.returncode, report["summary"]["blocked"], report["summary"]["passed"]) == (1, 1, 12)
    assert "but pr does not run even a trivial model of opset 21" in done.stdout


@pytest.mark.slow
def test_a_crash_is_no_way_to_refuse_an_opset(tmp_path):
    change = "__import__('onnx').load_from_string(session._model_bytes).opset_import[0].version > 26 and os.abort()"
    done, report = fuzz(tmp_path, *on_patched(tmp_path, change), "--operators=Neg", "--cases=6")
    assert (done.returncode, report["summary"]["passed"]) == (1, 6)
    assert "error: pr does not run even a trivial model" in done.stdout


@pytest.mark.slow
def test_a_target_that_always_hangs_is_given_up_after_three_models(tmp_path):
    change = f"print(file=open({str(tmp_path / 'runs')!r}, 'a'), flush=True); time.sleep(60)"
    done, _ = fuzz(tmp_path, *on_patched(tmp_path, change), "--timeout=2")
    assert (done.returncode, (tmp_path / "runs").read_text()) == (2, "\n" * 3)


@pytest.mark.slow
def test_a_finding_that_needs_repeats_fails_in_a_plain_run(tmp_path):
    change = "session.runs = getattr(session, 'runs', 0) + 1; y = y + 1 if session.runs > 1 and y.dtype == 'f8' else y"
    _, report = fuzz(tmp_path, *on_patched(tmp_path, change), "--operators=Neg", "--cases=30", "--repeat=3")
    assert (
        "gives (as `onnxruntime as written`)"
        in (tmp_path / report["findings"][0]["case"] / "bug_report.md").read_text()
    )
    (result,) = report_of(tmp_path / "found", ["pr"], config=tmp_path / "suite.yaml").results
    assert (result.status, result.failures[0].repeat) == ("failed", 2)


@pytest.mark.slow
def test_short_runs_with_other_seeds_get_to_other_operators(tmp_path):
    first, second = (fuzz(tmp_path, "--target=onnxruntime", "--cases=10", f"--seed={seed}")[1] for seed in (1, 2))
    assert len(set(first["not_tried"]) - set(second["not_tried"])) > 5


@pytest.mark.slow
def test_a_target_that_only_compiles_passes_nothing(tmp_path):
    write_files(tmp_path, {"suite.yaml": "targets: {cross: {engine: tvm, build_only: true}}"})
    done, report = fuzz(tmp_path, "--config=suite.yaml", "--target=cross", "--operators=Neg", "--cases=6")
    assert (done.returncode, report["summary"]) == (0, {"blocked": 0, "failed": 0, "passed": 0, "skipped": 6})
    assert "6 built, not run" in done.stdout


@pytest.mark.slow
def test_a_few_cases_are_shared_among_all_operators_that_are_named(tmp_path):
    done, report = fuzz(tmp_path, "--target=onnxruntime", "--operators=Neg,Abs,Floor,Ceil", "--cases=8")
    assert (done.returncode, report["tried"], report["not_tried"]) == (0, 8, [])


@pytest.mark.slow
def test_ctrl_c_keeps_what_was_found(tmp_path):
    command = [sys.executable, "-m", "harness", "fuzz", "found", "--json=f.json", "--operators=Neg", "--seconds=600"]
    with subprocess.Popen(
        [*command, *on_patched(tmp_path, ONLY_FLOAT64)], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as process:
        while not (tmp_path / "found/Neg-wrong-1").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate()
    assert (process.returncode, counts(stdout)["failed"], counts(stdout)["blocked"]) == (130, 1, 1)
    assert [f["case"] for f in json.loads((tmp_path / "f.json").read_text())["findings"]] == ["found/Neg-wrong-1"]
    assert [path.name for path in (tmp_path / "found").iterdir()] == ["Neg-wrong-1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--operators=Det"], 3, "not tried: the target lacks Det"),
        (["--operators=Det,Neg", "--cases=30"], 1, "error: --operators names what was not tested: Det"),
        (["--operators=Resiz"], 2, "did you mean 'Resize'?"),
        (["--target=cuda"], 2, "cuda is not available"),
    ],
)
def test_a_run_that_does_not_test_what_was_asked_for_is_not_green(tmp_path, options, status, said):
    if "--target=cuda" in options and Path("/dev/nvidia0").exists():
        pytest.skip("this machine has a GPU")
    done, _ = fuzz(tmp_path, "--cases=12", *options)
    assert (done.returncode, counts(done.stdout)["blocked"]) == (status, 1)
    assert said in done.stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("found --cases=0", "--cases must be a number above 0"),
        ("found --seconds=nan", "--seconds must be a number above 0"),
        ("found --seed=-1", "--seed must be 0 or more"),
        ("found --operators=,", "names no operator"),
        ("found --target=llvm --target=c", "name one target"),
        ("found --baseline=llvm", "both the baseline and a target"),
        ("found --target=onnx-reference", "one of the two references"),
        ("found --target=litert", "does not take ONNX models"),
        ("file", "cannot write"),
        ("found --json=.", "cannot write"),
    ],
)
def test_a_wrong_call_is_refused_and_still_ends_with_the_summary_lines(tmp_path, options, said):
    done = in_process.cli("fuzz", *options.split(), cwd=write_files(tmp_path, {"file": "mine"}))
    assert (done.returncode, counts(done.stdout)["blocked"]) == (2, 1)
    assert said in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
