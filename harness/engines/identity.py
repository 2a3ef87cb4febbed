"""Whether two targets are one engine under two names."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from harness.engines.protocol import Engine
from harness.engines.targets import Target
from harness.support.digests import digest_of
from harness.support.machine import folders_in, loaded_libraries

# These count by what was loaded through them, and not by their text.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
# Python runs these at its start, and they can change any engine.
_START_UP_MODULES = ("sitecustomize", "usercustomize")


@dataclass(frozen=True)
class Identity:
    """Digests of an engine with its settings: one as the target defines it, and one as it was loaded."""

    defined: str  # holds on a cluster too, where the same engine may lie at another path on each machine
    loaded: str

    @classmethod
    def of(cls, target: Target, version: str, code: list[str]) -> "Identity":
        """Makes the identity of a started engine. `code` is from `loaded_code`."""
        engine = target.engine, target.settings
        return cls(digest_of(engine, target.build), digest_of(engine, version, code))

    def is_same_as(self, other: "Identity | None") -> bool:
        """Says whether the two are defined alike, or have loaded the same code."""
        return other is not None and (self.defined == other.defined or self.loaded == other.loaded)


def loaded_code(target: Target, engine: Engine) -> list[str]:
    """Lists the paths that a started engine's code came from. Called in the process that the engine runs in."""
    # An engine that names no package may be built on either of these.
    packages = [target.kind.module] if target.kind.module else [type(engine).__module__, "onnx", "numpy"]
    files = [spec.origin for name in packages if (spec := find_spec(name))]
    files += [getattr(sys.modules.get(name), "__file__", None) for name in _START_UP_MODULES]
    paths = {Path(file).resolve() for file in files if file}
    searches = (*_SEARCH_PATHS, *target.kind.path_variables)
    variables = [f"{name}={value}" for name, value in target.build.env if name not in searches] if target.build else []
    return sorted([*map(str, paths | _library_folders(target, {path.parent for path in paths})), *variables])


def _library_folders(target: Target, own: set[Path]) -> set[Path]:
    """Finds the folders outside the engine's package from which it took its own libraries, or any by LD_LIBRARY_PATH.

    Folders, and not files, since a start from the compile cache loads only some of TVM's libraries.
    """
    libraries = [library for library in loaded_libraries() if own.isdisjoint(library.parents)]
    searched = {folder.resolve() for folder in folders_in(os.environ.get("LD_LIBRARY_PATH"))}
    # The system's and Python's folders are searched whether that variable has them or not.
    searched -= {library.parent for library in libraries if library.name.startswith(("libc.so", "libc-", "libpython"))}
    return {
        library.parent
        for library in libraries
        if library.parent in searched
        or (library.name.startswith(f"lib{target.kind.module}") and "_ffi" not in library.name)
    }
