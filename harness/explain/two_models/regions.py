"""Finds the smallest region in which two models' graphs differ.

A region starts at tensors that both models compute alike. It ends at a tensor of ours and one of theirs that play the
same part: if ours is given their value, the nodes after it agree with their model again.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from harness.explain.failing_graph import FailingGraph
from harness.explain.two_models.distances import data_tensors, distance, near_pairs
from harness.explain.two_models.other_graph import OtherGraph
from harness.models.graphs.cutting import Cutter
from harness.tensors.signature import Array, Tensors

LARGEST_REGION = 24  # nodes on either side
_AGREEING = 0.01  # two tensors agree if they are this close, and ten times closer than those that differ
_NODES_AHEAD, _MOST_TRIED = 16, 40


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
        if agree_again_after(failing, other, *pair) and decides_the_case(failing, other, *pair):
            return region
    return whole


def agree_again_after(failing: FailingGraph, other: OtherGraph, name: str, their_name: str) -> bool:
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


def _ends_in(cutter: Cutter, positions: list[int], values: Tensors) -> list[str]:
    """Returns the tensors at which a smaller region could end."""
    first = positions[:LARGEST_REGION]
    return [name for name in dict.fromkeys([*cutter.read_by(first), *cutter.outputs_of(first)]) if name in values]


def _is_rearranged(array: Array, given: Array) -> bool:
    ours, theirs = (np.sort(each.astype(np.float64), axis=None) for each in (array, given))
    return np.array_equal(ours, theirs, equal_nan=True)
