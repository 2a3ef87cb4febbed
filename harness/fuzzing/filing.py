"""Writes a shrunk trial as an ordinary case, with `explain`'s script and bug report."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from harness.authoring.case_files import CaseWriter
from harness.cases.discovery import case_at
from harness.comparison.tolerance import Criteria, Policy
from harness.errors import BadInput, UsageError
from harness.explain.bug_report import Reproducer, write_for_the_tracker
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Kind
from harness.explain.passes import with_passes_at_fault
from harness.fuzzing.fault_file import write_fault
from harness.fuzzing.faults import EngineFault, Outcome, Verdict
from harness.fuzzing.references import REFERENCE
from harness.fuzzing.tester import Setup, tester
from harness.fuzzing.trial import Trial
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.results import Result, Stage, Status
from harness.support.files import write_text
from harness.workers.link import Link


@dataclass(frozen=True)
class Filing:
    """A fault to be written into a new folder, unless an earlier case still shows it."""

    trial: Trial
    fault: EngineFault
    setup: Setup
    folder: Path
    earlier: list[Path]


@dataclass(frozen=True)
class Filed:
    """The case that shows a fault, with its result on the target."""

    folder: Path
    result: Result


def file_fault(filing: Filing, link: Link) -> Filed | str:
    """Writes the case and checks it as a run would. Returns the case, or why there is none."""
    setup, prober = filing.setup, tester().prober(filing.setup)
    for folder in filing.earlier:
        try:
            (result,) = prober.judge("", _job(folder, filing))
        except (BadInput, UsageError):  # the user has taken the case apart
            continue
        if _shows(result, filing.fault.verdict):
            return Filed(folder, result)

    _write_case(filing)
    job = _job(filing.folder, filing)
    wrong, right = prober.judge("", job, replace(job, target=REFERENCE))
    if right.status is not Status.PASSED:
        return f"as a case, it is {right.status} on {right.target}: {right.message}"
    if not _shows(wrong, filing.fault.verdict):
        return f"as a case, it is {wrong.status} on {wrong.target}: {wrong.message}"

    failing = FailingGraph(OpenCase(job, link), wrong, prober)
    failing.values |= filing.trial.computed
    finding = failing.blame(Kind.WRONG_NODE, "", range(len(filing.trial.nodes)))
    if wrong.stage is not Stage.IMPORT and filing.fault.verdict.outcome in (Outcome.WRONG, Outcome.ERROR):
        finding = with_passes_at_fault(failing, finding)
    part = failing.cutter.part(list(finding.group), failing.values, filing.trial.outputs)
    reproducer = Reproducer(filing.folder, part, failing.values, "model.onnx", filing.trial.tolerance, wrong, right)
    if write_for_the_tracker(failing, finding, reproducer):
        # The script did not fail in a process of its own, so an earlier trial may have damaged the engine's.
        tester().restart(setup.target)
        if not _shows(prober.judge("", job)[0], filing.fault.verdict):
            return f"it does not fail so in a new process of {setup.target.name}"
    return Filed(filing.folder, replace(wrong, passes=finding.passes))


def add_condition(folder: Path, condition: str) -> None:
    """Adds a fault's condition to its bug report. It is known only once the run is over."""
    with suppress(FileNotFoundError):  # the user has moved the case already
        report = (folder / "bug_report.md").read_text("utf-8")
        write_text(folder / "bug_report.md", f"{report}\n## When it happens\n\nAmong generated models: {condition}.\n")


def _job(folder: Path, filing: Filing) -> Job:
    case, setup = case_at(folder), filing.setup
    policy = Policy(case.criteria or Criteria(filing.trial.tolerance), setup.target.tolerance)
    return Job(case, setup.target, policy, setup.timeout, repeat=max(setup.repeat, case.repeat))


def _shows(result: Result, verdict: Verdict) -> bool:
    return result.status is Status.FAILED and Verdict.of(result.failures[0]).outcome is verdict.outcome


def _write_case(filing: Filing) -> None:
    trial, folder, fault = filing.trial, filing.folder, filing.fault
    folder.mkdir()
    onnx.save(trial.proto(), folder / "model.onnx")
    writer = CaseWriter(folder, f"Found by `fuzz` on {filing.setup.target.name}.", npy=True)
    outputs = {name: trial.computed[name] for name in trial.outputs}
    exact = {("outputs", name): {"tolerance": 0} for name, array in outputs.items() if array.dtype.kind in "iu"}
    writer.tensors({n: [a] for n, a in trial.inputs.items()}, {n: [a] for n, a in outputs.items()}, exact)
    writer.verdict_settings(trial.tolerance, filing.setup.repeat)
    writer.finish()
    write_fault(folder, fault)
