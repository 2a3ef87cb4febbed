"""From a target's settings to TVM's target and device."""

import shutil

import tvm
from tvm.target import codegen

from harness.engines.tvm import TvmSettings
from harness.errors import BadInput, Unavailable
from harness.support.machine import cpu_features


def resolve_target(name: str, settings: TvmSettings) -> tvm.target.Target:
    given = settings.target
    if isinstance(given, dict) and given.get("mcpu") == "native":
        given = given | {"mcpu": codegen.llvm_get_system_cpu()} | _disabled_features(given)
    if given == "cuda":
        if settings.build_only or settings.rpc:
            raise BadInput(f"target {name} needs an arch, as in `target: {{kind: cuda, arch: sm_90}}`")
        return tvm.target.Target.from_device(_existing("cuda", tvm.cuda(settings.device)))
    try:
        target = tvm.target.Target(given)
    except Exception as error:
        # A typo is a fault to fix, not a target that this machine happens to lack.
        raise BadInput(f"TVM does not take target {name}: {' '.join(str(error).split())[:300]}") from None
    if target.kind.name == "llvm" and settings.opt_level is not None:
        target = tvm.target.Target(dict(target.export()) | {"opt-level": settings.opt_level})
    if not tvm.get_global_func(f"target.build.{target.kind.name}", allow_missing=True):
        raise Unavailable(f"this build of TVM has no code generator for {target.kind.name}")
    if settings.cross_compiler and not shutil.which(settings.cross_compiler[0]):
        raise Unavailable(f"the cross compiler {settings.cross_compiler[0]} is not on the PATH")
    if (target.kind.name == "c" or settings.rpc) and not (settings.cross_compiler or _has_c_compiler()):
        raise Unavailable("it needs a C compiler; install g++ or clang, or set CXX")
    return target


def local_device(settings: TvmSettings, target: tvm.target.Target) -> tvm.runtime.Device:
    architecture = str(target.attrs.get("mtriple", "")).partition("-")[0]
    if architecture and architecture != codegen.llvm_get_system_triple().partition("-")[0] and "cpu" in target.keys:
        raise Unavailable(f"this machine is no {architecture}; give the target `rpc`, or `build_only: true`")
    return _existing(target.kind.name, tvm.device(target.get_target_device_type(), settings.device))


def _existing(kind: str, device: tvm.runtime.Device) -> tvm.runtime.Device:
    try:
        exists = device.exist
    except RuntimeError:
        exists = False
    if not exists:
        raise Unavailable(
            f"TVM finds no {kind} device {device.index}; it needs the device, its driver and TVM's runtime"
        )
    return device


def _has_c_compiler() -> bool:
    return bool(shutil.which(tvm.support.cc.get_cc() or "cc"))


def _disabled_features(given: dict[str, object]) -> dict[str, list[str]]:
    """A virtual machine may hide vector instructions that its CPU's name promises."""
    features = set(cpu_features().split())
    missing = [f"-{name}" for name in ("avx512f", "avx2", "avx", "fma") if name not in features]
    return {"mattr": missing} if "sse2" in features and missing and "mattr" not in given else {}
