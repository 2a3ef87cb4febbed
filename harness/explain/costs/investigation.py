"""Explains a case whose numbers are right, and whose time or memory is not."""

from dataclasses import replace
from pathlib import Path

from harness.cases.case import DEFAULT_TOLERANCE
from harness.comparison.latency import MIN_REPORTED_RATIO, is_slower_than_its_baseline
from harness.comparison.memory import leaks_more, takes_more
from harness.explain.bug_report import Reproducer, write_for_the_tracker
from harness.explain.costs.leak import explain_leak
from harness.explain.costs.slowdown import explain_slowdown
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind, Undecided
from harness.explain.probes import Prober
from harness.explain.reproducer import NotReproduced, part_to_reproduce, tolerances_for, write_case
from harness.explain.sequences import makers_for
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.reports.text import both_times, duration, size
from harness.results import Result
from harness.support.files import draft_folder, put_in_place
from harness.workers.link import Link


def explain_costs(job: Job, result: Result, prober: Prober, link: Link, out: Path | None) -> Finding:
    """Explains the result of a timing job: a slowdown that fails it, or else a leak, or else any slowdown."""
    assert job.timing and result.latency
    latency, memory, baseline = result.latency, result.memory, job.timing.baseline
    is_slower = is_slower_than_its_baseline(result)
    facts = [f"the whole model takes {both_times(latency) if baseline else duration(latency.median)}"]
    if memory and memory.growth:
        facts.append(f"the whole model leaks {size(memory.growth)} with each run")
    if memory and memory.baseline_peak is not None and takes_more(memory.peak, [memory.baseline_peak]):
        facts.append(f"its memory peaks at {size(memory.peak)}, and at {size(memory.baseline_peak)} on the baseline")
    has_a_new_leak = memory and leaks_more(memory.growth, memory.baseline_growth or 0)
    if not (is_slower or (memory and memory.growth)):
        not_slower, no_leak = "; it is not slower" if baseline else "", "; it does not leak" if memory else ""
        return Finding(Kind.PASSES, f"it passes{not_slower}{no_leak}", facts)
    if not job.case.files.format.is_explainable:
        raise Undecided(f"{'; '.join(facts)}; {job.case.files.format} models cannot be cut, and so cannot be explained")

    failing = FailingGraph(OpenCase(replace(job, repeat=1), link), result, prober)
    if baseline and is_slower and (result.is_too_slow or not has_a_new_leak):
        failing, finding = explain_slowdown(failing, baseline, latency)
    else:
        assert memory
        failing, finding = explain_leak(failing, memory)
    finding = _with_the_makers_of_its_sequences(failing, finding)
    if out and finding.group:
        finding = _with_a_reproducer(failing, finding, out)
    return replace(finding, notes=[*facts, *finding.notes])


def _with_the_makers_of_its_sequences(failing: FailingGraph, finding: Finding) -> Finding:
    """A node was measured together with those that make its sequences, so it cannot be blamed alone."""
    if not (makers := makers_for(failing, finding)):
        return finding
    how = "leak" if finding.kind is Kind.LEAK else "are slower"
    together = sorted([*makers, *finding.group])
    summary = f"these {len(together)} nodes, which pass a sequence on, {how} together"
    blamed = failing.blame(finding.kind, summary, together)
    return replace(blamed, slowdown=finding.slowdown, inside=finding.inside)


def _with_a_reproducer(failing: FailingGraph, finding: Finding, out: Path) -> Finding:
    try:
        notes = _write_reproducer(failing, finding, out)
    except NotReproduced as error:
        return finding.with_notes(f"no reproducer was written: {error}")
    return replace(finding, reproducers={(finding.culprit or finding.nodes[0]).op_type: "."}).with_notes(*notes)


def _write_reproducer(failing: FailingGraph, finding: Finding, out: Path) -> list[str]:
    """Writes the finding's nodes as a case, if a run of that case is slower or leaks too. Returns notes."""
    part, timing = part_to_reproduce(failing, finding), failing.job.timing
    assert timing
    is_leak = finding.kind is Kind.LEAK
    baseline = None if is_leak else timing.baseline
    name = failing.target.name
    claim = f"It is slower on {name} than on {baseline.name}." if baseline else f"It leaks on {name}."
    timing = replace(timing, baseline=baseline, max_slowdown=MIN_REPORTED_RATIO if baseline else None)
    # The whole case has passed, so the tolerance need only let these numbers through.
    for tolerance in dict.fromkeys([*tolerances_for(failing, part), DEFAULT_TOLERANCE]):
        with draft_folder(out) as draft:
            case = write_case(draft, failing, part, failing.values, tolerance, claim)
            job = replace(case.job, timing=timing).with_cache(failing.target.cache)
            (result,) = failing.prober.judge("checking the reproducer", job)
            if (result.memory and result.memory.growth) if is_leak else result.is_too_slow:
                reproducer = Reproducer(
                    draft, case.part, failing.values, case.model_file, tolerance, result, timing=timing
                )
                notes = write_for_the_tracker(failing, finding, reproducer)
                put_in_place(draft, out)
                return notes
        if result.latency:
            raise NotReproduced(f"as a case, it {'does not leak' if is_leak else 'is not slower'}")
    raise NotReproduced(f"as a case, it is {result.status}: {result.message}")
