"""Explains why memory grows with each inference."""

from dataclasses import replace

from harness.explain.bodies import first_body
from harness.explain.costs.probes import memory_of
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Group, Kind, Undecided
from harness.explain.idle_models import passing_through
from harness.explain.shrinking import shrink
from harness.models.graphs.cutting import Part
from harness.reports.text import size
from harness.results import Memory


def explain_leak(failing: FailingGraph, memory: Memory) -> tuple[FailingGraph, Finding]:
    """Finds the fewest nodes that leak. Returns the graph that they are in, too."""
    cutter = failing.cutter
    upstream = failing.learn_values_up_to(failing.whole.graph.output_names)

    def growth(purpose: str, part: Part) -> int:
        measured = memory_of(failing, purpose, part)
        return measured.growth if measured else 0

    def leaks(group: Group) -> bool:
        # A part that leaks far less than its share is not what the model leaks.
        least = memory.growth * len(group) / len(upstream) / 2
        return growth(f"the memory of a cut of {len(group)} of the nodes", cutter.part(group, failing.values)) > least

    group = shrink(upstream, leaks)
    part = cutter.part(group, failing.values)
    if not (leaked := growth("the memory of those nodes again", part)):
        raise Undecided("it did not leak on another try")
    arrays = sorted([*part.inputs.values(), *map(failing.values.__getitem__, part.outputs)], key=lambda each: each.size)
    idle = passing_through(failing, {str(array.dtype): array for array in arrays})  # the largest of each dtype
    if (
        failing.is_onnx
        and (by_any := growth("the memory of a model that only hands their tensors on", idle)) > leaked / 2
    ):
        other = failing.narrowed_to(idle, dict.fromkeys(idle.outputs, failing.tolerated))
        other.learn_values(everything := range(len(other.cutter.nodes)))
        summary = f"the engine leaks as it takes or gives tensors: a model that only hands them on leaks {size(by_any)}"
        return other, replace(other.blame(Kind.LEAK, summary, everything), culprit=None)
    if len(group) == 1 and (body := first_body(failing, group[0])):
        in_the_body = memory_of(body.failing, f"the memory of {body.place}", body.failing.whole)
        if in_the_body and in_the_body.growth:
            inner, found = explain_leak(body.failing, in_the_body)
            return inner, replace(found, inside=[*found.inside, body.place])
    what = f"{failing.title(group[0])} leaks" if len(group) == 1 else f"these {len(group)} nodes together leak"
    return failing, failing.blame(Kind.LEAK, f"{what} {size(leaked)} with each run", group)
