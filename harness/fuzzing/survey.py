"""Finds out, before the first trial, whether the engines can be used, and up to which opset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from harness.engines.identity import Identity
from harness.engines.targets import Target
from harness.errors import Failed, HarnessError
from harness.fuzzing.references import with_agreed_values
from harness.fuzzing.tester import Setup, tester
from harness.fuzzing.trial import Node, Trial
from harness.jobs.started import identity_of, task_on
from harness.results import Failure, FailureKind
from harness.workers.link import Link

OLDEST_OPSET = 7  # onnxruntime has none before it
# One operator may be at fault, so it takes all three to rule an opset out.
_TRIVIAL_NODES = {"Add": ("x", "x"), "Mul": ("x", "x"), "Neg": ("x",)}


@dataclass(frozen=True)
class Surveyed:
    """What is known of the target or the baseline."""

    identity: Identity
    newest_opset: int  # of those that the references take too
    refusal: str | None  # what it says to the next one, if the references take that
    breakdown: str | None  # a crash or a hang on a newer one, which is no way to refuse it


def survey(setup: Setup, link: Link) -> list[Surveyed]:
    """Surveys the target and then the baseline, if there is one. Raises Failed."""
    return [_surveyed(target, setup) for target in (setup.target, setup.baseline) if target]


def _surveyed(target: Target, setup: Setup) -> Surveyed:
    identity = tester().pool.call(task_on(target, _identity, target, math.inf)).value
    if isinstance(identity, Failure):
        raise Failed(replace(identity, detail=f"{target.name} is not available: {identity.detail}"))
    refusals: dict[int, str] = {}
    breakdowns: dict[int, str] = {}
    hangs = 0
    for trial in _trivial_trials():
        failure = tester().run(target, trial, setup).failure
        if not failure or failure.tensor:
            breakdowns.pop(trial.opset, None)  # one operator's fault is for the trials to find
            return Surveyed(identity, trial.opset, refusals.get(trial.opset + 1), next(iter(breakdowns.values()), None))
        refusal = f"{target.name} does not run even a trivial model of opset {trial.opset}: {failure.text}"
        refusals.setdefault(trial.opset, refusal)
        if failure.kind in (FailureKind.CRASH, FailureKind.TIMEOUT):
            breakdowns.setdefault(trial.opset, refusal)
        hangs += failure.kind is FailureKind.TIMEOUT
        if hangs == len(_TRIVIAL_NODES):  # the older opsets would take as long each
            raise Failed(Failure(FailureKind.ENGINE_ERROR, refusal))
    cause = refusals.get(OLDEST_OPSET, "onnxruntime and ONNX's evaluator do not run even a trivial model")
    raise Failed(Failure(FailureKind.ENGINE_ERROR, cause))


def _trivial_trials() -> Iterator[Trial]:
    """Yields a few for each opset that the references take, from the newest to the oldest."""
    for opset in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET - 1, -1):
        for operator, inputs in _TRIVIAL_NODES.items():
            trivial = Trial((Node(operator, opset, inputs, ("y",)),), {"x": np.array([1, 3], np.float32)})
            if trial := tester().on_the_references(with_agreed_values, trivial):
                yield trial


def _identity(target: Target, link: Link) -> Identity | Failure:
    try:
        return identity_of(target, link)
    except HarnessError as error:
        return error.failure
