"""Turns whatever an engine raised into data."""

import re
import sys
import traceback

from harness.engines.targets import EngineKind
from harness.errors import HarnessError
from harness.results import Failure, FailureKind

_MESSAGE_CHARACTERS = 600


def failure_of(error: BaseException, engine: EngineKind) -> Failure:
    """The detail is one line. An engine's traceback goes to the log."""
    if isinstance(error, HarnessError):
        return error.failure
    traceback.print_exception(error, limit=-6, file=sys.stderr)
    text = " ".join(str(error).split())
    text = re.sub(engine.noise, "", text) if engine.noise else text
    missing = re.search(engine.missing_operators, text) if engine.missing_operators else None
    return Failure(
        FailureKind.UNSUPPORTED if missing else FailureKind.ENGINE_ERROR,
        text if len(text) <= _MESSAGE_CHARACTERS else f"{text[:_MESSAGE_CHARACTERS]}...",
        operators=tuple(sorted(re.findall(r"\w+", missing[missing.lastindex or 0]))) if missing else (),
        error_type=type(error).__name__,
    )
