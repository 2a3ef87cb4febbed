"""Slowdowns and leaks. Each is planted at a size that no noise of the machine can hide."""

import json

import onnx
import pytest
from helpers.explaining import explain, operators_of, planted, recorded, script_status
from helpers.folders import report_of, write_files
from helpers.in_process import cli, run_script

pytestmark = pytest.mark.slow

GRAPH = "g (float[4] x) => (float[4] y) { a = Abs (x) [first] b = Cos (a) c = Exp (b) d = Cos (c) y = Neg (d) }"
AGAINST = "--baseline=onnxruntime"
SLOW_COS = "time.sleep(0.005 * operators.count('Cos'))"


@pytest.fixture
def work(tmp_path):
    recorded(tmp_path, GRAPH, x="1 -2 3 -4")
    return tmp_path


def test_a_slower_operator_is_named_with_its_times_and_a_reproducer(work):
    planted(work, after_a_run=SLOW_COS)
    finding = explain(work, AGAINST)
    slowdown = finding["slowdown"]
    assert (finding["kind"], finding["culprit"]["node"]) == ("slower", "first")
    assert [node["op_type"] for node in slowdown["nodes"]] == ["Cos", "Cos"]
    assert not slowdown["is_profiled"]  # the profile does not see the sleep
    assert slowdown["operators"][0]["target"] > 0.009 > slowdown["operators"][0]["baseline"]
    assert [node.op_type for node in onnx.load(work / "out/model.onnx").graph.node] == ["Cos"]
    assert report_of(work / "out", config=work / "out/suite.yaml").results[0].is_too_slow
    assert (script_status(work), script_status(work, is_planted=False)) == (4, 0)


def test_the_engines_profile_gives_the_times(tmp_path):
    graph = "g (float[2000] x) => (float[2000] y) { a = Abs (x) b = Identity (a) y = Neg (b) }"
    recorded(tmp_path, graph.replace("Identity", "Sum"), x="1 " * 2000)
    planted(tmp_path, "if node.op_type == 'Sum': node.op_type = 'Max'; node.input.extend(node.input[:] * 3000)")
    finding = explain(tmp_path, AGAINST)
    assert (operators_of(finding), finding["slowdown"]["is_profiled"]) == (["Sum"], True)
    assert finding["slowdown"]["operators"][0] | {"target": 0} == {"operator": "Max", "baseline": None, "target": 0}


def test_a_lost_fusion_is_named_with_its_pass(tmp_path):
    graph = """g (float[4] x) => (float[4] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        n = Neg (x) a = Div (n, root) b = Erf (a) c = Add (b, one) d = Mul (n, c) e = Mul (d, half) y = Abs (e) }"""
    recorded(tmp_path, graph, x="1 -2 3 -4")
    # On both builds, five such nodes are slow unless they may be fused.
    unfused = "if node.op_type == 'Erf': session.is_slow = 'GeluFusionL2' in keywords['disabled_optimizers']"
    has_all_five = "operators.count('Mul') == 2 and {'Div', 'Add'} < set(operators)"
    planted(tmp_path, unfused, f"if getattr(session, 'is_slow', 0) and {has_all_five}: time.sleep(0.005)")
    mine = json.loads((tmp_path / "s.yaml").read_text())["targets"]["mine"]
    targets = {"main": mine, "pr": mine | {"disabled_optimizers": ["GeluFusionL1", "GeluFusionL2"]}}
    write_files(tmp_path, {"s.yaml": json.dumps({"targets": targets, "target": "pr", "baseline": "main"})})
    finding = explain(tmp_path)
    assert operators_of(finding) == ["Div", "Erf", "Add", "Mul", "Mul"]
    assert (finding["slowdown"]["has_lost_a_fusion"], finding["slowdown"]["lost_pass"]) == (True, "GeluFusionL2")
    assert "the baseline runs these nodes as Gelu" in finding["text"]


@pytest.mark.parametrize(
    ("cost", "said"),
    [
        ("0.005", "only hands its inputs back"),
        ("0.002 * sum(each != 'Identity' and each != 'Add' for each in operators)", "all slower alike"),
    ],
    ids=["every call", "every operator"],
)
def test_a_slowdown_of_everything_blames_no_node(work, cost, said):
    planted(work, after_a_run=f"time.sleep({cost})")
    finding = explain(work, AGAINST)
    assert (finding["kind"], finding["culprit"], finding["reproducer"]) == ("slower", None, None)
    assert said in finding["summary"]


@pytest.mark.parametrize("operator", ["Add", "Identity"])
def test_an_operator_that_the_idle_models_use_can_be_the_culprit_too(tmp_path, operator):
    graph = "g (float[4] x) => (float[4] y) { a = Abs (x) b = Add (a, x) c = Identity (b) y = Neg (c) }"
    recorded(tmp_path, graph, x="1 -2 3 -4")
    planted(tmp_path, after_a_run=SLOW_COS.replace("Cos", operator))
    assert operators_of(explain(tmp_path, AGAINST)) == [operator]


def test_a_node_of_constants_that_is_no_longer_folded(tmp_path):
    graph = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Abs (x) c = Cos (w) y = Mul (a, c) }"
    recorded(tmp_path, graph, x="1 -2")
    planted(tmp_path, after_a_run=SLOW_COS)
    assert operators_of(explain(tmp_path, AGAINST)) == ["Cos"]


def test_a_target_that_is_faster_has_nothing_to_explain(work):
    planted(work, after_a_run=SLOW_COS)
    finding = explain(work, "--target=onnxruntime", "--baseline=mine")
    assert (finding["kind"], finding["culprit"]) == ("passes", None)


@pytest.mark.parametrize(
    "cost", [SLOW_COS, "if 'Cos' in operators: kept.append(os.urandom(5000))"], ids=["time", "leak"]
)
def test_an_operator_inside_a_loop(tmp_path, cost):
    graph = """g (float[4] x) => (float[4] y) <int64 n = {2}, bool go = {1}> { a = Abs (x) y = Loop (n, go, a) <
        body = b (int64 i, bool c, float[4] s) => (bool d, float[4] r) {
            d = Identity (c) k = Cos (s) r = Exp (k) }> }"""
    recorded(tmp_path, graph, x="1 -2 3 -4")
    planted(tmp_path, after_a_run=cost)
    finding = explain(tmp_path, AGAINST)
    assert (operators_of(finding), len(finding["inside"])) == (["Cos"], 1)


def test_the_last_step_of_a_stream_is_the_one_that_is_examined(tmp_path):
    graph = "g (float[1] x, float[N] past) => (float[M] y) { all = Concat <axis = 0> (past, x) y = Cos (all) }"
    recorded(
        tmp_path,
        graph,
        "stream: {steps: 3, state: {y: past}}\ninputs: {x: {dims: [1]}, past: {dims: [1]}}",
        x="1 2 3",
        past="0",
    )
    planted(tmp_path, after_a_run="if 'Cos' in operators and outputs[0].size == 4: time.sleep(0.005)")
    assert operators_of(explain(tmp_path, AGAINST)) == ["Cos"]


def test_a_run_suggests_the_command_for_a_case_that_is_too_slow_or_explains_it(work):
    planted(work, after_a_run=SLOW_COS)
    gate = ["case", "--config=s.yaml", AGAINST, "--max-slowdown=2"]
    suggested = "explain case --target mine --config s.yaml --baseline onnxruntime --max-slowdown 2.0"
    assert suggested in run_script(*gate, cwd=work).stdout
    assert "culprit: Cos node 'first' is slower" in run_script(*gate, "--explain", cwd=work).stdout


def test_a_wrong_result_is_explained_and_not_timed_and_a_wrong_baseline_is_refused(work):
    planted(work, "if node.op_type == 'Exp': node.op_type = 'Sin'", baseline="mine", target="onnxruntime")
    assert explain(work, "--target=mine")["kind"] == "wrong node"
    assert explain(work, "--out", work / "other")["kind"] == "passes"  # only the suite file asks for the baseline
    refused = cli("explain", work / "case", "--config", work / "s.yaml", "--baseline=mine")
    assert (refused.returncode, "cannot be timed against its baseline" in refused.stderr) == (2, True)


@pytest.mark.parametrize(("condition", "culprit"), [("'Exp' in operators", "Exp"), ("True", None)])
def test_a_leak_is_put_down_to_its_operator_or_else_to_none(work, condition, culprit):
    planted(work, after_a_run=f"if {condition}: kept.append(os.urandom(5000))")
    finding = explain(work, "--benchmark")
    assert (finding["kind"], finding["culprit"] and finding["culprit"]["op_type"]) == ("leak", culprit)
    assert (script_status(work), script_status(work, is_planted=False)) == (4, 0)


def test_a_slow_maker_of_a_sequence_is_not_left_out_for_its_reader(tmp_path):
    graph = """g (float[4] x) => (float[4] y) { a = Abs (x) s = SplitToSequence (a)
        b = ConcatFromSequence <axis = 0> (s) y = Neg (b) }"""
    recorded(tmp_path, graph, x="1 -2 3 -4")
    planted(tmp_path, after_a_run=SLOW_COS.replace("Cos", "SplitToSequence"))
    assert operators_of(explain(tmp_path, AGAINST)) == ["SplitToSequence", "ConcatFromSequence"]
