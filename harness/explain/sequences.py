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


def with_sequences_examined(failing: FailingGraph, finding: Finding, stage: Stage) -> Finding:
    """Moves the blame to the first node that makes a wrong sequence, if there is one."""
    cutter, group = failing.cutter, list(finding.group)
    feeders = cutter.ancestors(cutter.read_by(group), failing.values)
    makers = [position for position in feeders if position not in group and cutter.makes_a_container(position)]
    if not makers or finding.kind not in (Kind.WRONG_NODE, Kind.WRONG_TOGETHER, Kind.ERROR):
        return finding
    last_stage = Stage.RUN if stage is Stage.COMPARE else stage
    with_makers = failing.on_target("those nodes again", cutter.part(group, failing.values), last_stage)

    def shows_the_fault(ran: ProbeResult) -> bool:
        return (
            not ran.error and failing.is_wrong(ran.outputs) if stage is Stage.COMPARE else ran.fails_like(with_makers)
        )

    are_right = True
    for position in makers:
        (name,) = cutter.nodes[position].output[:1]
        part, title = cutter.part([position], failing.values, [name]), failing.title(position)
        if not failing.learn_outputs_of(part):
            are_right = False
            continue
        ran = failing.on_target(f"what {title} gives", part, last_stage)
        if shows_the_fault(ran):
            if ran.error:
                return failing.blame(Kind.ERROR, f"{title} fails by itself at {stage}: {ran.error}", [position])
            fault = compare_arrays(name, ran.outputs[name], failing.values[name]).message
            return failing.blame(
                Kind.WRONG_NODE, f"{title} is wrong when given {failing.reference.name}'s inputs: {fault}", [position]
            )
        are_right &= not ran.error
        failing.forget([name])

    names = [cutter.nodes[position].output[0] for position in makers]
    if failing.learn_outputs_of(cutter.part(makers, failing.values, names)):
        alone = failing.on_target("those nodes, given the sequences", cutter.part(group, failing.values), last_stage)
        if shows_the_fault(alone):
            return finding
        failing.forget(names)
        if are_right and alone.error:  # the engine takes no sequence as an input
            return finding
    together = sorted([*makers, *group])
    if stage is Stage.COMPARE:
        kind, summary = (
            Kind.WRONG_TOGETHER,
            f"these {len(together)} nodes, which pass a sequence on, are wrong together",
        )
    else:
        kind, summary = Kind.ERROR, f"these {len(together)} nodes fail together at {stage}: {with_makers.error}"
    return replace(failing.blame(kind, summary, together), table=finding.table, curve=finding.curve)
