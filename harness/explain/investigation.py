"""The steps from a failed result to a finding, and on to a reproducer."""

from dataclasses import replace
from pathlib import Path

from harness.errors import Unsupported
from harness.explain.costs.investigation import explain_costs
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind, Undecided
from harness.explain.nodes_at_fault import find_the_nodes
from harness.explain.passes import with_passes_at_fault
from harness.explain.precision_reproducer import write_precision_reproducer
from harness.explain.probes import Prober
from harness.explain.reproducer import write_reproducers
from harness.explain.threads import with_threads_examined
from harness.explain.two_models.layers import compare_layers
from harness.explain.worst_sample import is_about_samples, worst_sample
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.results import Culprit, Result, Stage, Status
from harness.workers.link import Link


def investigate(job: Job, result: Result, prober: Prober, link: Link, out: Path | None) -> Finding:
    """Finds the cause of a result, and writes its reproducers to `out`. It opens the model, so it needs a worker."""
    try:
        is_timed = job.timing and result.latency and (result.status is Status.PASSED or result.is_too_slow)
        finding = (_find_the_costs if is_timed else _find_the_fault)(job, result, prober, link, out)
    except (Undecided, Unsupported) as error:
        finding = Finding(Kind.UNDECIDED, str(error))
    return replace(finding, probes=prober.count)


def _find_the_costs(job: Job, result: Result, prober: Prober, link: Link, out: Path | None) -> Finding:
    finding = explain_costs(job, result, prober, link, out)
    if finding.kind is not Kind.PASSES or job.case.has_one_model:
        return finding
    # Two models are compared also where nothing is wrong.
    return _find_the_fault(job, result, prober, link, out).with_notes(*finding.notes)


def _find_the_fault(job: Job, result: Result, prober: Prober, link: Link, out: Path | None) -> Finding:
    find = _find_in_the_worst_sample if is_about_samples(job, result) else _find
    return find(replace(job, timing=None), result, prober, link, out)


def _find_in_the_worst_sample(job: Job, result: Result, prober: Prober, link: Link, out: Path | None) -> Finding:
    worst = worst_sample(OpenCase(job, link), result, prober)
    if result.failures and not worst.result.failures:
        raise Undecided(f"sample {worst.name} fails among the others, and not by itself")
    finding = _find(worst.job, worst.result, prober, link, out, worst.models_differ)
    return replace(finding, sample=worst.name)


def _find(
    job: Job, result: Result, prober: Prober, link: Link, out: Path | None, models_differ: bool = False
) -> Finding:
    other = job.case.reference and job.case.reference.model
    has_two_graphs = bool(
        other and other.format.is_explainable and job.case.files.format.is_graph and not job.case.stream
    )
    if result.status is Status.PASSED and has_two_graphs:
        finding = compare_layers(FailingGraph(OpenCase(job, link), result, prober), fails=False)
        summary = f"it passes; {finding.summary}"
        return Finding(Kind.PASSES, summary, layers=finding.layers, difference=finding.difference)
    if result.built_only:
        return Finding(Kind.PASSES, "it builds, so there is nothing to explain")
    if result.status is Status.PASSED:
        hint = "" if job.repeat > 1 else "; try --repeat for a fault that comes and goes, and --baseline for a slowdown"
        return Finding(Kind.PASSES, f"it passes, so there is nothing to explain{hint}")
    if result.status is not Status.FAILED or result.stage is None or result.stage is Stage.LOAD:
        raise Undecided(f"it did not get as far as the engine: {result.message}")
    if (failure := result.failures[0]).layer:  # the model does not lower to ONNX
        return Finding(Kind.ERROR, failure.text, culprit=Culprit(failure.layer, failure.operators[0], failure.layer))
    if not job.case.files.format.is_explainable:
        raise Undecided(f"{job.case.files.format} models cannot be cut, and so cannot be explained")

    failing = FailingGraph(OpenCase(job, link), result, prober)
    why_invalid = failing.model.why_invalid()
    if why_invalid and result.stage is not Stage.COMPARE:
        raise Undecided(f"{why_invalid}; an engine may refuse such a model, so mend it first")
    if other and result.stage is Stage.COMPARE and (models_differ or not failing.is_as_expected({})):
        summary = f"{failing.reference.name} fails the case too, so it is the two models that differ"
        finding = compare_layers(failing, fails=True) if has_two_graphs else Finding(Kind.MODELS_DIFFER, summary)
        return replace(finding, reference=failing.reference.name)
    failing, finding = find_the_nodes(failing, result.stage)
    finding = replace(finding, reference=failing.reference.name)

    if finding.kind not in (Kind.LAYOUT, Kind.STALE, Kind.PRECISION) and result.stage is not Stage.IMPORT:
        finding = with_threads_examined(failing, finding, result.stage)
        # Turning a pass off changes the timing, and so can hide a race in which it has no part.
        if not (finding.needs_threads and finding.flakiness):
            finding = _with_plainer_target(failing, with_passes_at_fault(failing, finding))
    if why_invalid:
        return finding.with_notes(f"{why_invalid}; so no reproducer or bug report is written")
    if not (out and finding.group):
        return finding
    return (write_precision_reproducer if finding.loss else write_reproducers)(failing, finding, out)


def _with_plainer_target(failing: FailingGraph, finding: Finding) -> Finding:
    """Where nothing is at fault so far, notes whether a target that rounds differently passes the case."""
    target = failing.target
    if target.settings.plainer_target and not finding.group and not finding.workaround:
        name, cause = target.settings.plainer_target
        plainer = replace(target, name=name, settings=target.kind.targets[name])
        if failing.judge(f"the case on {name}", plainer).status is Status.PASSED:
            return finding.with_notes(f"it fails on {target.name} but not on {name}, which points to {cause}")
    return finding
