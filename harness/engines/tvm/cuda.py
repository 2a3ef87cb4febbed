"""Compiles CUDA source without a GPU. TVM itself leaves that to the moment when a kernel is first run."""

import os
import shlex
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import tvm

from harness.errors import Unavailable


def require_cuda_compiler(target: tvm.target.Target) -> None:
    """Raises Unavailable. Without this, a missing compiler would be blamed on each model."""
    _use_headers_of_the_extra()
    try:
        _compile('extern "C" __global__ void probe() {}', target)
    except Exception as error:  # TVM, the bindings and the loader each raise their own
        cause = " ".join(str(error).split())[:200]
        raise Unavailable(f"{cause}; NVRTC needs no GPU, and `pip install '.[cuda]'` brings it") from None


def compile_device_code(libraries: Iterable[tvm.runtime.Module], target: tvm.target.Target) -> None:
    for library in libraries:
        for module in library.imports:
            if module.kind == "cuda":
                _compile(module.inspect_source(), target)


def _compile(source: str, target: tvm.target.Target) -> None:
    from tvm.support.nvcc import tvm_callback_cuda_compile

    with target:
        tvm_callback_cuda_compile(source)


def _use_headers_of_the_extra() -> None:
    """TVM looks for CUDA's headers under CUDA_PATH, and the extra installs them among Python's packages."""
    packages = find_spec("nvidia")
    folders = (packages and packages.submodule_search_locations) or []
    found = [header.parent for folder in folders for header in Path(folder).glob("cu*/include/cuda_runtime.h")]
    if found and "CUDA_PATH" not in os.environ:
        os.environ["CUDA_PATH"] = str(found[0].parent)
        more = os.environ.get("TVM_CUDA_NVRTC_EXTRA_OPTS", "")
        os.environ["TVM_CUDA_NVRTC_EXTRA_OPTS"] = shlex.quote(f"-I{found[0] / 'cccl'}") + f" {more}"
