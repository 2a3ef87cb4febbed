"""Tells a wrong node from one that only rounds differently."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from harness.authoring.case_files import tolerance_for
from harness.comparison.compare import Expected, compare
from harness.comparison.criteria import Criteria
from harness.comparison.differences import widened
from harness.comparison.tolerance import Tolerance
from harness.results import FailureKind, OutputResult
from harness.tensors.signature import Array, is_integer, is_text

_WORDS = {FailureKind.WRONG_SHAPE: "shape", FailureKind.WRONG_DTYPE: "dtype", FailureKind.NOT_FINITE: "NaN"}
RANKING = ("TopK", "ArgMax", "ArgMin")
_SUMMING = (
    "ReduceSum",
    "ReduceMean",
    "MatMul",
    "Gemm",
    "Conv",
    "Einsum",
    "Sum",
    "CumSum",
    "AveragePool",
    "GlobalAverage",
)


def rounding_rule(expected: Array) -> Criteria:
    """What rounding alone may do to one node's output. Integers that go in exact come out exact."""
    bound = 0 if is_integer(expected.dtype) else tolerance_for(expected.dtype) or 0
    return Criteria(Tolerance(bound, source="rounding"))


def against(name: str, actual: Array, expected: Array, rule: Criteria | None = None) -> OutputResult:
    return compare(name, actual, Expected(expected), rule or rounding_rule(expected))


def is_summing(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_SUMMING)


def is_cancellation(node: onnx.NodeProto, inputs: Sequence[Array], result: OutputResult, expected: Array) -> bool:
    """A sum that comes out near zero is off by the rounding of its terms, however small it is itself."""
    if not is_summing(node) or result.relative_max_diff is None or expected.dtype.kind != "f":
        return False
    terms = math.prod(_magnitude(array) for array in inputs[:2] if array.dtype.kind == "f")
    return result.relative_max_diff * _magnitude(expected) <= 32 * float(np.finfo(expected.dtype).eps) * terms


def is_tie(node: onnx.NodeProto, data: Array, got: Array, expected: Array) -> bool:
    """Whether two sets of indices pick values that are equal, but for rounding."""
    if node.op_type not in RANKING or got.shape != expected.shape or got.dtype != np.int64:
        return False
    axis = next((a.i for a in node.attribute if a.name == "axis"), -1 if node.op_type == "TopK" else 0)
    try:
        picks = [
            np.take_along_axis(data, i if i.ndim == data.ndim else np.expand_dims(i, axis), axis)
            for i in (got, expected)
        ]
    except IndexError:
        return False
    return against("", picks[0], picks[1]).passed


def size_of_error(results: Sequence[OutputResult]) -> str:
    if not results:
        return ""
    if wrong := [result.failure for result in results if result.failure and result.relative_max_diff is None]:
        return _WORDS.get(wrong[0].kind, "wrong")
    return f"{max(result.relative_max_diff or 0 for result in results):.2g}"


def _magnitude(array: Array) -> float:
    return 0 if is_text(array.dtype) else float(np.nan_to_num(np.abs(widened(array)), posinf=0).max(initial=0))
