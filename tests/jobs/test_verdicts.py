"""Whole cases on the real engines. One run judges them all."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers.folders import (
    NEG,
    RESOURCES,
    UNKNOWN_TO_TVM,
    make_case,
    onnx_model,
    report_of,
    snapshot,
    verdict,
    verdicts_on_both,
    write_files,
    wrong_on_tvm_case,
)
from onnx import numpy_helper

import harness

TARGETS = ["llvm", "onnxruntime"]
SUB = "g (float[2] p, float[2] q) => (float[2] y) { y = Sub (p, q) }"
TWO = "g (float[2] x) => (float[2] a, float[2] b) { a = Neg (x) b = Abs (x) }"
OPEN = "g (float[N,M] x) => (float[N,M] y) { y = Neg (x) }"
WEIGHTED = "g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul (x, w) }"
RESHAPE = "g (float[4] x, int64[2] s) => (float[A,B] y) { y = Reshape (x, s) }"
X = np.array([1, -2, 3, 4], np.float32)


def cast(source, target):
    number = getattr(onnx.TensorProto, target.upper())
    return f"g ({source}[2] x) => ({target}[2] y) {{ y = Cast <to = {number}> (x) }}"


def named(values, name):
    return numpy_helper.from_array(np.array(values, np.float32), name)


def zoo(**files):
    return {"config.yaml": None} | {f"test_data_set_0/{name}.pb": content for name, content in files.items()}


# name: (arguments of make_case, status, a part of the message or the notes)
CASES = {
    "exact": ({}, "passed", ""),
    "stale": ({"y": "-1 2 -3 -5"}, "failed", "may be stale"),
    "too_short": ({"y": "-1 2 -3"}, "failed", "wrong size"),
    "too_long": ({"y": "-1 2 -3 -4 0"}, "failed", "wrong size"),
    "empty_file": ({"y": ""}, "blocked", "y.txt: is empty"),
    "short_input": ({"x": "1"}, "blocked", "x.txt: holds 1 values"),
    "no_expected": ({"y": None}, "blocked", "y.txt"),
    "two_files": ({"files": {"y.npy": -X}}, "blocked", "y.npy is there too"),
    "npy_shape": ({"y": None, "files": {"y.npy": -X.reshape(2, 2)}}, "failed", "wrong shape"),
    "npy_dtype": ({"y": None, "files": {"y.npy": -X.astype(float)}}, "failed", "wrong dtype"),
    "npy_input_dtype": ({"x": None, "files": {"x.npy": X.astype(float)}}, "blocked", "float64"),
    "output_dims": ({"config": "outputs: {y: {dims: 2x2}}"}, "failed", "wrong shape"),
    "escape": ({"config": "inputs: {x: {file: ../exact/x.txt}}"}, "blocked", "outside the case folder"),
    "lfs": ({"files": {"x.txt": "version https://git-lfs.github.com/spec/v1"}}, "blocked", "LFS"),
    "not_onnx": ({"files": {"model.onnxtxt": None, "model.onnx": "<html>"}}, "blocked", "not an ONNX model"),
    "bad_text": ({"files": {"model.onnxtxt": "<ir_version: 8>\ng (floot x"}}, "blocked", "model.onnxtxt:2"),
    "wrong_rank": ({"config": "inputs: {x: {dims: [2, 2]}}"}, "blocked", "has 1 dims in the model"),
    "unknown_output": ({"config": "outputs: [z]"}, "blocked", "config.yaml:1: the model has no tensor 'z'"),
    "input_as_output": ({"config": "outputs: [x]"}, "blocked", "would check nothing"),
    "resize_fixed": ({"config": "inputs: {x: {dims: [2]}}", "x": "1 2", "y": "-1 -2"}, "passed", ""),
    "empty": ({"config": "inputs: {x: {dims: [0]}}\noutputs: {y: {dims: [0]}}", "x": "", "y": ""}, "passed", ""),
    "needs_dims": ({"graph": OPEN, "x": "1 2", "y": "-1 -2"}, "blocked", "give dims"),
    "all_outputs": ({"graph": TWO, "x": "1 2", "a": "-1 -2", "b": "1 3"}, "failed", "b: "),
    "some_outputs": ({"graph": TWO, "config": "outputs: [b]", "x": "1 2", "b": "1 2"}, "passed", "not checked: a"),
    "by_name": ({"graph": SUB, "config": "inputs: [q, p]", "p": "5 5", "q": "1 2", "y": "4 3"}, "passed", ""),
    "weight_fed": ({"graph": WEIGHTED, "config": "inputs: [w]", "x": "1 2", "w": "3 4", "y": "3 8"}, "passed", ""),
    "plain": ({"graph": SUB, "config": None, "input_0": "5 5", "output_0": "5 5"}, "passed", "q is all zeros"),
    "plain_tightened": (
        {"graph": SUB, "config": "tolerance: 1e-4", "input_0": "5 5", "output": "5 5.01"},
        "failed",
        "over 0.0001",
    ),
    "by_index": ({"y": None, "0": "-1 2 -3 -4", "files": {"config.txt": "output_names = y"}}, "passed", ""),
    "converter_default": ({"y": "-1 2 -3 -4.1", "files": {"input.json": "{}"}}, "failed", "over 0.01"),
    "pb_by_name": (
        {
            "graph": SUB,
            "files": zoo(input_0=named([1, 2], "q"), input_1=named([5, 5], "p"), output_0=named([4, 3], "")),
        },
        "passed",
        "",
    ),
    "pb_missing": (
        {"graph": TWO, "files": zoo(input_0=named([1, 2], ""), output_0=named([-1, -2], ""))},
        "blocked",
        "output_1.pb",
    ),
    "second_set_wrong": (
        {"config": "data_sets: [more]", "files": {"more/x.txt": "1 1 1 1", "more/y.txt": "1 1 1 1"}},
        "failed",
        "more: y: ",
    ),
    "two_shapes": (
        {
            "graph": RESHAPE,
            "config": "data_sets: [more]",
            "files": {"x.npy": X, "s.txt": "2 2", "y.npy": X.reshape(2, 2)}
            | {"more/x.npy": X, "more/s.txt": "4 1", "more/y.npy": X.reshape(4, 1)},
        },
        "passed",
        "",
    ),
    "float16": ({"graph": cast("float16", "float"), "x": "0.5 -2", "y": "0.5 -2"}, "passed", ""),
    "to_float16": ({"graph": cast("double", "float16"), "x": "0.5 -2", "y": "0.5 -2"}, "passed", ""),
    "bfloat16": ({"graph": cast("bfloat16", "float"), "x": "0.5 -2", "y": "0.5 -2"}, "passed", ""),
    "to_bfloat16": (
        {
            "graph": cast("float", "bfloat16"),
            "x": "0.5 -2",
            "files": {"y.npy": np.array([0.5, -2], ml_dtypes.bfloat16)},
        },
        "passed",
        "",
    ),
    "bool": ({"graph": cast("bool", "int64"), "x": "true false", "y": "1 0"}, "passed", ""),
    "shape_output": ({"graph": "g (float[2] x) => (int64[1] y) { y = Shape (x) }", "x": "1 2", "y": "2"}, "passed", ""),
    "scalar": ({"graph": "g (float x) => (float y) { y = Neg (x) }", "x": "1", "y": "-1"}, "passed", ""),
    "skipped": ({"config": "targets: {llvm: {skip: later}, onnxruntime: {skip: later}}"}, "skipped", "later"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("verdicts")
    for name, (arguments, _, _) in CASES.items():
        make_case(root / name, **arguments)
    wrong_on_tvm_case(root / "wrong_on_tvm")
    make_case(root / "unknown_to_tvm", UNKNOWN_TO_TVM, x="1 2 3 4", y="-2")
    make_case(root / "strings", "g (string[2] x) => (string[2] y) { y = Identity (x) }", x='a b\n""', y='"a b"\n""')
    before = snapshot(root)
    results = verdicts_on_both(root)
    assert snapshot(root) == before
    return results


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name, target):
    result, (_, status, mention) = results[name, target], CASES[name]
    assert result.status == status, result.message
    assert mention in " ".join([result.message, *result.notes])


def test_an_engines_fault_is_its_own_and_not_a_stale_file(results):
    assert results["wrong_on_tvm", "onnxruntime"].status == "passed"
    assert results["wrong_on_tvm", "llvm"].stage == "compare"
    assert "stale" not in results["wrong_on_tvm", "llvm"].message


def test_an_unsupported_operator_fails_at_import(results):
    result = results["unknown_to_tvm", "llvm"]
    assert (result.status, result.stage) == ("failed", "import")
    assert "Det" in result.message


def test_strings_run_where_the_engine_has_them(results):
    assert [results["strings", target].status for target in TARGETS] == ["failed", "passed"]


def test_a_fixed_input_is_named(results):
    assert "input s was fixed" in results["two_shapes", "llvm"].notes[0]


@pytest.mark.parametrize(
    "target", ["llvm", *(pytest.param(name, marks=pytest.mark.slow) for name in ("llvm-fast", "c"))]
)
def test_the_examples_pass(target):
    report = harness.run(RESOURCES, [target])
    assert len(report.results) >= 12
    assert [(r.case, r.message) for r in report.results if r.status != "passed"] == []


def test_tolerance_precedence(tmp_path):
    for_target = "tolerance: 0.2\ntargets: {onnxruntime: {tolerance: 0.3}}"
    for name, config in enumerate(
        ["{}", "tolerance: 0.2", for_target, for_target + "\noutputs: {y: {tolerance: 0.4}}"]
    ):
        make_case(tmp_path / str(name), config=config)
    write_files(tmp_path, {"suite.yaml": "targets: [onnxruntime]\ntolerance: 0.1"})

    def used(**options):
        outputs = [r.outputs[0] for r in report_of(tmp_path, config=tmp_path / "suite.yaml", **options).results]
        return [output.tolerance for output in outputs], outputs[0].tolerance_source

    assert used() == ([0.1, 0.2, 0.3, 0.4], "the suite file")
    assert used(tolerance=0.5) == ([0.5] * 4, "--tolerance")


def test_padding_is_opt_in_and_warns(tmp_path):
    result = verdict(make_case(tmp_path, NEG, x="1 2", y="-1 -2 0 0 9"), pad_tensors=True)
    assert result.status == "passed"
    assert [warning.split(":")[0] for warning in result.warnings] == ["x.txt", "y.txt"]


def test_every_repeat_must_pass(tmp_path):
    import onnxruntime

    noise = "g (float[4] x) => (float[4] y) { y = RandomUniformLike <seed = 1.0> (x) }"
    (first,) = onnxruntime.InferenceSession(onnx_model(noise).SerializeToString()).run(None, {"x": X})
    make_case(tmp_path, noise, x=X, y=first)
    assert verdict(tmp_path).status == "passed"
    assert verdict(tmp_path, repeat=3).message.startswith("run 2 of 3: y: ")


def test_external_data_through_links_and_when_missing(tmp_path):
    weights = np.arange(4000, dtype=np.float32).reshape(2, 2000)
    graph = "g (float[1,2] x) => (float[2000] y) { m = MatMul (x, w) y = Reshape (m, s) }"
    case = make_case(tmp_path / "case", None, x="1 1", y=weights.sum(0))
    model = onnx_model(graph, w=weights, s=np.array([2000]))
    onnx.save(model, case / "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    (case / "w.bin").rename(tmp_path / "blob")
    assert "w.bin" in verdict(case).message
    (case / "w.bin").symlink_to(tmp_path / "blob")
    assert report_of(case, TARGETS).summary["passed"] == 2
    (tmp_path / "blob").write_bytes(b"short")
    assert "cut short" in verdict(case).message


def test_what_went_wrong_is_data(results):
    def facts(case):
        return [(f.kind, f.data_set, f.tensor, f.operators) for f in results[case, "llvm"].failures]

    assert facts("exact") == []
    assert facts("second_set_wrong") == [("mismatch", "more", "y", ())]
    assert facts("npy_shape") == [("wrong shape", None, "y", ())]
    assert facts("unknown_to_tvm") == [("unsupported", None, None, ("Det",))]
    assert facts("no_expected") == [("bad input", None, None, ())]


@pytest.mark.parametrize("targets", [["llvm", "numpy"], ["numpy", "llvm"]])
def test_expected_values_depend_on_no_engine_and_so_on_no_order(tmp_path, targets):
    """The kernel gives float32 and its reference float64; neither says which the text is."""
    code = (
        "from tvm import topi\n"
        "def build(x): return topi.cast(topi.divide(x, 3.0), 'float32')\n"
        "def reference(x): return x.astype(float) / 3"
    )

    config = "inputs: {x: {dims: [1]}}\noutputs: [y]\ntolerance: 1e-12"
    make_case(tmp_path / "wide", None, config, {"model.py": code}, x="1", y=repr(1 / 3))
    make_case(tmp_path / "narrow", None, config, {"model.py": code}, x="1", y=str(np.float32(1 / 3)))
    results = report_of(tmp_path, targets, allow_code=True).results
    assert {result.key for result in results if result.status == "passed"} == {("wide", "numpy"), ("narrow", "llvm")}


def model_that_adds(tensor, where):
    """Computes `y = x + tensor`, with the tensor in one of the places that ONNX has for it."""
    head = '<ir_version: 9, opset_import: ["" : 17, "own" : 1]> g (float[2] x) => (float[2] y)'
    function = '{ y = own.Shift (x) } <domain: "own", opset_import: ["" : 17]> Shift'
    sparse = onnx.helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.array([0, 1]), "places"), [2])
    if where == "constant_in_a_function":
        model = onnx.parser.parse_model(f"{head} {function} (a) => (b) {{ c = Constant () b = Add (a, c) }}")
        model.functions[0].node[0].attribute.append(onnx.helper.make_attribute("value", tensor))
    elif where == "default_of_a_function":
        body = "{ c = Constant <value: tensor = @by> () b = Add (a, c) }"
        model = onnx.parser.parse_model(f"{head} {function} (a) => (b) {body}")
        model.functions[0].attribute_proto.append(onnx.helper.make_attribute("by", tensor))
    elif where == "sparse_initializer":
        model = onnx.parser.parse_model(f"{head} {{ y = Add (x, c) }}")
        model.graph.sparse_initializer.append(sparse)
    else:
        model = onnx.parser.parse_model(f"{head} {{ c = Constant () y = Add (x, c) }}")
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    return model


@pytest.mark.parametrize(
    "where", ["constant_in_a_function", "default_of_a_function", "sparse_initializer", "sparse_constant"]
)
def test_external_data_comes_from_the_case_and_not_from_the_current_folder(tmp_path, monkeypatch, where):
    tensor = onnx.TensorProto(name="c", data_type=onnx.TensorProto.FLOAT, dims=[2], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="w.bin")
    files = {"model.onnx": model_that_adds(tensor, where), "w.bin": np.float32([10, 20]).tobytes()}
    make_case(tmp_path / "right", None, files=files, x="1 2", y="11 22")
    make_case(tmp_path / "wrong", None, files=files, x="1 2", y="6 7")
    make_case(tmp_path / "missing", None, files=files | {"w.bin": None}, x="1 2", y="6 7")
    monkeypatch.chdir(write_files(tmp_path, {"w.bin": np.float32([5, 5]).tobytes()}))
    # With two jobs the run has workers of its own, which start in this folder.
    statuses = {result.case: result.status for result in report_of(tmp_path, ["onnxruntime"], jobs=2).results}
    assert statuses == {"right": "passed", "wrong": "failed", "missing": "blocked"}


@pytest.mark.parametrize("rule", ["cosine: 0.99", "top_k: 1"])
def test_a_rules_bound_is_no_tolerance_for_whether_the_targets_agree(tmp_path, rule):
    softsign = "g (float[2] x) => (float[2] y) { y = Softsign (x) }"
    make_case(tmp_path / "differ", softsign, rule, x="1 -3", y="-1 1")
    make_case(tmp_path / "agree", config=rule, y="4 0 0 0")
    results = verdicts_on_both(tmp_path)
    assert {result.status for result in results.values()} == {"failed"}
    assert "may be stale" in results["agree", "llvm"].message
    assert "may be stale" not in results["differ", "llvm"].message
