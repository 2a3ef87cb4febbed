import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from helpers.chains import chain_graph, chains, feeds, run, sized
from helpers.folders import ENDLESS, install_engine, make_case, verdict, write_files
from helpers.in_process import cli, run_script
from helpers.nets import as_case, caffe_layer, normal
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.explain.shrinking import shrink
from harness.models.graphs.cutting import Cutter
from harness.models.graphs.rewrites import exposed

X = "1 -2 3 -4"
WRONG = """g (float[4] x) => (float[4] y) {
    a = Sin (x) b = Add (a, x) [fault] d = Softsign (b) e = Add (d, x) y = Exp (e)
}"""
# An engine that is wrong in ways which no real one is on demand. It runs onnxruntime, then spoils the result.
FAULTY = """
import itertools
import numpy as np
from harness.engines.protocol import Program, graph_for
from harness.engines.registry import BUILT_IN, start_engine
from harness.models.model import ReadyGraph

class Engine:
    version = "faulty 1"

    def __init__(self, target):
        self._target, self._sound = target, start_engine(BUILT_IN["onnxruntime"])

    def prepare(self, model, inputs, outputs, context):
        graph = graph_for(model, inputs, outputs).copy()
        nodes = graph.proto.graph.node
        hidden = {node.output[0] for node in nodes if node.op_type == "Neg"} - set(graph.output_names)
        for node in nodes:
            if node.op_type == "Relu" and node.input[0] in hidden:  # a bad fusion of Neg and Relu
                node.op_type = "Abs"
            if node.op_type == "Sigmoid" and graph.layers:
                node.op_type = "Softsign"
            if node.op_type == "ArgMax":
                node.attribute.add(name="select_last_index", i=int(self._target.options.get("last", 0)), type=2)
        for tensor in graph.proto.graph.initializer:
            if tensor.name == "unit":  # rounding that differs in the last place
                tensor.float_data[0] = np.nextafter(np.float32(1), 2)
        program = self._sound.prepare(ReadyGraph(model.files, graph), inputs, outputs, context)()
        for node in nodes:
            if node.op_type == "Cos":  # wrong at every third run
                node.op_type = "Sin"
        spoilt = self._sound.prepare(ReadyGraph(model.files, graph), inputs, outputs, context)()
        runs = itertools.cycle([program, program, spoilt])
        return Program(lambda given: next(runs).run(given))
"""


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    install_engine(tmp_path, monkeypatch, "faulty", FAULTY)
    write_files(tmp_path, {"suite.yaml": "targets: {faulty: {engine: faulty}}"})
    return ["--config", tmp_path / "suite.yaml", "--target", "faulty"]


def explain(tmp_path, *options, jobs=1):
    done = cli(
        "explain",
        tmp_path / "case",
        "--out",
        tmp_path / "out",
        "--json",
        tmp_path / "f.json",
        f"--jobs={jobs}",
        *options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((tmp_path / "f.json").read_text())


def recorded(tmp_path, graph, config="tolerance: 1e-4", **tensors):
    assert cli("record", make_case(tmp_path / "case", graph, config, **tensors)).returncode == 0


@pytest.mark.slow
def test_the_wrong_node_is_named_and_its_reproducer_stands_alone(tmp_path):
    recorded(tmp_path, WRONG, x=X)
    assert explain(tmp_path, jobs=2)["culprit"] == {"node": "fault", "op_type": "Softsign", "layer": None}
    out = tmp_path / "out"
    assert len(onnx.load(out / "model.onnx").graph.node) == 1
    assert [result.status for result in harness.run(out, ["llvm", "onnxruntime"]).results] == ["failed", "passed"]
    assert f"tvm {version('apache-tvm')}" in (out / "bug_report.md").read_text()
    assert "harness" not in (out / "reproduce.py").read_text()
    script = [sys.executable, out / "reproduce.py"]
    assert "Mismatched elements: 4 / 4" in subprocess.run(script, capture_output=True, text=True).stderr
    assert subprocess.run(script, capture_output=True, env={}).returncode == 0  # without the planted fault


@pytest.mark.slow
def test_a_wrong_shape_in_a_later_output(tmp_path):
    graph = """g (float[2,2] x, float[2] s) => (float[A,B] m) {
        a = Neg (x) y, mean = LayerNormalization (a, s) m = Identity (mean) }"""
    recorded(tmp_path, graph, x=X, s="1 2")
    assert explain(tmp_path)["culprit"]["op_type"] == "LayerNormalization"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "tensors", "options", "op_type", "said"),
    [
        (
            "g (float[2,2] x) => (float y) { a = Neg (x) b = Det (a) y = Abs (b) }",
            {"x": X, "y": "2"},
            [],
            "Det",
            "at import",
        ),
        (
            "g (float[4] x) => (float[4] y) { a = Neg (x) b = Mish (a) y = Abs (b) }",
            {"x": X, "y": X, "opset": 18},
            [],
            "Mish",
            "SIGSEGV",
        ),
        (ENDLESS, {"x": "1", "y": "1"}, ["--target=onnxruntime", "--timeout=1"], "Loop", "timed out"),
    ],
    ids=["unsupported", "crash", "hang"],
)
def test_errors_are_cut_down_to_one_node(tmp_path, graph, tensors, options, op_type, said):
    make_case(tmp_path / "case", graph, **tensors)
    finding = explain(tmp_path, *options)
    assert [node["op_type"] for node in finding["nodes"]] == [op_type]
    assert said in finding["summary"]
    assert (tmp_path / "out").exists() == (op_type != "Loop")  # which no reference runs


def test_a_stale_file_has_no_culprit(tmp_path):
    make_case(tmp_path / "case", y="0 0 0 0")
    finding = explain(tmp_path, "--target=onnxruntime")
    assert (finding["kind"], finding["culprit"]) == ("stale", None)
    assert not (tmp_path / "out").exists()


def test_a_fault_that_exposing_hides_is_found_by_cutting(tmp_path, faulty):
    recorded(
        tmp_path,
        "g (float[4] x) => (float[4] y) { a = Sin (x) b = Neg (a) c = Relu (b) d = Exp (c) y = Tanh (d) }",
        x=X,
    )
    finding = explain(tmp_path, *faulty)
    assert [node["op_type"] for node in finding["nodes"]] == ["Neg", "Relu"]
    assert "fusion" in finding["notes"][0]
    assert finding["reproducer"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "config", "kind", "said"),
    [
        ("(float[4] y) <float unit = {1}> { y = Mul (x, unit) }", "tolerance: 1e-9", "rounding", "too tight"),
        (
            "(float[4] y) <float unit = {1}> { a = Mul (x, unit) y = Sub (a, x) }",
            "{}",
            "rounding",
            "Sub node 'y' magnifies",
        ),
        ("(int64[1] y) <float[4] unit = {1, 1, 1, 1}> { a = Div (x, unit) y = ArgMax (a) }", "{}", "tie", "ArgMax"),
    ],
)
def test_rounding_is_not_blamed_on_a_node(tmp_path, faulty, body, config, kind, said):
    recorded(tmp_path, f"g (float[4] x) => {body}", config, x="300 300 1 2")
    finding = explain(tmp_path, *faulty)
    assert (finding["kind"], finding["culprit"]) == (kind, None)
    assert said in finding["summary"]


@pytest.mark.slow
def test_a_fault_that_comes_and_goes(tmp_path, faulty):
    recorded(tmp_path, "g (float[4] x) => (float[4] y) { a = Abs (x) b = Cos (a) y = Exp (b) }", x=X)
    assert explain(tmp_path, *faulty)["kind"] == "passes"
    assert explain(tmp_path, *faulty, "--repeat=3")["culprit"]["op_type"] == "Cos"
    assert "repeat: " in (tmp_path / "out/config.yaml").read_text()
    assert not harness.run(tmp_path / "out", config=tmp_path / "out/suite.yaml").ok


@pytest.mark.slow
def test_an_exact_tie_is_called_one(tmp_path, faulty):
    write_files(tmp_path, {"suite.yaml": "targets: {faulty: {engine: faulty, options: {last: 1}}}"})
    recorded(tmp_path, "g (float[4] x) => (int64[1] y) { y = ArgMax (x) }", x="3 3 1 2")
    assert explain(tmp_path, *faulty)["kind"] == "tie"


def test_a_caffe_culprit_is_named_by_its_layer(tmp_path, faulty):
    x = normal(2, 3)
    as_case(tmp_path / "case", caffe_layer("Sigmoid"), {"x": x}, {"y": 1 / (1 + np.exp(-x))})
    assert explain(tmp_path, *faulty)["culprit"]["layer"] == "L"


@pytest.mark.slow
def test_a_failure_of_llvm_fast_alone_is_called_one(tmp_path):
    """A fused multiply-add keeps the rounding error of the product, which cancels without one."""
    from harness.support.machine import cpu_features

    if "fma" not in cpu_features().split():
        pytest.skip("needs x86 fused multiply-add")
    graph = "g (float[4] x, float[4] z) => (float[4] y) { a = Mul (x, x) y = Add (a, z) }"
    x = np.float32([100.1, 200.3, 300.7, 400.9])
    recorded(tmp_path, graph, x=x, z=-(x * x))
    assert "fails on llvm-fast but not on llvm" in explain(tmp_path, "--target=llvm-fast")["notes"][-1]


@pytest.mark.slow
def test_a_run_explains_its_failures_or_suggests_the_command(tmp_path):
    recorded(tmp_path, WRONG, x=X)
    assert "explain: python -m harness explain case --target llvm" in run_script("case", cwd=tmp_path).stdout
    done = run_script("case", "--explain", "--json=r.json", "--html=r.html", cwd=tmp_path)
    assert "culprit: Softsign node 'fault'" in done.stdout
    assert json.loads((tmp_path / "r.json").read_text())["results"][0]["culprit"]["node"] == "fault"
    assert '"op_type":"Softsign"' in (tmp_path / "r.html").read_text()
    late = verdict(tmp_path / "case", "llvm", explain=True, explain_budget=1e-6)
    assert (late.status, late.culprit) == ("failed", None)
    assert "ran out" in late.warnings[0]


@given(st.integers(1, 16).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1))))
def test_shrinking_finds_exactly_the_nodes_that_it_takes(case):
    count, needed = case
    assert set(shrink(range(count), needed.issubset)) == needed


@given(chains, st.data())
def test_any_cut_gives_the_values_that_the_whole_gave(steps, data):
    inputs = feeds((3, 4))
    cutter = Cutter(sized(chain_graph(steps), inputs))
    everything = exposed(cutter.graph, cutter.tensors_of(range(len(cutter.nodes))))
    values = inputs | dict(zip(everything.output_names, run(everything, inputs), strict=True))
    positions = sorted(data.draw(st.sets(st.integers(0, len(cutter.nodes) - 1), min_size=1)))
    for part in (cutter.part(positions, values), cutter.side_by_side(positions, values)):
        assert len(part.graph.proto.graph.node) == len(positions)
        for name, array in zip(part.outputs, run(part.graph, part.inputs), strict=True):
            np.testing.assert_allclose(array, values[name], rtol=1e-6, strict=True)


def test_a_folder_with_files_is_refused_as_the_place_for_reproducers(tmp_path):
    mine = write_files(tmp_path / "out", {"notes.txt": "mine"})
    done = cli("explain", make_case(tmp_path / "case"), "--out", mine)
    assert done.returncode == 2
    assert "is not overwritten; remove it, or name another folder" in done.stderr
    assert [path.name for path in mine.iterdir()] == ["notes.txt"]
