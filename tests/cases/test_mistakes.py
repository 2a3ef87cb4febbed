"""Mistakes in a new folder: none passes, none is blamed on the engine, and each is named."""

import numpy as np
import pytest
from helpers.folders import NEG, make_case, onnx_model, report_of, verdict, verdicts, write_files
from onnx import numpy_helper

from harness.reports.json_report import render
from harness.reports.merging import merge_reports

NUMBERED = 'g (float[2] "0") => (float[2] "5") { "5" = Identity ("0") }'
TWO = 'g (float[2] x) => (float[2] "%s", float[2] "%s") { "%s" = Relu (x) "%s" = Abs (x) }'
OPEN = "g (float[N,3] x) => (float[N,3] y) { y = Neg (x) }"
PAIR = "g (float[batch,length] a, float[batch,length] b) => (float[batch,length] y) { y = Add (a, b) }"
SOME = "g (float[2] x) => (float[2] y, int64[1,K] found) { y = Neg (x) found = NonZero (x) }"
SUMS = "g (float[B,2] x, float[B,2] s) => (float[B,2] y) { y = Add (x, s) }"
ONE_TWO = np.float32([1, 2])


def two(first, second):
    return TWO % (first, second, first, second)


def mnn(inputs, outputs, dims="2"):
    return {"config.yaml": None, "config.txt": f"input_names = {inputs}\ninput_dims = {dims}\noutput_names = {outputs}"}


def zoo(**files):
    return {"config.yaml": None} | {f"test_data_set_0/{name}.pb": content for name, content in files.items()}


EMPTY = {"graph": OPEN, "config": "inputs: {x: {dims: 0x3}}", "x": "", "y": ""}
# name: (arguments of make_case, status, a part of the message)
CASES = {
    # A file is its own tensor's.
    "input_as_index": ({"graph": NUMBERED, "files": mnn("0", "5"), "0": "1 2"}, "blocked", "5.txt: the file of output"),
    "output_as_index": ({"graph": two("1", "2"), "files": mnn("x", "1,2"), "x": "1 2", "1": "1 2"}, "blocked", "2.txt"),
    "unlisted_as_index": ({"graph": two("y", "0"), "files": mnn("x", "y"), "x": "1 2", "0": "1 2"}, "blocked", "y.txt"),
    "index_of_converter": (
        {"graph": NUMBERED, "files": {"config.yaml": None, "input.json": '{"outputs": ["5"]}'}, "0": "1 2"},
        "blocked",
        "5.txt",
    ),
    "inner_tensor_as_index": (
        {
            "graph": 'g (float[2] x) => (float[2] y) { "0" = Abs (x) y = Relu ("0") }',
            "files": mnn("x", "y"),
            "x": "1 2",
            "0": "1 2",
        },
        "blocked",
        "y.txt",
    ),
    "output_called_input_0": ({"graph": two("input_0", "z"), "input_0": "1 2", "z": "1 2"}, "blocked", "x.txt"),
    "index_named_by_file": (
        {"graph": two("y", "z"), "config": "output_names: [y]\ninputs: {x: {file: 0.txt}}", "0": "1 2"},
        "blocked",
        "y.txt",
    ),
    "free_indices": (
        {"graph": two("y", "z"), "files": mnn("x", "y,z"), "x": "-1 2", "0": "0 2", "1": "1 2"},
        "passed",
        "",
    ),
    "two_names_one_file": ({"graph": two("/x", "z"), "x": "1 2", "z": "1 2"}, "blocked", "for both 'x' and '/x'"),
    "shared_on_purpose": ({"graph": two("y", "z"), "config": "outputs: {y: {file: x.txt}}", "x": "1 2"}, "passed", ""),
    "numbered_like_a_name": (
        {"graph": two("output_1", "output_2"), "files": zoo(input_0=ONE_TWO, output_1=ONE_TWO)},
        "blocked",
        "output_0.pb: the file of output 'output_1' is missing",
    ),
    "input_copied_to_output": (
        {"graph": NUMBERED, "files": zoo(input_0=ONE_TWO, output_0=numpy_helper.from_array(ONE_TWO, "0"))},
        "blocked",
        "holds the input '0'",
    ),
    "plain_by_name": ({"graph": two("a", "output"), "config": None, "input_0": "-1 2", "output": "1 2"}, "passed", ""),
    "plain_not_first": (
        {"graph": two("a", "output"), "config": None, "input_0": "-1 2", "output": "0 2"},
        "failed",
        "",
    ),
    # Nothing to compare.
    "no_rows": (EMPTY, "blocked", "would check nothing; input 'x' has dims 0x3"),
    "no_rows_with_dims": (EMPTY | {"config": "inputs: {x: {dims: 0x3}}\noutputs: {y: {dims: 0x3}}"}, "passed", ""),
    "no_rows_in_npy": (EMPTY | {"y": None, "files": {"y.npy": np.zeros((0, 3), "f4")}}, "passed", ""),
    "no_rows_in_one_set": (
        EMPTY
        | {
            "config": "inputs: {x: {dims: 0x3}}\ndata_sets: {real: {inputs: {x: {dims: 1x3}}}}",
            "files": {"real/x.txt": "1 2 3", "real/y.txt": "-1 -2 -3"},
        },
        "passed",
        "",
    ),
    "no_rows_live": (
        EMPTY | {"config": "inputs: {x: {dims: 0x3}}\nreference: {target: onnx-reference}", "y": None},
        "blocked",
        "every output is empty",
    ),
    # Expected files.
    "short_for_its_dims": (
        {"config": "outputs: {y: {dims: [4]}}", "y": "1 2"},
        "blocked",
        "y.txt: holds 2 values, but",
    ),
    "long_for_its_dims": (
        {"config": "outputs: {y: {dims: [4]}}", "y": "-1 2 -3 -4 5"},
        "blocked",
        "need 4; as it stands it would fit dims 5",
    ),
    "short_for_its_steps": (
        {"config": "outputs: {y: {dims: [4]}}\nstream: {steps: 2}", "x": "1 " * 8},
        "blocked",
        "dims 4 at each of 2 steps, which need 8",
    ),
    "one_of_two_is_empty": ({"graph": two("y", "z"), "x": "1 2", "y": "1 2", "z": "# z"}, "blocked", "z.txt: is empty"),
    "rightly_empty": ({"graph": SOME, "x": "0 0", "y": "0 0", "found": ""}, "passed", ""),
    "may_be_empty": ({"graph": SOME, "x": "0 1", "y": "0 -1", "found": ""}, "failed", "wrong size"),
    "empty_npy": (
        {"graph": two("y", "z"), "x": "1 2", "y": "1 2", "files": {"z.npy": ONE_TWO[:0]}},
        "blocked",
        "z.npy: is",
    ),
    "empty_behind_an_error": (
        {"graph": two("y", "z").replace("Relu", "Nonsense"), "x": "1 2", "y": "1 2", "z": ""},
        "blocked",
        "z.txt: is empty",
    ),
    "fill_that_does_not_fit": (
        {"graph": NEG.replace("float", "int8"), "files": {"input.json": '{"inputs": [{"name": "x", "value": 300}]}'}},
        "blocked",
        "300, does not fit in int8",
    ),
    "two_columns_of_integers": (
        {"graph": NEG.replace("float", "int32"), "x": "1,2\n" * 4, "y": "1"},
        "blocked",
        "4; as it",
    ),
    "decimal_commas": ({"y": "-1,0 2,0\n-3,0 -4,0"}, "blocked", "y.txt: holds more than the 4 values of y; a comma"),
    # Hints.
    "input_with_decimal_commas": ({"x": "1,5 2,5 3 4,5"}, "blocked", "needs 4; a comma separates values"),
    "twice_with_commas": ({"x": "1,2,3,4,5,6,7,8"}, "blocked", "needs 4; as it stands it would fit dims 8"),
    "twice": (
        {"graph": OPEN, "config": "inputs: {x: {dims: 1x3}}", "x": "1 2 3 4 5 6", "y": "1"},
        "blocked",
        "needs 3; as it stands it would fit dims 2x3",
    ),
    "wrong_output_name": (
        {
            "graph": "g (float[4] x) => (float[4] probs) { out_3 = Neg (x) probs = Neg (out_3) }",
            "config": "outputs: [out]",
        },
        "blocked",
        "no tensor 'out'; its outputs: probs",
    ),
    "misspelt_inner_tensor": (
        {
            "graph": "g (float[4] x) => (float[4] y) { hidden_1 = Neg (x) y = Neg (hidden_1) }",
            "config": "outputs: [hidden1]",
        },
        "blocked",
        "its outputs: y; inside it there is 'hidden_1'",
    ),
    # Named dims.
    "settled_by_a_later_input": (
        {"graph": PAIR, "config": "inputs: {b: {dims: 2x2}}", "a": "1 2 3 4", "b": "1 1 1 1", "y": "2 3 4 5"},
        "passed",
        "",
    ),
    "settled_by_npy": (
        {"graph": PAIR, "a": "1 2 3 4", "y": "2 3 4 5", "files": {"b.npy": np.ones((2, 2), "f4")}},
        "passed",
        "",
    ),
    "settled_but_short": (
        {"graph": PAIR, "config": "inputs: {a: {dims: 2x2}}", "a": "1 2 3 4", "b": "1 1 1", "y": "1"},
        "blocked",
        "'b' with dims 2x2, which follow from those of the other inputs, needs 4",
    ),
    "not_settled": ({"graph": PAIR, "a": "1 2", "b": "1 2", "y": "2 4"}, "blocked", "has dims [batch, length] in"),
    "settled_in_a_data_set": (
        {
            "graph": PAIR,
            "config": "inputs: {a: {dims: 1x2}, b: {dims: 1x2}}\ndata_sets: {more: {inputs: {a: {dims: 2x1}}}}",
            "files": {"more/a.txt": "1 2", "more/b.txt": "10 20", "more/y.txt": "11 22"},
        },
        "passed",
        "",
    ),
    "settled_at_each_step": (
        {
            "graph": PAIR,
            "config": "inputs: {a: {step_dims: [1x2, 1x1]}}\nstream: {steps: 3}",
            **{"a": "1 2 3 4", "b": "1 1 1 1", "y": "2 3 4 5"},
        },
        "passed",
        "",
    ),
    "settled_for_a_state": (
        {"graph": SUMS, "config": "stream: {steps: 2, state: {y: s}}", "x": "1 2 3 4 1 1 1 1", "y": "1 2 3 4 2 3 4 5"},
        "passed",
        "",
    ),
    "settled_in_input_json": (
        {
            "graph": PAIR,
            "files": {"input.json": '{"inputs": [{"name": "a", "shape": [2, 2]}, {"name": "b", "shape": [-1, -1]}]}'},
            **{"a": "1 2 3 4", "b": "1 1 1 1", "y": "2 3 4 5"},
        },
        "passed",
        "",
    ),
    "inherited_dims_stay_beside_npy": (
        {
            "graph": "g (float[n,m] a, float[n,m] b) => (float[p,q] y) { y = Transpose (b) }",
            "config": "inputs: {b: {dims: 3x2}}\ndata_sets: [s]",
            "files": {"s/a.npy": np.ones((2, 3), "f4"), "s/b.txt": "1 2 3 4 5 6", "s/y.txt": "1 3 5 2 4 6"},
        },
        "passed",
        "",
    ),
    "rightly_empty_beside_a_wrong_one": (
        {"graph": SOME.replace("[1,K]", "[1,2]"), "x": "0 0", "y": "1 1", "found": ""},
        "failed",
        "y: ",
    ),
    "inherited_dims_stay": (
        {
            "graph": "g (float[n,m] a, float[n,m] b) => (float[p,q] y) { y = Transpose (b) }",
            "config": "inputs: {a: {dims: 2x3}, b: {dims: 3x2}}\ndata_sets: [s]",
            "files": {"s/a.txt": "0 " * 6, "s/b.txt": "1 2 3 4 5 6", "s/y.txt": "1 3 5 2 4 6"},
        },
        "passed",
        "",
    ),
    "one_name_for_two_sizes": (
        {
            "graph": "g (float[N] a, float[N] b) => (float[M] y) { y = Concat <axis = 0> (a, b) }",
            **{"config": "inputs: {a: {dims: [1]}}", "a": "1", "b": "2 3", "y": "1 2 3"},
        },
        "passed",
        "",
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("mistakes")
    for name, (arguments, _, _) in CASES.items():
        make_case(root / name, **arguments)
    return verdicts(root)


@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name):
    result, (_, status, mention) = results[name], CASES[name]
    assert result.status == status, result.message
    assert mention in result.message, result.message


def test_a_hint_has_nothing_after_it(results):
    assert results["twice"].message.endswith("dims 2x3")
    assert results["wrong_output_name"].message.endswith("its outputs: probs")


def test_pasted_text_that_is_not_read_is_named(tmp_path):
    make_case(tmp_path, files={"expected.txt": "[[1. 2.]\n [3. 4.]]", "labels.txt": '["cat", "dog"]'})
    assert verdict(tmp_path).warnings == ["not checked, though it looks like test data: expected.txt"]


def test_a_float32_case_that_needs_the_default_tolerance_is_named_once_for_the_run(tmp_path):
    half = "g (float[4] x) => (float[4] y) { h = Cast <to = 10> (x) n = Neg (h) y = Cast <to = 1> (n) }"
    off = {"x": "1 -2 3 4", "y": "-1 2 -3 -4.04"}
    make_case(tmp_path / "suite/loose", NEG, **off)
    make_case(tmp_path / "suite/loose_too", NEG, y="-1 2 -3 -4.004")
    make_case(tmp_path / "suite/rounding", NEG, y="-1 2 -3 -4.00004")
    make_case(tmp_path / "suite/chosen", NEG, "tolerance: 0.05", **off)
    make_case(tmp_path / "suite/float16_inside", half, **off)
    write_files(
        make_case(tmp_path / "suite/float16", None, **off), {"m.onnx": onnx_model(NEG.replace("float", "float16"))}
    )
    report = report_of(tmp_path / "suite", ["onnxruntime", "onnx-reference"])
    (warning,) = report.warnings
    assert report.ok
    assert "rounding of float32: loose (0.0099), loose_too (0.000999);" in warning
    assert "`tolerance: 0.0001`" in warning
    shards = [report_of(tmp_path / "suite", ["onnxruntime"], shard=f"{n}/2") for n in (1, 2)]
    write_files(tmp_path, {f"{n}.json": render(shard) for n, shard in enumerate(shards)})
    assert merge_reports([tmp_path / "0.json", tmp_path / "1.json"]).warnings == [warning]
