"""The engines that other packages provide through entry points.

An entry point names an engine's class, which only a worker imports. Or it names an `EngineKind` called ENGINE, which
the parent imports too.
"""

import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

from harness.engines.builds.build import BuildFailed
from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.support.settings import FREE_FORM, setting

_GROUP, _DESCRIPTION = "model_harness.engines", "ENGINE"


@dataclass(frozen=True)
class PlugInSettings(EngineSettings):
    """An engine that declares no settings checks its own options."""

    options: dict[str, Any] = setting({}, FREE_FORM)


def plug_ins() -> dict[str, EngineKind]:
    """By the names of their entry points."""
    return _plug_ins_on(tuple(sys.path))


@cache
def _plug_ins_on(search_path: tuple[str, ...]) -> dict[str, EngineKind]:
    return {entry.name: _kind_of(entry) for entry in reversed(_entry_points())}  # the first on the path wins


def _entry_points() -> list[Any]:
    from importlib.metadata import entry_points

    return list(entry_points(group=_GROUP))


def _kind_of(entry: Any) -> EngineKind:
    """Unless it names another package, its releases are those of the package that provides it."""
    plain = EngineKind(entry.name, _start_class, settings=PlugInSettings, package=entry.dist.name)
    if entry.attr != _DESCRIPTION:
        return plain
    try:
        kind = entry.load()
        if not isinstance(kind, EngineKind):
            raise TypeError(f"{entry.value} is no EngineKind")
    except Exception as error:  # one broken package must not end the runs that do not use it
        return replace(plain, start=partial(_refuse, f"{type(error).__name__}: {error}"))
    kind = replace(kind, name=entry.name, settings=PlugInSettings if kind.settings is EngineSettings else kind.settings)
    own = entry.module.partition(".")[0]
    if kind.package and kind.module != own and (file := sys.modules[own].__file__):
        return replace(kind, adapter=(own, Path(file)))
    return replace(kind, package=kind.package or entry.dist.name)


def _start_class(target: Target) -> Engine:
    if not (entries := [entry for entry in _entry_points() if entry.name == target.engine]):
        _refuse(f"no package there provides the engine {target.engine!r}", target)
    if isinstance(engine := entries[0].load(), EngineKind):
        _refuse(f"its entry point names an EngineKind, which has to be called {_DESCRIPTION}", target)
    return engine(target)


def _refuse(cause: str, target: Target) -> NoReturn:
    raise BuildFailed(f"{target.name} does not start: {cause}")
