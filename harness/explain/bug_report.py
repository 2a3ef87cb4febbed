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
from harness.engines.targets import Target
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding
from harness.jobs.job import Timing
from harness.models.graphs.cutting import Part
from harness.reports.text import both_times, one_line, shortened, size, visible
from harness.results import FailureKind, Result, Stage
from harness.support.machine import describe_machine
from harness.tensors.signature import Array, Tensors

_MOST_MODEL_CHARACTERS = 4000
_WRONG_NUMBERS, _COSTS_TOO_MUCH = 3, 4  # the script's exit statuses; an error gives 1
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.explain"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {
    "python": repr,
    "line": one_line,
    "size": size,
    "both_times": both_times,
    "block": lambda text: visible(text).replace("```", "'''"),
}


@dataclass(frozen=True)
class Reproducer:
    """A part that was written as a case, with its results on the target (`wrong`) and on the reference (`right`)."""

    folder: Path
    part: Part
    expected: Tensors
    model_file: str
    tolerance: Tolerance
    wrong: Result
    right: Result | None = None  # None where the expected values are those of float32, or it is timed
    timing: Timing | None = None  # for a slowdown or a leak, which are then all that is wrong


def write_for_the_tracker(failing: FailingGraph, finding: Finding, reproducer: Reproducer) -> list[str]:
    """Writes reproduce.py, suite.yaml and bug_report.md. Returns a note if the script needs model-harness."""
    folder, facts = reproducer.folder, _facts(failing, reproducer)
    (folder / "suite.yaml").write_text(_suite_file(failing.target, finding, reproducer.timing), "utf-8")
    notes = []
    if why_not_alone := _write_for_the_engine_alone(folder / "reproduce.py", failing, facts, reproducer):
        _render("reproduce_with_harness.py.jinja", folder / "reproduce.py", facts)
        notes.append(f"{why_not_alone}, so reproduce.py runs it through model-harness")
    _render("bug_report.md.jinja", folder / "bug_report.md", facts | {"finding": finding.with_notes(*notes)})
    return notes


def _suite_file(target: Target, finding: Finding, timing: Timing | None) -> str:
    """Returns a suite file with all that it takes to see the fault."""
    if timing and timing.baseline:
        comparison = {"target": target.name, "baseline": timing.baseline.name, "max_slowdown": timing.max_slowdown}
        return suite_file_for(target, timing.baseline, **comparison, threads=target.threads)
    if timing:
        return suite_file_for(target, benchmark=True, threads=target.threads)
    return suite_file_for(target, threads=target.threads) if finding.needs_threads else suite_file_for(target)


def _render(template: str, file: Path, facts: dict[str, Any]) -> None:
    file.write_text(_TEMPLATES.get_template(template).render(facts), "utf-8")


def _write_for_the_engine_alone(
    script: Path, failing: FailingGraph, facts: dict[str, Any], reproducer: Reproducer
) -> str | None:
    """Writes a script that needs only the engine, and runs it. Says why it will not do, if it will not."""
    if facts["has_containers"]:
        return "a script with the engine alone reads no sequences"
    not_shown, timeout = "a script with the engine alone did not show the fault", failing.job.timeout
    if baseline := reproducer.timing and reproducer.timing.baseline:
        if why_not := _write_script(script, baseline, facts):
            return why_not
        if not (done := _run_script(script, baseline, timeout)) or done.returncode:
            return not_shown
    if why_not := _write_script(script, failing.target, facts):
        return why_not
    return None if _shows_the_fault(_run_script(script, failing.target, timeout), reproducer) else not_shown


def _write_script(script: Path, target: Target, facts: dict[str, Any]) -> str | None:
    """Says why the target's engine can have no script of its own, if it cannot."""
    kind, facts = target.kind, facts | {"target": target.settings}
    if not kind.reproducer:
        return f"the engine {kind.name} has no template for a script of its own"
    try:
        template = kind.reproducer.read_text("utf-8") if isinstance(kind.reproducer, Path) else kind.reproducer
        lines = _TEMPLATES.from_string(template).render(facts).strip()
    except (jinja2.TemplateError, OSError) as error:
        return f"the template of the engine {kind.name} is faulty ({error})"
    _render("reproduce.py.jinja", script, facts | {"lines_of_the_engine": lines})
    return None


def _run_script(script: Path, target: Target, timeout: float) -> "subprocess.CompletedProcess[bytes] | None":
    """Runs a script on the target's build. Returns None if it times out."""
    python = interpreter_for(target) if target.build else sys.executable
    try:
        return subprocess.run([python, script], env=variables_for(target), capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None


def _shows_the_fault(done: "subprocess.CompletedProcess[bytes] | None", reproducer: Reproducer) -> bool:
    if reproducer.timing:
        return done is not None and done.returncode == _COSTS_TOO_MUCH
    failure = reproducer.wrong.failures[0]
    if done is None:
        return failure.kind is FailureKind.TIMEOUT
    if reproducer.wrong.stage is Stage.COMPARE:
        return done.returncode == _WRONG_NUMBERS
    if failure.kind is FailureKind.CRASH:
        return done.returncode < 0
    signs = [sign.encode() for sign in filter(None, [failure.error_type, *failure.operators])]
    return done.returncode == 1 and any(sign in done.stdout + done.stderr for sign in signs)


def _facts(failing: FailingGraph, reproducer: Reproducer) -> dict[str, Any]:
    """Returns the variables of the templates."""
    (data_set,) = case_at(reproducer.folder).data_sets
    part, target, timing = reproducer.part, failing.target, reproducer.timing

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
        "baseline": timing and timing.baseline and timing.baseline.name,
        "leaks": bool(timing and not timing.baseline),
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
