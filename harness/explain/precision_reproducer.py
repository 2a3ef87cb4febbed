"""Writes the reproducer of a lost precision: a few nodes, which are expected to give what they do in float32."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.comparison.tolerance import Tolerance
from harness.explain.bug_report import Reproducer, write_for_the_tracker
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding
from harness.explain.precision import LOST
from harness.explain.reproducer import write_case
from harness.models.graphs.cutting import Part
from harness.models.graphs.widening import as_float32, in_float32, is_short_float, with_float32_output
from harness.results import Stage
from harness.support.files import draft_folder, put_in_place
from harness.tensors.precision import tolerance_for


def write_precision_reproducer(failing: FailingGraph, finding: Finding, out: Path) -> Finding:
    """Writes the fewest nodes that lose the tensor when they are cut out, and returns the finding with that folder."""
    assert finding.loss and finding.culprit
    name = finding.loss.seen_in
    claim = f"It expects what these nodes give in float32, and fails on {failing.target.name}."
    # Elements that underflow can be far smaller than the largest.
    for bound in (LOST, tolerance_for(failing.values[name].dtype)):
        tolerance = Tolerance(bound or 0, source="precision")
        for part in _ever_larger_parts(failing, max(finding.group), name):
            inputs = {each: as_float32(array) for each, array in part.inputs.items()}
            wide = Part(in_float32(part.graph) or part.graph, inputs, part.outputs)
            if (right := failing.on_reference("those nodes in float32", wide)).error:
                continue
            with draft_folder(out) as draft:
                case = write_case(draft, failing, part, right.outputs, tolerance, claim)
                (wrong,) = failing.prober.judge("checking the reproducer", case.job)
                if wrong.stage is Stage.COMPARE:
                    reproducer = Reproducer(draft, case.part, right.outputs, case.model_file, tolerance, wrong)
                    notes = write_for_the_tracker(failing, finding, reproducer)
                    put_in_place(draft, out)
                    return replace(finding, reproducers={finding.culprit.op_type: "."}).with_notes(*notes)
    return finding.with_notes("no reproducer was written: cut out, the nodes give what they do in float32")


def _ever_larger_parts(failing: FailingGraph, culprit: int, name: str) -> Iterator[Part]:
    """Yields the culprit with more and more of the nodes before it, since a difference loses only what they rounded."""
    cutter = failing.cutter
    upstream, count = cutter.ancestors([name]), 1
    own = {culprit, cutter.producers[name]}
    while count < 2 * len(upstream):
        part = cutter.part(sorted(own.union(upstream[-count:])), failing.values, [name])
        count *= 2
        if not is_short_float(failing.values[name]):
            yield part
            continue
        # No file of float16 could hold the right value. An engine may skip a rounding that no output shows.
        for keeps_the_output in (False, True):
            graph = with_float32_output(part.graph, keeps_the_output)
            yield Part(graph, part.inputs, graph.output_names[:1])
