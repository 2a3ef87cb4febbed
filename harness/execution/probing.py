"""Asks workers which targets can run on this machine."""

from collections.abc import Iterable

from harness.execution.pool import Pool
from harness.execution.tasks import Task
from harness.targets import Target

_PROBE_SECONDS = 60


def probe_targets(targets: Iterable[Target]) -> dict[str, tuple[bool, str]]:
    """By name: whether it is available, and the engine's version or why not."""
    tasks = [Task("harness.execution.availability:probe", target, _PROBE_SECONDS, target.engine) for target in targets]
    with Pool() as pool:
        return {done.task.argument.name: done.value or (False, str(done.death)) for done in pool.run(tasks)}
