"""Which build a target names. Plain data."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from harness.errors import HarnessError
from harness.results import FailureKind

VERSION_PATTERN = r"[0-9][0-9A-Za-z.+!]*"


class BuildFailed(HarnessError):
    """A build that cannot be had, or that does not start. It blocks its cases, even on an optional target."""

    kind = FailureKind.BAD_INPUT


@dataclass(frozen=True)
class Build:
    """With a version, an environment that we make. Without, the user's `python`, or our own with other variables."""

    version: str | None = None
    python: Path | None = None  # an environment, or its interpreter
    packages: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    cache_folder: Path = Path()  # the cache's folder, in which environments are kept

    def at(self, spelled: str) -> "Build":
        """Returns the build that follows `@` in a target's name: a version, or the path of an environment."""
        if re.fullmatch(VERSION_PATTERN, spelled):
            return replace(self, version=spelled, python=self.python if self.version else None)
        return replace(self, version=None, python=python_path(spelled), packages=())

    @property
    def interpreter(self) -> Path | None:
        return self.python / "bin/python" if self.python and self.python.is_dir() else self.python


@dataclass(frozen=True)
class LoadedBuild:
    """What the host of a build really loaded."""

    engine: str  # its name and version
    release: str | None  # of the installed package
    path: Path | None
    import_folders: list[Path]  # the entries of its search path from which it has imported something
    others: str  # the versions of Python, numpy and onnx
    code: list[str]  # see `loaded_code`


def python_path(given: str | Path) -> Path:
    """Makes the path of an environment or its interpreter absolute."""
    # Not resolved: an environment's interpreter is a link to one that does not know the environment.
    return Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100
