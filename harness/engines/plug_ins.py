"""The engines that other packages provide through entry points.

An entry point names an engine's class, which only a worker imports. Or it names an `EngineKind` called ENGINE, which
the parent imports too.
"""

import pickle
import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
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
    """Returns the engines of other packages, by the names of their entry points."""
    return _plug_ins_on(tuple(sys.path))


@cache
def _plug_ins_on(search_path: tuple[str, ...]) -> dict[str, EngineKind]:
    return {entry.name: _kind_of(entry) for entry in reversed(_entry_points())}  # the first on the path wins


def _entry_points() -> list[Any]:
    from importlib.metadata import entry_points

    return list(entry_points(group=_GROUP))


def _kind_of(entry: Any) -> EngineKind:
    plain = EngineKind(entry.name, _start_class, settings=PlugInSettings, must_be_named=True, package=entry.dist.name)
    try:
        return _described_by(entry) if entry.attr == _DESCRIPTION else plain
    except (Exception, SystemExit) as error:  # one broken package must not end the runs that do not use it
        return replace(plain, start=partial(_refuse, f"{entry.value}: {type(error).__name__}: {error}"))


def _described_by(entry: Any) -> EngineKind:
    """Imports a description, and fills in what it leaves out. Raises whatever is wrong with it."""
    kind = entry.load()
    if not isinstance(kind, EngineKind):
        raise TypeError("it is no EngineKind")
    settings = PlugInSettings if kind.settings is EngineSettings else kind.settings
    own = entry.module.partition(".")[0]
    # A release of another package does not bring this one with it, so its environment has to import it from here.
    wraps_another = kind.package not in (None, entry.dist.name) and kind.module != own
    adapter = (own, _folder_that_holds(sys.modules[own])) if wraps_another else None
    package = kind.package or entry.dist.name
    kind = replace(kind, name=entry.name, settings=settings, must_be_named=True, package=package, adapter=adapter)
    pickle.dumps(kind.built_in_targets())  # as they will be for a worker; a lambda cannot be
    return kind


def _folder_that_holds(module: ModuleType) -> Path:
    return Path(next(iter(getattr(module, "__path__", ())), None) or module.__file__ or "").parent


def _start_class(target: Target) -> Engine:
    if not (entries := [entry for entry in _entry_points() if entry.name == target.engine]):
        _refuse(f"no package there provides the engine {target.engine!r}", target)
    if isinstance(engine := entries[0].load(), EngineKind):
        _refuse(f"its entry point names an EngineKind, which has to be called {_DESCRIPTION}", target)
    return engine(target)


def _refuse(cause: str, target: Target) -> NoReturn:
    raise BuildFailed(f"{target.name} does not start: {cause}")
