"""Explains an engine's error, a crash or a hang."""

import bisect
import re

from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Finding, Kind
from harness.explain.probe_worker import Answer
from harness.explain.shrinking import Group, shrink
from harness.explain.wrong_numbers import first_wrong_alone
from harness.results import Stage

_MOST_SUSPECTS = 4


def explain_error(failing: FailingGraph, stage: Stage) -> tuple[Finding, Group]:
    cutter = failing.cutter
    (failure,) = failing.on_target("the model as it is", failing.whole, last_stage=stage)
    if failure.error is None:
        raise Undecided("it did not fail on another try; if it fails only at times, try --repeat")
    seen: dict[Group, Answer] = {}

    def fails(group: Group) -> bool:
        part = cutter.part(group, failing.values)
        if not part.outputs:
            return False
        (seen[group],) = failing.on_target(f"a cut of {len(group)} of the nodes", part, last_stage=stage)
        return seen[group].fails_like(failure)

    positions = tuple(range(len(cutter.nodes)))
    has_reference = failing.learn_values(positions)
    if not has_reference:
        # The start of a graph needs no values to run, and the reference may manage all before the fault.
        positions = positions[: bisect.bisect_left(positions, True, 1, key=lambda end: fails(positions[:end]))]
        if len(positions) > 1:
            failing.learn_values(positions[:-1])
    words = set(re.findall(r"\w+", failure.error))
    named = [position for position in positions if cutter.nodes[position].op_type in words][:_MOST_SUSPECTS]
    group = shrink(positions, fails, named if has_reference else positions[-1:])
    error = seen.get(group, failure).error

    if len(group) > 1 and has_reference:
        # A node that gives a wrong shape makes the next one fail.
        (alone,) = failing.on_target(
            f"{len(group) - 1} nodes, each alone", cutter.side_by_side(group[:-1], failing.values)
        )
        if wrong := first_wrong_alone(failing, group, alone.outputs):
            wrong[0].notes.append(f"that makes {failing.title(group[-1])} fail at {stage}: {error}")
            return wrong
    subject = (
        f"{failing.title(group[0])} fails by itself" if len(group) == 1 else f"these {len(group)} nodes fail together"
    )
    finding = Finding(Kind.ERROR, f"{subject} at {stage}: {error}")
    if not has_reference:
        finding.notes.append(
            f"no reference runs the model either, so it or its inputs may be invalid: {failing.reference_error}"
        )
    return finding, group
