"""Turns whatever an engine raised into data."""

import re
import sys
import traceback
from pathlib import Path

from harness.engines.targets import EngineKind
from harness.errors import HarnessError
from harness.results import Failure, FailureKind

_MESSAGE_CHARACTERS = 600


def is_a_moved_api(error: BaseException, engine: EngineKind) -> bool:
    """Whether our own code asked an engine, which did import, for a name or a signature that it does not have."""
    if engine.module not in sys.modules or not isinstance(error, ImportError | AttributeError | TypeError):
        return False
    if isinstance(error, ImportError) and (error.name or "").partition(".")[0] not in (engine.module, "tvm_ffi"):
        return False
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "__getattr__"]
    return bool(frames) and Path(frames[-1].filename).is_relative_to(Path(__file__).parent)


def failure_of(error: BaseException, engine: EngineKind) -> Failure:
    """The detail is one line. An engine's traceback goes to the log."""
    if isinstance(error, HarnessError):
        return error.failure
    traceback.print_exception(error, limit=-6, file=sys.stderr)
    text = " ".join(str(error).split())
    if is_a_moved_api(error, engine):
        release = f"{engine.name} {getattr(sys.modules[engine.module or ''], '__version__', '')}".strip()
        detail = f"model-harness does not know the API of {release}; that is the harness's fault, and not the model's"
        return Failure(FailureKind.HARNESS_FAULT, f"{detail}: {type(error).__name__}: {text[:_MESSAGE_CHARACTERS]}")
    text = re.sub(engine.noise, "", text) if engine.noise else text
    missing = re.search(engine.missing_operators, text) if engine.missing_operators else None
    return Failure(
        FailureKind.UNSUPPORTED if missing else FailureKind.ENGINE_ERROR,
        text if len(text) <= _MESSAGE_CHARACTERS else f"{text[:_MESSAGE_CHARACTERS]}...",
        operators=tuple(sorted(re.findall(r"\w+(?:\.\w+)?", missing[missing.lastindex or 0]))) if missing else (),
        error_type=type(error).__name__,
        operator=None if missing else _failing_operator(error, text, engine),
    )


def _failing_operator(error: BaseException, text: str, engine: EngineKind) -> str | None:
    if named := engine.failing_operator and re.search(engine.failing_operator, text):
        return named[1]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if "frontend" in frame.f_code.co_filename]
    found = (frame.f_locals.get(name) for frame in reversed(frames) for name in engine.operator_variables)
    return next((value for value in found if isinstance(value, str) and value != "main"), None)
