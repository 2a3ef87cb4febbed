"""The engines that this worker has started."""

from harness.engines.protocol import Engine
from harness.engines.registry import start_engine
from harness.engines.targets import Target
from harness.errors import Unavailable

_started: dict[str, Engine | str] = {}


def engine_for(target: Target) -> Engine:
    """Raises Unavailable. Either answer holds for the life of the worker."""
    key = repr(target)
    if key not in _started:
        try:
            _started[key] = start_engine(target)
        except Unavailable as error:
            _started[key] = str(error)
    engine = _started[key]
    if isinstance(engine, str):
        raise Unavailable(engine)
    return engine
