"""Finds the smallest region in which two models' graphs differ.

A region starts at tensors that both models compute alike. It ends at a tensor of ours and one of theirs that play the
same part: if ours is given their value, the nodes after it agree with their model again.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from harness.explain.failing_graph import FailingGraph
from harness.explain.shrinking import LARGEST_GROUP
from harness.explain.two_models.distances import data_tensors, distance, near_pairs
from harness.explain.two_models.other_graph import OtherGraph
from harness.models.graphs.cutting import Cutter
from harness.tensors.signature import Array, Tensors

_AGREEING = 0.01  # two tensors agree if they are this close, and ten times closer than those that differ
_NODES_AHEAD, _MOST_TRIED = 16, 40
_CLEARLY_FURTHER = 1.1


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
    bound = min(distance(failing.values[our_end], other.values[their_end]) / 10, _AGREEING)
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
    for region in smaller[:_MOST_TRIED]:
        pair = region.our_end, region.their_end
        if is_a_fault(failing, other, *pair) and decides_the_case(failing, other, *pair):
            return _with_idle_nodes(failing, other, region)
    return _with_idle_nodes(failing, other, whole)


def is_a_fault(failing: FailingGraph, other: OtherGraph, name: str, their_name: str) -> bool:
    """Verifies two tensors that differ: they stand for each other, and nothing makes up for the difference."""
    if other.outputs.get(name) == their_name:
        return True
    pair = name, their_name
    return _agree_again_after(failing, other, *pair) and not _is_made_up_for(failing, other, *pair)


def _agree_again_after(failing: FailingGraph, other: OtherGraph, name: str, their_name: str) -> bool:
    """Says whether their value, put into our model, brings a later tensor of ours into line with one of theirs."""
    cutter, given = failing.cutter, _their_value(failing, other, name, their_name)
    after = cutter.descendants([name])
    stale, ahead = set(cutter.outputs_of(after)), after[:_NODES_AHEAD]
    if not (names := list(data_tensors(cutter, cutter.tensors_of(ahead), failing.values))):
        return False
    values = {each: array for each, array in failing.values.items() if each not in stale} | {name: given}
    purpose = f"what follows {name}, given {their_name} of {other.name}"
    now = data_tensors(cutter, names, failing.on_reference(purpose, cutter.part(ahead, values, names)).outputs)
    their_names = other.cutter.tensors_of(other.cutter.descendants([their_name])[:_NODES_AHEAD])
    theirs = data_tensors(other.cutter, their_names, other.values)
    for (ours, their), apart in near_pairs(now, theirs, _AGREEING).items():
        # Two tensors in the middle that only hold the given values in another order would agree whatever those were.
        is_evidence = other.outputs.get(ours) == their or not _is_rearranged(now[ours], given)
        if is_evidence and 10 * apart < distance(failing.values[ours], theirs[their]):
            return True
    return False


def decides_the_case(failing: FailingGraph, other: OtherGraph, name: str, their_name: str) -> bool:
    """Says whether their value, put into our model, moves its outputs by more than the case allows."""
    return failing.would_fail_the_case({name: _their_value(failing, other, name, their_name)})


def _is_made_up_for(failing: FailingGraph, other: OtherGraph, name: str, their_name: str) -> bool:
    """Says whether later nodes make up for a difference, as when a factor has moved from one layer to the next.

    Their value, put into our model, then takes its outputs further from theirs.
    """
    cutter, given = failing.cutter, _their_value(failing, other, name, their_name)
    after = sorted(set(cutter.descendants([name])) & set(cutter.ancestors(failing.criteria)))
    made = data_tensors(cutter, cutter.outputs_of(after), failing.values)
    if not (outputs := [ours for ours, theirs in other.outputs.items() if ours in made and theirs in other.values]):
        return False
    ran = failing.on_reference(
        f"the outputs, given {their_name} of {other.name}", cutter.part(after, failing.values | {name: given}, outputs)
    )

    def error(values: Tensors) -> float:
        return sum(distance(values[ours], other.values[other.outputs[ours]]) for ours in outputs)

    # With several faults, mending one need not bring the outputs closer.
    return not ran.error and error(ran.outputs) > _CLEARLY_FURTHER * error(failing.values)


def _their_value(failing: FailingGraph, other: OtherGraph, name: str, their_name: str) -> Array:
    with np.errstate(all="ignore"):
        return other.values[their_name].astype(failing.values[name].dtype)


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


def _is_rearranged(array: Array, given: Array) -> bool:
    ours, theirs = (np.sort(each.astype(np.float64), axis=None) for each in (array, given))
    return np.array_equal(ours, theirs, equal_nan=True)
