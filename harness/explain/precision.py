"""Finds the first tensor that a narrow dtype cannot hold, with a float32 run of the same graph as the yardstick."""

from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import numpy_helper

from harness.comparison.differences import widened
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind, PrecisionLoss
from harness.explain.rounding import beyond_rounding, compare_arrays
from harness.models.graphs.cutting import Cutter
from harness.models.graphs.widening import as_float32, in_float32, is_short_float
from harness.tensors.signature import Array, Tensors

# A tensor has lost its information once its error is this share of its largest value.
LOST = 0.2
_MOST_VERIFIED = 12


def lost_precision(
    failing: FailingGraph, positions: Sequence[int], narrow: Tensors, reference_passes: bool
) -> Finding | None:
    """Finds the first of the target's tensors, `narrow`, whose lost precision fails the case."""
    if not failing.is_onnx or not narrow:
        return None
    # If a reference passes with the same quantizers, they are not the cause.
    if reference_passes and not any(map(is_short_float, narrow.values())):
        return None
    if not (graph := in_float32(failing.whole.graph)):
        return None
    cutter, inputs = Cutter(graph), {name: as_float32(array) for name, array in failing.whole.inputs.items()}
    ran = failing.on_reference("the graph in float32", cutter.part(positions, inputs, cutter.tensors_of(positions)))
    if ran.error:
        return None
    wide = inputs | ran.outputs
    with np.errstate(over="ignore"):
        outputs = {name: wide[name].astype(narrow[name].dtype) for name in failing.criteria}
    is_whole_run_needed = failing.job.reference or failing.job.case.stream
    if not (is_whole_run_needed or failing.is_as_expected(outputs)):
        return None
    if failing.meets_criteria({name: as_float32(narrow[name]) for name in failing.criteria}, wide):
        return None  # with its tensors exposed the target is right, so these are not the values that it fails with
    computed = [(position, name) for position in positions for name in failing.cutter.nodes[position].output]
    lost = [(position, name) for position, name in computed if name in narrow and _is_lost(narrow[name], wide[name])]
    for position, name in lost[:_MOST_VERIFIED]:
        if failing.would_fail_the_case({name: as_float32(narrow[name])}, cutter, wide):
            return _describe_loss(failing, position, name, narrow, wide)
    return None


def _is_lost(narrow: Array, wide: Array) -> bool:
    if narrow.shape != wide.shape or as_float32(narrow).dtype != wide.dtype or wide.dtype.kind != "f":
        return False
    result = compare_arrays("", as_float32(narrow), wide)
    if result.passed:
        return False
    is_flushed = is_short_float(narrow) and np.count_nonzero((as_float32(narrow) == 0) & (wide != 0)) > LOST * wide.size
    return result.relative_max_diff is None or result.relative_max_diff > LOST or bool(is_flushed)


def _describe_loss(failing: FailingGraph, position: int, name: str, narrow: Tensors, wide: Tensors) -> Finding | None:
    """Says how a tensor is lost. Returns None if the dtype is not the cause: the node is then simply wrong."""
    cutter, got, values = failing.cutter, narrow[name], widened(wide[name])
    finite = values[np.isfinite(values)]
    span = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
    node = cutter.nodes[position]
    if not finite.size:
        return None
    if node.op_type == "DequantizeLinear" and node.input[0] in cutter.producers:
        position = cutter.producers[node.input[0]]
        tensor, dtype = cutter.nodes[position].input[0], narrow[node.input[0]].dtype
        least, most = _quantized_range(failing, position, narrow)
        what = "is clipped" if span[0] < least or span[1] > most else "loses its information"
    elif is_short_float(got):
        limits = ml_dtypes.finfo(got.dtype)
        tensor, dtype = name, got.dtype
        least, most = float(limits.min), float(limits.max)
        if max(map(abs, span)) > most:
            what = "overflows"
        elif np.median(np.abs(finite)) < float(limits.smallest_normal):
            what = f"underflows (the least step is {float(limits.smallest_subnormal):.2g})"
        elif _is_right_for_its_inputs(failing, position, narrow):
            what = "loses its information" if np.isfinite(as_float32(got)).all() else "becomes NaN or infinite"
        else:
            return None
    else:
        return None
    ranges = (
        f"in float32 it ranges from {span[0]:.4g} to {span[1]:.4g}, and {dtype.name} holds {least:.5g} to {most:.5g}"
    )
    finding = failing.blame(
        Kind.PRECISION, f"tensor {tensor!r} {what} at {failing.title(position)}: {ranges}", [position]
    )
    return replace(finding, loss=PrecisionLoss(tensor, dtype.name, span, (least, most), name))


def _is_right_for_its_inputs(failing: FailingGraph, position: int, narrow: Tensors) -> bool:
    ran = failing.run_node_on_reference(position, narrow)
    return not ran.error and not beyond_rounding(narrow, ran.outputs)


def _quantized_range(failing: FailingGraph, position: int, narrow: Tensors) -> tuple[float, float]:
    node, graph = failing.cutter.nodes[position], failing.whole.graph.whole().graph
    known = failing.values | {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in node.input[1:]}
    scale, zero = (widened(known[name]) if name else np.zeros(1) for name in [*node.input, ""][1:3])
    dtype = narrow[node.output[0]].dtype
    limits = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
    return float(((float(limits.min) - zero) * scale).min()), float(((float(limits.max) - zero) * scale).max())
