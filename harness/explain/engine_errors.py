"""Explains an engine's error, a crash or a hang."""

import bisect
import re

from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Group, Kind, NotSeenAgain, Undecided
from harness.explain.idle_models import trivial_model
from harness.explain.probes import ProbeResult
from harness.explain.shrinking import shrink
from harness.explain.wrong_numbers import first_wrong_alone
from harness.results import Failure, FailureKind, Stage
from harness.tensors.signature import TensorInfo

_MOST_SUSPECTS = 4


def explain_error(failing: FailingGraph, stage: Stage) -> Finding:
    """Finds the smallest group of nodes that fails at this stage as the whole model does."""
    cutter, values = failing.cutter, failing.values
    whole = failing.on_target("the model as it is", failing.whole, stage)
    if (failure := whole.failure) is None:
        raise NotSeenAgain
    if failure.blocks:
        raise Undecided(f"{failing.target.name} could not be used: {failure.text}")
    # A device or a compiler that is broken fails on every part, and so on whichever node is tried last.
    if (
        failing.is_onnx
        and not failure.operators
        and failing.on_target("a trivial model", trivial_model(failing), stage).fails_like(whole)
    ):
        raise Undecided(f"{failing.target.name} fails so on any model, so no node is at fault: {failure.text}")
    seen: dict[Group, ProbeResult] = {}

    def fails(group: Group) -> bool:
        part = cutter.part(group, values)
        if not part.outputs:
            return False
        seen[group] = failing.on_target(f"a cut of {len(group)} of the nodes", part, stage)
        return seen[group].fails_like(whole)

    positions = tuple(range(len(cutter.nodes)))
    suspects = _named_in(failing, failure)[:_MOST_SUSPECTS]
    has_reference = failing.learn_values(positions)
    if not has_reference and suspects:
        # The nodes before a suspect are enough to feed it, whatever the reference makes of the rest.
        feeders = cutter.ancestors(cutter.reads[suspects[0]])
        if (not feeders or failing.learn_values(feeders)) and fails((suspects[0],)):
            positions = (suspects[0],)
            has_reference = failing.learn_values(cutter.ancestors(cutter.nodes[suspects[0]].output))
    if not has_reference and len(positions) > 1:
        # The start of a graph needs no values to run, and the reference may manage all before the fault.
        positions = positions[: bisect.bisect_left(positions, True, 1, key=lambda end: fails(positions[:end]))]
        if len(positions) > 1:
            failing.learn_values(positions[:-1])
    group = shrink(positions, fails, suspects if has_reference else positions[-1:])
    error = seen.get(group, whole).error

    if len(group) > 1 and has_reference and (wrong := _wrong_shape_or_dtype(failing, group)):
        return wrong.with_notes(f"that makes {failing.title(group[-1])} fail at {stage}: {error}")
    if not has_reference and stage is Stage.RUN and failure.kind is not FailureKind.TIMEOUT:
        raise Undecided(
            f"no reference runs the model either, so it or its inputs may be invalid: {failing.reference_error}"
        )

    # An importer names every operator that it lacks at once.
    lacking = [position for position, node in enumerate(cutter.nodes) if node.op_type in failure.operators]
    in_group = {cutter.nodes[position].op_type for position in group}
    confirmed = set(in_group) if len(group) == 1 else set()
    if has_reference:
        for operator in set(failure.operators) - in_group:
            if fails(tuple(p for p in lacking if cutter.nodes[p].op_type == operator)[:1]):
                confirmed.add(operator)
    also_wrong = [position for position in lacking if cutter.nodes[position].op_type in confirmed]

    what = (
        f"{failing.title(group[0])} fails by itself" if len(group) == 1 else f"these {len(group)} nodes fail together"
    )
    finding = failing.blame(Kind.ERROR, f"{what} at {stage}: {error}", group, also_wrong)
    if has_reference:
        return finding
    return finding.with_notes(f"no reference runs the model either, so it may be invalid: {failing.reference_error}")


def _named_in(failing: FailingGraph, failure: Failure) -> list[int]:
    """Returns the nodes whose operator the engine's error mentions."""
    words = set(re.findall(r"\w+", f"{failure.text} {failure.operator}"))
    # An ATen operator is spelled `aten.name.overload`.
    names = [node.op_type.removeprefix("aten.").partition(".")[0] for node in failing.cutter.nodes]
    return [position for position, name in enumerate(names) if name in words]


def _wrong_shape_or_dtype(failing: FailingGraph, group: Group) -> Finding | None:
    """Finds a node whose wrong shape or dtype makes the group's last node fail."""
    values = failing.values
    part = failing.cutter.side_by_side(group[:-1], values)
    alone = failing.on_target(f"{len(group) - 1} nodes, each alone", part).outputs
    return first_wrong_alone(failing, group, alone, lambda n: TensorInfo.of(alone[n]) != TensorInfo.of(values[n]))
