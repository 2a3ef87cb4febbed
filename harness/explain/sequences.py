"""Examines the sequences and optionals that a finding's nodes read.

Not every engine takes or gives those, so the search cuts a graph only at tensors. A node that it blames therefore
still comes with the nodes that make its sequences, and one of those may be the real culprit.
"""

from dataclasses import replace

from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind
from harness.explain.probes import ProbeResult
from harness.explain.rounding import compare_arrays
from harness.results import Stage


def makers_for(failing: FailingGraph, finding: Finding) -> list[int]:
    """Returns the nodes that come along with the finding's, because they make its sequences."""
    cutter = failing.cutter
    feeders = cutter.ancestors(cutter.read_by(finding.group), failing.values)
    return [position for position in feeders if position not in finding.group and cutter.makes_a_container(position)]


def with_sequences_examined(failing: FailingGraph, finding: Finding, stage: Stage) -> Finding:
    """Moves the blame to the first node that makes a wrong sequence, if there is one."""
    cutter, group, makers = failing.cutter, list(finding.group), makers_for(failing, finding)
    if not makers or finding.kind not in (Kind.WRONG_NODE, Kind.WRONG_TOGETHER, Kind.ERROR):
        return finding
    last_stage = Stage.RUN if stage is Stage.COMPARE else stage
    with_makers = failing.on_target("those nodes again", cutter.part(group, failing.values), last_stage)

    def shows_the_fault(ran: ProbeResult) -> bool:
        if stage is Stage.COMPARE:
            return not ran.error and failing.is_wrong(ran.outputs)
        return ran.fails_like(with_makers)

    makers_are_right = True
    for position in makers:
        part = cutter.part([position], failing.values, cutter.outputs_of([position]))
        if not failing.learn_outputs_of(part):
            makers_are_right = False
            continue
        ran = failing.on_target(f"what {failing.title(position)} gives", part, last_stage)
        if shows_the_fault(ran):
            return _blame_the_maker(failing, position, ran, stage)
        makers_are_right &= not ran.error
        failing.forget(part.outputs)

    sequences = cutter.outputs_of(makers)
    if failing.learn_outputs_of(cutter.part(makers, failing.values, sequences)):
        alone = failing.on_target("those nodes, given the sequences", cutter.part(group, failing.values), last_stage)
        if shows_the_fault(alone):
            return finding
        failing.forget(sequences)
        if makers_are_right and alone.error:  # the engine takes no sequence as an input
            return finding
    together = sorted([*makers, *group])
    how = "are wrong together" if stage is Stage.COMPARE else f"fail together at {stage}: {with_makers.error}"
    kind = Kind.WRONG_TOGETHER if stage is Stage.COMPARE else Kind.ERROR
    blamed = failing.blame(kind, f"these {len(together)} nodes, which pass a sequence on, {how}", together)
    return replace(blamed, table=finding.table, curve=finding.curve)


def _blame_the_maker(failing: FailingGraph, position: int, ran: ProbeResult, stage: Stage) -> Finding:
    title = failing.title(position)
    if ran.error:
        return failing.blame(Kind.ERROR, f"{title} fails by itself at {stage}: {ran.error}", [position])
    name, sequence = next(iter(ran.outputs.items()))
    fault = compare_arrays(name, sequence, failing.values[name]).message
    summary = f"{title} is wrong when given {failing.reference.name}'s inputs: {fault}"
    return failing.blame(Kind.WRONG_NODE, summary, [position])
