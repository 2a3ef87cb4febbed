"""Beyond one wrong node: the pass, the precision, two models, other formats, and faults that come and go."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers.folders import make_case, onnx_model, onnx_text, report_of, write_files
from helpers.in_process import cli
from helpers.nets import normal
from helpers.tflite import tensor, tflite

from harness.config.options import Options
from harness.config.overrides import override, suite_options
from harness.explain.command import explain_case

X = np.array([1, -2, 3, -4], np.float32)
# onnxruntime merges two quantizations in a row into one, with a scale that neither has.
TWO_QUANTIZATIONS = """g (float[4] x) => (float[4] y) <float coarse = {2}, float fine = {0.02}, uint8 zero = {128}> {
    a = Sin (x) b = QuantizeLinear (a, coarse, zero) c = DequantizeLinear (b, coarse, zero)
    d = QuantizeLinear (c, fine, zero) e = DequantizeLinear (d, fine, zero) y = Exp (e) }"""
BAD_SCHEDULE = """import tvm.s_tir, tvm.script
sound = tvm.s_tir.Schedule.mod.fget
tvm.s_tir.Schedule.mod = property(lambda self: tvm.script.from_source(sound(self).script().replace("T.tanh", "T.sinh")))
"""


def explained(work, target, out=True, **options):
    given = override(
        suite_options(work / "s.yaml") if (work / "s.yaml").exists() else Options(), [target], jobs=1, **options
    )
    return explain_case(work / "case", given, work / "out" if out else None, None, lambda text: None)[1]


def planted(work, code, keys):
    write_files(
        work,
        {
            "planted/sitecustomize.py": code,
            "s.yaml": f"targets: {{mine: {{{keys}, env: {{PYTHONPATH: {work}/planted}}}}}}",
        },
    )


def test_a_pass_of_onnxruntime_and_its_workaround(tmp_path):
    make_case(tmp_path / "case", TWO_QUANTIZATIONS, x=X, y=np.ones(4))
    write_files(tmp_path, {"s.yaml": "targets: {ort: {session: {session.disable_prepacking: 1}}}"})
    finding = explained(tmp_path, "ort")
    assert (finding.passes, len(finding.nodes)) == (["DoubleQDQPairsRemover"], 4)
    assert report_of(tmp_path / "case", config=write_files(tmp_path, {"w.yaml": finding.workaround}) / "w.yaml").ok
    assert "session.disable_prepacking" in (tmp_path / "out/reproduce.py").read_text()
    assert subprocess.run([sys.executable, tmp_path / "out/reproduce.py"], capture_output=True).returncode == 3


@pytest.mark.slow
def test_a_fault_in_our_own_schedules(tmp_path):
    make_case(tmp_path / "case", "g (float[4] x) => (float[4] y) { a = Tanh (x) y = Neg (a) }", x=X, y=-np.tanh(X))
    planted(tmp_path, BAD_SCHEDULE, "pipeline: fast")
    finding = explained(tmp_path, "mine")
    assert (finding.culprit.op_type, finding.passes) == ("Tanh", ["harness.ScheduleLoops"])
    assert "through model-harness" in finding.notes[-1]
    assert subprocess.run([sys.executable, tmp_path / "out/reproduce.py"], capture_output=True).returncode == 1


@pytest.mark.slow
def test_a_harmless_overflow_is_passed_over_for_the_one_that_matters(tmp_path):
    graph = """g (float[4] x) => (float[4] y) { h = Cast <to = 10> (x)
        huge = Exp (h) gate = Tanh (huge) [square] s = Mul (h, h) r = Div (h, s)
        g = Mul (r, gate) y = Cast <to = 1> (g) }"""
    make_case(tmp_path / "case", graph, x=np.float32([300, 300, 400, 500]), y=1 / np.float32([300, 300, 400, 500]))
    finding = explained(tmp_path, "llvm")
    assert (finding.kind, finding.culprit.node, finding.loss.range) == ("precision", "square", (90_000, 250_000))


def test_a_quantizer_that_clips(tmp_path):
    graph = """g (float[4] x) => (float[4] y) <float wide = {0.05}, float narrow = {0.001}, int8 zero = {0}> {
        a = QuantizeLinear (x, wide, zero) b = DequantizeLinear (a, wide, zero) c = Neg (b)
        [clips] d = QuantizeLinear (c, narrow, zero) e = DequantizeLinear (d, narrow, zero) y = Abs (e) }"""
    make_case(tmp_path / "case", graph, x=X, y=abs(X))
    finding = explained(tmp_path, "onnxruntime")
    assert (finding.culprit.node, finding.loss.tensor) == ("clips", "c")
    assert "is clipped" in finding.summary


@pytest.mark.slow
def test_two_models_layer_by_layer(tmp_path):
    body = "a = MatMul (x, u) {} c = Tanh ({}) [second] d = MatMul (c, v) y = Softmax (d)"
    quantizers = "q = QuantizeLinear (a, step) b = DequantizeLinear (q, step)"
    header, u, v = "g (float[4,8] x) => (float[4,8] y) { %s }", abs(normal(8, 8)) / 8, normal(8, 8)
    files = {"float.onnx": onnx_model(header % body.format("", "a"), u=u, v=v), "x.npy": abs(normal(4, 8))}
    files["model.onnx"] = onnx_model(header % body.format(quantizers, "b"), u=u, v=v.round(), step=np.array(0.01, "f4"))
    make_case(tmp_path / "case", None, "reference: {model: float.onnx}\ntolerance: 1e-3", files)
    finding = explained(tmp_path, "onnxruntime")
    assert (finding.kind, finding.culprit.node) == ("models differ", "second")
    assert [layer.tensor for layer in finding.layers] == ["a", "c", "d", "y"]
    assert [layer.tensor for layer in finding.worst_layers] == ["d", "a"]


@pytest.mark.slow
def test_every_wrong_operator_gets_a_reproducer(tmp_path):
    graph = """g (float[2,2] x, float[2] s) => (float[2,2] y, float[A,B] m) {
        a = Softsign (x) b = Exp (a) y = Softsign (b) n, m = LayerNormalization (x, s) }"""
    assert cli("record", make_case(tmp_path / "case", graph, "tolerance: 1e-4", x=X, s="1 2")).returncode == 0
    finding = explained(tmp_path, "llvm")
    assert [node.op_type for node in finding.wrong_nodes] == ["Softsign", "Softsign", "LayerNormalization"]
    assert [result.status for result in report_of(tmp_path / "out").results] == ["failed", "failed"]


@pytest.mark.slow
def test_a_wrong_node_that_does_not_reach_the_output_is_not_the_culprit(tmp_path):
    graph = "g (float[4] x) => (float[4] y) { a = Softsign (x) b = Sign (a) c = Mul (b, x) [fault] y = Softsign (c) }"
    make_case(tmp_path / "case", graph, x=X, y=abs(X) / (1 + abs(X)))
    assert explained(tmp_path, "llvm", out=False).culprit.node == "fault"


@pytest.mark.slow
def test_tflite_on_tvm(tmp_path):
    operators = [
        (schema.BuiltinOperator.NEG, [0], 1, None),
        (schema.BuiltinOperator.TANH, [1], 2, None),
        (schema.BuiltinOperator.ABS, [2], 3, None),
    ]
    model = tflite([tensor(name, [4]) for name in "xaby"], operators, [0])
    make_case(tmp_path / "case", None, files={"m.tflite": model}, x=X, y=abs(np.tanh(X)))
    planted(tmp_path, "import tvm.relax; tvm.relax.op.tanh = tvm.relax.op.sinh", "engine: tvm")
    finding = explained(tmp_path, "mine")
    assert (finding.culprit.op_type, finding.notes) == ("TANH", [])
    assert (tmp_path / "out/model.tflite").exists()


@pytest.mark.slow
def test_an_absent_target_and_a_failing_reference_blame_no_node(tmp_path):
    graph = "g (float[4] x) => (float[1] y) <int64[1] i = {9}> { a = Neg (x) y = Gather (a, i) }"
    make_case(tmp_path / "case", graph, x=X, y="1")
    for target, cause in (("onnxruntime", "may be invalid"), ("onnxruntime@./nowhere", "no Python")):
        done = cli("explain", tmp_path / "case", "--target", target, "--json", tmp_path / "f.json")
        assert done.returncode > 0
        assert cause in done.stdout + done.stderr
    assert json.loads((tmp_path / "f.json").read_text())["culprit"] is None


@pytest.mark.parametrize(
    ("graph", "y", "stage"),
    [
        ("g (float[4] x) => (float[4] y) { y = Abs (x) }", abs(X), None),
        ("g (float[4] x) => (int64[1] y) { y = ArgMax (x) }", np.array([2]), None),
        ("g (float[4] x) => (float[4] y) { y = Abs (x) }", X, "compare"),
        ("g (float[4] x) => (float[4] y) { y = NoSuchOperator (x) }", X, "import"),
    ],
)
def test_mnns_converter(tmp_path, graph, y, stage):
    write_files(
        tmp_path, {"m.onnx": onnx.parser.parse_model(onnx_text(graph)), "config.yaml": "{}", "x.npy": X, "y.npy": y}
    )
    plain, converted = report_of(tmp_path, ["mnn", "mnn-convert"]).results
    assert (converted.stage, converted.status) == (stage, "failed" if stage else "passed"), converted.message
    assert plain.status == "skipped"
    assert "mnn-convert" in plain.message
    if stage == "import":
        assert converted.failures[0].operators == ("NoSuchOperator",)
