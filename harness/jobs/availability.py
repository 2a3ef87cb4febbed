"""Asks workers which targets can run on this machine."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.engines.failures import failure_of
from harness.engines.targets import Target
from harness.jobs.started import engine_for, task_on
from harness.results import Failure
from harness.workers.link import Link
from harness.workers.pool import Pool

_PROBE_SECONDS, _INSTALL_SECONDS = 60, 900


@dataclass(frozen=True)
class Availability:
    """Whether a target can run."""

    available: bool
    detail: str  # the engine's version, or why not


def probe_targets(targets: Iterable[Target]) -> dict[str, Availability]:
    """By the target's name."""
    with Pool() as pool:
        finished = list(
            pool.run(task_on(t, _probe, t, _INSTALL_SECONDS if t.build else _PROBE_SECONDS) for t in targets)
        )
    return {
        done.task.argument.name: Availability(False, done.value.text) if isinstance(done.value, Failure) else done.value
        for done in finished
    }


def _probe(target: Target, link: Link) -> Availability:
    try:
        return Availability(True, engine_for(target, link).version)
    except Exception as error:
        return Availability(False, failure_of(error, target.kind).text)
