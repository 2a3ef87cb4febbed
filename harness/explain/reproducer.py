"""Writes a culprit as a case of its own."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.authoring.case_files import CaseWriter, legal_name
from harness.cases.discovery import case_at
from harness.comparison.tolerance import Criteria, Policy, Tolerance
from harness.explain.bug_report import Reproducer, write_for_the_tracker
from harness.explain.failing_graph import FailingGraph, computing_node
from harness.explain.finding import Finding
from harness.explain.rounding import rounding_tolerance
from harness.jobs.job import Job
from harness.models.formats import model_files, open_model
from harness.models.graphs.cutting import Part
from harness.models.graphs.specialise import shape_inputs, specialised
from harness.results import Status
from harness.support.files import draft_folder, put_in_place
from harness.tensors.signature import Tensors


class NotReproduced(Exception):
    """The nodes make no sound reproducer. The text says why."""


@dataclass(frozen=True)
class WrittenCase:
    """A part that was written as a case, with the job that runs it on the target."""

    part: Part
    model_file: str
    job: Job


def write_reproducers(failing: FailingGraph, finding: Finding, out: Path) -> Finding:
    """Writes the culprit's reproducer to `out`, and that of each other wrong operator to a subfolder.

    Returns the finding with their folders, relative to `out`, and with notes on what could not be written.
    """
    by_operator = {failing.cutter.nodes[computing_node(failing.cutter, finding.group)].op_type: finding}
    for position in finding.also_wrong:
        by_operator.setdefault(failing.cutter.nodes[position].op_type, failing.blame(finding.kind, "", [position]))
    folders, notes = {}, []
    for number, (operator, subject) in enumerate(by_operator.items()):
        folder = legal_name(operator) if number else "."
        try:
            notes += _write(failing, subject, out / folder)
            folders[operator] = folder
        except NotReproduced as error:
            notes.append(f"no reproducer was written for {operator}: {error}")
    return replace(finding, reproducers=folders).with_notes(*notes)


def _write(failing: FailingGraph, finding: Finding, out: Path) -> list[str]:
    """Writes the finding's nodes as a case, if that fails on the target and not on the reference. Returns notes."""
    part = part_to_reproduce(failing, finding)
    claim = f"It fails on {failing.target.name}, and passes on {failing.reference.name}."
    for tolerance in tolerances_for(failing, part):
        with draft_folder(out) as draft:
            case = write_case(draft, failing, part, failing.values, tolerance, claim)
            on_the_reference = replace(case.job, target=failing.reference, repeat=1)
            wrong, right = failing.prober.judge("checking the reproducer", case.job, on_the_reference)
            # What draws random numbers passes nowhere. If the target cannot even run it, that is still shown.
            both_ran = wrong.stage is right.stage
            if wrong.status is Status.FAILED and (right.status is Status.PASSED or (right.outputs and not both_ran)):
                reproducer = Reproducer(draft, case.part, failing.values, case.model_file, tolerance, wrong, right)
                notes = write_for_the_tracker(failing, finding, reproducer)
                put_in_place(draft, out)
                return notes
    raise NotReproduced(f"cut out, it {wrong.status} on {wrong.target} and {right.status} on {right.target}")


def part_to_reproduce(failing: FailingGraph, finding: Finding) -> Part:
    """Cuts the finding's nodes out. Raises NotReproduced if their right outputs are not known."""
    part = failing.cutter.part(list(finding.group), failing.values)
    if not all(name in failing.values for name in part.outputs):
        raise NotReproduced("no reference gives its outputs")
    return part


def tolerances_for(failing: FailingGraph, part: Part) -> list[Tolerance]:
    """Returns the tolerances to try for a part's case: that of rounding, and then those of the whole case."""
    rounding = max((rounding_tolerance(failing.values[name]) for name in part.outputs), key=lambda each: each.relative)
    of_the_case = [criteria.tolerance for criteria in failing.criteria.values() if criteria.tolerance]
    return list(dict.fromkeys([rounding, *of_the_case]))


def write_case(
    folder: Path, failing: FailingGraph, part: Part, expected: Tensors, tolerance: Tolerance, claim: str
) -> WrittenCase:
    """Writes a part with its inputs and its expected outputs. `claim` goes into the config's heading."""
    if failing.target.settings.fixes_shapes and failing.is_onnx:
        # The script gives the engine the model as it is.
        fixed = {name: part.inputs[name] for name in shape_inputs(part.graph, part.inputs)}
        fed = {name: array for name, array in part.inputs.items() if name not in fixed}
        part = Part(specialised(part.graph, fixed), fed, part.outputs)
    file = failing.model.save_part(part, folder)
    writer = CaseWriter(folder, f"Cut from {failing.job.case.id}. {claim}", npy=True)
    signature = open_model(model_files(folder / file)).signature  # its format may have named the tensors anew
    inputs = zip(signature.inputs, part.graph.input_names, strict=True)
    outputs = zip(signature.outputs, part.outputs, strict=False)
    writer.tensors(
        {saved: [part.inputs[name]] for saved, name in inputs},
        {saved: [expected[name]] for saved, name in outputs},
        {},
        containers={name: info.container for name, info in (signature.inputs | signature.outputs).items()},
    )
    writer.verdict_settings(tolerance, failing.repeat)
    writer.finish()
    job = replace(
        failing.job, case=case_at(folder), policy=Policy(Criteria(tolerance)), reference=None, repeat=failing.repeat
    )
    return WrittenCase(part, file, job.with_cache(None))
