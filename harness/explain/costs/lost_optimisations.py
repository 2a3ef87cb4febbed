"""Says which optimisation makes the difference, for nodes that are slower on a target than on its baseline."""

from collections.abc import Iterable
from dataclasses import replace

import onnx

from harness.engines.targets import Target
from harness.errors import listing
from harness.explain.costs.probes import Stopwatch
from harness.explain.costs.slow_nodes import NOTABLE, lost_seconds
from harness.explain.finding import Finding, OperatorTime
from harness.explain.passes import without_passes
from harness.models.graphs.cutting import Part

_MOST_PASSES_TRIED = 6


def with_the_optimisation(watch: Stopwatch, finding: Finding) -> Finding:
    """Adds the pass that only one of the two builds applies to the finding's nodes, and says if a fusion was lost."""
    slowdown = finding.slowdown
    assert slowdown
    part = watch.failing.cutter.part(list(finding.group), watch.failing.values)
    lost_pass, new_pass = _passes_that_differ(watch, part, lost_seconds(slowdown.cut_out))
    fusion = _lost_fusion(watch, part, slowdown.operators if slowdown.is_profiled else [], lost_pass)
    notes = [f"a fusion was lost: {fusion}"] if fusion else []
    if lost_pass:
        notes.append(
            f"{lost_pass} optimises this on the baseline, and not on the target; without it the baseline is slow too"
        )
    if len(finding.group) > 1 and not (fusion or lost_pass or new_pass):
        notes.append("they are slower only together, which points to a lost fusion")
    slowdown = replace(slowdown, lost_pass=lost_pass, has_lost_a_fusion=bool(fusion))
    return replace(finding, slowdown=slowdown, passes=[new_pass] if new_pass else []).with_notes(*notes)


def _passes_that_differ(watch: Stopwatch, part: Part, lost: float) -> tuple[str | None, str | None]:
    """Returns a pass of the baseline's alone that saves the lost time, or else one of the target's that costs it."""
    failing, target, baseline = watch.failing, watch.target, watch.baseline
    if target.kind != baseline.kind or not target.settings.without_passes([]):
        return None, None
    probes = (failing.probe(part, replace(side, lists_passes=True)) for side in (baseline, target))
    before, now = (ran.passes for ran in failing.prober.run("which passes change those nodes", *probes))

    def is_the_difference(name: str, slow: Target, fast: Target) -> bool:
        return lost_seconds(Stopwatch(failing, slow, fast).thoroughly(f"with and without {name}", part)) >= lost / 3

    for name in [each for each in before if each not in now][:_MOST_PASSES_TRIED]:
        if is_the_difference(name, without_passes(baseline, [name]), baseline):
            return name, None
    for name in [each for each in now if each not in before][:_MOST_PASSES_TRIED]:
        if is_the_difference(name, target, without_passes(target, [name])):
            return None, name
    return None, None


def _lost_fusion(watch: Stopwatch, part: Part, profile: list[OperatorTime], lost_pass: str | None) -> str | None:
    """Returns the evidence for a lost fusion: from the part's kernels, from the whole model's, or from the pass."""
    nodes = part.graph.proto.graph.node
    own = watch.profile(part) if len(nodes) > 1 else []
    if _fused_only_on_the_baseline(own, nodes):
        before = [row.operator for row in own if row.baseline is not None]
        now = [row.operator for row in own if row.target is not None]
        return f"the baseline runs these nodes as {listing(before)}, and the target as {listing(now)}"
    fused = _fused_only_on_the_baseline(profile, watch.failing.cutter.nodes)
    if fused and sum(row.lost for row in fused) >= NOTABLE * sum(row.lost for row in profile):
        return f"only the target has kernels of their own for {listing(row.operator for row in fused)}"
    return f"{lost_pass} joins these nodes" if lost_pass and len(nodes) > 1 and "fus" in lost_pass.lower() else None


def _fused_only_on_the_baseline(profile: list[OperatorTime], nodes: Iterable[onnx.NodeProto]) -> list[OperatorTime]:
    """Returns the operators of these nodes for which only the target runs a kernel. FusedConv is one for Conv."""
    kernels, operators = [row.operator for row in profile if row.baseline is not None], {node.op_type for node in nodes}
    return [row for row in profile if row.operator in operators and not any(row.operator in each for each in kernels)]
