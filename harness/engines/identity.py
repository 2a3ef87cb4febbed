"""Whether two targets are one engine under two names."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from harness.engines.protocol import Engine
from harness.engines.targets import Target
from harness.support.digests import digest_of
from harness.support.machine import loaded_libraries

# These count by what was loaded through them, and not by their text.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "TVM_LIBRARY_PATH")
# Python runs these at its start, and they can change any engine.
_START_UP_MODULES = ("sitecustomize", "usercustomize")


@dataclass(frozen=True)
class Identity:
    """Digests of an engine with its settings: one as the target defines it, and one as it was loaded."""

    defined: str  # holds on a cluster too, where the same engine may lie at another path on each machine
    loaded: str

    @classmethod
    def of(cls, target: Target, version: str, code: list[str]) -> "Identity":
        engine = target.engine, target.settings
        return cls(digest_of(engine, target.build), digest_of(engine, version, code))

    def is_same_as(self, other: "Identity | None") -> bool:
        return other is not None and (self.defined == other.defined or self.loaded == other.loaded)


def loaded_code(target: Target, engine: Engine) -> list[str]:
    """Lists the paths that a started engine's code came from. Called in the process that the engine runs in."""
    variables = dict(target.build.env) if target.build else {}
    python_path, library_path = (_folders(variables.get(name, "")) for name in ("PYTHONPATH", "LD_LIBRARY_PATH"))
    # An engine that names no package may be built on either of these.
    packages = [target.kind.module] if target.kind.module else [type(engine).__module__, "onnx", "numpy"]
    paths = {Path(spec.origin).resolve() for name in packages if (spec := find_spec(name)) and spec.origin}
    for name, module in list(sys.modules.items()):
        if (name in _START_UP_MODULES or (python_path and "." not in name)) and getattr(module, "__file__", None):
            file = Path(str(module.__file__)).resolve()
            if name in _START_UP_MODULES or not python_path.isdisjoint(file.parents[:2]):
                paths.add(file)
    # By folder, since a start from the compile cache loads only some of TVM's libraries.
    own = {path.parent for path in paths}
    for library in loaded_libraries():
        is_the_engines = library.name.startswith(f"lib{target.kind.module}") and "_ffi" not in library.name
        if (is_the_engines and own.isdisjoint(library.parents)) or library.parent in library_path:
            paths.add(library.parent)
    others = [f"{name}={value}" for name, value in variables.items() if name not in _SEARCH_PATHS]
    return sorted([*map(str, paths), *others])


def _folders(search_path: str) -> set[Path]:
    return {Path(entry).resolve() for entry in search_path.split(os.pathsep) if entry}
