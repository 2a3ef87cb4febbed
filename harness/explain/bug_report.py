"""Writes what an engine's tracker wants beside a reproducer: a script that has been seen to fail, and a report."""

import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import onnx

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

_MOST_MODEL_CHARACTERS = 4000
_WRONG_NUMBERS = 3  # the script's exit status for them; an error gives 1
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.explain"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"python": repr, "line": one_line, "block": lambda text: visible(text).replace("```", "'''")}


@dataclass(frozen=True)
class Evidence:
    """A reproducer, and its results on the target and on the reference."""

    part: Part
    model_file: str
    tolerance: Tolerance
    wrong: Result
    right: Result


def write_for_the_tracker(folder: Path, failing: FailingGraph, finding: Finding, evidence: Evidence) -> None:
    facts, script = _facts(folder, failing, finding, evidence), folder / "reproduce.py"
    (folder / "suite.yaml").write_text(suite_file_for(failing.job.target), "utf-8")
    if why_not_alone := _write_for_the_engine_alone(script, failing, facts, evidence.wrong):
        script.write_text(_TEMPLATES.get_template("reproduce_with_harness.py.jinja").render(facts), "utf-8")
        finding.notes.append(f"{why_not_alone}, so reproduce.py runs it through model-harness")
    (folder / "bug_report.md").write_text(_TEMPLATES.get_template("bug_report.md.jinja").render(facts), "utf-8")


def _write_for_the_engine_alone(
    script: Path, failing: FailingGraph, facts: dict[str, Any], wrong: Result
) -> str | None:
    """Writes a script that needs only the engine, and runs it. Says why it will not do, if it will not."""
    kind = failing.job.target.kind
    if not kind.reproducer:
        return f"the engine {kind.name} has no template for a script of its own"
    try:
        template = kind.reproducer.read_text("utf-8") if isinstance(kind.reproducer, Path) else kind.reproducer
        lines = _TEMPLATES.from_string(template).render(facts).strip()
    except (jinja2.TemplateError, OSError) as error:
        return f"the template of the engine {kind.name} is faulty ({error})"
    script.write_text(_TEMPLATES.get_template("reproduce.py.jinja").render(facts, lines_of_the_engine=lines), "utf-8")
    return None if _shows_the_fault(script, failing, wrong) else "a script with the engine alone did not show the fault"


def _shows_the_fault(script: Path, failing: FailingGraph, wrong: Result) -> bool:
    target, failure = failing.job.target, wrong.failures[0]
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


def _facts(folder: Path, failing: FailingGraph, finding: Finding, evidence: Evidence) -> dict[str, Any]:
    (data_set,) = case_at(folder).data_sets
    part, target = evidence.part, failing.job.target
    files = {name: spec.file or f"{name}.npy" for name, spec in (data_set.inputs | data_set.outputs).items()}
    dtypes = [part.inputs[name].dtype for name in part.graph.input_names] + [
        failing.values[n].dtype for n in part.outputs
    ]
    stored = {name: (file, dtype.name) for (name, file), dtype in zip(files.items(), dtypes, strict=True)}
    is_onnx = failing.model.files.format.is_graph
    wiring = (f"{', '.join(n.output)} = {n.op_type}({', '.join(n.input)})" for n in part.graph.proto.graph.node)
    installed = f"Python {platform.python_version()}, numpy {np.__version__}, onnx {onnx.__version__}"
    return {
        "finding": finding,
        "name": target.name,
        "engine": target.engine,
        "target": target.settings,
        "threads": target.threads,
        "tolerance": evidence.tolerance,
        "result": evidence.wrong,
        "repeat": failing.job.repeat,
        "is_code": failing.model.files.format.is_code,
        "model_file": evidence.model_file,
        "inputs": {name: stored[name] for name in data_set.inputs},
        "outputs": {name: stored[name] for name in data_set.outputs},
        "model": shortened(
            onnx.printer.to_text(part.graph.proto) if is_onnx else "\n".join(wiring), _MOST_MODEL_CHARACTERS
        ),
        "versions": [
            evidence.wrong.engine,
            evidence.wrong.build or installed,
            "{system}, {cpu}".format(**describe_machine()),
        ],
        "reference": evidence.right.engine,
    }
