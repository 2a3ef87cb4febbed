"""From a failed result to a finding, and on to a reproducer."""

from dataclasses import replace
from pathlib import Path

from harness.engines.registry import BUILT_IN
from harness.errors import Unsupported
from harness.explain.engine_errors import explain_error
from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Finding, Kind
from harness.explain.probes import OutOfTime, Prober
from harness.explain.reproducer import write_reproducer
from harness.explain.wrong_numbers import explain_numbers
from harness.jobs.job import Job
from harness.results import Culprit, Result, Stage, Status


def investigate(job: Job, result: Result, prober: Prober, out: Path | None = None) -> Finding:
    before = prober.count
    try:
        finding = _find(job, result, prober, out)
    except (Undecided, OutOfTime, Unsupported) as error:
        finding = Finding(Kind.UNDECIDED, str(error))

    finding.probes = prober.count - before
    return finding


def _find(job: Job, result: Result, prober: Prober, out: Path | None) -> Finding:
    if result.status is Status.PASSED or result.built_only:
        return Finding(Kind.PASSES, f"it {'builds' if result.built_only else 'passes'}, so there is nothing to explain")
    if result.status is not Status.FAILED or result.stage in (None, Stage.LOAD):
        raise Undecided(f"it did not get as far as the engine: {result.message}")
    if (failure := result.failures[0]).layer:  # the model does not lower to ONNX
        return Finding(Kind.ERROR, failure.text, Culprit(failure.layer, failure.operators[0], failure.layer))
    if not job.case.files.format.is_graph:
        raise Undecided(f"only ONNX, Caffe and Caffe2 models can be explained, not {job.case.files.format} ones")

    failing = FailingGraph(job, result, prober)
    assert result.stage
    finding, group = explain_numbers(failing) if result.stage is Stage.COMPARE else explain_error(failing, result.stage)
    finding.reference = failing.reference.name
    finding.nodes = list(map(failing.describe, group))
    finding.culprit = finding.nodes[-1] if group else None
    if (
        getattr(job.target.settings, "pipeline", None) == "fast"
        and not job.target.settings.only_builds
        and finding.kind is not Kind.STALE
    ):
        (stock,) = prober.judge("the case on llvm", replace(job, target=BUILT_IN["llvm"]))
        if stock.status is Status.PASSED:
            cause = "the schedules of model-harness, or TVM's handling of them or of this CPU's instructions"
            cause = cause if group else "fused multiply-adds, which round differently"
            finding.notes.append(f"it fails on {job.target.name} but not on llvm, which points to {cause}")
    if out and group:
        write_reproducer(failing, finding, group, out)
    return finding
