"""Writes what an engine's tracker wants beside a reproducer: a script that has been seen to fail, and a report."""

import platform
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import onnx

from harness.cases.case import TensorSpec
from harness.cases.discovery import case_at
from harness.comparison.tolerance import Tolerance
from harness.config.suite_writing import suite_file_for
from harness.engines.builds.environments import interpreter_for
from harness.engines.builds.hosted import variables_for
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding
from harness.models.graphs.cutting import Part
from harness.reports.text import one_line, shortened, visible
from harness.results import FailureKind, Result, Stage
from harness.support.machine import describe_machine
from harness.tensors.signature import Array, Tensors

_MOST_MODEL_CHARACTERS = 4000
_WRONG_NUMBERS = 3  # the script's exit status for them; an error gives 1
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.explain"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"python": repr, "line": one_line, "block": lambda text: visible(text).replace("```", "'''")}


@dataclass(frozen=True)
class Reproducer:
    """A part that was written as a case, with its results on the target (`wrong`) and on the reference (`right`)."""

    folder: Path
    part: Part
    expected: Tensors
    model_file: str
    tolerance: Tolerance
    wrong: Result
    right: Result | None = None  # None where the expected values are those of float32


def write_for_the_tracker(failing: FailingGraph, finding: Finding, reproducer: Reproducer) -> list[str]:
    """Writes reproduce.py, suite.yaml and bug_report.md. Returns a note if the script needs model-harness."""
    folder, facts = reproducer.folder, _facts(failing, reproducer)
    options = {"threads": failing.target.threads} if finding.needs_threads else {}
    (folder / "suite.yaml").write_text(suite_file_for(failing.target, **options), "utf-8")
    notes = []
    if why_not_alone := _write_for_the_engine_alone(folder / "reproduce.py", failing, facts, reproducer.wrong):
        _render("reproduce_with_harness.py.jinja", folder / "reproduce.py", facts)
        notes.append(f"{why_not_alone}, so reproduce.py runs it through model-harness")
    _render("bug_report.md.jinja", folder / "bug_report.md", facts | {"finding": finding.with_notes(*notes)})
    return notes


def _render(template: str, file: Path, facts: dict[str, Any]) -> None:
    file.write_text(_TEMPLATES.get_template(template).render(facts), "utf-8")


def _write_for_the_engine_alone(
    script: Path, failing: FailingGraph, facts: dict[str, Any], wrong: Result
) -> str | None:
    """Writes a script that needs only the engine, and runs it. Says why it will not do, if it will not."""
    kind = failing.target.kind
    if not kind.reproducer:
        return f"the engine {kind.name} has no template for a script of its own"
    if facts["has_containers"]:
        return "a script with the engine alone reads no sequences"
    try:
        template = kind.reproducer.read_text("utf-8") if isinstance(kind.reproducer, Path) else kind.reproducer
        lines = _TEMPLATES.from_string(template).render(facts).strip()
    except (jinja2.TemplateError, OSError) as error:
        return f"the template of the engine {kind.name} is faulty ({error})"
    _render("reproduce.py.jinja", script, facts | {"lines_of_the_engine": lines})
    return None if _shows_the_fault(script, failing, wrong) else "a script with the engine alone did not show the fault"


def _shows_the_fault(script: Path, failing: FailingGraph, wrong: Result) -> bool:
    target, failure = failing.target, wrong.failures[0]
    python = interpreter_for(target) if target.build else sys.executable
    try:
        done = subprocess.run(
            [python, script], env=variables_for(target), capture_output=True, timeout=failing.job.timeout
        )
    except subprocess.TimeoutExpired:
        return failure.kind is FailureKind.TIMEOUT
    if wrong.stage is Stage.COMPARE:
        return done.returncode == _WRONG_NUMBERS
    if failure.kind is FailureKind.CRASH:
        return done.returncode < 0
    signs = [sign.encode() for sign in filter(None, [failure.error_type, *failure.operators])]
    return done.returncode == 1 and any(sign in done.stdout + done.stderr for sign in signs)


def _facts(failing: FailingGraph, reproducer: Reproducer) -> dict[str, Any]:
    """Returns the variables of the templates."""
    (data_set,) = case_at(reproducer.folder).data_sets
    part, target = reproducer.part, failing.target

    def stored(specs: Mapping[str, TensorSpec], arrays: list[Array]) -> dict[str, tuple[str, str]]:
        pairs = zip(specs.items(), arrays, strict=True)
        return {name: (spec.file or f"{name}.npy", array.dtype.name) for (name, spec), array in pairs}

    if failing.is_onnx:
        model = onnx.printer.to_text(part.graph.proto)
    else:
        nodes = part.graph.proto.graph.node
        model = "\n".join(f"{', '.join(node.output)} = {node.op_type}({', '.join(node.input)})" for node in nodes)
    machine = "{system}, {cpu}".format(**describe_machine())
    installed = f"Python {platform.python_version()}, numpy {np.__version__}, onnx {onnx.__version__}"
    return {
        "name": target.name,
        "engine": target.engine,
        "target": target.settings,
        "threads": target.threads,
        "tolerance": reproducer.tolerance,
        "result": reproducer.wrong,
        "repeat": failing.repeat,
        "has_containers": any(reproducer.folder.glob("*.pb")),
        "is_code": failing.model.files.format.is_code,
        "model_file": reproducer.model_file,
        "inputs": stored(data_set.inputs, [part.inputs[name] for name in part.graph.input_names]),
        "outputs": stored(data_set.outputs, [reproducer.expected[name] for name in part.outputs]),
        "model": shortened(model, _MOST_MODEL_CHARACTERS),
        "versions": [reproducer.wrong.engine, reproducer.wrong.build or installed, machine],
        "reference": reproducer.right and reproducer.right.engine,
        "reference_target": reproducer.right and reproducer.right.target,
    }
