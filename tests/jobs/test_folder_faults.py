"""Inputs that no engine could take block their case. What is the model's or the engine's fault still fails it."""

import shutil

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers.folders import (
    ONNXRUNTIME_THEN_LLVM,
    PROJECT,
    VerdictsByTarget,
    install_engine,
    make_case,
    onnx_text,
    verdict,
    verdicts,
    write_files,
)
from helpers.in_process import cli
from helpers.tflite import tensor, tflite

BAKED = "g (float[%s,2,2] x) => (float[1,4] y) <int64[2] s = {1, 4}> { [flat] f = Reshape (x, s) y = Relu (f) }"
CONV = "g (float[1,%s,2,2] x) => (float[1,1,H,W] y) <float[1,2,2,2] w = {1,1,1,1,1,1,1,1}> { y = Conv (x, w) }"
TABLE = "<float[4,2] w = {1,2,3,4,5,6,7,8}, int64 ten = {10}, int64[1] first = {0}, int64[1] second = {1}>"
LOOKUP = f"g (int64[2] ids) => (float[2,2] y) {TABLE} {{ %s }}"
GATHER = LOOKUP % "y = Gather (w, ids)"
POSITIONS = f"""g (float[N,2] x) => (float[N,2] y) {TABLE} {{ zero = Squeeze (first) one = Squeeze (second)
    dims = Shape (x) n = Gather (dims, zero) at = Range (zero, n, one) p = Gather (w, at) y = Add (x, p) }}"""
FOUR = "1 2 3 4"
HALVING = """from harness.engines.protocol import Program
class Engine:
    version = "halving 1"
    def __init__(self, target): pass
    def prepare(self, model, inputs, outputs, context): return Program(lambda inputs: [inputs["x"][0]])
"""


def sized(graph, dims, config=""):
    count = np.prod([int(dim) for dim in dims.split("x")])
    return {"graph": graph, "config": f"inputs: {{x: {{dims: {dims}}}}}\n{config}", "x": "1 " * count, "y": FOUR}


# name: (arguments of make_case, a part of the message)
FOLDERS_FAULT = {
    "baked": (
        sized(BAKED % 1, "2x2x2"),
        "x was resized from 1x2x2 to 2x2x2, and Reshape node 'flat' cannot follow: its shape is fixed to [1, 4]",
    ),
    "baked_behind_an_open_dim": (sized(BAKED % "N", "2x2x2"), "resized from [N, 2, 2] to 2x2x2, and Reshape"),
    "channels": (sized(CONV % 2, "1x3x2x2"), "Conv node 'y' cannot follow: its weights are for 2 channels"),
    "open_channels": (sized(CONV % "C", "1x1x2x2"), "and it is given 1, in 1x1x2x2"),
    "window": (sized(CONV % 2, "1x2x1x1"), "its window is larger than 1x2x1x1"),
    "strided_window": (sized(CONV.replace("y = Conv", "y = Conv <strides = [2, 2]>") % 2, "1x2x1x1"), "its window"),
    "unseen_by_inference": (
        sized(
            "g (float[1,4,1,1] x) => (float[1,1,2,2] y) { n = Neg (x) y = DepthToSpace <blocksize = 2> (n) }", "1x3x1x1"
        ),
        "from 1x4x1x1 to 1x3x1x1, and DepthToSpace node 'y' cannot follow",
    ),
    "label": (
        {
            "graph": LOOKUP.replace("[2,2]", "").replace("[2] ids", "[4] ids")
            % "y = NegativeLogLikelihoodLoss (w, ids)",
            "ids": "0 1 2 0",
            "y": "77",
        },
        "NegativeLogLikelihoodLoss node 'y' takes indices from 0 to 1",
    ),
    "matmul": (
        sized(f"g (float[1,4] x) => (float[1,2] y) {TABLE} {{ y = MatMul (x, w) }}", "1x5"),
        "MatMul node 'y' cannot follow: it is given 1x5 and 4x2",
    ),
    "too_long": (sized(POSITIONS, "5x2"), "Gather node 'p' cannot follow: it would take index 4 of a table of 4"),
    "fed_shape": (
        {
            "graph": "g (float[4] x, int64[2] s) => (float[A,B] y) { y = Reshape (x, s) }",
            "x": FOUR,
            "s": "3 3",
            "y": FOUR,
        },
        "s was set to [3, 3], and Reshape",
    ),
    "live_reference": (sized(BAKED % 1, "2x2x2", "reference: {target: onnx-reference}") | {"y": None}, "resized"),
    "known_failure": (sized(BAKED % 1, "2x2x2", "targets: {llvm: {known_failure: {stage: import}}}"), "resized"),
    "far_index": (
        {"graph": GATHER, "ids": "0 400000000", "y": FOUR},
        "ids.txt: input 'ids' has values from 0 to 400000000, but Gather node 'y' takes indices from 0 to 3",
    ),
    "near_index": ({"graph": GATHER, "ids": "0 4", "y": "1 2 77 77"}, "has values from 0 to 4"),
    "negative_index": ({"graph": GATHER, "ids": "0 -5", "y": "1 2 77 77"}, "or from -4 to -1"),
    "computed_index": (
        {"graph": LOOKUP % "at = Mul (ids, ten) y = Gather (w, at)", "ids": "0 1", "y": "1 2 77 77"},
        "from 0 to 1, which lead to index 10",
    ),
    "other_axis": (
        {"graph": LOOKUP.replace("[2,2]", "[4,2]") % "y = Gather <axis = 1> (w, ids)", "ids": "0 2", "y": "77 " * 8},
        "takes indices from 0 to 1",
    ),
    "gather_nd": (
        {"graph": LOOKUP.replace("[2,2]", "") % "y = GatherND (w, ids)", "ids": "3 2", "y": "77"},
        "takes indices from 0 to 1",
    ),
    "in_a_data_set": (
        {
            "graph": GATHER,
            "config": "data_sets: [b]",
            "ids": "0 1",
            "y": FOUR,
            "files": {"b/ids.txt": "0 9", "b/y.txt": FOUR},
        },
        "b/ids.txt: input 'ids'",
    ),
    "in_a_stream": (
        {"graph": GATHER, "config": "stream: {steps: 2}", "ids": "0 1 0 9", "y": f"{FOUR} 1 2 77 77"},
        "step 1: ids.txt: input 'ids' has values from 0 to 9",
    ),
}
NOT_THE_FOLDERS = {
    "resized_and_wrong": sized(BAKED.replace("{1, 4}", "{-1, 4}") % 1, "2x2x2"),
    "broken_at_any_size": sized(BAKED.replace("{1, 4}", "{1, 5}") % 1, "2x2x2"),
    "broken_behind_an_open_dim": sized((CONV % 3).replace("[1,3", "[N,3"), "2x3x2x2"),
    "broken_beside_a_copied_dim": sized(BAKED.replace("{1, 4}", "{0, 5}") % "N", "1x2x2"),
    "index_from_the_end": {"graph": GATHER, "ids": "0 -4", "y": FOUR},
    "index_that_is_cut_off": {
        "graph": LOOKUP.replace("[2,2]", "[1,2]") % "at = Slice (ids, first, second) y = Gather (w, at)",
        **{"ids": "0 99", "y": "7 7"},
    },
    "the_models_own_index": sized(
        f"g (float[N,2] x) => (float[N] y) {TABLE} {{ y = Gather <axis = 1> (x, ten) }}", "4x2"
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    for name, arguments in ({name: each for name, (each, _) in FOLDERS_FAULT.items()} | NOT_THE_FOLDERS).items():
        make_case(root / name, **arguments)
    return VerdictsByTarget(root)


@pytest.mark.parametrize("target", ONNXRUNTIME_THEN_LLVM)
@pytest.mark.parametrize("name", FOLDERS_FAULT)
def test_the_folders_fault_is_blocked_and_named(results, name, target):
    result = results[name, target]
    assert (result.status, result.stage, result.log) == ("blocked", "load", ""), result.message
    assert FOLDERS_FAULT[name][1] in result.message


@pytest.mark.parametrize("target", ONNXRUNTIME_THEN_LLVM)
@pytest.mark.parametrize("name", NOT_THE_FOLDERS)
def test_any_other_fault_fails(results, name, target):
    assert results[name, target].status == "failed", results[name, target].message


def test_an_engine_that_gives_values_where_there_are_none_has_failed(tmp_path):
    """TVM takes a k of 0 for all."""
    graph = "g (float[4] x) => (float[4] y, float[N] z) <int64[1] k = {0}> { y = Neg (x) z, i = TopK (x, k) }"
    make_case(tmp_path, graph, x=FOUR, y="-1 -2 -3 -4", z="")
    assert verdict(tmp_path, "llvm").status == "failed"


def test_a_file_of_two_columns_is_not_blamed_for_an_engines_wrong_size(tmp_path, monkeypatch):
    install_engine(tmp_path, monkeypatch, "halving", HALVING)
    make_case(tmp_path / "case", "g (float[2,2] x) => (float[2,2] y) { y = Abs (x) }", x=FOUR, y="1,2\n3,4")
    write_files(tmp_path, {"suite.yaml": "targets: {halving: {engine: halving}}"})
    assert verdict(tmp_path / "case", "halving", config=tmp_path / "suite.yaml").status == "failed"


def test_an_input_that_a_float16_reference_cannot_hold_blocks(tmp_path):
    graph = "g (float[2] x) => (float[2] y) { y = Tanh (x) }"
    half = {"half.onnxtxt": onnx_text(graph.replace("float", "float16"))}
    make_case(tmp_path, graph, "model: model.onnxtxt\nreference: {model: half.onnxtxt}", half, x="1 1e6")
    assert "takes x as float16, which cannot hold 1e+06" in verdict(tmp_path).message


def test_a_baseline_excuses_no_fault_of_the_folder(tmp_path):
    make_case(tmp_path, **FOLDERS_FAULT["far_index"][0])
    assert verdict(tmp_path, baseline="onnx-reference").status == "blocked"


@pytest.mark.slow
def test_explain_and_add_name_it_too(tmp_path):
    make_case(tmp_path / "case", **FOLDERS_FAULT["baked"][0])
    explained = cli("explain", tmp_path / "case", "--target=onnxruntime")
    added = cli("add", tmp_path / "case/model.onnxtxt", tmp_path / "new", "--dims=x=2x2x2")
    assert "blocked at load: x was resized from 1x2x2 to 2x2x2" in explained.stdout
    assert added.returncode == 2
    assert "x was resized from 1x2x2 to 2x2x2" in added.stderr


def test_caffe_and_caffe2_with_the_wrong_count_of_channels(tmp_path):
    for name in ("conv_group", "conv_bn_relu_in_place"):
        case = shutil.copytree(PROJECT / "tests/models/written_by_caffe" / name, tmp_path / name)
        write_files(case, {"config.yaml": "inputs: {data: {dims: 1x10x5x5}}", "data.txt": "1 " * 250})
    for result in verdicts(tmp_path).values():
        assert result.status == "blocked", result.message
        assert "1x10x5x5, and " in result.message, result.message


def test_tflite_with_a_fixed_shape_or_an_index_past_its_table(tmp_path):
    codes, whole = schema.BuiltinOperator, schema.TensorType.INT32
    tensors = [tensor("x", [1, 4]), tensor("s", [1], whole, 1), tensor("y", [4])]
    baked = tflite(tensors, [(codes.RESHAPE, [0, 1], 2, None)], [0], [np.int32([4])])
    tensors = [tensor("ids", [2], whole), tensor("w", [3], buffer=1), tensor("y", [2])]
    lookup = tflite(tensors, [(codes.GATHER, [1, 0], 2, schema.GatherOptionsT())], [0], [np.float32([1, 2, 3])])
    make_case(tmp_path / "baked", None, "inputs: {x: {dims: 2x4}}", {"model.tflite": baked}, x="1 " * 8, y="1")
    make_case(tmp_path / "lookup", None, files={"model.tflite": lookup}, ids="0 3", y="1 1")
    results = verdicts(tmp_path, "litert")
    assert [result.status for result in results.values()] == ["blocked", "blocked"]
    assert "resized from 1x4 to 2x4" in results["baked"].message
    assert "RESHAPE" in results["baked"].message
    assert "from 0 to 3, but GATHER node 'y' takes indices from 0 to 2" in results["lookup"].message
