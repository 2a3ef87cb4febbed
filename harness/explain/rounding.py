"""Tells a wrong node from one that only rounds differently."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from harness.comparison.compare import Expected, compare
from harness.comparison.differences import widened
from harness.comparison.tolerance import Criteria, Tolerance
from harness.results import OutputResult
from harness.tensors.containers import tensors_in
from harness.tensors.precision import tolerance_for
from harness.tensors.signature import Array, Tensors, is_integer, is_text

_TFLITE_RESCALING = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "ADD", "SUB", "MUL", "MEAN"),
    *("AVERAGE_POOL_2D", "SOFTMAX", "LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "QUANTIZE", "RESIZE_BILINEAR"),
)
_RANKING = ("TopK", "ArgMax", "ArgMin")
_ONNX_SUMS = ("ReduceSum", "ReduceMean", "MatMul", "Gemm", "Conv", "Einsum", "Sum", "CumSum")
_ONNX_AVERAGES = ("AveragePool", "GlobalAverage")
_TFLITE_SUMS = ("CONV", "DEPTHWISE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


def rounding_tolerance(expected: Array) -> Tolerance:
    """Returns what rounding alone may do to one node's output. Integers that go in exact come out exact."""
    dtype = next(iter(tensors_in(expected)), expected).dtype
    bound = 0 if is_integer(dtype) else tolerance_for(dtype) or 0
    return Tolerance(bound, source="rounding")


def compare_arrays(
    name: str, actual: Array, expected: Array, criteria: Criteria | None = None, mask: Array | None = None
) -> OutputResult:
    """Compares two arrays by these criteria or, without any, allows only for rounding."""
    return compare(name, actual, Expected(expected), criteria or Criteria(rounding_tolerance(expected)), mask)


def beyond_rounding(actual: Tensors, expected: Tensors) -> Tensors:
    """Returns the actual tensors that are off by more than rounding, of those that both sides have."""
    shared = [name for name in actual if name in expected]
    return {name: actual[name] for name in shared if not compare_arrays(name, actual[name], expected[name]).passed}


def is_summing(node: onnx.NodeProto) -> bool:
    """Says whether the node adds up many terms."""
    return node.op_type.startswith(_ONNX_SUMS + _ONNX_AVERAGES + _TFLITE_SUMS)


def is_cancellation(node: onnx.NodeProto, inputs: Sequence[Array], result: OutputResult, expected: Array) -> bool:
    """Says whether a sum's error is only the rounding of its terms, which looks large where they cancel."""
    if not is_summing(node) or result.relative_max_diff is None or expected.dtype.kind != "f":
        return False
    terms = math.prod(_magnitude(array) for array in inputs[:2] if array.dtype.kind == "f")
    return result.relative_max_diff * _magnitude(expected) <= 32 * float(np.finfo(expected.dtype).eps) * terms


def is_rounding_of(terms: Sequence[Array], got: Array, expected: Array) -> bool:
    """Says whether two results differ by no more than the rounding of the terms that were added."""
    if expected.dtype.kind != "f" or got.shape != expected.shape:
        return False
    bound = 2 * float(np.finfo(expected.dtype).eps) * max(map(_magnitude, terms), default=0)
    return bool((np.abs(widened(got) - widened(expected)) <= bound).all())


def is_one_step_off(node: onnx.NodeProto, got: Array, expected: Array) -> bool:
    """Says whether a quantized output is within one step. No two kernels round their fixed-point rescaling alike."""
    is_quantized = node.op_type.startswith("QLinear") or node.op_type in _TFLITE_RESCALING
    if not is_quantized or expected.dtype.itemsize > 2 or not is_integer(expected.dtype) or got.shape != expected.shape:
        return False
    return got.dtype == expected.dtype and bool((np.abs(widened(got) - widened(expected)) <= 1).all())


def is_tie(node: onnx.NodeProto, data: Array, got: Array, expected: Array) -> bool:
    """Says whether two sets of indices pick values that are equal, but for rounding."""
    if node.op_type not in _RANKING or got.shape != expected.shape or got.dtype != np.int64:
        return False
    axis = next((a.i for a in node.attribute if a.name == "axis"), -1 if node.op_type == "TopK" else 0)
    try:
        picks = [
            np.take_along_axis(data, i if i.ndim == data.ndim else np.expand_dims(i, axis), axis)
            for i in (got, expected)
        ]
    except IndexError:
        return False
    return compare_arrays("", picks[0], picks[1]).passed


def _magnitude(array: Array) -> float:
    return 0 if is_text(array.dtype) else float(np.nan_to_num(np.abs(widened(array)), posinf=0).max(initial=0))
