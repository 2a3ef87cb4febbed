"""Finds the smallest region in which two models' graphs differ.

A region starts at tensors that both models compute alike. It ends at a tensor of ours and one of theirs that play the
same part: if ours is given their value, the nodes after it agree with their model again.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace

from harness.explain.failing_graph import FailingGraph
from harness.explain.shrinking import LARGEST_GROUP
from harness.explain.two_models.distances import AGREEING, data_tensors, distance, near_pairs
from harness.explain.two_models.other_graph import OtherGraph
from harness.explain.two_models.substitution import MENDED, NO_WORSE, decides_the_case, error_left
from harness.models.graphs.cutting import Cutter
from harness.tensors.signature import Tensors

_MOST_TRIED = 40


@dataclass(frozen=True)
class Region:
    """The nodes of each model, by their positions, that lead from agreeing tensors to the two ends."""

    ours: list[int]
    theirs: list[int]
    our_end: str
    their_end: str

    @property
    def size(self) -> int:
        return len(self.ours) + len(self.theirs)


def smallest_region(failing: FailingGraph, other: OtherGraph, our_end: str, their_end: str) -> Region:
    """Narrows the difference between two tensors down to the fewest nodes before them that cause it."""
    ours = _up_to(failing.cutter, our_end, failing.values)
    theirs = _up_to(other.cutter, their_end, other.values)
    bound = min(distance(failing.values[our_end], other.values[their_end]) / 10, AGREEING)
    agreeing = near_pairs(ours, theirs, bound)
    our_known, their_known = ({pair[side] for pair in agreeing} for side in (0, 1))

    def region_to(our_end: str, their_end: str) -> Region:
        own = _nodes_to(failing.cutter, our_end, our_known, ours)
        return Region(own, _nodes_to(other.cutter, their_end, their_known, theirs), our_end, their_end)

    whole = region_to(our_end, their_end)
    if not whole.size:  # each model has the other's value, but elsewhere
        return Region([failing.cutter.producers[our_end]], [other.cutter.producers[their_end]], our_end, their_end)
    ends = itertools.product(_ends_in(failing.cutter, whole.ours, ours), _ends_in(other.cutter, whole.theirs, theirs))
    regions = [region_to(*pair) for pair in ends if pair not in agreeing and ours[pair[0]].ndim == theirs[pair[1]].ndim]
    smaller = [region for region in regions if 0 < region.size < whole.size]
    smaller.sort(key=lambda region: (ours[region.our_end].shape != theirs[region.their_end].shape, region.size))
    return _with_idle_nodes(failing, other, _best_of(failing, other, smaller[:_MOST_TRIED]) or whole)


def _best_of(failing: FailingGraph, other: OtherGraph, regions: list[Region]) -> Region | None:
    """Returns the first region that accounts for the error or, where there are several faults, for a part of it."""
    partial = None
    for region in regions:
        ends = region.our_end, region.their_end
        if (left := error_left(failing, other, ends)) <= NO_WORSE and decides_the_case(failing, other, ends):
            if left <= MENDED:
                return region
            partial = partial or region
    return partial


def _up_to(cutter: Cutter, end: str, values: Tensors) -> Tensors:
    """Returns a tensor with all that it is computed from."""
    return data_tensors(cutter, [*cutter.read_by(cutter.ancestors([end])), end], values)


def _nodes_to(cutter: Cutter, end: str, known: Collection[str], values: Tensors) -> list[int]:
    """Returns the nodes from the known tensors to `end`. One that gives `end` and changes nothing is still there."""
    before = cutter.reads[cutter.producers[end]] if end in cutter.producers else []
    is_idle = any(name in values and end in values and not distance(values[name], values[end]) for name in before)
    return cutter.ancestors([end], {*known, *cutter.constant} - ({end} if is_idle else set()))


def _with_idle_nodes(failing: FailingGraph, other: OtherGraph, region: Region) -> Region:
    """Where one side is empty, adds its node that only seems absent, such as an Add whose bias is now zero."""
    if not region.ours:
        operators = [other.cutter.nodes[position].op_type for position in region.theirs]
        return replace(region, ours=_idle_node_at(failing.cutter, failing.values, region.our_end, operators))
    if not region.theirs:
        operators = [failing.cutter.nodes[position].op_type for position in region.ours]
        return replace(region, theirs=_idle_node_at(other.cutter, other.values, region.their_end, operators))
    return region


def _idle_node_at(cutter: Cutter, values: Tensors, name: str, operators: list[str]) -> list[int]:
    """Finds a node of one of these operators that reads the tensor, and hands it on unchanged."""
    wanted = set(map(_plain_name, operators))
    for position, node in enumerate(cutter.nodes):
        result = data_tensors(cutter, node.output[:1], values).values() if name in cutter.reads[position] else []
        if _plain_name(node.op_type) in wanted and any(not distance(each, values[name]) for each in result):
            return [position]
    return []


def _plain_name(operator: str) -> str:
    """Returns `add` for both Add and aten.add.Tensor."""
    return operator.removeprefix("aten.").partition(".")[0].lower()


def _ends_in(cutter: Cutter, positions: list[int], values: Tensors) -> list[str]:
    """Returns the tensors at which a smaller region could end."""
    first = positions[:LARGEST_GROUP]
    return [name for name in dict.fromkeys([*cutter.read_by(first), *cutter.outputs_of(first)]) if name in values]
