"""Finds the nodes at fault, and follows the fault into functions, sequences and subgraphs."""

from dataclasses import replace

from harness.errors import listing
from harness.explain.bodies import failing_body, has_a_body
from harness.explain.engine_errors import explain_error
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind, NotSeenAgain, Undecided
from harness.explain.sequences import with_sequences_examined
from harness.explain.wrong_numbers import explain_numbers
from harness.results import Stage


def find_the_nodes(failing: FailingGraph, stage: Stage) -> tuple[FailingGraph, Finding]:
    """Returns the finding with the graph that its nodes are in: the case's own, or one of its subgraphs."""
    try:
        finding = _search(failing, stage)
    except NotSeenAgain:
        if not (with_calls := failing.with_its_functions()):
            raise
        note = "with the model's local functions inlined the fault is gone, so it lies in how the engine calls them"
        return with_calls, _search(with_calls, stage).with_notes(note)
    if len(finding.group) != 1 or finding.kind not in (Kind.WRONG_NODE, Kind.ERROR):
        return failing, finding
    (position,) = finding.group
    if not has_a_body(failing, position):
        return failing, finding
    body = failing_body(failing, position, stage)
    if isinstance(body, str):
        return failing, finding.with_notes(body)
    try:
        inner, found = find_the_nodes(body.failing, stage)
    except Undecided as error:
        inner, found = failing, Finding(Kind.UNDECIDED, str(error))
    if not found.group:
        return failing, finding.with_notes(f"in {body.place}: {found.summary}")
    if outside := [node.title for node in finding.also_wrong.values()]:
        found = found.with_notes(f"outside it, these are wrong by themselves too: {listing(outside, 12)}")
    return inner, replace(found, inside=[*found.inside, body.place])


def _search(failing: FailingGraph, stage: Stage) -> Finding:
    finding = explain_numbers(failing) if stage is Stage.COMPARE else explain_error(failing, stage)
    return with_sequences_examined(failing, finding, stage)
