"""Apache TVM: its settings and its built-in targets. The other modules import, compile, load and run."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.models.model import GRAPH
from harness.support.imports import hidden
from harness.support.settings import FREE_FORM, ONE_OR_MORE, SettingSpec, setting, within


@dataclass(frozen=True)
class Remote:
    """A TVM RPC server, proxy or tracker, and the key that it knows the device by."""

    host: str
    port: int = setting(declared=within(1, 65535))
    key: str | None = None


def _words(command: Any) -> Any:
    return shlex.split(command) if isinstance(command, str) else command


@dataclass(frozen=True)
class TvmSettings(EngineSettings):
    """What to compile for, how, and where to run it."""

    target: str | dict[str, Any] = setting("llvm", FREE_FORM)
    pipeline: str = "default"
    opt_level: int | None = setting(None, within(0, 3))
    disabled_passes: tuple[str, ...] = setting((), ONE_OR_MORE)
    specialise: bool = True  # make every shape constant before TVM sees the graph
    build_only: bool = False
    cross_compiler: tuple[str, ...] = setting((), SettingSpec(parse=_words))
    rpc: Remote | None = setting(None, SettingSpec(nested=Remote))
    device: int = setting(0, within(0))

    def without_passes(self, names: Sequence[str]) -> Self:
        return replace(self, disabled_passes=(*self.disabled_passes, *names))

    @property
    def only_compiles(self) -> bool:
        return self.build_only

    @property
    def summary(self) -> str:
        return f"target `{self.target}`, pipeline `{self.pipeline}`"

    @property
    def fixes_shapes(self) -> bool:
        return self.specialise

    @property
    def plainer_target(self) -> tuple[str, str] | None:
        return ("llvm", "fused multiply-adds, as they round differently") if self.pipeline == "fast" else None

    @property
    def gpu(self) -> int | None:
        kind = self.target if isinstance(self.target, str) else str(self.target.get("kind"))
        return self.device if kind.startswith(("cuda", "nvidia/")) and not self.build_only and not self.rpc else None

    @property
    def remote_device(self) -> str | None:
        return str(self.rpc) if self.rpc and not self.build_only else None


def _start(target: Target) -> Engine:
    # Where these are installed, TVM would import them for nothing, and torch takes three seconds.
    with hidden("torch"), hidden("cuda"):
        from harness.engines.tvm.engine import TvmEngine

    return TvmEngine(target)


ENGINE = EngineKind(
    "tvm",
    _start,
    formats=(GRAPH, "tflite", "torch", "kernel"),
    settings=TvmSettings,
    package="apache-tvm",
    module="tvm",
    pins=(
        ("apache-tvm-ffi==0.1.12", "0.26"),
        ("tflite", None),
        ("cloudpickle", None),
        ("psutil", None),
        ("tornado", None),
    ),
    targets={
        "llvm": TvmSettings(),
        # The schedules unroll and vectorise; LLVM's higher levels would only double the compile time.
        "llvm-fast": TvmSettings({"kind": "llvm", "mcpu": "native", "opt-level": 1}, pipeline="fast"),
        "c": TvmSettings("c"),
        "cuda": TvmSettings("cuda"),
    },
    path_variables=("TVM_HOME", "TVM_LIBRARY_PATH"),
    # Workers have more threads than there are cores, so a thread must neither spin nor claim a core.
    variables={"TVM_THREAD_POOL_SPIN_COUNT": "0", "TVM_BIND_THREADS": "0"},
    thread_variables=("TVM_NUM_THREADS",),
    reproducer=Path(__file__).with_name("reproducer.py.jinja"),
    operator_variables=("op_name", "op_code_str", "func_name"),
    missing_operators=r"operators are not (?:yet )?supported (?:for|in) (?:the )?frontend \w+: ([\w', ]+)"
    r"|Operator (\w+) not implemented|Unsupported function types? (\[.*?\])",
)
