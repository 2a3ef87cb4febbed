"""Errors whose text is meant for the user, and is shown without a traceback."""

import difflib
from collections.abc import Iterable
from pathlib import Path

from harness.results import Failure, FailureKind


class HarnessError(Exception):
    """The base of them all."""

    kind = FailureKind.ENGINE_ERROR

    @property
    def failure(self) -> Failure:
        """The error as a result carries it."""
        return Failure(self.kind, str(self))


class UsageError(HarnessError):
    """A wrong call or suite file."""

    kind = FailureKind.BAD_INPUT


class BadInput(HarnessError):
    """A file that is missing, unreadable or past a limit. It blocks its case."""

    kind = FailureKind.BAD_INPUT

    def __init__(self, cause: str, file: Path | None = None, line: int | None = None) -> None:
        place = "" if file is None else f"{file}: " if line is None else f"{file}:{line}: "
        super().__init__(place + cause)


class Unavailable(HarnessError):
    """A target that this machine lacks. The text says how to get it."""

    kind = FailureKind.UNAVAILABLE

    @classmethod
    def missing(cls, error: ImportError, extra: str | None = None) -> "Unavailable":
        """Makes the error for a package that is not installed, with the command that installs it."""
        package = f"'.[{extra}]'" if extra else "."
        return cls(f"{error}; to get it, run `pip install {package}` in the model-harness checkout")


class Unsupported(HarnessError):
    """A sound model that cannot be translated or run. It fails its case."""

    kind = FailureKind.UNSUPPORTED


class Failed(HarnessError):
    """Carries a failure that is already data up to the job that it ends."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.text)
        self._failure = failure

    @property
    def failure(self) -> Failure:
        return self._failure


class EngineError(HarnessError):
    """An engine reported an error without raising one. It fails its case."""


def listing(names: Iterable[str], most: int = 8) -> str:
    """Joins names for a message, and counts those past the first few."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns the closing words of a message about an unknown name: the nearest known one, or else all of them."""
    known = list(dict.fromkeys(known))
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from: {listing(known, 24)}"
