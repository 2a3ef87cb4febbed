"""Probes that measure what a part of a graph costs: its time beside a baseline, its profile, and its memory."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from harness.comparison.latency import MIN_REPORTED_RATIO, confirmed, measure
from harness.engines.builds.hosted import memory_on
from harness.engines.targets import Target
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import OperatorTime
from harness.explain.probes import Probe
from harness.jobs.session import Session, failure_in_worker
from harness.models.graphs.cutting import Part
from harness.results import Failure, Latency, Memory, Stage
from harness.workers.link import Link

Profile = Mapping[str, float]  # the seconds of each kind of kernel in one inference
T = TypeVar("T")

_QUICK_SECONDS, _THOROUGH_SECONDS = 0.1, 5
_PROFILED_RUNS, _FEWEST_PROFILED_RUNS, _PROFILE_SECONDS = 21, 3, 3


@dataclass(frozen=True)
class Stopwatch:
    """Times parts of a graph on a target and its baseline. A part that one of them cannot run has no time."""

    failing: FailingGraph
    target: Target
    baseline: Target

    def quickly(self, purpose: str, part: Part) -> Latency | None:
        """Times a part for a few rounds, which is enough to choose between suspects."""
        return _measured(self.failing, purpose, partial(_time_quickly, self.baseline), part, self.target)

    def thoroughly(self, purpose: str, part: Part) -> Latency | None:
        """Times a part as a run would: until the ratio is settled, and again on new copies."""
        return _measured(self.failing, purpose, partial(_time_thoroughly, self.baseline), part, self.target)

    def profile(self, part: Part) -> list[OperatorTime]:
        """Returns the time of each kind of kernel in a part, if the engine has a profiler."""
        if self.target.kind != self.baseline.kind or not self.target.kind.has_a_profiler:
            return []
        target, baseline = (replace(each, profiles=True) for each in (self.target, self.baseline))
        profiles = _measured(self.failing, "the engine's own profile", partial(_profile, baseline), part, target)
        before, now = profiles or ({}, {})
        return [OperatorTime(kernel, before.get(kernel), now.get(kernel)) for kernel in sorted({*before, *now})]


def memory_of(failing: FailingGraph, purpose: str, part: Part) -> Memory | None:
    """Measures the memory that a part takes on the target, if it runs."""
    return _measured(failing, purpose, _memory, part, failing.target)


def _measured(
    failing: FailingGraph, purpose: str, function: Callable[[Probe, Link], T], part: Part, target: Target
) -> T | None:
    if not part.outputs:
        return None
    value = failing.prober.call(purpose, target, _or_the_failure, (function, failing.probe(part, target)))
    return None if isinstance(value, Failure) else value


def _or_the_failure(argument: tuple[Callable[[Probe, Link], T], Probe], link: Link) -> T | Failure:
    function, probe = argument
    try:
        return function(probe, link)
    except Exception as error:
        return failure_in_worker(error, probe.target, link)


def _time(baseline: Target, probe: Probe, link: Link, seconds: float) -> Latency:
    timers = []
    for side in (probe.target, baseline):
        session = Session(side, probe.model, link)
        session.run(*probe.arguments)
        timers.append(session.timer(*probe.arguments))
    return measure(timers[0], timers[1], probe.target.threads, MIN_REPORTED_RATIO, seconds)


def _time_quickly(baseline: Target, probe: Probe, link: Link) -> Latency:
    """One copy of a program can be slower than another, so a quick part gives the median of three."""
    started, timings = time.monotonic(), [_time(baseline, probe, link, _QUICK_SECONDS)]
    if time.monotonic() - started < 3 * _QUICK_SECONDS:
        timings += [_time(baseline, probe, link, _QUICK_SECONDS / 2) for _ in range(2)]
    return sorted(timings, key=lambda latency: latency.ratio or 1)[len(timings) // 2]


def _time_thoroughly(baseline: Target, probe: Probe, link: Link) -> Latency:
    return confirmed(partial(_time, baseline, probe, link, _THOROUGH_SECONDS))


def _profile(baseline: Target, probe: Probe, link: Link) -> tuple[Profile, Profile]:
    """The two take turns, so that whatever slows the machine slows both alike."""
    sessions = [Session(side, probe.model, link) for side in (baseline, probe.target)]
    programs = [session.prepare(*probe.arguments) for session in sessions]
    timers, started = [session.timer(*probe.arguments) for session in sessions], time.monotonic()
    for runs in range(1, _PROFILED_RUNS + 1):
        for timer in timers:
            timer(1)
        if runs >= _FEWEST_PROFILED_RUNS and time.monotonic() - started > _PROFILE_SECONDS:
            break
    before, now = (program.profile() if program.profile else {} for program in programs)
    return before, now


def _memory(probe: Probe, link: Link) -> Memory | None:
    link.enter(Stage.RUN)
    return memory_on(probe.target, probe.model, *probe.arguments, Session(probe.target, probe.model, link))
