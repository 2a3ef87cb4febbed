"""A finding of `precision` has a reproducer that fails for the same reason."""

import numpy as np
import onnx
import pytest
from helpers.explaining import explain, script_status
from helpers.folders import make_case, verdict

HALF = "g (float[2] x) => (float[2] y) {{ n = Neg (x) h = Cast <to = 10> (n) {} y = Cast <to = 1> (r) }}"
X = np.float32([1000.2, 300.1])
CASES = {
    "clipped": (
        """g (float[2] x) => (float[2] y) <float step = {0.1}, int8 zero = {0}> {
        n = Neg (x) q = QuantizeLinear (n, step, zero) d = DequantizeLinear (q, step, zero) y = Abs (d) }""",
        X,
        "onnxruntime",
        ["QuantizeLinear", "DequantizeLinear"],
    ),
    "overflow": (HALF.format("s = Mul (h, h) r = Sqrt (s)"), X, "onnx-reference", ["Mul", "Cast"]),
    "overflow on TVM": (HALF.format("s = Mul (h, h) r = Sqrt (s)"), X, "llvm", ["Mul", "Cast"]),
    "a difference of what was rounded": (
        HALF.format("f = Floor (x) w = Cast <to = 10> (f) r = Add (h, w)"),
        np.floor(X) - X,
        "onnx-reference",
        ["Cast", "Floor", "Cast", "Add", "Cast"],
    ),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "clipped" else pytest.mark.slow) for n in CASES])
def test_the_nodes_are_expected_to_give_what_they_do_in_float32(tmp_path, name):
    graph, y, target, operators = CASES[name]
    make_case(tmp_path / "case", graph, "tolerance: 0.01", x=X, y=y)
    finding = explain(tmp_path, f"--target={target}")
    assert (finding["kind"], finding["reproducer"]) == ("precision", str(tmp_path / "out"))
    assert [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node] == operators
    assert verdict(tmp_path / "out", target).failures[0].kind in ("mismatch", "not finite")
    assert "loses precision" in (tmp_path / "out/bug_report.md").read_text()
    assert script_status(tmp_path, is_planted=False) in (1, 3)
