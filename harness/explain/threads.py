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
    """Says if the fault comes and goes, and if one thread cures it. That is a workaround if it cures the whole case."""
    target, flakiness = failing.target, failing.flakiness
    has_threads = target.threads > 1 and not target.settings.remote_device and stage in (Stage.RUN, Stage.COMPARE)
    runs = _runs_that_show_a_cure(failing, finding) if has_threads and finding.group else None
    if not runs:
        notes = [f"the fault comes and goes: {flakiness} of the model were wrong"] if flakiness else []
        return replace(finding, flakiness=flakiness).with_notes(*notes)

    several, one = runs
    counted = Flakiness(several.wrong_runs, several.runs)
    flakiness = counted if 0 < counted.wrong_runs < counted.runs else flakiness
    with_several = f"with {target.threads} threads {'it fails' if several.error else f'{counted} are wrong'}"
    race = ", so it is most likely a race" if flakiness else ""
    note = f"one thread cures it: {with_several}, and with one all {one.runs} are right{race}"
    finding = replace(finding, needs_threads=True, flakiness=flakiness).with_notes(note)
    result = failing.judge("the case with one thread", replace(target, threads=1))
    if result.status is not Status.PASSED:
        return finding.with_notes(f"with one thread, the case still fails: {result.message}")
    return replace(finding, workaround=suite_file_for(target, threads=1))


def _runs_that_show_a_cure(failing: FailingGraph, finding: Finding) -> tuple[ProbeResult, ProbeResult] | None:
    """Runs the finding's nodes with the target's threads and with one. Returns both if only the former fails."""
    part, target = failing.cutter.part(list(finding.group), failing.values), failing.target

    def run(threads: int, runs: int, more_runs: int) -> ProbeResult:
        probe = failing.repeated(failing.probe(part, replace(target, threads=threads)), runs, more_runs)
        return failing.prober.run(f"those nodes with {threads} of the threads", probe)[0]

    def fails(ran: ProbeResult) -> bool:
        return bool(ran.error) or failing.is_wrong(ran.outputs)

    least = failing.job.repeat
    if fails(run(1, least, failing.repeat - least)):  # as most faults do, which then costs only this probe
        return None
    several = run(target.threads, least, max(failing.repeat, _FAULTS_EXPECTED))
    if not fails(several):
        return None
    runs_per_fault = several.runs / several.wrong_runs if several.wrong_runs else failing.repeat
    one = run(1, math.ceil(_FAULTS_EXPECTED * runs_per_fault), 0)
    return None if fails(one) else (several, one)
