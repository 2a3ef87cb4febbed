"""From a target's settings to TVM's target, its device and its toolchain."""

import os
import shlex
import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import tvm
from tvm.target import codegen

from harness.engines.tvm import TvmSettings
from harness.engines.tvm.linking import linker_for
from harness.errors import BadInput, Unavailable
from harness.support.machine import cpu_features


def resolve_target(name: str, settings: TvmSettings) -> tvm.target.Target:
    """Returns TVM's target for the settings. Raises BadInput, or Unavailable if a tool is missing here."""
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
    if (target.kind.name == "c" or settings.rpc) and not shutil.which(linker_for(settings)[0]):
        raise Unavailable("it needs a C compiler; install g++ or clang, or set CXX")
    return target


def local_device(settings: TvmSettings, target: tvm.target.Target) -> tvm.runtime.Device:
    """Returns the device of this machine that runs the target's code. Raises Unavailable."""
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


def _disabled_features(given: dict[str, object]) -> dict[str, list[str]]:
    """A virtual machine may hide vector instructions that its CPU's name promises."""
    features = set(cpu_features().split())
    missing = [f"-{name}" for name in ("avx512f", "avx2", "avx", "fma") if name not in features]
    return {"mattr": missing} if "sse2" in features and missing and "mattr" not in given else {}


def require_cuda_compiler(target: tvm.target.Target) -> None:
    """Raises Unavailable unless CUDA source compiles here, so that a missing compiler is not blamed on each model."""
    _use_headers_of_the_extra()
    try:
        _compile_cuda('extern "C" __global__ void probe() {}', target)
    except Exception as error:  # TVM, the bindings and the loader each raise their own
        cause = " ".join(str(error).split())[:200]
        raise Unavailable(f"{cause}; NVRTC needs no GPU, and `pip install '.[cuda]'` brings it") from None


def compile_device_code(libraries: Iterable[tvm.runtime.Module], target: tvm.target.Target) -> None:
    """Compiles the libraries' CUDA source, without a GPU. TVM itself leaves that to a kernel's first run."""
    for library in libraries:
        for module in library.imports:
            if module.kind == "cuda":
                _compile_cuda(module.inspect_source(), target)


def _compile_cuda(source: str, target: tvm.target.Target) -> None:
    from tvm.support.nvcc import tvm_callback_cuda_compile

    with target:
        tvm_callback_cuda_compile(source)


def _use_headers_of_the_extra() -> None:
    """TVM looks for CUDA's headers under CUDA_PATH, and the extra installs them among Python's packages."""
    packages = find_spec("nvidia")
    folders = packages.submodule_search_locations if packages else None
    found = [header.parent for folder in folders or () for header in Path(folder).glob("cu*/include/cuda_runtime.h")]
    if found and "CUDA_PATH" not in os.environ:
        os.environ["CUDA_PATH"] = str(found[0].parent)
        more = os.environ.get("TVM_CUDA_NVRTC_EXTRA_OPTS", "")
        os.environ["TVM_CUDA_NVRTC_EXTRA_OPTS"] = shlex.quote(f"-I{found[0] / 'cccl'}") + f" {more}"
