"""Verifies a difference between two models, by giving one of our tensors the value of one of theirs."""

import math

import numpy as np

from harness.explain.failing_graph import FailingGraph
from harness.explain.two_models.distances import AGREEING, data_tensors, distance, near_pairs
from harness.explain.two_models.other_graph import OtherGraph
from harness.tensors.signature import Array, Tensors

Pair = tuple[str, str]  # one of our tensors, and one of theirs

# The shares of the outputs' error that are left. With several faults, mending one need not bring the outputs closer.
MENDED, NO_WORSE = 0.1, 1.1
_NODES_AHEAD = 16


def error_left(failing: FailingGraph, other: OtherGraph, pair: Pair) -> float:
    """Returns the share of the outputs' error that is left once we have their value.

    It is infinite if the two do not stand for each other. It is over 1 where later nodes make up for the difference,
    as when a factor has moved from one layer to the next.
    """
    if pair in other.outputs.items():
        return 0
    if not (later := _pair_that_agrees_again(failing, other, pair)):
        return math.inf
    left = _error_at_the_outputs(failing, other, pair)
    # Another reader of our tensor, such as a skip connection, may need it as it is.
    return left if left <= MENDED else min(left, _error_at_the_outputs(failing, other, later))


def decides_the_case(failing: FailingGraph, other: OtherGraph, pair: Pair) -> bool:
    """Says whether their value moves our outputs by more than the case allows."""
    return failing.would_fail_the_case(_substitute(failing, other, pair))


def _pair_that_agrees_again(failing: FailingGraph, other: OtherGraph, pair: Pair) -> Pair | None:
    """Finds a later tensor of theirs that we now compute too, and did not before."""
    (name, their_name), cutter, given = pair, failing.cutter, _substitute(failing, other, pair)
    after = cutter.descendants([name])
    stale, ahead = set(cutter.outputs_of(after)), after[:_NODES_AHEAD]
    if not (names := list(data_tensors(cutter, cutter.tensors_of(ahead), failing.values))):
        return None
    values = {each: array for each, array in failing.values.items() if each not in stale} | given
    purpose = f"what follows {name}, given {their_name} of {other.name}"
    now = data_tensors(cutter, names, failing.on_reference(purpose, cutter.part(ahead, values, names)).outputs)
    their_names = other.cutter.tensors_of(other.cutter.descendants([their_name])[:_NODES_AHEAD])
    theirs, before = (
        data_tensors(other.cutter, their_names, other.values),
        data_tensors(cutter, failing.values, failing.values),
    )
    for (ours, their), apart in near_pairs(now, theirs, AGREEING).items():
        if (ours, their) in other.outputs.items():
            is_new = distance(before[ours], theirs[their]) > 10 * apart
        else:
            # Two tensors that only hold the given values in another order would agree whatever those were.
            is_new = not (
                _is_rearranged(now[ours], given[name]) or near_pairs(before, {their: theirs[their]}, 10 * apart)
            )
        if is_new:
            return ours, their
    return None


def _error_at_the_outputs(failing: FailingGraph, other: OtherGraph, pair: Pair) -> float:
    cutter, given = failing.cutter, _substitute(failing, other, pair)
    after = sorted(set(cutter.descendants(given)) & set(cutter.ancestors(failing.criteria)))
    made = data_tensors(cutter, cutter.outputs_of(after), failing.values)
    if not (outputs := [ours for ours, theirs in other.outputs.items() if ours in made and theirs in other.values]):
        return 0 if pair in other.outputs.items() else 1
    purpose = f"the outputs, given {pair[1]} of {other.name}"
    ran = failing.on_reference(purpose, cutter.part(after, failing.values | given, outputs))

    def error(values: Tensors) -> float:
        return sum(distance(values[ours], other.values[other.outputs[ours]]) for ours in outputs)

    if ran.error or (left := error(ran.outputs)) == (before := error(failing.values)):
        return 1  # the shapes are wrong, or nothing has changed
    return left / before if before else math.inf


def _substitute(failing: FailingGraph, other: OtherGraph, pair: Pair) -> Tensors:
    name, their_name = pair
    with np.errstate(all="ignore"):
        return {name: other.values[their_name].astype(failing.values[name].dtype)}


def _is_rearranged(array: Array, given: Array) -> bool:
    ours, theirs = (np.sort(each.astype(np.float64), axis=None) for each in (array, given))
    return np.array_equal(ours, theirs, equal_nan=True)
