"""The error along the graph: a few rows for a terminal, and a curve for a plot."""

from collections.abc import Sequence

from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Group, Row
from harness.explain.rounding import against, size_of_error
from harness.results import ErrorPoint, OutputResult
from harness.tensors.signature import Tensors

_SPREAD_ROWS, _MOST_MARKED, _CURVE_POINTS = 5, 8, 120


class ErrorTable:
    """Each node's error as the model runs, and when it is given the reference's inputs."""

    def __init__(self, failing: FailingGraph, positions: Sequence[int], in_model: Tensors, alone: Tensors) -> None:
        self._failing, self._columns = failing, (in_model, alone)
        self._positions = [p for p in positions if failing.cutter.nodes[p].op_type != "Constant"]

    def rows(self, marked: Group) -> list[Row]:
        rows = []
        for position in self._chosen(marked, _SPREAD_ROWS):
            node = self._failing.describe(position)
            rows.append(Row(position, node.node, node.op_type, *map(size_of_error, self._errors(position))))
        return rows

    def curve(self, marked: Group) -> list[ErrorPoint]:
        points = []
        for position in self._chosen(marked, _CURVE_POINTS):
            node = self._failing.describe(position)
            points.append(ErrorPoint(node.node, node.op_type, *map(_as_a_number, self._errors(position))))
        return points

    def _chosen(self, marked: Group, count: int) -> list[int]:
        """Nodes spread over the graph, and those around the marked ones."""
        positions = self._positions
        near = [n + offset for n, p in enumerate(positions) if p in marked[:_MOST_MARKED] for offset in (-1, 0, 1)]
        spread = [step * (len(positions) - 1) // (count - 1) for step in range(count)]
        return [positions[n] for n in sorted({*near, *spread}) if 0 <= n < len(positions)]

    def _errors(self, position: int) -> list[list[OutputResult]]:
        names, values = self._failing.cutter.nodes[position].output, self._failing.values
        return [
            [against(name, column[name], values[name]) for name in names if name in column] for column in self._columns
        ]


def _as_a_number(results: list[OutputResult]) -> float | None:
    diffs = [
        result.relative_max_diff if result.relative_max_diff is not None else float(not result.passed)
        for result in results
    ]
    return float(f"{min(max(diffs), 1):.2g}") if diffs else None
