"""Targets: an engine and its settings, as plain data."""

from dataclasses import dataclass, field
from typing import Any

from harness.formats import GRAPH_FORMATS, Format
from harness.tolerance import Tolerance

ENGINE_FORMATS = {
    "tvm": GRAPH_FORMATS | {Format.TFLITE, Format.KERNEL},
    "onnxruntime": GRAPH_FORMATS,
    "onnx-reference": GRAPH_FORMATS,
    "mnn": frozenset({Format.MNN}),
    "litert": frozenset({Format.TFLITE}),
    "numpy": frozenset({Format.KERNEL}),
}
ENGINE_ENTRY_POINTS = "model_harness.engines"


@dataclass(frozen=True)
class Remote:
    """A TVM RPC server or, with a key, a tracker."""

    host: str
    port: int
    key: str | None = None


@dataclass(frozen=True)
class Target:
    name: str
    engine: str
    required: bool = False
    tolerance: Tolerance | None = None
    jobs: int | None = None  # how many jobs its device takes at once
    # TVM
    target: str | dict[str, Any] = "llvm"
    pipeline: str = "default"
    opt_level: int | None = None
    build_only: bool = False
    cross_compiler: tuple[str, ...] = ()
    rpc: Remote | None = None
    device: int = 0
    # onnxruntime
    provider: str = "CPUExecutionProvider"
    # MNN
    precision: str = "high"
    # An engine from another package
    options: dict[str, Any] = field(default_factory=dict)

    def takes(self, format: Format) -> bool:
        return format in ENGINE_FORMATS.get(self.engine, GRAPH_FORMATS)

    @property
    def kind(self) -> str:
        """TVM's target kind, or the tag that implies one."""
        return self.target if isinstance(self.target, str) else str(self.target.get("kind"))

    @property
    def on_local_gpu(self) -> bool:
        if self.engine == "tvm":
            return self.kind.startswith(("cuda", "nvidia/")) and not self.build_only and not self.rpc
        return self.provider in ("CUDAExecutionProvider", "TensorrtExecutionProvider")

    @property
    def shared_device(self) -> tuple[str, int] | None:
        """The device that its jobs queue for, and how many it takes at once."""
        if self.rpc and not self.build_only:
            return str(self.rpc), self.jobs or 1
        if self.on_local_gpu:
            return f"gpu {self.device}", self.jobs or 1
        return (f"target {self.name}", self.jobs) if self.jobs else None


BUILT_IN = {
    target.name: target
    for target in (
        Target("llvm", "tvm"),
        # The schedules unroll and vectorise; LLVM's higher levels would only double the compile time.
        Target("llvm-fast", "tvm", target={"kind": "llvm", "mcpu": "native", "opt-level": 1}, pipeline="fast"),
        Target("c", "tvm", target="c"),
        Target("cuda", "tvm", target="cuda"),
        Target("onnxruntime", "onnxruntime"),
        Target("onnx-reference", "onnx-reference"),
        Target("mnn", "mnn"),
        Target("litert", "litert"),
        Target("numpy", "numpy"),
    )
}


def default_target(format: Format | None) -> Target:
    return BUILT_IN["mnn" if format is Format.MNN else "llvm"]


def native_target(format: Format) -> Target:
    """The engine whose numbers count as right for a format."""
    names = {Format.MNN: "mnn", Format.TFLITE: "litert", Format.KERNEL: "numpy"}
    return BUILT_IN[names.get(format, "onnxruntime")]
