"""Finds the first tensor that a narrow dtype cannot hold, with a float32 run of the same graph as the yardstick."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from onnx import numpy_helper

from harness.comparison.differences import widened
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Conclusion, Finding, Kind, Loss
from harness.explain.rounding import against
from harness.models.graphs.cutting import Cutter
from harness.models.graphs.widening import in_float32, is_short_float
from harness.tensors.signature import Array, Tensors

# A tensor has lost its information once its error is this share of its largest value.
_LOST = 0.2
_MOST_VERIFIED = 12


def lost_precision(
    failing: FailingGraph, positions: Sequence[int], narrow: Tensors, has_reference: bool
) -> Conclusion | None:
    """`narrow` has the target's tensors. `has_reference` says that a reference passes the case."""
    if not failing.job.case.files.format.is_graph or not narrow:
        return None
    # If a reference passes with the same quantizers, they are not the cause.
    if has_reference and not any(map(is_short_float, narrow.values())):
        return None
    if not (graph := in_float32(failing.whole.graph)):
        return None
    cutter, inputs = Cutter(graph), {name: _wide(array) for name, array in failing.whole.inputs.items()}
    answer = failing.on(
        failing.reference, "the graph in float32", cutter.part(positions, inputs, cutter.tensors_of(positions))
    )
    if answer.error:
        return None
    wide = inputs | answer.outputs
    with np.errstate(over="ignore"):
        outputs = {name: wide[name].astype(narrow[name].dtype) for name in failing.rules}
    is_whole_run_needed = failing.job.reference or failing.job.case.stream
    if not (is_whole_run_needed or failing.is_as_expected(outputs)):
        return None
    if failing.meets_the_rules({name: _wide(narrow[name]) for name in failing.rules}, wide):
        return None  # with its tensors exposed the target is right, so these are not the values that it fails with
    lost = [
        (p, n)
        for p in positions
        for n in failing.cutter.nodes[p].output
        if n in narrow and _is_lost(narrow[n], wide[n])
    ]
    for position, name in lost[:_MOST_VERIFIED]:
        if failing.would_fail_the_case({name: _wide(narrow[name])}, cutter, wide):
            return _conclusion(failing, position, name, narrow, wide)
    return None


def _wide(array: Array) -> Array:
    return array.astype(np.float32) if is_short_float(array) else array


def _is_lost(narrow: Array, wide: Array) -> bool:
    if narrow.shape != wide.shape or _wide(narrow).dtype != wide.dtype or wide.dtype.kind != "f":
        return False
    result = against("", _wide(narrow), wide)
    is_flushed = int(np.count_nonzero((_wide(narrow) == 0) & (wide != 0))) > _LOST * wide.size
    return not result.passed and (
        result.relative_max_diff is None or result.relative_max_diff > _LOST or (is_flushed and is_short_float(narrow))
    )


def _conclusion(failing: FailingGraph, position: int, name: str, narrow: Tensors, wide: Tensors) -> Conclusion | None:
    """None if the dtype is not the cause: the node is then simply wrong."""
    cutter, got, values = failing.cutter, narrow[name], widened(wide[name])
    finite = values[np.isfinite(values)]
    span = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
    node = cutter.nodes[position]
    if not finite.size:
        return None
    if node.op_type == "DequantizeLinear" and node.input[0] in cutter.producers:
        position = cutter.producers[node.input[0]]
        loss = Loss(
            cutter.nodes[position].input[0],
            narrow[node.input[0]].dtype.name,
            span,
            _quantized_range(failing, position, narrow),
        )
        what = (
            "is clipped" if span[0] < loss.dtype_range[0] or span[1] > loss.dtype_range[1] else "loses its information"
        )
    elif is_short_float(got):
        limits = ml_dtypes.finfo(got.dtype)
        loss = Loss(name, got.dtype.name, span, (float(limits.min), float(limits.max)))
        if max(map(abs, span)) > loss.dtype_range[1]:
            what = "overflows"
        elif np.median(np.abs(finite)) < float(limits.smallest_normal):
            what = f"underflows (the least step is {float(limits.smallest_subnormal):.2g})"
        elif _is_right_for_its_inputs(failing, position, narrow):
            what = "loses its information" if np.isfinite(_wide(got)).all() else "becomes NaN or infinite"
        else:
            return None
    else:
        return None
    least, most = loss.dtype_range
    ranges = (
        f"in float32 it ranges from {span[0]:.4g} to {span[1]:.4g}, and {loss.dtype} holds {least:.5g} to {most:.5g}"
    )
    summary = f"tensor {loss.tensor!r} {what} at {failing.title(position)}: {ranges}"
    return Conclusion(Finding(Kind.PRECISION, summary, loss=loss), (position,))


def _is_right_for_its_inputs(failing: FailingGraph, position: int, narrow: Tensors) -> bool:
    part = failing.cutter.part([position], failing.values | narrow)
    answer = failing.on(failing.reference, "that node on the reference, with the target's inputs", part)
    return not answer.error and all(against(name, narrow[name], array).passed for name, array in answer.outputs.items())


def _quantized_range(failing: FailingGraph, position: int, narrow: Tensors) -> tuple[float, float]:
    node, graph = failing.cutter.nodes[position], failing.whole.graph.whole().graph
    known = failing.values | {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in node.input[1:]}
    scale, zero = (widened(known[name]) if name else np.zeros(1) for name in [*node.input, ""][1:3])
    dtype = narrow[node.output[0]].dtype
    limits = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
    return float(((float(limits.min) - zero) * scale).min()), float(((float(limits.max) - zero) * scale).max())
