"""Finds the engine of a target."""

import pkgutil

from harness.engines.protocol import Engine
from harness.errors import Unavailable
from harness.targets import ENGINE_ENTRY_POINTS, Target

# Each engine's class, and the extra that installs what it needs.
_BUILT_IN = {
    "tvm": ("harness.engines.tvm.engine:TvmEngine", None),
    "onnxruntime": ("harness.engines.onnxruntime:OnnxRuntimeEngine", None),
    "onnx-reference": ("harness.engines.onnx_reference:OnnxReferenceEngine", None),
    "mnn": ("harness.engines.mnn:MnnEngine", "mnn"),
    "litert": ("harness.engines.litert:LiteRtEngine", "tflite"),
    "numpy": ("harness.engines.numpy_reference:NumpyEngine", None),
}
_started: dict[str, Engine | str] = {}


def engine_for(target: Target) -> Engine:
    """Raises Unavailable. Either answer holds for the life of the worker."""
    key = repr(target)
    if key not in _started:
        try:
            _started[key] = _start(target)
        except Unavailable as error:
            _started[key] = str(error)
    engine = _started[key]
    if isinstance(engine, str):
        raise Unavailable(engine)
    return engine


def _start(target: Target) -> Engine:
    name, extra = _BUILT_IN.get(target.engine) or (_entry_point(target.engine), None)
    try:
        engine = pkgutil.resolve_name(name)
    except ImportError as error:
        raise Unavailable.missing(error, extra) from None
    return engine(target)


def _entry_point(engine: str) -> str:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENGINE_ENTRY_POINTS, name=engine):
        return entry.value
    raise Unavailable(f"no installed package provides the engine {engine!r}")
