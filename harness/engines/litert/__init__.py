"""LiteRT, the runtime of TFLite models."""

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, Target


def _start(target: Target) -> Engine:
    from harness.engines.litert.engine import LiteRtEngine

    return LiteRtEngine(target)


ENGINE = EngineKind("litert", _start, formats=("tflite",), extra="tflite")
