"""onnxruntime: its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.support.settings import FREE_FORM, ONE_OR_MORE, setting, within

CPU = "CPUExecutionProvider"
DISABLED_OPTIMIZERS_ENTRY = "optimization.disable_specified_optimizers"
_ON_A_GPU = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
# The providers that the plain package lacks, with the package that has each.
_PACKAGES = dict.fromkeys(_ON_A_GPU, "onnxruntime-gpu") | {"OpenVINOExecutionProvider": "onnxruntime-openvino"}
# onnxruntime takes only "1" for yes, and reads anything else as no.
_SWITCHES = dict.fromkeys(["true", "yes", "on"], "1") | dict.fromkeys(["false", "no", "off"], "0")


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
        session = {key: value for key, value in self.session.items() if not key.startswith("optimization.")}
        return replace(self, opt_level=0, disabled_optimizers=(), session=session)

    def without_passes(self, names: Sequence[str]) -> Self:
        return replace(self, disabled_optimizers=(*self.disabled_optimizers, *names))

    @property
    def optimizers_off(self) -> list[str]:
        """The optimizers that either setting turns off; onnxruntime would let one setting replace the other."""
        in_the_entry = filter(None, self.session.get(DISABLED_OPTIMIZERS_ENTRY, "").split(";"))
        return [*self.disabled_optimizers, *in_the_entry]

    @property
    def package(self) -> str | None:
        return _PACKAGES.get(self.provider)

    @property
    def session_entries(self) -> dict[str, str]:
        # Workers have more threads than there are cores, so an idle one must not spin.
        entries = {"session.intra_op.allow_spinning": "0"} | self.session
        return {key: _SWITCHES.get(value.lower(), value) for key, value in entries.items()}

    @property
    def provider_options(self) -> dict[str, Any]:
        return self.options | ({} if self.gpu is None else {"device_id": self.gpu})

    @property
    def gpu(self) -> int | None:
        return self.device if self.provider in _ON_A_GPU else None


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
    variables={"ORT_DISABLE_TELEMETRY": "1"},
    has_a_profiler=True,
    reproducer=Path(__file__).with_name("reproducer.py.jinja"),
    # An error code, and the source file and C++ signature that raised it. The log keeps them.
    noise=r"\[ONNXRuntimeError\] : \d+ : \w+ : |/onnxruntime_src/\S+ [^()]*\(.*?\)(?: const)? ",
    failing_operator=r"(?:while running |Op \(|No Op registered for |of operator \(|OpType: "
    r"|Fatal error: [\w.]*:)(\w+)",
    missing_operators=r"Could not find an implementation for (\w+)",
)
