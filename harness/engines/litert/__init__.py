"""LiteRT, the runtime of TFLite models."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target


@dataclass(frozen=True)
class LiteRtSettings(EngineSettings):
    """Whose kernels run. By default LiteRT hands what it can to XNNPACK."""

    xnnpack: bool = True
    reference_kernels: bool = False  # LiteRT's plain and slow ones, without XNNPACK

    def as_written(self) -> Self:
        return replace(self, reference_kernels=True)


def _start(target: Target) -> Engine:
    from harness.engines.litert.engine import LiteRtEngine

    return LiteRtEngine(target)


ENGINE = EngineKind(
    "litert",
    _start,
    formats=("tflite",),
    settings=LiteRtSettings,
    extra="tflite",
    package="ai-edge-litert",
    module="ai_edge_litert",
    reproducer=Path(__file__).with_name("reproducer.py.jinja"),
)
