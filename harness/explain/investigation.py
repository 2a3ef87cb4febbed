"""From a failed result to a finding, and on to a reproducer."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.errors import Unsupported
from harness.explain.engine_errors import explain_error
from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Conclusion, Finding, Kind
from harness.explain.passes import name_the_passes
from harness.explain.probes import OutOfTime, Prober
from harness.explain.reproducer import write_reproducers
from harness.explain.two_models import compare_layers
from harness.explain.wrong_numbers import explain_numbers
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.results import Culprit, Result, Stage, Status


def investigate(job: Job, result: Result, prober: Prober, link: Any, out: Path | None = None) -> Finding:
    before = prober.count
    try:
        finding = _find(job, result, prober, link, out)
    except (Undecided, OutOfTime, Unsupported) as error:
        finding = Finding(Kind.UNDECIDED, str(error))

    finding.probes = prober.count - before
    return finding


def _find(job: Job, result: Result, prober: Prober, link: Any, out: Path | None) -> Finding:
    other = job.case.reference and job.case.reference.model
    has_two_graphs = bool(other and other.format.is_graph and job.case.files.format.is_graph and not job.case.stream)
    if result.status is Status.PASSED and has_two_graphs:
        finding = compare_layers(FailingGraph(OpenCase(job, link), result, prober))
        return replace(finding, kind=Kind.PASSES, summary=f"it passes; {finding.summary}", culprit=None, nodes=[])
    if result.status is Status.PASSED or result.built_only:
        again = "" if result.built_only or job.repeat > 1 else "; for a fault that comes and goes, try --repeat"
        return Finding(
            Kind.PASSES, f"it {'builds' if result.built_only else 'passes'}, so there is nothing to explain{again}"
        )
    if result.status is not Status.FAILED or result.stage in (None, Stage.LOAD):
        raise Undecided(f"it did not get as far as the engine: {result.message}")
    if (failure := result.failures[0]).layer:  # the model does not lower to ONNX
        return Finding(Kind.ERROR, failure.text, Culprit(failure.layer, failure.operators[0], failure.layer))
    if not job.case.files.format.is_explainable:
        raise Undecided(f"{job.case.files.format} models cannot be cut, and so cannot be explained")
    failing = FailingGraph(OpenCase(job, link), result, prober)
    assert result.stage
    why_invalid = failing.model.why_invalid()
    if why_invalid and result.stage is not Stage.COMPARE:
        raise Undecided(f"{why_invalid}; an engine may refuse such a model, so mend it first")
    if result.stage is not Stage.COMPARE:
        conclusion = explain_error(failing, result.stage)
    elif other and not failing.is_as_expected({}):
        agree = f"{failing.reference.name} fails the case too, so it is the two models that differ"
        finding = compare_layers(failing) if has_two_graphs else Finding(Kind.MODELS_DIFFER, agree)
        return replace(finding, reference=failing.reference.name)
    else:
        conclusion = explain_numbers(failing)
    _complete(failing, conclusion, result.stage)
    if why_invalid:
        conclusion.finding.notes.append(f"{why_invalid}; so no reproducer or bug report is written")
    elif out and conclusion.group:
        write_reproducers(failing, conclusion, out)
    return conclusion.finding


def _complete(failing: FailingGraph, conclusion: Conclusion, stage: Stage) -> None:
    """Names the nodes, and looks for the pass at fault."""
    finding, group, job = conclusion.finding, conclusion.group, failing.job
    finding.reference = failing.reference.name
    finding.nodes = list(map(failing.describe, group))
    finding.culprit = failing.describe(failing.computing_node(group)) if group else None
    if len(group) == 1 and finding.kind is not Kind.PRECISION:
        finding.wrong_nodes = list(map(failing.describe, sorted({*group, *conclusion.others})))
    if finding.kind in (Kind.LAYOUT, Kind.STALE, Kind.PRECISION) or stage is Stage.IMPORT:
        return
    if group or finding.kind is Kind.UNDECIDED:
        name_the_passes(failing, finding, failing.cutter.part(group, failing.values) if group else failing.whole)
    if finding.kind is Kind.UNDECIDED and finding.workaround:
        finding.kind = Kind.WRONG_TOGETHER
    if job.target.settings.plainer_target and not group and not finding.workaround:
        name, cause = job.target.settings.plainer_target
        plainer = replace(job.target, name=name, settings=job.target.kind.targets[name])
        (result,) = failing.prober.judge(f"the case on {name}", replace(job, target=plainer))
        if result.status is Status.PASSED:
            finding.notes.append(f"it fails on {job.target.name} but not on {name}, which points to {cause}")
