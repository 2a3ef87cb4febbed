"""Writes the culprit as a case of its own, with a standalone script and a bug report."""

import platform
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np
import onnx

from harness.authoring.adding import draft_folder, put_in_place
from harness.authoring.case_files import CaseWriter
from harness.cases.discovery import case_at
from harness.comparison.criteria import Criteria, Policy
from harness.comparison.tolerance import Tolerance
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding
from harness.explain.rounding import rounding_rule
from harness.explain.shrinking import Group
from harness.models.graphs.cutting import Part
from harness.models.graphs.specialise import shape_inputs, specialised
from harness.reports.text import one_line, shortened, visible
from harness.results import Result, Status
from harness.support.machine import describe_machine

_MOST_MODEL_CHARACTERS = 4000


def write_reproducer(failing: FailingGraph, finding: Finding, group: Group, out: Path) -> None:
    """Only if it fails on the target and passes on the reference. Otherwise the finding gets a note."""
    part = failing.cutter.part(group, failing.values)
    if not all(name in failing.values for name in part.outputs):
        finding.notes.append("no reproducer was written, as no reference gives its outputs")
        return
    if failing.job.target.engine == "tvm":  # the script gives TVM the model as it is
        fixed = {name: part.inputs[name] for name in shape_inputs(part.graph, part.inputs)}
        part = Part(
            specialised(part.graph, fixed), {n: a for n, a in part.inputs.items() if n not in fixed}, part.outputs
        )
    bounds = filter(None, (rounding_rule(failing.values[name]).tolerance for name in part.outputs))
    rounding = max(bounds, key=lambda bound: bound.relative)
    for tolerance in dict.fromkeys(filter(None, [rounding, *(rule.tolerance for rule in failing.rules.values())])):
        with draft_folder(out) as draft:
            _write_case(draft, failing, part, tolerance)
            job = replace(
                failing.job, case=case_at(draft), policy=Policy(Criteria(tolerance)), reference=None, cache=None
            )
            target, reference = failing.prober.judge(
                "checking the reproducer", job, replace(job, target=failing.reference)
            )
            if target.status is Status.FAILED and reference.status is Status.PASSED:
                _write_for_the_tracker(draft, failing, finding, part, tolerance, (target, reference))
                put_in_place(draft, out)
                finding.reproducer = str(out)
                return
    verdicts = f"{target.status} on {target.target} and {reference.status} on {reference.target}"
    finding.notes.append(f"no reproducer was written: cut out, it {verdicts}")


def _write_case(folder: Path, failing: FailingGraph, part: Part, tolerance: Tolerance) -> None:
    onnx.save(part.graph.whole(), folder / "model.onnx")
    job = failing.job
    heading = f"Cut from {job.case.id}. It fails on {job.target.name}, and passes on {failing.reference.name}."
    writer = CaseWriter(folder, heading, npy=True)
    writer.tensors({n: [array] for n, array in part.inputs.items()}, {n: [failing.values[n]] for n in part.outputs}, {})
    bounds = (
        {"rtol": tolerance.relative, "atol": tolerance.atol}
        if tolerance.elementwise
        else {"tolerance": tolerance.relative}
    )
    for key, bound in bounds.items():
        writer.setting(key, bound)
    writer.finish()


def _write_for_the_tracker(
    folder: Path,
    failing: FailingGraph,
    finding: Finding,
    part: Part,
    tolerance: Tolerance,
    results: tuple[Result, Result],
) -> None:
    (data_set,) = case_at(folder).data_sets
    model_text = onnx.printer.to_text(part.graph.proto)
    facts = {
        "finding": finding,
        "engine": failing.job.target.engine,
        "target": failing.job.target.settings,
        "tolerance": tolerance,
        "result": results[0],
        "files": {name: spec.file or f"{name}.npy" for name, spec in (data_set.inputs | data_set.outputs).items()},
        "inputs": list(part.inputs),
        "model": shortened(model_text, _MOST_MODEL_CHARACTERS),
        "versions": [
            *dict.fromkeys([*(result.engine for result in results), f"onnx {onnx.__version__}"]),
            *(
                f"numpy {np.__version__}",
                f"Python {platform.python_version()}",
                "{system}, {cpu}".format(**describe_machine()),
            ),
        ],
        "reference": results[1].engine,
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.explain"), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {"python": repr, "line": one_line, "block": lambda text: visible(text).replace("```", "'''")}
    for name in ("reproduce.py", "bug_report.md"):
        (folder / name).write_text(templates.get_template(f"{name}.jinja").render(facts), "utf-8")
