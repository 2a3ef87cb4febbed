"""The error along the graph: a few rows for a terminal, and a curve for a plot."""

from collections.abc import Sequence
from dataclasses import replace

from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding
from harness.explain.rounding import compare_arrays
from harness.explain.text import evenly_spaced
from harness.results import ErrorPoint, FailureKind, OutputResult
from harness.tensors.signature import Tensors

_SPREAD_ROWS, _MOST_MARKED, _CURVE_POINTS = 5, 8, 120
_WORDS = {FailureKind.WRONG_SHAPE: "shape", FailureKind.WRONG_DTYPE: "dtype", FailureKind.NOT_FINITE: "NaN"}


def with_error_table(
    failing: FailingGraph, finding: Finding, positions: Sequence[int], in_model: Tensors, alone: Tensors
) -> Finding:
    """Adds each node's error as the model runs, and when it is given the reference's inputs."""
    nodes = failing.cutter.nodes
    positions = [position for position in positions if nodes[position].op_type != "Constant"]
    marked = [*finding.group, *finding.also_wrong][:_MOST_MARKED]
    near_marked = [n + offset for n, position in enumerate(positions) if position in marked for offset in (-1, 0, 1)]

    def chosen(count: int) -> list[int]:
        indices = sorted({*near_marked, *evenly_spaced(count, len(positions))})
        return [positions[n] for n in indices if 0 <= n < len(positions)]

    def errors(position: int, column: Tensors) -> list[OutputResult]:
        return [
            compare_arrays(name, column[name], failing.values[name])
            for name in nodes[position].output
            if name in column
        ]

    in_table, on_curve = chosen(_SPREAD_ROWS), chosen(_CURVE_POINTS)
    table, curve = [], []
    for position in sorted({*in_table, *on_curve}):
        node, as_run, by_itself = failing.describe(position), errors(position, in_model), errors(position, alone)
        if position in in_table:
            cells = {"in_model": _as_text(as_run), "alone": _as_text(by_itself)}
            table.append({"position": position, "node": node.node, "op_type": node.op_type, **cells})
        if position in on_curve:
            curve.append(ErrorPoint(node.node, node.op_type, _as_number(as_run), _as_number(by_itself)))
    return replace(finding, table=table, curve=curve)


def _as_text(results: list[OutputResult]) -> str:
    if not results:
        return ""
    if wrong := [result.failure for result in results if result.failure and result.relative_max_diff is None]:
        return _WORDS.get(wrong[0].kind, "wrong")
    return f"{max(result.relative_max_diff or 0 for result in results):.2g}"


def _as_number(results: list[OutputResult]) -> float | None:
    diffs = [
        result.relative_max_diff if result.relative_max_diff is not None else float(not result.passed)
        for result in results
    ]
    return float(f"{min(max(diffs), 1):.2g}") if diffs else None
