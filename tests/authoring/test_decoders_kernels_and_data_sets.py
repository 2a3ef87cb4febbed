"""One `add` for a decoder, a quantized model, a model that draws random numbers, a kernel, and more data for a case."""

import shutil

import numpy as np
import onnx
import pytest
from helpers.folders import RESOURCES, make_case, onnx_model, report_of, verdict, write_files
from helpers.in_process import cli
from helpers.nets import normal

DECODER = RESOURCES / "models/decoder/tiny.onnx"
ORT = "--target=onnxruntime"


def added(*arguments):
    done = cli("add", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_decoder_needs_no_compiler_on_a_warm_cache_and_takes_more_data(tmp_path):
    added(DECODER, tmp_path / "case", "--decode=6", ORT)
    assert len(list((tmp_path / "case").glob("*.txt"))) == 4
    tokens, logits = (
        np.array((tmp_path / f"case/{name}.txt").read_text().split(), float) for name in ("input_ids", "logits")
    )
    np.testing.assert_array_equal(tokens[5:], logits.reshape(-1, 40)[4:-1].argmax(-1))
    cold, warm = (verdict(tmp_path / "case", "llvm", cache_dir=tmp_path / "cache", verbose=True) for _ in range(2))
    assert (cold.status, warm.status, warm.cache_hit, warm.notes) == ("passed", "passed", True, cold.notes)
    assert "onnx_frontend.py" in cold.log
    assert warm.log == ""
    added(DECODER, tmp_path / "case", "--data-set=long", "--dims=input_ids=2x9", ORT)
    logits = (tmp_path / "case/long/logits.txt").read_text().split()
    (tmp_path / "case/long/logits.txt").write_text(" ".join([*logits[:-1], "99"]))
    assert verdict(tmp_path / "case").message.startswith("long: step 5: logits")


def test_a_decoder_whose_cache_is_wired_wrongly_is_refused(tmp_path):
    model = onnx.load(DECODER)
    for node in model.graph.node:
        node.input[:] = [name.replace("past_key_values.0.key", "past_key_values.1.key") for name in node.input]
    done = cli("add", write_files(tmp_path, {"m.onnx": model}) / "m.onnx", tmp_path / "case", "--decode=4")
    assert done.returncode == 1
    assert "from scratch" in done.stderr
    assert not (tmp_path / "case").exists()


def test_a_stream_that_tvm_cannot_take_for_any_size_says_so(tmp_path):
    graph = """g (float[1] x, float[N] s) => (float[M] y, float[K] n) <int64[1] zero = {0}> {
        n = Concat <axis = 0> (s, x) size = Shape (n) pads = Concat <axis = 0> (zero, size) y = Pad (x, pads) }"""
    config = "inputs: {s: {dims: [0]}}\noutputs: [y]\nstream: {steps: 3, state: {n: s}}"
    result = verdict(make_case(tmp_path, graph, config, x="1 2 3", y="1 0 2 0 0 3 0 0 0"), "llvm")
    assert result.status == "passed"
    assert result.notes[-1].startswith("each step is compiled by itself")


def test_a_quantized_model_gets_a_cosine_that_still_fails_another_model(tmp_path):
    head, weights = "g (float[2,4,32] x, int64[2,4] mask) => (float[2,4,32] y)", normal(32, 32)
    write_files(tmp_path, {"float.onnx": onnx_model(f"{head} {{ y = MatMul (x, w) }}", w=weights)})
    quantized, scale = f"{head} {{ w = DequantizeLinear (q, s) y = MatMul (x, w) }}", np.abs(weights).max() / 127
    for name, w in (("coarse", weights), ("other", weights.T)):
        write_files(
            tmp_path, {f"{name}.onnx": onnx_model(quantized, q=(w / scale).round().astype("i1"), s=np.array(scale))}
        )
    added(tmp_path / "coarse.onnx", tmp_path / "case", "--against", tmp_path / "float.onnx", ORT)
    assert "{cosine: 0.99, mask: mask}" in (tmp_path / "case/config.yaml").read_text()
    assert len(report_of(tmp_path / "case", ["onnxruntime"]).results) == 1
    assert (
        cli("add", tmp_path / "other.onnx", tmp_path / "bad", "--against", tmp_path / "float.onnx", ORT).returncode == 1
    )


def test_random_nodes_are_fed_and_named(tmp_path):
    graph = """g (float[8] x) => (float[8] y) {
        like = Neg (x) [noise] n = RandomNormalLike (like) [dice] u = RandomUniform <shape = [8]> ()
        a = Mul (n, u) y = Add (x, a) }"""
    model = write_files(tmp_path, {"m.onnx": onnx_model(graph)}) / "m.onnx"
    said = added(model, tmp_path / "case", ORT, "--target=llvm")
    assert "not run: RandomNormalLike node 'noise', RandomUniform node 'dice', Neg node 'like'" in said
    make_case(tmp_path / "cheat", graph, "inputs: {y: {dims: [8]}}", x=np.ones(8), y=np.ones(8))
    assert "would check nothing" in verdict(tmp_path / "cheat").message


@pytest.mark.slow
@pytest.mark.parametrize(
    "example",
    [
        "features/data_sets",
        "layouts/onnx_model_zoo",
        "layouts/mnn_described",
        "layouts/mnn_plain",
        "features/weights_as_input",
        "features/stream",
    ],
)
def test_a_data_set_joins_a_case_of_any_layout(tmp_path, example):
    case = shutil.copytree(RESOURCES / example, tmp_path / "case")
    before = len(verdict(case).outputs)
    added(max(case.glob("*.onnx*")), case, "--data-set=more", ORT)
    result = verdict(case)
    assert len(result.outputs) > before
    assert result.warnings == []
    assert cli("add", max(case.glob("*.onnx*")), case, "--data-set=more").returncode == 2


def test_a_data_set_by_hand_needs_no_dims_and_keeps_to_npy(tmp_path):
    files = {"x.npy": np.ones(4, "f4"), "y.npy": -np.ones(4, "f4"), "long/x.npy": np.ones(9, "f4")}
    make_case(tmp_path, config="inputs: {x: {dims: [4]}}\ndata_sets: [long]", files=files, x=None, y=None)
    assert (cli("record", tmp_path).returncode, np.load(tmp_path / "long/y.npy").shape) == (0, (9,))


def test_a_kernel_is_added_with_its_attributes_once_its_dims_are_given(tmp_path):
    code = "def build(a, b, by): return (a - b) * by\ndef reference(a, b, by): return (a - b) * by"
    command = [write_files(tmp_path, {"k.py": code}) / "k.py", tmp_path / "case", "--attribute=by=2.5", "--allow-code"]
    assert "give --dims" in cli("add", *command).stderr
    added(*command, "--dims=a=2x3", "--dims=b=3")
    assert "attributes: {by: 2.5}" in (tmp_path / "case/config.yaml").read_text()
