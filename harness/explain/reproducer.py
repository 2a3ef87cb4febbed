"""Writes a culprit as a case of its own."""

from dataclasses import replace
from pathlib import Path

from harness.authoring.adding import draft_folder, put_in_place
from harness.authoring.case_files import CaseWriter, Steps
from harness.authoring.names import legal_name
from harness.cases.discovery import case_at
from harness.comparison.criteria import Criteria, Policy
from harness.comparison.tolerance import Tolerance
from harness.explain.bug_report import Evidence, write_for_the_tracker
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Conclusion, Finding, Group, Kind
from harness.explain.rounding import rounding_rule
from harness.models.formats import model_files, open_model
from harness.models.graphs.cutting import Part
from harness.models.graphs.specialise import shape_inputs, specialised
from harness.results import Status


def write_reproducers(failing: FailingGraph, conclusion: Conclusion, out: Path) -> None:
    """The culprit's goes into `out`, and that of each other wrong operator into a subfolder."""
    finding, nodes = conclusion.finding, failing.cutter.nodes
    if finding.kind is Kind.PRECISION:
        finding.notes.append("no reproducer was written, as the fault is the model's and not the engine's")
        return
    groups = {nodes[failing.computing_node(conclusion.group)].op_type: conclusion.group}
    for position in conclusion.others:
        groups.setdefault(nodes[position].op_type, (position,))
    for number, (operator, group) in enumerate(groups.items()):
        folder = out / legal_name(operator) if number else out
        about = Finding(finding.kind, "", nodes=[failing.describe(group[0])]) if number else finding
        if problem := _write(failing, about, group, folder):
            finding.notes.append(f"no reproducer was written for {operator}: {problem}")
        else:
            finding.reproducers[operator] = str(folder)
            finding.reproducer = finding.reproducer or str(folder)
        finding.notes += [] if about is finding else about.notes


def _write(failing: FailingGraph, finding: Finding, group: Group, out: Path) -> str | None:
    """Only if it fails on the target and passes on the reference. Otherwise it says why not."""
    part = failing.cutter.part(group, failing.values)
    if not all(name in failing.values for name in part.outputs):
        return "no reference gives its outputs"
    target = failing.job.target
    if target.settings.fixes_shapes and failing.model.files.format.is_graph:
        # The script gives the engine the model as it is.
        fixed = {name: part.inputs[name] for name in shape_inputs(part.graph, part.inputs)}
        part = Part(
            specialised(part.graph, fixed), {n: a for n, a in part.inputs.items() if n not in fixed}, part.outputs
        )
    bounds = filter(None, (rounding_rule(failing.values[name]).tolerance for name in part.outputs))
    rounding = max(bounds, key=lambda bound: bound.relative)
    for tolerance in dict.fromkeys(filter(None, [rounding, *(rule.tolerance for rule in failing.rules.values())])):
        with draft_folder(out) as draft:
            file = _write_case(draft, failing, part, tolerance)
            job = replace(
                failing.job, case=case_at(draft), policy=Policy(Criteria(tolerance)), reference=None
            ).with_cache(None)
            wrong, right = failing.prober.judge("checking the reproducer", job, replace(job, target=failing.reference))
            # What draws random numbers passes nowhere. If the target cannot even run it, that is still shown.
            both_ran = wrong.stage is right.stage
            if wrong.status is Status.FAILED and (right.status is Status.PASSED or (right.outputs and not both_ran)):
                write_for_the_tracker(draft, failing, finding, Evidence(part, file, tolerance, wrong, right))
                put_in_place(draft, out)
                return None
    return f"cut out, it {wrong.status} on {wrong.target} and {right.status} on {right.target}"


def _write_case(folder: Path, failing: FailingGraph, part: Part, tolerance: Tolerance) -> str:
    file, job = failing.model.save_part(part, folder), failing.job
    heading = f"Cut from {job.case.id}. It fails on {job.target.name}, and passes on {failing.reference.name}."
    writer = CaseWriter(folder, heading, npy=True)
    signature = open_model(model_files(folder / file)).signature  # its format may have named the tensors anew
    inputs: dict[str, Steps] = {
        ours: [part.inputs[name]] for ours, name in zip(signature.inputs, part.graph.input_names, strict=True)
    }
    writer.tensors(
        inputs, {ours: [failing.values[n]] for ours, n in zip(signature.outputs, part.outputs, strict=True)}, {}
    )
    for key, bound in tolerance.as_keys().items():
        writer.setting(key, bound)
    writer.finish()
    return file
