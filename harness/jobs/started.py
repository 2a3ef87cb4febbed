"""Starts a target's engine in a worker, and finds out which targets can run on this machine.

A worker serves one target. Any other that its jobs need, such as a reference, runs in a child process.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from harness.engines.failures import failure_of
from harness.engines.identity import Identity, loaded_code
from harness.engines.protocol import Engine
from harness.engines.registry import start_engine, variables_of
from harness.engines.targets import Target
from harness.errors import HarnessError
from harness.results import Failure
from harness.support.processes import engine_float_mode
from harness.workers.link import Link, Owner
from harness.workers.pool import STARTUP_SECONDS, Pool
from harness.workers.tasks import Argument, Task, Value

_INSTALL_SECONDS = 900

_started: dict[str, Engine | HarnessError] = {}
_identities: dict[str, Identity] = {}


def owner_for(target: Target) -> Owner:
    """Returns the owner of the target's workers."""
    return Owner(target.process_key, tuple(variables_of(target).items()))


def task_on(
    target: Target, function: Callable[[Argument, Link], Value], argument: Argument, timeout: float
) -> Task[Argument, Value]:
    """Makes a task for one of the target's own workers, which waits for its turn on the target's device."""
    return Task(function, argument, timeout, target.shared_device, owner_for(target))


def start_early(target: Target, link: Link) -> None:
    """Lets an engine in a child process start while this one imports its libraries."""
    if _is_hosted(target, link):
        _start(target, link)


def engine_for(target: Target, link: Link) -> Engine:
    """Returns the target's engine, which is started once for the life of the worker. Raises a HarnessError."""
    if isinstance(engine := _start(target, link), HarnessError):
        raise engine.with_traceback(None)
    return engine


def identity_of(target: Target, link: Link) -> Identity:
    """Starts the target's engine, and says what code that is. Raises a HarnessError."""
    if (key := target.key) not in _identities:
        engine = engine_for(target, link)
        code = getattr(engine, "code", []) if _is_hosted(target, link) else loaded_code(target, engine)
        _identities[key] = Identity.of(target, engine.version, code)
    return _identities[key]


def _is_own(target: Target, link: Link) -> bool:
    return link.owner.name == target.process_key


def _is_hosted(target: Target, link: Link) -> bool:
    return bool(target.build) or not (_is_own(target, link) or target.kind.runs_in_the_worker)


def _start(target: Target, link: Link) -> Engine | HarnessError:
    key = target.key
    if key not in _started:
        try:
            if _is_hosted(target, link):
                from harness.engines.builds.hosted import HostedEngine

                _started[key] = HostedEngine(target, is_under_test=_is_own(target, link) and not target.is_reference)
            else:
                with engine_float_mode():
                    _started[key] = start_engine(target)
        except HarnessError as error:
            _started[key] = error
    return _started[key]


@dataclass(frozen=True)
class Availability:
    """Whether a target can run."""

    available: bool
    detail: str  # the engine's version, or why not


def availability_of(targets: Iterable[Target]) -> dict[str, Availability]:
    """Starts each target's engine in a worker, and says by the target's name whether that worked."""
    tasks = [
        task_on(each, _try_to_start, each, _INSTALL_SECONDS if each.build else STARTUP_SECONDS) for each in targets
    ]
    with Pool() as pool:
        answers = {done.task.argument.name: done.value for done in pool.run(tasks)}
    return {
        name: Availability(False, answer.text) if isinstance(answer, Failure) else Availability(True, answer)
        for name, answer in answers.items()
    }


def _try_to_start(target: Target, link: Link) -> str | Failure:
    try:
        return engine_for(target, link).version
    except Exception as error:
        return failure_of(error, target.kind)
