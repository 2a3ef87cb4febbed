"""Streams, live references and kernel cases, on the real engines."""

import numpy as np
import pytest
from helpers.folders import (
    NEG,
    UNKNOWN_TO_TVM,
    crashing_case,
    make_case,
    onnx_text,
    snapshot,
    verdict,
    verdicts,
    verdicts_on_both,
    wrong_on_tvm_case,
)

import harness

SUM = "g (float[1] x, float[1] s) => (float[1] y, float[1] t) { t = Add (x, s) y = Neg (t) }"
GROW = "g (float[1] x, float[N] past) => (float[M] y, float[M] now) { now = Concat <axis = 0> (past, x) y = Neg (now) }"
SUMMING = "stream: {steps: 3, state: {t: s}}"
GROWING = "inputs: {past: {dims: [1]}}\nstream: {steps: 3, state: {now: past}}"


def against(graph):
    return {"config": "reference: {model: other.onnxtxt}", "files": {"other.onnxtxt": onnx_text(graph)}, "y": None}


CASES = {
    "from_zeros": ({"graph": SUM, "config": SUMMING, "x": "1 2 3", "y": "-1 -3 -6"}, "passed", ""),
    "from_a_file": ({"graph": SUM, "config": SUMMING, "x": "1 2 3", "s": "10", "y": "-11 -13 -16"}, "passed", ""),
    "first_wrong_step": ({"graph": SUM, "config": SUMMING, "x": "1 2 3", "y": "-1 0 0"}, "failed", "step 1: y: "),
    "state_checked": (
        {"graph": SUM, "config": SUMMING, "x": "1 2 3", "y": "-1 -3 -6", "t": "1 3 9"},
        "failed",
        "step 2: t: ",
    ),
    "steps_missing": ({"graph": SUM, "config": SUMMING, "x": "1 2 3", "y": "-1 -3"}, "failed", "step 2: y: wrong size"),
    "steps_left_over": ({"graph": SUM, "config": SUMMING, "x": "1 2 3", "y": "-1 -3 -6 0"}, "failed", "wrong size"),
    "input_too_short": ({"graph": SUM, "config": SUMMING, "x": "1 2", "y": "-1 -3 -6"}, "blocked", "each of 3 steps"),
    "npy": (
        {
            "graph": SUM,
            "config": SUMMING,
            "files": {"x.npy": np.ones((3, 1), "f"), "y.npy": -np.array([[1], [2], [3]], "f")},
        },
        "passed",
        "",
    ),
    "growing": ({"graph": GROW, "config": GROWING, "x": "1 2 3", "y": "0 -1\n0 -1 -2\n0 -1 -2 -3"}, "passed", ""),
    "unknown_state": ({"graph": SUM, "config": "stream: {steps: 1, state: {t: z}}"}, "blocked", "no input 'z'"),
    "same_after_rewrite": (against("g (float[4] a) => (float[4] b) { z = Sub (a, a) b = Sub (z, a) }"), "passed", ""),
    "differs_after_rewrite": (against(NEG.replace("Neg", "Abs")), "failed", "relative max diff"),
    "reference_fails": (against(NEG.replace("Neg", "Nonsense")), "blocked", "the reference, onnxruntime"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("streams")
    for name, (arguments, _, _) in CASES.items():
        make_case(root / name, **arguments)
    return verdicts_on_both(root)


@pytest.mark.parametrize("target", ["llvm", "onnxruntime"])
@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name, target):
    result, (_, status, mention) = results[name, target], CASES[name]
    assert result.status == status, result.message
    assert mention in result.message


def test_a_live_reference_needs_no_files_and_reads_none(tmp_path):
    make_case(tmp_path / "none", y=None)
    make_case(tmp_path / "stale", y="0 0 0 0")
    wrong_on_tvm_case(tmp_path / "wrong")
    assert [r.status for r in verdicts(tmp_path, "llvm", reference="onnxruntime").values()] == [
        "passed",
        "passed",
        "failed",
    ]


@pytest.mark.slow
def test_a_reference_that_crashes_or_fails_blocks_the_case(tmp_path):
    crashing_case(tmp_path / "crash")
    make_case(tmp_path / "unsupported", UNKNOWN_TO_TVM, x="1 2 3 4")
    make_case(tmp_path / "works")
    results = verdicts(tmp_path, reference="llvm")
    assert [result.status for result in results.values()] == ["blocked", "blocked", "passed"]
    assert "SIGSEGV" in results["crash"].message


def test_a_target_is_never_compared_with_itself(tmp_path):
    assert verdict(make_case(tmp_path, config="reference: {target: onnxruntime}")).status == "skipped"


KERNELS = {
    "te": "from tvm import te\ndef build(x, factor): return te.compute(x.shape, lambda i: x[i] * factor)",
    "prim_func": """
from tvm.script import tirx as T
def build(x, factor):
    @T.prim_func(s_tir=True)
    def scale(a: T.Buffer((3,), "float32"), b: T.Buffer((3,), "float32")):
        for i in range(3):
            with T.sblock("scale"):
                v = T.axis.spatial(3, i)
                b[v] = a[v] * T.float32(factor)
    return scale
""",
    "relax": """
from tvm import relax
def build(x, factor):
    builder, a = relax.BlockBuilder(), relax.Var("a", relax.TensorType(list(x.shape), x.dtype))
    with builder.function("main", [a]):
        builder.emit_func_output(builder.emit(relax.op.multiply(a, relax.const(factor, x.dtype))))
    return builder.get()
""",
}


def kernel_case(folder, code, factor=2, reference="x * factor"):
    config = f"inputs: {{x: {{dims: [3]}}}}\noutputs: [y]\nattributes: {{factor: {factor}}}"
    code += f"\ndef reference(x, factor): return {reference}\n"
    return make_case(folder, None, config, {"model.py": code}, x="1 2 3")


@pytest.mark.slow
def test_kernels_run_on_every_tvm_target(tmp_path):
    for name, code in KERNELS.items():
        kernel_case(tmp_path / name, code)
    # It differs from the last only in the value of a constant, which the cache must notice.
    kernel_case(tmp_path / "relax_again", KERNELS["relax"], factor=3)
    before = snapshot(tmp_path)
    report = harness.run(tmp_path, ["llvm", "llvm-fast", "c"], allow_code=True, jobs=1)
    assert [(r.case, r.target, r.message) for r in report.results if r.status != "passed"] == []
    assert snapshot(tmp_path) == before


def test_a_kernel_and_its_reference_share_what_their_file_draws_at_random(tmp_path):
    code = (
        KERNELS["te"].replace("* factor", "* DRAWN") + "\nimport random\nDRAWN = random.SystemRandom().uniform(1, 1e6)"
    )
    assert verdict(kernel_case(tmp_path, code, reference="x * DRAWN"), "llvm", allow_code=True).status == "passed"


def test_faulty_kernels(tmp_path):
    kernel_case(tmp_path / "exits", "raise SystemExit(0)")
    kernel_case(tmp_path / "syntax", "\ndef (")
    kernel_case(tmp_path / "wrong", KERNELS["te"], reference="x + factor")
    results = verdicts(tmp_path, "llvm", allow_code=True)
    assert [result.status for result in results.values()] == ["blocked", "blocked", "failed"]
    assert results["syntax"].message.startswith("the reference, numpy: model.py:2: ")


def test_code_does_not_run_unless_allowed(tmp_path):
    kernel_case(tmp_path / "case", f"open({str(tmp_path / 'ran')!r}, 'w')")
    result = verdict(tmp_path / "case", "llvm")
    assert result.status == "blocked"
    assert not (tmp_path / "ran").exists()
    assert "--allow-code" in result.message
