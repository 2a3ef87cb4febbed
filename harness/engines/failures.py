"""Turns whatever an engine raised into data."""

import re
import sys
import traceback
from pathlib import Path

from harness.engines.targets import EngineKind
from harness.errors import HarnessError
from harness.results import Failure, FailureKind
from harness.support.machine import is_nearly_full

_MESSAGE_CHARACTERS = 600
# The words of the system, of C++ and of the engines' own allocators.
_NO_MEMORY = re.compile(r"bad_alloc|(cannot|can't|failed to|unable to) allocate|out of memory", re.IGNORECASE)
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|No usable temporary directory")
_LEAST_ROOM_BYTES = 1 << 20


def is_api_mismatch(error: BaseException, engine: EngineKind) -> bool:
    """Says whether our own code asked an engine, which did import, for a name or a signature that it does not have."""
    if engine.module not in sys.modules or not isinstance(error, ImportError | AttributeError | TypeError):
        return False
    if isinstance(error, ImportError) and not (error.name or "").startswith(engine.module or ""):
        return False
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "__getattr__"]
    return bool(frames) and Path(frames[-1].filename).is_relative_to(Path(__file__).parent)


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether an error comes from a failed allocation."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def unless_a_disk_is_full(failure: Failure, temporary: Path, log: str = "") -> Failure:
    """Gives the failure or, for an error or a crash that a full disk may have caused, one that blocks the case."""
    if failure.kind not in (FailureKind.ENGINE_ERROR, FailureKind.CRASH):
        return failure
    if is_nearly_full(temporary, _LEAST_ROOM_BYTES):
        cause = "the disk of the temporary folder is full; make room there, or set TMPDIR"
    elif _NO_ROOM.search(f"{failure.detail} {log}"):
        cause = "a disk is full; make room for the cache and the temporary folder"
    else:
        return failure
    return Failure(FailureKind.BAD_INPUT, f"{cause} ({failure.text[:200]})", in_setup=True).at(failure)


def failure_of(error: BaseException, engine: EngineKind) -> Failure:
    """Turns an engine's exception into a failure of one line, and prints its traceback to the log."""
    if isinstance(error, HarnessError):
        return error.failure
    traceback.print_exception(error, limit=-6, file=sys.stderr)
    text = " ".join(str(error).split())
    if is_api_mismatch(error, engine):
        release = f"{engine.name} {getattr(sys.modules[engine.module or ''], '__version__', '')}".strip()
        detail = f"model-harness does not know the API of {release}; that is the harness's fault, and not the model's"
        return Failure(FailureKind.HARNESS_FAULT, f"{detail}: {type(error).__name__}: {text[:_MESSAGE_CHARACTERS]}")
    text = re.sub(engine.noise, "", text) if engine.noise else text
    missing = re.search(engine.missing_operators, text) if engine.missing_operators else None
    return Failure(
        FailureKind.UNSUPPORTED if missing else FailureKind.ENGINE_ERROR,
        text if len(text) <= _MESSAGE_CHARACTERS else f"{text[:_MESSAGE_CHARACTERS]}...",
        operators=tuple(sorted(re.findall(r"[^\W\d]\w*(?:\.\w+)?", missing[missing.lastindex or 0])))
        if missing
        else (),
        error_type=type(error).__name__,
        operator=None if missing else _failing_operator(error, text, engine),
    )


def _failing_operator(error: BaseException, text: str, engine: EngineKind) -> str | None:
    if named := engine.failing_operator and re.search(engine.failing_operator, text):
        return named[1]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if "frontend" in frame.f_code.co_filename]
    found = (frame.f_locals.get(name) for frame in reversed(frames) for name in engine.operator_variables)
    return next((value for value in found if isinstance(value, str) and value != "main"), None)
