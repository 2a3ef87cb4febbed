import json
import re
import subprocess
import sys

import pytest
from helpers.builds import suite_of
from helpers.folders import counts, make_case, report_of, write_files
from helpers.in_process import cli, run_script

import harness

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_slowdown_fails_and_the_latency_goes_into_the_history(work):
    """The planted sleep is hundreds of times the model's own time, so no noise can hide it."""
    options = {"config": work / "suite.yaml", "baseline": "onnxruntime", "max_slowdown": 2, "history": work / "h.db"}
    report = report_of(work / "models/same", ["slow"], **options)
    (result,) = report.results
    assert (result.status, result.failures[0].kind, report.changes.items[0].kind) == ("failed", "slower", "slower")
    assert result.latency.low <= result.latency.median <= result.latency.high
    assert " ms " in cli("history", work / "h.db", "--case=same").stdout


@pytest.mark.parametrize("baseline", ["onnxruntime@./nowhere", "absent", "dies"])
def test_without_its_baseline_a_run_is_red_and_every_report_says_so(work, baseline):
    write_files(work, {"dying/sitecustomize.py": "import os; os._exit(1)"})
    targets = "absent: {provider: NoSuchProvider}, dies: {engine: onnxruntime, env: {PYTHONPATH: dying}}"
    write_files(work, {"absent.yaml": f"targets: {{{targets}}}"})
    files = {kind: f"absent.{kind}" for kind in ("json", "markdown", "junit", "html")}
    flags = ["--target=onnxruntime", "--baseline", baseline, *(f"--{kind}={name}" for kind, name in files.items())]
    done = run_script("models/same", "--config=absent.yaml", *flags, cwd=work)
    assert done.returncode == 1
    assert counts(done.stdout) == {"blocked": 1, "failed": 0, "passed": 1, "skipped": 0}
    for text in (done.stdout, *((work / name).read_text() for name in files.values())):
        assert f"not compared with the baseline {baseline[:6]}" in text
        assert not re.search(r"(?m): none$|^None\.$", text)


def test_a_case_that_the_baseline_skips_is_only_not_excused(work, tmp_path):
    make_case(tmp_path / "right", config="targets: {main: {skip: too slow}}")
    report = report_of(tmp_path, ["onnxruntime"], config=work / "suite.yaml", baseline="main", max_slowdown=2)
    assert report.ok
    assert report.changes.not_compared == {"the baseline is skipped: too slow": ["right"]}


@pytest.mark.parametrize(
    ("suite", "targets", "options"),
    [
        ("{}", ["onnxruntime"], {"baseline": "onnxruntime"}),
        ("{}", None, {"baseline": "llvm"}),
        ("{}", None, {"reference": "llvm"}),
        ("{targets: [llvm, c], baseline: c}", None, {}),
        ("{targets: [llvm, c], reference: c}", None, {}),
    ],
)
def test_a_target_is_not_its_own_baseline_or_reference(tmp_path, suite, targets, options):
    write_files(tmp_path, {"suite.yaml": suite})
    with pytest.raises(harness.UsageError, match="cannot be both"):
        harness.run(make_case(tmp_path / "case"), targets, config=tmp_path / "suite.yaml", **options)


@pytest.mark.slow
def test_the_same_code_under_another_name_excuses_nothing_and_is_no_reference(tmp_path):
    write_files(tmp_path, {"more/helper.py": ""})
    suite = f"""targets:
      alias: {{engine: onnxruntime, tolerance: 1e-3}}
      hosted: {{engine: onnxruntime, python: {sys.executable}, env: {{PYTHONPATH: "{tmp_path}/more:$PYTHONPATH"}}}}
      unoptimised: {{engine: onnxruntime, opt_level: 0}}
    """
    options = {"config": write_files(tmp_path, {"suite.yaml": suite}) / "suite.yaml"}
    make_case(tmp_path / "models/right")
    make_case(tmp_path / "models/wrong", y="0 0 0 1")
    report = report_of(tmp_path / "models", **options, baseline="onnxruntime", benchmark=True)
    assert [result.status for result in report.results] == ["passed"] * 3 + ["failed", "failed", "xfailed"]
    assert all(result.latency.ratio for result in report.results[:3])
    assert [why.partition(" is the same code")[0] for why in report.changes.not_compared] == ["alias", "hosted"]
    by_flag = report_of(tmp_path / "models/right", **options, reference="onnxruntime")
    assert [result.status for result in by_flag.results] == ["blocked", "blocked", "passed"]
    by_the_case = report_of(make_case(tmp_path / "own", config="reference: {target: onnxruntime}"), **options)
    assert [result.status for result in by_the_case.results] == ["skipped", "skipped", "passed"]


def test_a_reference_that_seems_the_same_code_still_fails_a_wrong_result(tmp_path):
    """The target has the reference's engine, and gets a faulty numpy function through its path."""
    fault = "import numpy\nnumpy.negative = numpy.positive\n"
    start = "import onnxruntime, numpy\nsound = onnxruntime.InferenceSession.run\n"
    start += "onnxruntime.InferenceSession.run = lambda *a: [-numpy.negative(y) for y in sound(*a)]\n"
    start += "try:\n    import dependency\nexcept ImportError:\n    pass\n"
    write_files(tmp_path, {"both/sitecustomize.py": start, "more/dependency.py": fault})
    suite = f"""targets:
      main: {{engine: onnxruntime, env: {{PYTHONPATH: "{tmp_path}/both"}}}}
      pull: {{engine: onnxruntime, env: {{PYTHONPATH: "{tmp_path}/both:{tmp_path}/more"}}}}
    """
    write_files(tmp_path, {"suite.yaml": suite})
    case = make_case(tmp_path / "case", config="reference: {target: main}")
    assert [result.status for result in report_of(case, config=tmp_path / "suite.yaml").results] == [
        "skipped",
        "failed",
    ]


def test_a_time_that_is_not_compared_is_never_passed_over_in_silence(work, tmp_path):
    report = report_of(work / "models/shared", ["pull"], config=work / "suite.yaml", baseline="main", max_slowdown=2)
    assert report.changes.not_compared == {"its time, since the baseline fails": ["shared"]}
    write_files(tmp_path, {"suite.yaml": "targets: {main: {engine: tvm, build_only: true}}"})
    with pytest.raises(harness.UsageError, match="main only builds"):
        harness.run(work / "models/same", ["llvm"], config=tmp_path / "suite.yaml", baseline="main", max_slowdown=2)


def test_a_package_that_both_builds_lack_blocks_the_case(tmp_path):
    suite = suite_of(tmp_path, main="import no_such_package", pull="import no_such_package")
    (result,) = report_of(make_case(tmp_path / "case"), ["pull"], config=suite, baseline="main").results
    assert result.status == "blocked"
    assert "`packages: [no_such_package]`" in result.message


@pytest.mark.slow
def test_pytest_fails_a_slowdown_and_a_missing_baseline(work):
    def output_with(settings):
        write_files(work, {"gate.yaml": (work / "suite.yaml").read_text() + f"\ntarget: slow\n{settings}"})
        command = [sys.executable, "-m", "pytest", "--model-root=models/same", "--model-config=gate.yaml"]
        return subprocess.run(command, cwd=work, capture_output=True, text=True).stdout

    assert "failed at run: takes" in output_with("baseline: onnxruntime\nmax_slowdown: 2")
    assert "error: not compared" in output_with("baseline: onnxruntime@./nowhere")


@pytest.mark.slow
def test_timing_does_not_count_against_the_timeout(tmp_path):
    suite = suite_of(tmp_path, large="time.sleep(1)")
    (result,) = report_of(make_case(tmp_path / "case"), config=suite, timeout=5, benchmark=True).results
    assert result.status == "passed"
    assert result.latency.runs >= 5


def test_a_rerun_command_has_every_option_that_decides_the_verdict(tmp_path):
    write_files(tmp_path, {"suite.yaml": "repeat: 3"})
    options = {"config": tmp_path / "suite.yaml", "threads": 2, "repeat": 1, "timeout": 99}
    (result,) = report_of(make_case(tmp_path / "case", y="0 0 0 1"), ["onnxruntime"], **options).results
    for command in (result.rerun, result.explain_command):
        assert command.removesuffix(" --rerun").endswith("suite.yaml --repeat 1 --threads 2 --timeout 99")
