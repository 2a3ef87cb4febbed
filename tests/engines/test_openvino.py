import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from helpers.folders import UNKNOWN_TO_TVM, cli, make_case, report_of, verdicts, write_files

import harness
from harness.config.overrides import suite_options

pytestmark = pytest.mark.new_workers

# Ends any process that looks for the converter, or for the package through which it sends telemetry.
NO_TELEMETRY = """import os, sys
class Guard:
    def find_spec(self, name, path, target=None):
        if name.startswith(("openvino.tools.ovc", "openvino_telemetry")):
            os._exit(77)
sys.meta_path.insert(0, Guard())
"""


@pytest.fixture(autouse=True)
def no_telemetry(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path / "guard", {"sitecustomize.py": NO_TELEMETRY})))


def test_verdicts(tmp_path):
    root = tmp_path / "models"
    make_case(root / "lacking", UNKNOWN_TO_TVM, x="1 2 3 4", y="-2")
    make_case(root / "wrong", y="0 0 0 1")
    unused = "g (float[1] u, float[2] b, float[2] a) => (float[2] y, float[2] z) { y = Sub (a, b) z = Identity (a) }"
    make_case(root / "ports", unused, u="0", a="5 7", b="1 2", y="4 5", z="5 7")
    narrow = "g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg (x) }"
    make_case(root / "bfloat16", narrow, files={"x.pb": np.array([1.5, 2], ml_dtypes.bfloat16)}, y="-1.5 -2")
    # In bfloat16, which OpenVINO would choose on some CPUs, this is off by far more.
    product = "g (float[1,2] x, float[2,1] w) => (float[1,1] y) { y = MatMul (x, w) }"
    make_case(root / "precise", product, "tolerance: 1e-6", x="1.001 1.002", w="1 1", y="2.003")
    results = verdicts(root, "openvino")
    assert {name: result.stage for name, result in results.items() if result.status != "passed"} == {
        "lacking": "import",
        "wrong": "compare",
    }
    assert results["lacking"].failures[0].operators == ("Det",)
    assert results["precise"].notes == ["OpenVINO's INFERENCE_PRECISION_HINT was f32"]


@pytest.mark.slow
def test_its_reproducer_stands_alone_and_sends_nothing(tmp_path):
    case = make_case(tmp_path / "case", UNKNOWN_TO_TVM, x="1 2 3 4", y="-2")
    cli("explain", case, "--target=openvino", "--out", tmp_path / "out")
    assert "harness" not in (tmp_path / "out/reproduce.py").read_text()
    done = subprocess.run([sys.executable, tmp_path / "out/reproduce.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "Det-17" in done.stderr


def test_a_suite_file_may_still_call_onnxruntimes_provider_by_that_name(tmp_path):
    write_files(tmp_path, {"s.yaml": "targets: {openvino: {provider: OpenVINOExecutionProvider, version: 1.20.0}}"})
    (target,) = suite_options(tmp_path / "s.yaml").targets
    assert (target.engine, target.package) == ("onnxruntime", "onnxruntime-openvino")


def test_it_is_chosen_by_its_name_and_never_by_keys_that_other_engines_have(tmp_path):
    write_files(tmp_path, {"s.yaml": "targets: {low: {precision: low}, b: {options: {}}, openvino: {precision: f32}}"})
    options = suite_options(tmp_path / "s.yaml")
    assert ([target.engine for target in options.targets], options.warnings) == (["mnn", "onnxruntime", "openvino"], [])
    write_files(tmp_path, {"s.yaml": "targets: {openvino: {cpu_fallback: false}}"})
    with pytest.raises(harness.UsageError, match="no setting of the engine openvino"):
        suite_options(tmp_path / "s.yaml")


@pytest.mark.slow
def test_a_wrong_value_of_a_property_blocks_the_target(tmp_path):
    lines = [
        f"  {mode}: {{engine: openvino, options: {{EXECUTION_MODE_HINT: {mode}}}}}" for mode in ("ACCURATE", "ACCURACY")
    ]
    write_files(tmp_path, {"s.yaml": "\n".join(["targets:", *lines])})
    results = report_of(make_case(tmp_path / "case"), config=tmp_path / "s.yaml").results
    assert [result.status for result in results] == ["blocked", "passed"]
