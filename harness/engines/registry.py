"""The table of engines, and the engines of other packages."""

from dataclasses import dataclass
from typing import Any

from harness.engines import litert, mnn, numpy_reference, onnx_reference, onnxruntime, torch, tvm
from harness.engines.failures import failure_of, is_a_moved_api
from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.errors import Failed, Unavailable
from harness.support.settings import FREE_FORM, setting

ENGINES = [
    tvm.ENGINE,
    onnxruntime.ENGINE,
    onnx_reference.ENGINE,
    mnn.ENGINE,
    mnn.CONVERTING_ENGINE,
    litert.ENGINE,
    torch.ENGINE,
    numpy_reference.ENGINE,
]

BUILT_IN = {target.name: target for kind in ENGINES for target in kind.built_in_targets()}
ENTRY_POINTS = "model_harness.engines"


@dataclass(frozen=True)
class PlugInSettings(EngineSettings):
    """An engine from another package checks its own options."""

    options: dict[str, Any] = setting({}, FREE_FORM)


def engine_named(name: str) -> EngineKind | None:
    if own := next((kind for kind in ENGINES if kind.name == name), None):
        return own
    return EngineKind(name, _start_plug_in, settings=PlugInSettings) if _entry_point(name) else None


def start_engine(target: Target) -> Engine:
    """Imports the engine into this process. Raises Unavailable."""
    if target.build:
        from harness.engines.builds.hosted import HostedEngine

        return HostedEngine(target)
    try:
        return target.kind.start(target)
    except ImportError as error:
        if is_a_moved_api(error, target.kind):
            raise Failed(failure_of(error, target.kind)) from None
        raise Unavailable.missing(error, target.kind.extra) from None


def _start_plug_in(target: Target) -> Engine:
    if not (entry := _entry_point(target.engine)):
        raise Unavailable(f"no installed package provides the engine {target.engine!r}")
    return entry.load()(target)


def _entry_point(name: str) -> Any:
    from importlib.metadata import entry_points

    return next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
