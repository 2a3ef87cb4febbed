"""How every report groups failures, and what it says of a sweep."""

from itertools import product

import numpy as np
import onnx
import pytest
import yaml
from helpers.folders import NEG, cli, crashing_case, make_case, report_of, write_files, wrong_on_tvm_case

from harness import Report, Result, Stage, Status
from harness.authoring.sweep_spec import expand
from harness.errors import BadInput
from harness.reports import console, html, markdown
from harness.reports.causes import causes_of
from harness.results import Culprit, Failure, FailureKind


def failed(case, text="Divide by zero", stage=Stage.COMPILE, kind=FailureKind.ENGINE_ERROR, **more):
    return Result(case, "llvm", Status.FAILED, stage, text, failures=[Failure(kind, text)], **more)


def titles(results):
    return {cause.title: [result.case for result in cause.results] for cause in causes_of(Report(results))}


def test_failures_go_by_operator_and_kind_and_by_their_words_only_without_an_operator():
    results = [
        failed("a", only_operator="Resize"),
        failed("b", only_operator="ReduceMean"),
        failed("c", "no int32", only_operator="PRelu"),
        failed("d", "no int64", Stage.IMPORT, culprit=Culprit("n", "PRelu")),
        failed("e", kind=FailureKind.MISMATCH, only_operator="PRelu"),
        failed("f"),
        failed("g", "out of range"),
    ]
    assert titles(results) == {
        "PRelu: Engine errors": ["c", "d"],
        "Resize: Divide by zero": ["a"],
        "ReduceMean: Divide by zero": ["b"],
        "PRelu: Wrong numbers": ["e"],
        "Divide by zero": ["f"],
        "out of range": ["g"],
    }
    assert "Failures by cause:\n  PRelu: Engine errors [c, d]\n  Resize: " in console.render(Report(results))


def test_a_model_of_one_operator_names_it_even_in_a_crash_and_a_blocked_case_does_not(tmp_path):
    crashing_case(tmp_path / "crash")
    wrong_on_tvm_case(tmp_path / "wrong")
    make_case(tmp_path / "two", NEG.replace("y = Neg", "t = Abs (x) y = Neg"), x="1 -2 3 4", y="0 0 0 1")
    make_case(tmp_path / "blocked", y=None)
    found = {cases[0]: title for title, cases in titles(report_of(tmp_path).results).items()}
    assert "Neg" not in found.pop("blocked")
    assert found == {"crash": "Mish: Crash", "wrong": "Softsign: Wrong numbers", "two": "Wrong numbers"}


@pytest.mark.parametrize("target", ["onnxruntime", "onnx-reference", pytest.param("openvino", marks=pytest.mark.slow)])
def test_an_unknown_operator_keeps_its_name(tmp_path, target):
    for name in ("Frob", "Twiddle"):
        graph = f"g (float[1] x) => (float[1] y) {{ t = Relu (x) y = com.foo.{name} (t) }}"
        model = f'<ir_version: 8, opset_import: ["": 17, "com.foo": 1]> {graph}'
        write_files(tmp_path / name, {"model.onnxtxt": model, "config.yaml": "{}", "x.txt": "1", "y.txt": "1"})
    assert [title.partition(":")[0] for title in titles(report_of(tmp_path, [target]).results)] == ["Frob", "Twiddle"]


@pytest.mark.parametrize(
    ("fails", "said"),
    [
        (lambda n, dtype, axis: n == 0, "`n` is 0; 6 of 6 such cases, 0 of 12 others"),
        (
            lambda n, dtype, axis: "int" in dtype and axis,
            "`axis` is 1 and `dtype` is int8 or int32; 6 of 6 such cases, 0 of 12 others",
        ),
        (lambda n, dtype, axis: n == 0 or axis, "`axis` is 1, or when `n` is 0; 12 of 12 such cases, 0 of 6 others"),
    ],
)
def test_every_report_names_the_parameters_that_decide_a_sweep(fails, said):
    results = [Result("other/n=0,dtype=int8,axis=1", "llvm", Status.PASSED), Result("plain", "llvm", Status.PASSED)]
    for n, dtype, axis in product([0, 1, 2], ["float32", "int8", "int32"], [0, 1]):
        name = f"sweep/n={n},dtype={dtype},axis={axis}"
        results.append(failed(name) if fails(n, dtype, axis) else Result(name, "llvm", Status.PASSED))
    large = [*results, *(Result(f"more{number}", "llvm", Status.PASSED) for number in range(50))]
    for text in console.render(Report(results)), console.render(Report(large)), html.render(Report(results)):
        assert f"when {said}" in text
    assert f"Fails when {said}" in markdown.render(Report(results)).replace("\\`", "`")


SPEC = """operator: Clip
opset: 10
vary: {max: [null, 2], constant: [true, false]}
inputs: {x: {dims: [3], values: [%s, -.Inf, 5], constant: "{{ constant }}"}}
attributes: {max: "{{ max }}"}
"""


@pytest.mark.slow
def test_a_sweep_takes_constants_absent_attributes_and_yamls_special_values(tmp_path):
    def sweep(value):
        return cli("sweep", write_files(tmp_path, {"spec.yaml": SPEC % value}) / "spec.yaml", tmp_path / "out").stdout

    assert "4 written" in sweep(".inf")
    assert "4 written" in sweep(".nan")
    graph = onnx.load(tmp_path / "out/max=None,constant=true/model.onnx").graph
    assert (list(graph.input), list(graph.node[0].attribute)) == ([], [])
    np.testing.assert_equal(onnx.numpy_helper.to_array(graph.initializer[0]), [np.nan, -np.inf, 5])
    assert "max: float = 2" in (tmp_path / "out/max=2,constant=false/model.onnxtxt").read_text()
    assert report_of(tmp_path / "out", ["onnxruntime"]).summary["passed"] == 4
    assert "failed: the `values` of 'x' make no float32[3]" in sweep("abc")
    write_files(tmp_path, {"spec.yaml": SPEC.replace('max: "{{ max }}"', "maz: null") % 1})
    assert "no attribute 'maz'" in cli("sweep", tmp_path / "spec.yaml", tmp_path / "out").stdout


@pytest.mark.slow
def test_a_case_without_inputs_is_not_said_to_ignore_them(tmp_path):
    spec = "operator: Neg\nvary: {n: [3]}\ninputs: {x: {dims: ['{{ n }}'], constant: true}}"
    done = cli("sweep", write_files(tmp_path, {"spec.yaml": spec}) / "spec.yaml", tmp_path / "out")
    assert "1 written" in done.stdout
    assert "barely moved" not in done.stdout + done.stderr


def test_a_kernel_has_no_constants(tmp_path):
    spec = {"kernel": "model.py", "vary": {"n": [1]}, "inputs": {"x": {"dims": [1], "constant": True}}}
    with pytest.raises(BadInput, match="x cannot be constant"):
        expand(write_files(tmp_path, {"spec.yaml": yaml.dump(spec)}) / "spec.yaml")
