"""onnxruntime: its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.support.settings import FREE_FORM, ONE_OR_MORE, setting, within

CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class OnnxRuntimeSettings(EngineSettings):
    """The execution provider, and how far the graph is optimised."""

    provider: str = CPU
    options: dict[str, Any] = setting({}, FREE_FORM)  # the provider's
    opt_level: int | None = setting(None, within(0, 3))
    device: int = setting(0, within(0))
    session: dict[str, str] = setting({})  # entries of the session's configuration
    disabled_optimizers: tuple[str, ...] = setting((), ONE_OR_MORE)
    cpu_fallback: bool = True  # nodes that the provider does not take may run on the CPU

    def as_written(self) -> Self:
        return replace(self, opt_level=0)

    def without_passes(self, names: Sequence[str]) -> Self:
        return replace(self, disabled_optimizers=(*self.disabled_optimizers, *names))

    @property
    def session_entries(self) -> dict[str, str]:
        return {key: {"true": "1", "false": "0"}.get(value, value) for key, value in self.session.items()}

    @property
    def provider_options(self) -> dict[str, Any]:
        return self.options | ({} if self.gpu is None else {"device_id": self.gpu})

    @property
    def gpu(self) -> int | None:
        return self.device if self.provider in ("CUDAExecutionProvider", "TensorrtExecutionProvider") else None


def _start(target: Target) -> Engine:
    from harness.engines.onnxruntime.engine import OnnxRuntimeEngine

    return OnnxRuntimeEngine(target)


ENGINE = EngineKind(
    "onnxruntime",
    _start,
    settings=OnnxRuntimeSettings,
    package="onnxruntime",
    module="onnxruntime",
    pins=(("numpy<2", "1.19"),),
    # An error code, and the source file and C++ signature that raised it. The log keeps them.
    noise=r"\[ONNXRuntimeError\] : \d+ : \w+ : |/onnxruntime_src/\S+ [^()]*\(.*?\)(?: const)? ",
    failing_operator=r"(?:while running |Op \(|No Op registered for |of operator \(|OpType: )(\w+)",
    missing_operators=r"Could not find an implementation for (\w+)",
)
