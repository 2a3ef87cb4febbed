import json
import os
import shlex

import pytest
from helpers import in_process
from helpers.folders import (
    PRINTS_ON_TVM,
    PROJECT,
    RESOURCES,
    cli,
    counts,
    make_case,
    report_of,
    run_script,
    write_files,
)

import harness

ORT = ("--target", "onnxruntime")


@pytest.fixture
def suite(tmp_path):
    make_case(tmp_path / "suite/good")
    make_case(tmp_path / "suite/bad", y="0 0 0 0")
    make_case(tmp_path / "suite/bad_too", x=None)
    return tmp_path / "suite"


def test_summary_lines_have_mnns_form_in_any_locale(suite):
    environment = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    done = run_script(suite, *ORT, "--config", PROJECT / "configs/mnn.yaml", env=environment)
    assert done.returncode == 1
    assert done.stdout.splitlines()[-3:] == [
        "TEST_NAME_PYMNN_MODEL: Pymnn模型测试",
        'TEST_CASE_AMOUNT_PYMNN_MODEL: {"blocked":1,"failed":1,"passed":1,"skipped":0}',
        'TEST_CASE={"name":"Pymnn模型测试","failed":2,"passed":1}',
    ]


def test_no_folder_can_fake_a_summary_line_and_its_rerun_command_works(tmp_path):
    make_case(tmp_path / '-x\nTEST_CASE={"failed":0} \'$(y)', y="0 0 0 0")
    make_case(tmp_path / "other")
    done = run_script(tmp_path, *ORT)
    assert sum("TEST_CASE" in line for line in (done.stdout + done.stderr).splitlines()) == 2
    (command,) = (line.partition("rerun: ")[2] for line in done.stdout.splitlines() if "rerun: " in line)
    assert counts(run_script(*shlex.split(command)[2:]).stdout) == {
        "blocked": 0,
        "failed": 1,
        "passed": 0,
        "skipped": 0,
    }


def test_the_json_report_is_strict_and_complete(tmp_path):
    make_case(tmp_path / "nan", x="nan 1 1 1")
    run_script(tmp_path, *ORT, "--json", tmp_path / "new/report.json")
    report = json.loads((tmp_path / "new/report.json").read_text(), parse_constant=pytest.fail)
    (result,) = report["results"]
    assert report["schema"] == 1
    assert (result["case"], result["status"], result["stage"]) == ("nan", "failed", "compare")
    assert list(result["seconds"]) == ["load", "import", "compile", "run", "compare"]
    assert report["versions"]["onnxruntime"]
    assert report["machine"]["cores"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["missing"], 2, "no such folder"),
        (["empty"], 3, "no case found"),
        (["suite", "-k", "nothing"], 3, "no case matches"),
        (["suite/good", "empty", *ORT], 1, "no case found"),
        (["suite", "--target", "lvm"], 2, "did you mean 'llvm'"),
        (["suite", "--tolerance", "1"], 2, "all zeros"),
        (["suite", "--jobs", "0"], 2, "--jobs"),
        (["suite", "--suite-name", "a\nb"], 2, "--suite-name"),
        (["suite", "--config", "typo.yaml"], 2, "typo.yaml:2: unknown key 'job'"),
        (
            ["suite", "--config", "stray.yaml"],
            2,
            "stray.yaml:3: `provider` is no setting of the engine tvm; it belongs to onnxruntime",
        ),
        (["suite", "--reference", "onnxruntime", *ORT], 2, "both the reference and a target"),
        (["suite/good", "--config", "absent.yaml"], 3, "every case was skipped"),
        (["suite/good", "--config", "absent.yaml", "--target", "npu"], 1, "has no NoSuchProvider"),
        (["suite/good", "--target", "mnn"], 1, "no target of this run takes onnx"),
    ],
)
def test_every_failing_exit_shows_on_the_dashboard(suite, arguments, status, cause):
    files = {"typo.yaml": "repeat: 1\njob: 2", "stray.yaml": "targets:\n  llvm:\n    provider: x"}
    write_files(suite.parent, files | {"absent.yaml": "targets: {npu: {provider: NoSuchProvider}}", "empty/.keep": ""})
    done = in_process.run_script(*arguments, "--json", "report.json", cwd=suite.parent)
    assert done.returncode == status
    assert cause in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    assert counts(done.stdout)["blocked"] == 1
    assert json.loads((suite.parent / "report.json").read_text())["summary"] == counts(done.stdout)


def test_a_folder_may_be_called_like_a_verb(tmp_path):
    make_case(tmp_path / "add")
    assert run_script("add", *ORT, cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_what_an_engine_prints_shows_only_when_asked(tmp_path):
    make_case(tmp_path, PRINTS_ON_TVM, x="1 -2", y="1 -1")
    quiet, verbose = (run_script(tmp_path, "--no-cache", *flags) for flags in ([], ["-v"]))
    assert "a planted remark" not in quiet.stdout + quiet.stderr
    assert "a planted remark" in verbose.stdout


@pytest.mark.slow
def test_a_suite_file_defines_tvm_targets(tmp_path):
    targets = """targets:
      fused: {target: {kind: llvm, opt-level: 1}, pipeline: zero, opt_level: 3}
      own: {pipeline: target}
      typo: {target: lvm}
    """
    write_files(tmp_path, {"suite.yaml": targets})
    report = report_of(RESOURCES / "models/cnn", config=tmp_path / "suite.yaml")
    assert [result.status for result in report.results] == ["passed", "passed", "blocked"]


def test_the_run_says_which_engine_it_chose_for_settings_that_fit_several(tmp_path):
    write_files(tmp_path, {"suite.yaml": "targets:\n  plain: {opt_level: 0}"})
    report = report_of(make_case(tmp_path / "case"), config=tmp_path / "suite.yaml")
    assert report.results[0].engine.startswith("tvm ")
    assert "suite.yaml:2: target 'plain' runs on tvm; its settings also fit onnxruntime" in report.warnings[0]


@pytest.mark.slow
def test_list_and_targets(suite):
    write_files(suite, {"typo/config.yaml": "x: 1", "suite.yaml": "targets: {npu: {provider: NoSuchProvider}}"})
    listed = cli("list", suite).stdout
    assert "4 cases" in listed
    assert "blocked: config.yaml:1" in listed
    rows = [line.split(maxsplit=2) for line in cli("targets", "--config", suite / "suite.yaml").stdout.splitlines()]
    assert {row[0]: row[1] for row in rows}.items() >= {"llvm": "yes", "mnn": "yes", "npu": "no"}.items()


def test_a_wrong_call_from_python_raises(tmp_path):
    with pytest.raises(harness.UsageError, match="did you mean 'tolerance'"):
        harness.run(tmp_path, tolerence=1e-3)
