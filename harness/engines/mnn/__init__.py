"""MNN: its settings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.models.model import GRAPH


@dataclass(frozen=True)
class MnnSettings(EngineSettings):
    """MNN's own precision modes."""

    precision: Literal["high", "normal", "low"] = "high"


def _start(target: Target) -> Engine:
    from harness.engines.mnn.engine import MnnEngine

    return MnnEngine(target)


def _start_converter(target: Target) -> Engine:
    from harness.engines.mnn.converter import ConvertingEngine

    return ConvertingEngine(target)


ENGINE = EngineKind(
    "mnn",
    _start,
    formats=("mnn",),
    settings=MnnSettings,
    extra="mnn",
    converter="mnn-convert",
    package="MNN",
    module="MNN",
)
CONVERTING_ENGINE = replace(
    ENGINE,
    name="mnn-convert",
    start=_start_converter,
    formats=(GRAPH,),
    converter=None,
    pins=(("flatbuffers", None),),
    reproducer=Path(__file__).with_name("reproducer.py.jinja"),
)
