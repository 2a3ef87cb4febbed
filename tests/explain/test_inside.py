"""Faults inside subgraphs, local functions and sequences."""

import numpy as np
import onnx
import pytest
from helpers.explaining import explain, operators_of, planted, recorded, script_status
from helpers.folders import report_of

X = "1 -2 3 -4"
SOFTSIGN = "if node.op_type == 'Softsign': node.op_type = 'Tanh'"
STEP = "k = Mul (s, w) [fault] t = Softsign (k) r = Add (t, s)"
LOOP = """Loop (n, go, {given}) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] r) {{
    d = Identity (c) {step} }}>"""
CONSTANTS = "<int64 n = {3}, bool go = {1}, float w = {1.5}, int64[2] rows = {2, 2}, int64 at = {0}, int64 last = {-1}>"


def graph(nodes, output="float[4]"):
    return f"g (float[4] x) => ({output} y) {CONSTANTS} {{ a = Sin (x) {nodes} }}"


def in_a_loop(step=STEP, given="a"):
    return LOOP.format(given=given, step=step)


BODIES = {
    "loop": (f"[outer] v = {in_a_loop()} y = Neg (v)", ["the body of Loop node 'outer', in iteration 0"]),
    "later iteration": (
        "[outer] y = "
        + in_a_loop("f = Cast <to = 1> (i) k = Mul (s, f) [fault] t = Softsign (k) r = Add (t, s)").replace("go", '""'),
        ["the body of Loop node 'outer', in iteration 1"],
    ),
    "else branch in a loop": (
        "[outer] y = "
        + in_a_loop("""first = Equal (i, at) [inner] r = If (first) <
            then_branch = p () => (float[4] u) { u = Neg (s) },
            else_branch = q () => (float[4] v) { k = Mul (s, x) [fault] t = Softsign (k) v = Add (t, s) }>"""),
        ["the else_branch of If node 'inner'", "the body of Loop node 'outer', in iteration 1"],
    ),
    "scan, backwards": (
        """m = Relu (x) [outer] y, all = Scan (a, m) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float[4] s, float e) => (float[4] r, float[4] o) {
                k = Mul (s, e) [fault] t = Softsign (k) r = Add (t, s) o = Identity (r) }>""",
        ["the body of Scan node 'outer', in iteration 1"],
    ),
    "a loop that carries a sequence": (
        """none = SequenceEmpty () [outer] full = Loop (n, go, none) <
            body = b (int64 i, bool c, seq(float[N]) s) => (bool d, seq(float[N]) r) {
                d = Identity (c) k = Mul (a, w) [fault] t = Softsign (k) r = SequenceInsert (s, t) }>
            y = SequenceAt (full, last)""",
        ["the body of Loop node 'outer', in iteration 0"],
    ),
    "sequence map": (
        """parts = SplitToSequence (a, rows) [outer] mapped = SequenceMap (parts) <
            body = b (float[2] s) => (float[2] r) { k = Mul (s, w) [fault] r = Softsign (k) }>
            y = ConcatFromSequence <axis = 0> (mapped)""",
        ["the body of SequenceMap node 'outer', in iteration 0"],
    ),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "loop" else pytest.mark.slow) for n in BODIES])
def test_a_wrong_node_in_a_subgraph_is_named_and_reproduced_alone(tmp_path, name):
    nodes, places = BODIES[name]
    recorded(tmp_path, graph(nodes), x=X)
    planted(tmp_path, SOFTSIGN)
    finding = explain(tmp_path)
    assert (finding["culprit"]["node"], finding["inside"]) == ("fault", places)
    assert f"inside {places[0]}" in finding["text"]
    assert [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node] == ["Softsign"]
    assert (script_status(tmp_path), script_status(tmp_path, is_planted=False)) == (3, 0)


@pytest.mark.slow
def test_a_fault_of_the_loop_itself_blames_no_node_inside(tmp_path):
    recorded(tmp_path, graph(f"v = {in_a_loop()} y = Neg (v)"), x=X)
    planted(tmp_path, "if node.op_type == 'Loop': node.attribute[0].g.output[1].name = 'k'")
    finding = explain(tmp_path)
    assert (operators_of(finding), finding["inside"]) == (["Loop"], [])
    assert "its subgraph is right by itself" in finding["notes"]


@pytest.mark.slow
def test_a_wrong_node_in_a_body_that_reaches_no_output_is_not_the_culprit(tmp_path):
    nodes = """y, unread = Loop (n, go, a, x) <
        body = b (int64 i, bool c, float[4] s, float[4] idle) => (bool d, float[4] r, float[4] o) {
            d = Identity (c) o = Softsign (idle) f = Cast <to = 1> (i) k = Mul (s, f) [fault] t = Softsign (k)
            r = Add (t, s) }>"""
    recorded(tmp_path, graph(nodes), x=X)
    planted(tmp_path, SOFTSIGN)
    assert explain(tmp_path)["culprit"]["node"] == "fault"


@pytest.mark.slow
def test_an_error_in_a_loop_of_no_iterations(tmp_path):
    recorded(tmp_path, graph(f"y = {in_a_loop()}".replace("(n, go", "(at, go")), x=X)
    planted(tmp_path, "if node.op_type == 'Softsign': raise RuntimeError('no kernel')")
    assert explain(tmp_path)["culprit"]["node"] == "fault"


@pytest.mark.slow
def test_an_error_in_a_branch_that_is_not_taken(tmp_path):
    nodes = """m = ReduceMax <keepdims = 0> (a) big = Less (m, w) y = If (big) <
        then_branch = p () => (float[4] u) { u = Neg (a) },
        else_branch = q () => (float[4] v) { k = Abs (a) [fault] v = Softsign (k) }>"""
    recorded(tmp_path, graph(nodes), x=X)
    planted(tmp_path, "if node.op_type == 'Softsign': raise RuntimeError('no kernel')")
    finding = explain(tmp_path)
    assert (finding["kind"], finding["culprit"]["node"]) == ("error", "fault")
    assert finding["inside"] == ["the else_branch of If node 'y'"]
    assert finding["reproducer"]


ERASES = "parts = SplitToSequence (a, rows) more = SequenceInsert (parts, x) [fault] {} = SequenceErase (more, at)"
END = "onnx.numpy_helper.from_array(np.array(-1), 'end')"
IGNORES_THE_POSITION = "if node.op_type == 'SequenceErase': del node.input[1:]"


@pytest.mark.parametrize(
    ("nodes", "output"),
    [
        (ERASES.format("less") + " v = ConcatFromSequence <axis = 0> (less) y = Neg (v)", "float[N]"),
        pytest.param(
            ERASES.format("less") + " v = SequenceAt (less, at) y = Neg (v)", "float[N]", marks=pytest.mark.slow
        ),
        pytest.param(ERASES.format("y"), "seq(float[N])", marks=pytest.mark.slow),
    ],
    ids=["joined", "picked from", "an output"],
)
def test_a_wrong_sequence_is_blamed_on_its_maker_and_not_on_its_reader(tmp_path, nodes, output):
    recorded(tmp_path, graph(nodes, output), x=X)
    planted(tmp_path, IGNORES_THE_POSITION)
    assert operators_of(explain(tmp_path)) == ["SequenceErase"]
    results = report_of(tmp_path / "out", ["mine", "onnxruntime"], config=tmp_path / "out/suite.yaml").results
    assert [result.status for result in results] == ["failed", "passed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rewrite", "culprit"),
    [
        (
            f"if node.op_type == 'SequenceAt': node.input[1] = 'end'; model.graph.initializer.append({END})",
            "SequenceAt",
        ),
        ("if node.op_type == 'SequenceErase': raise RuntimeError('no kernel')", "SequenceErase"),
    ],
)
def test_a_reader_that_is_wrong_and_a_maker_that_fails(tmp_path, rewrite, culprit):
    recorded(tmp_path, graph(ERASES.format("less") + " y = SequenceAt (less, at)", "float[N]"), x=X)
    planted(tmp_path, rewrite)
    assert operators_of(explain(tmp_path)) == [culprit]


WITH_A_FUNCTION = """<ir_version: 8, opset_import: ["": 17, "local": 1]>
g (float[4] x) => (float[4] y) { a = Sin (x) [call] b = local.Block <slope = 0.5> (a) y = Neg (b) }
<domain: "local", opset_import: ["": 17]>
Block <slope> (p) => (q) { t = LeakyRelu <alpha: float = @slope> (p) q = Softsign (t) }"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rewrite", "operator", "layer"),
    [(SOFTSIGN, "Softsign", "Block"), ("if node.op_type == 'Block': node.attribute[0].f = 0.1", "Block", None)],
    ids=["a node in it", "the call"],
)
def test_local_functions(tmp_path, rewrite, operator, layer):
    recorded(tmp_path, None, files={"model.onnxtxt": WITH_A_FUNCTION, "x.npy": np.float32([1, -2, 3, -1])})
    planted(tmp_path, rewrite)
    finding = explain(tmp_path)
    assert (finding["culprit"]["op_type"], finding["culprit"]["layer"]) == (operator, layer)
    assert script_status(tmp_path) == 3
