"""Writes a culprit as a case of its own."""

from dataclasses import replace
from pathlib import Path

from harness.authoring.case_files import CaseWriter, legal_name
from harness.cases.discovery import case_at
from harness.comparison.tolerance import Criteria, Policy, Tolerance
from harness.explain.bug_report import Reproducer, write_for_the_tracker
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind
from harness.explain.rounding import rounding_tolerance
from harness.models.formats import model_files, open_model
from harness.models.graphs.cutting import Part
from harness.models.graphs.specialise import shape_inputs, specialised
from harness.results import Status
from harness.support.files import draft_folder, put_in_place


class _NotReproduced(Exception):
    """The nodes make no sound reproducer. The text says why."""


def write_reproducers(failing: FailingGraph, finding: Finding, out: Path) -> Finding:
    """Writes the culprit's reproducer to `out`, and that of each other wrong operator to a subfolder.

    Returns the finding with their folders, relative to `out`, and with notes on what could not be written.
    """
    if finding.kind is Kind.PRECISION:
        return finding.with_notes("no reproducer was written, as the fault is the model's and not the engine's")
    by_operator = {failing.cutter.nodes[failing.computing_node(finding.group)].op_type: finding}
    for position in finding.also_wrong:
        by_operator.setdefault(failing.cutter.nodes[position].op_type, failing.blame(finding.kind, "", [position]))
    folders, notes = {}, []
    for number, (operator, subject) in enumerate(by_operator.items()):
        folder = legal_name(operator) if number else "."
        try:
            notes += _write(failing, subject, out / folder)
            folders[operator] = folder
        except _NotReproduced as error:
            notes.append(f"no reproducer was written for {operator}: {error}")
    return replace(finding, reproducers=folders).with_notes(*notes)


def _write(failing: FailingGraph, finding: Finding, out: Path) -> list[str]:
    """Writes the finding's nodes as a case, if that fails on the target and not on the reference. Returns notes."""
    part = failing.cutter.part(list(finding.group), failing.values)
    if not all(name in failing.values for name in part.outputs):
        raise _NotReproduced("no reference gives its outputs")
    if failing.target.settings.fixes_shapes and failing.is_onnx:
        # The script gives the engine the model as it is.
        fixed = {name: part.inputs[name] for name in shape_inputs(part.graph, part.inputs)}
        inputs = {name: array for name, array in part.inputs.items() if name not in fixed}
        part = Part(specialised(part.graph, fixed), inputs, part.outputs)
    rounding = max((rounding_tolerance(failing.values[name]) for name in part.outputs), key=lambda each: each.relative)
    of_the_case = [criteria.tolerance for criteria in failing.criteria.values() if criteria.tolerance]
    for tolerance in dict.fromkeys([rounding, *of_the_case]):
        with draft_folder(out) as draft:
            file = _write_case(draft, failing, part, tolerance)
            job = replace(failing.job, case=case_at(draft), policy=Policy(Criteria(tolerance)), reference=None)
            job = job.with_cache(None)
            wrong, right = failing.prober.judge("checking the reproducer", job, replace(job, target=failing.reference))
            # What draws random numbers passes nowhere. If the target cannot even run it, that is still shown.
            both_ran = wrong.stage is right.stage
            if wrong.status is Status.FAILED and (right.status is Status.PASSED or (right.outputs and not both_ran)):
                notes = write_for_the_tracker(failing, finding, Reproducer(draft, part, file, tolerance, wrong, right))
                put_in_place(draft, out)
                return notes
    raise _NotReproduced(f"cut out, it {wrong.status} on {wrong.target} and {right.status} on {right.target}")


def _write_case(folder: Path, failing: FailingGraph, part: Part, tolerance: Tolerance) -> str:
    """Writes a part with its inputs and the reference's outputs. Returns the name of the model file."""
    file, job = failing.model.save_part(part, folder), failing.job
    heading = f"Cut from {job.case.id}. It fails on {job.target.name}, and passes on {failing.reference.name}."
    writer = CaseWriter(folder, heading, npy=True)
    signature = open_model(model_files(folder / file)).signature  # its format may have named the tensors anew
    inputs = zip(signature.inputs, part.graph.input_names, strict=True)
    outputs = zip(signature.outputs, part.outputs, strict=True)
    writer.tensors(
        {saved: [part.inputs[name]] for saved, name in inputs},
        {saved: [failing.values[name]] for saved, name in outputs},
        {},
    )
    writer.verdict_settings(tolerance, job.repeat)
    writer.finish()
    return file
