"""From a failed result to a finding, and on to a reproducer."""

import re
from dataclasses import replace
from pathlib import Path

from harness.errors import Unsupported
from harness.execution.job import Job
from harness.explain.errors import explain_error
from harness.explain.finding import Finding, Kind
from harness.explain.numbers import explain_numbers
from harness.explain.probes import OutOfTime, Prober
from harness.explain.reproducer import write_reproducer
from harness.explain.scene import Scene, Undecided
from harness.formats import GRAPH_FORMATS
from harness.results import Culprit, Result, Stage, Status
from harness.targets import BUILT_IN


def investigate(job: Job, result: Result, prober: Prober, out: Path | None = None) -> Finding:
    before = prober.count
    try:
        finding = _find(job, result, prober, out)
    except (Undecided, OutOfTime) as error:
        finding = Finding(Kind.UNDECIDED, str(error))
    except Unsupported as error:  # the model does not lower to ONNX, and the message names the layer
        layer = re.match(r"layer '(.*?)' \((\w+)", str(error))
        finding = Finding(Kind.ERROR, str(error), layer and Culprit(layer[1], layer[2], layer[1]))
    finding.probes = prober.count - before
    return finding


def _find(job: Job, result: Result, prober: Prober, out: Path | None) -> Finding:
    if result.status is Status.PASSED or result.built_only:
        return Finding(Kind.PASSES, f"it {'builds' if result.built_only else 'passes'}, so there is nothing to explain")
    if result.status is not Status.FAILED or result.stage in (None, Stage.LOAD):
        raise Undecided(f"it did not get as far as the engine: {result.message}")
    if job.case.files.format not in GRAPH_FORMATS:
        raise Undecided(f"only ONNX, Caffe and Caffe2 models can be explained, not {job.case.files.format} ones")

    scene = Scene(job, result, prober)
    assert result.stage
    finding, group = explain_numbers(scene) if result.stage is Stage.COMPARE else explain_error(scene, result.stage)
    finding.reference = scene.reference.name
    finding.nodes = list(map(scene.describe, group))
    finding.culprit = finding.nodes[-1] if group else None
    if job.target.pipeline == "fast" and not job.target.build_only and finding.kind is not Kind.STALE:
        (stock,) = prober.judge("the case on llvm", replace(job, target=BUILT_IN["llvm"]))
        if stock.status is Status.PASSED:
            cause = "the schedules of model-harness, or TVM's handling of them or of this CPU's instructions"
            cause = cause if group else "fused multiply-adds, which round differently"
            finding.notes.append(f"it fails on {job.target.name} but not on llvm, which points to {cause}")
    if out and group:
        write_reproducer(scene, finding, group, out)
    return finding
