"""Finds out whether a fault needs several threads, as a race does."""

import math
from dataclasses import replace

from harness.config.suite_writing import suite_file_for
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Flakiness
from harness.explain.probes import ProbeResult
from harness.results import Stage, Status

# One thread gets the runs in which several would go wrong this often, so that it is not right by chance.
_FAULTS_EXPECTED = 10


def with_threads_examined(failing: FailingGraph, finding: Finding, stage: Stage) -> Finding:
    """Says so if one thread cures the finding's nodes, and gives that as a workaround if it cures the whole case."""
    target = failing.target
    if (
        not finding.group
        or stage not in (Stage.RUN, Stage.COMPARE)
        or target.threads == 1
        or target.settings.remote_device
    ):
        return _noting_flakiness(failing, finding)
    part, single = failing.cutter.part(list(finding.group), failing.values), replace(target, threads=1)

    def fails(ran: ProbeResult) -> bool:
        return bool(ran.error) or failing.is_wrong(ran.outputs)

    if fails(failing.prober.run("those nodes with one thread", failing.probe(part, single))[0]):
        return _noting_flakiness(failing, finding)
    probe = failing.repeated(failing.probe(part, target), failing.job.repeat, max(failing.repeat, _FAULTS_EXPECTED))
    (several,) = failing.prober.run(f"those nodes with {target.threads} threads", probe)
    if not fails(several):
        return _noting_flakiness(failing, finding)
    runs = (
        failing.repeat * _FAULTS_EXPECTED
        if several.error
        else math.ceil(_FAULTS_EXPECTED * several.runs / max(several.wrong_runs, 1))
    )
    (one,) = failing.prober.run(f"{runs} runs with one thread", failing.repeated(failing.probe(part, single), runs))
    if fails(one):
        return _noting_flakiness(failing, finding)

    how_often = "it fails" if several.error else f"{several.wrong_runs} of {several.runs} runs are wrong"
    note = f"one thread cures it: with {target.threads} threads {how_often}, and with one all {one.runs} are right"
    flakiness = (
        Flakiness(several.wrong_runs, several.runs) if 0 < several.wrong_runs < several.runs else failing.flakiness
    )
    note += ", so it is most likely a race" if flakiness else ""
    finding = replace(finding, needs_threads=True, flakiness=flakiness).with_notes(note)
    if (result := failing.judge("the case with one thread", single)).status is not Status.PASSED:
        return finding.with_notes(f"with one thread, the case still fails: {result.message}")
    return replace(finding, workaround=suite_file_for(target, threads=1))


def _noting_flakiness(failing: FailingGraph, finding: Finding) -> Finding:
    if not (flakiness := failing.flakiness):
        return finding
    note = f"the fault comes and goes: {flakiness.wrong_runs} of {flakiness.runs} runs of the model were wrong"
    return replace(finding, flakiness=flakiness).with_notes(note)
