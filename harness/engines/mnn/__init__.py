"""MNN: its settings."""

from dataclasses import dataclass
from typing import Literal

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target


@dataclass(frozen=True)
class MnnSettings(EngineSettings):
    """MNN's own precision modes."""

    precision: Literal["high", "normal", "low"] = "high"


def _start(target: Target) -> Engine:
    from harness.engines.mnn.engine import MnnEngine

    return MnnEngine(target)


ENGINE = EngineKind("mnn", _start, formats=("mnn",), settings=MnnSettings, extra="mnn", package="MNN", module="MNN")
