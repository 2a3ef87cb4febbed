"""Which worker runs a target, and the engines that this worker has started.

A worker serves one target. Any other that its jobs need, such as a reference, runs in a child process.
"""

from collections.abc import Callable

from harness.engines.identity import Identity, loaded_code
from harness.engines.protocol import Engine
from harness.engines.registry import start_engine, variables_of
from harness.engines.targets import Target
from harness.errors import HarnessError
from harness.support.processes import engines_float_mode
from harness.workers.link import Link, Owner
from harness.workers.tasks import Argument, Task, Value

_started: dict[str, Engine | HarnessError] = {}
_identities: dict[str, Identity] = {}


def owner_for(target: Target) -> Owner:
    return Owner(target.process_key, tuple(variables_of(target).items()))


def task_on(
    target: Target, function: Callable[[Argument, Link], Value], argument: Argument, timeout: float
) -> Task[Argument, Value]:
    """A task for one of the target's own workers, which waits for its turn on the target's device."""
    return Task(function, argument, timeout, target.shared_device, owner_for(target))


def start_early(target: Target, link: Link) -> None:
    """Lets an engine in a child process start while this one imports its libraries."""
    if _is_hosted(target, link):
        _start(target, link)


def engine_for(target: Target, link: Link) -> Engine:
    """Raises a HarnessError. Either answer holds for the life of the worker."""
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
    return bool(target.build) or not (_is_own(target, link) or target.kind.stays_with_the_model)


def _start(target: Target, link: Link) -> Engine | HarnessError:
    key = target.key
    if key not in _started:
        try:
            if _is_hosted(target, link):
                from harness.engines.builds.hosted import HostedEngine

                _started[key] = HostedEngine(target, is_under_test=_is_own(target, link) and not target.is_reference)
            else:
                with engines_float_mode():
                    _started[key] = start_engine(target)
        except HarnessError as error:
            _started[key] = error
    return _started[key]
