"""Runs trials on the references, the target and the baseline.

A tester lives in a worker, and has a further worker for each engine. So a crash of any of them costs one trial.
"""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from harness.engines.targets import Target
from harness.errors import Failed
from harness.explain.probes import Probe, Prober, ProbeResult
from harness.fuzzing.doubts import is_only_rounding
from harness.fuzzing.facts import Fact, facts_of, features_of
from harness.fuzzing.faults import Outcome, Verdict
from harness.fuzzing.generation import Order, generate
from harness.fuzzing.references import REFERENCE
from harness.fuzzing.trial import Trial
from harness.jobs.started import owner_for, task_on
from harness.results import Failure, FailureKind, Stage
from harness.workers.link import Link
from harness.workers.pool import pool_for_life

_REFERENCE_SECONDS = 10
_TRIALS_PER_PROCESS = 1000  # then an engine gets a new one, so that what it leaks does not add up


@dataclass(frozen=True)
class Setup:
    """The engines that a run of `fuzz` tests, and how."""

    target: Target
    baseline: Target | None
    timeout: float
    repeat: int


@dataclass(frozen=True)
class Tried:
    """A trial's verdict and its facts. The trial itself is kept only if it failed."""

    facts: frozenset[Fact]
    verdict: Verdict
    trial: Trial | None = None


class Tester:
    """Sends trials to the engines' workers."""

    def __init__(self) -> None:
        self.pool = pool_for_life(1, cores=1)
        self._runs = 0

    def prober(self, setup: Setup) -> Prober:
        """Returns what `explain` runs its probes with."""
        return Prober(self.pool, setup.timeout, math.inf, lambda text: None)

    def on_the_references(self, function: Callable[[Any, Link], Any], argument: Any) -> Any:
        """Calls a function in the references' worker. Returns None if that crashes or hangs."""
        self._runs += 1
        value = self.pool.call(task_on(REFERENCE, _within_a_stage, (function, argument), _REFERENCE_SECONDS)).value
        return None if isinstance(value, Failure) else value

    def verdict(self, trial: Trial, setup: Setup) -> Verdict:
        """Runs a trial on the target and, if it fails there, on the baseline."""
        ran = self.run(setup.target, trial, setup)
        if not ran.failure:
            return Verdict(Outcome.BUILT if setup.target.settings.only_compiles else Outcome.PASSED)
        is_lacking = ran.failure.kind is FailureKind.UNSUPPORTED
        if setup.baseline and self.run(setup.baseline, trial, setup).failure:
            return Verdict(Outcome.UNSUPPORTED if is_lacking else Outcome.ON_THE_BASELINE_TOO)
        if is_lacking and not setup.baseline:
            return Verdict(Outcome.UNSUPPORTED)
        if ran.outputs and self.on_the_references(is_only_rounding, (trial, ran.outputs)):
            return Verdict(Outcome.ROUNDING)
        return Verdict.of(ran.failure)

    def run(self, target: Target, trial: Trial, setup: Setup) -> ProbeResult:
        """Runs a trial, and compares its outputs. Raises Failed if the target cannot be used at all."""
        last_stage = Stage.COMPILE if target.settings.only_compiles else Stage.RUN
        inputs = list(trial.inputs.values())
        expected = trial.computed if setup.repeat > 1 else {}
        probe = Probe(trial.model(), inputs, trial.outputs, target, last_stage, setup.repeat, expected=expected)
        (ran,) = self.prober(setup).run("", probe)
        if ran.failure and ran.failure.blocks:
            raise Failed(replace(ran.failure, detail=f"{target.name}: {ran.failure.detail}"))
        return replace(ran, failure=ran.failure or trial.first_difference(ran.outputs, floor=target.tolerance))

    def restart(self, *targets: Target | None) -> None:
        """Gives these targets new processes."""
        self.pool.replace_workers([owner_for(target) for target in targets if target])

    def restart_if_due(self, setup: Setup) -> None:
        """Gives every engine a new process, once they have run many trials."""
        if self._runs > _TRIALS_PER_PROCESS:
            self._runs = 0
            self.restart(setup.target, setup.baseline, REFERENCE)


@functools.cache
def tester() -> Tester:
    """Returns this worker's tester."""
    return Tester()


def try_batch(argument: tuple[Setup, list[Order], float], link: Link) -> list[Tried]:
    """Makes a trial for each order and runs it, until the deadline. An order may give none."""
    setup, orders, deadline = argument
    tester().restart_if_due(setup)
    tried, seen = [], orders[0].seen
    for order in orders:
        if time.monotonic() > deadline:
            break
        trial = tester().on_the_references(generate, replace(order, seen=seen))
        if trial:
            facts, verdict = facts_of(trial), tester().verdict(trial, setup)
            tried.append(Tried(facts, verdict, trial if verdict.outcome.is_failure else None))
            seen.update(features_of(facts))
    return tried


def _within_a_stage(argument: tuple[Callable[[Any, Link], Any], Any], link: Link) -> Any:
    link.enter(Stage.LOAD)  # which starts the time limit
    function, value = argument
    return function(value, link)
