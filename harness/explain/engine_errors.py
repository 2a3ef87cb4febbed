"""Explains an engine's error, a crash or a hang."""

import bisect
import re

import numpy as np
import onnx

from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Conclusion, Finding, Group, Kind
from harness.explain.probe_worker import Answer
from harness.explain.shrinking import shrink
from harness.explain.wrong_numbers import first_wrong_alone
from harness.models.graphs.cutting import Part
from harness.models.graphs.graph import Graph, opsets_of
from harness.results import FailureKind, Stage
from harness.tensors.signature import TensorInfo

_MOST_SUSPECTS = 4


def explain_error(failing: FailingGraph, stage: Stage) -> Conclusion:
    cutter = failing.cutter
    (failure,) = failing.on_target("the model as it is", failing.whole, last_stage=stage)
    if failure.failure is None:
        raise Undecided("it did not fail on another try; if it fails only at times, try --repeat")
    if failure.failure.blocks:
        raise Undecided(f"{failing.job.target.name} could not be used: {failure.error}")
    if _fails_on_anything(failing, failure, stage):
        raise Undecided(f"{failing.job.target.name} fails so on any model, so no node is at fault: {failure.error}")
    seen: dict[Group, Answer] = {}

    def fails(group: Group) -> bool:
        part = cutter.part(group, failing.values)
        if not part.outputs:
            return False
        (seen[group],) = failing.on_target(f"a cut of {len(group)} of the nodes", part, last_stage=stage)
        return seen[group].fails_like(failure)

    positions = tuple(range(len(cutter.nodes)))
    has_reference = failing.learn_values(positions)
    if not has_reference and (suspect := tuple(_named_in(failing, failure)[:1])):
        # The nodes before a suspect are enough to feed it, whatever the reference makes of the rest.
        feeders = cutter.ancestors(cutter.reads[suspect[0]])
        if (not feeders or failing.learn_values(feeders)) and fails(suspect):
            positions, has_reference = suspect, failing.learn_values(cutter.ancestors(cutter.nodes[suspect[0]].output))
    if not has_reference and len(positions) > 1:
        # The start of a graph needs no values to run, and the reference may manage all before the fault.
        positions = positions[: bisect.bisect_left(positions, True, 1, key=lambda end: fails(positions[:end]))]
        if len(positions) > 1:
            failing.learn_values(positions[:-1])
    named = _named_in(failing, failure)[:_MOST_SUSPECTS]
    group = shrink(positions, fails, named if has_reference else positions[-1:])
    error = seen.get(group, failure).error

    if len(group) > 1 and has_reference:
        # A node that gives a wrong shape makes the next one fail.
        (alone,) = failing.on_target(
            f"{len(group) - 1} nodes, each alone", cutter.side_by_side(group[:-1], failing.values)
        )
        if wrong := first_wrong_alone(failing, group, alone.outputs, lambda name: _changes_form(failing, alone, name)):
            wrong.finding.notes.append(f"that makes {failing.title(group[-1])} fail at {stage}: {error}")
            return wrong
    subject = (
        f"{failing.title(group[0])} fails by itself" if len(group) == 1 else f"these {len(group)} nodes fail together"
    )
    finding = Finding(Kind.ERROR, f"{subject} at {stage}: {error}")
    if not has_reference:
        if stage is Stage.RUN and failure.failure.kind is not FailureKind.TIMEOUT:
            raise Undecided(
                f"no reference runs the model either, so it or its inputs may be invalid: {failing.reference_error}"
            )
        finding.notes.append(f"no reference runs the model either, so it may be invalid: {failing.reference_error}")
    # An importer names every operator that it lacks at once.
    lacking = set(failure.failure.operators) - {cutter.nodes[position].op_type for position in group}
    nodes = [position for position, node in enumerate(cutter.nodes) if node.op_type in failure.failure.operators]
    confirmed = (
        {op for op in lacking if fails(tuple(p for p in nodes if cutter.nodes[p].op_type == op)[:1])}
        if has_reference
        else set()
    )
    confirmed |= {cutter.nodes[group[0]].op_type} if len(group) == 1 else set()
    return Conclusion(
        finding, group, tuple(p for p in nodes if cutter.nodes[p].op_type in confirmed and p not in group)
    )


def _named_in(failing: FailingGraph, failure: Answer) -> list[int]:
    """The nodes whose operator the engine's error mentions."""
    words = set(re.findall(r"\w+", f"{failure.error} {failure.failure and failure.failure.operator}"))
    # An ATen operator is spelled `aten.name.overload`.
    names = [node.op_type.removeprefix("aten.").partition(".")[0] for node in failing.cutter.nodes]
    return [position for position, name in enumerate(names) if name in words]


def _changes_form(failing: FailingGraph, alone: Answer, name: str) -> bool:
    return TensorInfo.of(alone.outputs[name]) != TensorInfo.of(failing.values[name])


def _fails_on_anything(failing: FailingGraph, failure: Answer, stage: Stage) -> bool:
    """A device or a compiler that is broken fails on every part, and so on whichever node is tried last."""
    if not failing.job.case.files.format.is_graph or (failure.failure and failure.failure.operators):
        return False
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[2] x) => (float[2] y) { y = Add (x, x) }'
    )
    # An older release refuses every node of a model with a later IR version or opset.
    own = failing.whole.graph.proto
    model.ir_version = max(own.ir_version, 4)
    model.opset_import[0].version = max(opsets_of(own).get("", 0), 7)
    part = Part(Graph(model), {"x": np.ones(2, np.float32)}, ["y"])
    return failing.on_target("a trivial model", part, last_stage=stage)[0].fails_like(failure)
