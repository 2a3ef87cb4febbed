"""The engines that this worker has started."""

from harness.engines.identity import Identity, loaded_code
from harness.engines.protocol import Engine
from harness.engines.registry import start_engine
from harness.engines.targets import Target
from harness.errors import HarnessError

_started: dict[str, Engine | HarnessError] = {}
_identities: dict[str, Identity] = {}


def start_early(target: Target) -> None:
    """A build starts in a process of its own, and can do so while this one imports its libraries."""
    if target.build:
        _start(target)


def engine_for(target: Target) -> Engine:
    """Raises a HarnessError. Either answer holds for the life of the worker."""
    if isinstance(engine := _start(target), HarnessError):
        raise engine.with_traceback(None)
    return engine


def identity_of(target: Target) -> Identity:
    """Starts the target's engine, and says what code that is. Raises a HarnessError."""
    if (key := repr(target)) not in _identities:
        engine = engine_for(target)
        code = getattr(engine, "code", []) if target.build else loaded_code(target, engine)
        _identities[key] = Identity.of(target, engine.version, code)
    return _identities[key]


def _start(target: Target) -> Engine | HarnessError:
    key = repr(target)
    if key not in _started:
        try:
            _started[key] = start_engine(target)
        except HarnessError as error:
            _started[key] = error
    return _started[key]
