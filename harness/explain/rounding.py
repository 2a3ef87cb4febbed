"""Tells a wrong node from one that only rounds differently."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from harness.comparison.compare import Expected, compare
from harness.comparison.criteria import Criteria
from harness.comparison.differences import widened
from harness.comparison.tolerance import Tolerance
from harness.results import FailureKind, OutputResult
from harness.tensors.precision import tolerance_for
from harness.tensors.signature import Array, is_integer, is_text

_WORDS = {FailureKind.WRONG_SHAPE: "shape", FailureKind.WRONG_DTYPE: "dtype", FailureKind.NOT_FINITE: "NaN"}
_TFLITE_RESCALING = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "ADD", "SUB", "MUL", "MEAN"),
    *("AVERAGE_POOL_2D", "SOFTMAX", "LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "QUANTIZE", "RESIZE_BILINEAR"),
)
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
    "CONV",
    "DEPTHWISE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
)


def rounding_rule(expected: Array) -> Criteria:
    """What rounding alone may do to one node's output. Integers that go in exact come out exact."""
    bound = 0 if is_integer(expected.dtype) else tolerance_for(expected.dtype) or 0
    return Criteria(Tolerance(bound, source="rounding"))


def against(
    name: str, actual: Array, expected: Array, rule: Criteria | None = None, mask: Array | None = None
) -> OutputResult:
    return compare(name, actual, Expected(expected), rule or rounding_rule(expected), mask)


def is_summing(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_SUMMING)


def is_cancellation(node: onnx.NodeProto, inputs: Sequence[Array], result: OutputResult, expected: Array) -> bool:
    """A sum that comes out near zero is off by the rounding of its terms, however small it is itself."""
    if not is_summing(node) or result.relative_max_diff is None or expected.dtype.kind != "f":
        return False
    terms = math.prod(_magnitude(array) for array in inputs[:2] if array.dtype.kind == "f")
    return result.relative_max_diff * _magnitude(expected) <= 32 * float(np.finfo(expected.dtype).eps) * terms


def is_rounding_of(terms: Sequence[Array], got: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f" or got.shape != expected.shape:
        return False
    bound = 2 * float(np.finfo(expected.dtype).eps) * max(map(_magnitude, terms), default=0)
    return bool((np.abs(widened(got) - widened(expected)) <= bound).all())


def is_one_step_off(node: onnx.NodeProto, got: Array, expected: Array) -> bool:
    """Quantized kernels rescale their sums in fixed point, and no two round that alike."""
    is_quantized = node.op_type.startswith("QLinear") or node.op_type in _TFLITE_RESCALING
    if not is_quantized or expected.dtype.itemsize > 2 or not is_integer(expected.dtype) or got.shape != expected.shape:
        return False
    return got.dtype == expected.dtype and bool((np.abs(widened(got) - widened(expected)) <= 1).all())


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
