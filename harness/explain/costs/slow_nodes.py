"""Times pieces of a graph on two builds, to find those that have become slower."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import onnx

from harness.comparison.latency import MIN_REPORTED_RATIO, is_over
from harness.explain.costs.probes import Stopwatch
from harness.explain.finding import Group, OperatorTime
from harness.explain.shrinking import thinned
from harness.models.graphs.cutting import Part
from harness.reports.text import grouped
from harness.results import Latency

NOTABLE = 0.15  # the share of the lost time that makes an operator worth naming
_MOST_VERIFIED = 8
_KEPT = 0.4  # the least share of a group's lost time that a smaller one has to keep


def lost_seconds(latency: Latency | None, least_ratio: float = MIN_REPORTED_RATIO) -> float:
    """Returns how much longer the target takes than its baseline, or 0 unless it is that much slower."""
    if not (latency and is_over(latency, least_ratio)):
        return 0
    return (latency.baseline_median or 0) * ((latency.ratio or 1) - 1)


@dataclass
class AlikeNodes:
    """Nodes with the same operator, attributes and input types, of which the first was timed by itself."""

    positions: list[int]
    operator: str
    latency: Latency | None
    is_verified: bool = False


class NodeTimes:
    """The times of single nodes. `overhead` is what any call of the engine has lost, which is no node's doing."""

    def __init__(self, watch: Stopwatch, overhead: float, positions: Iterable[int]) -> None:
        """Times one of each kind among these nodes."""
        self._watch, self._failing, self._overhead = watch, watch.failing, overhead
        self._timed: list[AlikeNodes] = []
        for alike in grouped(positions, self._kind).values():
            latency = watch.quickly(f"timing {watch.failing.title(alike[0])}", self._part(alike[:1]))
            self._timed.append(AlikeNodes(alike, watch.failing.cutter.nodes[alike[0]].op_type, latency))

    def lost_by(self, alike: AlikeNodes) -> float:
        """Returns the time that these nodes have lost together."""
        return len(alike.positions) * self._lost(alike.latency)

    def slower(self, least: float) -> list[AlikeNodes]:
        """Returns the nodes that are slower, the worst first. Those that have lost `least` are timed again."""
        for attempt in range(2):
            notable = [alike for alike in self._timed if self.lost_by(alike) >= least]
            # Where several operators seem to be slower, one of them may only have been unlucky twice.
            if not attempt or len({alike.operator for alike in notable}) > 1:
                for alike in sorted(notable, key=self.lost_by, reverse=True)[:_MOST_VERIFIED]:
                    self.verify(alike)
        return sorted(filter(self.lost_by, self._timed), key=self.lost_by, reverse=True)

    def verify(self, alike: AlikeNodes) -> None:
        """Times the nodes thoroughly. Of several such timings, the one with the least loss counts."""
        first = alike.positions[0]
        latency = self._watch.thoroughly(f"timing {self._failing.title(first)} again", self._part([first]))
        alike.latency = min(alike.latency, latency, key=lost_seconds) if alike.is_verified else latency
        alike.is_verified = True

    def by_operator(self) -> list[OperatorTime]:
        """Adds up the times of each operator's nodes."""
        rows = []
        for operator, own in grouped(self._timed, lambda alike: alike.operator).items():
            timed = [(len(alike.positions), alike.latency) for alike in own if alike.latency]
            before = sum(count * (latency.baseline_median or 0) for count, latency in timed)
            now = sum(count * (latency.baseline_median or 0) * (latency.ratio or 1) for count, latency in timed)
            rows += [OperatorTime(operator, before, now)] if timed else []
        return rows

    def smallest_slow_group(self, positions: Sequence[int], whole: Latency) -> tuple[Group, Latency] | None:
        """Finds a few nodes that are slower together, as after a lost fusion. `whole` is the timing of all."""
        # One quick timing that is off can lead the search astray, so a second search takes more care.
        for timed in (self._watch.quickly, self._watch.thoroughly):
            group = self._shrunk(tuple(positions), whole, timed)
            latency = self._watch.thoroughly("timing those nodes again", self._part(group))
            # Nodes that have lost far less than the average one say nothing about the whole.
            if latency and self._lost(latency) >= lost_seconds(whole, 1) * len(group) / len(positions) / 2:
                return group, latency
        return None

    def _shrunk(self, group: Group, latency: Latency, timed: Callable[[str, Part], Latency | None]) -> Group:
        @functools.cache
        def timing(nodes: Group) -> Latency | None:
            return timed(f"timing a cut of {len(nodes)} of the nodes", self._part(nodes))

        def keeps_the_loss(nodes: Group) -> bool:
            # Seconds change with the machine's load between two timings, and a ratio does not.
            own = timing(nodes)
            is_as_slow = own and (own.ratio or 1) >= (latency.ratio or 1)
            return self._lost(own) > (_KEPT / 3 if is_as_slow else _KEPT) * lost_seconds(latency, 1)

        while len(group) > 1:
            # The middle half holds what a cut between the two others would tear apart.
            size = (len(group) + 1) // 2
            starts = 0, (len(group) - size) // 2, len(group) - size
            half = max((group[start : start + size] for start in starts), key=lambda nodes: self._lost(timing(nodes)))
            if not keeps_the_loss(half):
                break
            group, latency = half, timing(half) or latency
        return thinned(group, keeps_the_loss)

    def _lost(self, latency: Latency | None) -> float:
        lost = lost_seconds(latency) - self._overhead
        return lost if latency and lost > (MIN_REPORTED_RATIO - 1) * (latency.baseline_median or 0) else 0

    def _part(self, positions: Sequence[int]) -> Part:
        return self._failing.cutter.part(positions, self._failing.values)

    def _kind(self, position: int) -> tuple[object, ...]:
        """Returns what decides a node's time. A constant of int64 may hold axes, pads or a shape."""
        if not self._failing.is_onnx:  # its graph does not show a node's options
            return (position,)
        part, node = self._part([position]), self._failing.cutter.nodes[position]
        operands: dict[str, object] = {name: (array.dtype, array.shape) for name, array in part.inputs.items()}
        for tensor in part.graph.proto.graph.initializer:
            indices = (tensor.raw_data, *tensor.int64_data) if tensor.data_type == onnx.TensorProto.INT64 else ()
            operands[tensor.name] = tensor.data_type, tuple(tensor.dims), indices
        attributes = tuple(attribute.SerializeToString(deterministic=True) for attribute in node.attribute)
        return node.domain, node.op_type, attributes, tuple(map(operands.get, node.input))
