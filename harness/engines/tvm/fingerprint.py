"""Everything outside the model that decides what the compiler makes of it."""

import contextlib
import functools
import hashlib
import mmap
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import tvm
import tvm_ffi

from harness import models
from harness.engines.tvm import TvmSettings
from harness.support.machine import cpu_features

_MAPPED_FROM_BYTES = 1 << 20
# Environment variables that TVM or a compiler reads while it builds.
_CHANGES_THE_CODE = re.compile(
    r"TVM_(?!NUM_THREADS|BIND_THREADS|THREAD_POOL|LOG_|BACKTRACE).*|CUDA_(PATH|HOME)|NVCC_.*"
)


def fingerprint(target: TvmSettings, resolved: tvm.target.Target) -> bytes:
    settings: list[object] = [str(resolved), target.pipeline, target.opt_level, target.cross_compiler, bool(target.rpc)]
    settings.append(target.disabled_passes)
    variables = {name: value for name, value in os.environ.items() if _CHANGES_THE_CODE.fullmatch(name)}
    settings.append(sorted(item for item in variables.items() if "CUDA" not in item[0] or resolved.kind.name == "cuda"))
    if resolved.kind.name == "cuda":
        from importlib.metadata import distributions

        settings.append(
            sorted(f"{d.name} {d.version}" for d in distributions() if d.name.startswith(("nvidia", "cuda")))
        )
    if resolved.kind.name != "llvm":  # another compiler makes the machine code
        settings += [_version_of(tool) for tool in (tvm.support.cc.get_cc(), "nvcc", *target.cross_compiler[:1])]
    return repr([settings, cpu_features(), np.__version__, onnx.__version__, _code_digest()]).encode()


@functools.cache
def _code_digest() -> str:
    """By content: an edited checkout keeps its version string, and a reinstall of the same build changes its dates."""
    packages = [Path(str(package.__file__)).parent for package in (tvm, tvm_ffi, models)] + [Path(__file__).parent]
    files = [path for package in packages for path in _sources(package)] + _native_libraries()
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            large = os.fstat(file.fileno()).st_size > _MAPPED_FROM_BYTES
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read()
            digest.update(os.fsencode(path.name) + hashlib.sha256(content).digest())
    return digest.hexdigest()


def _sources(package: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", "crash_guard.c")))


def _native_libraries() -> list[Path]:
    """The ones in use, which a checkout keeps outside the Python package."""
    paths = {library._name for library in tvm.base._LOADED_LIBS.values()} | {tvm_ffi.core.__file__}
    with contextlib.suppress(OSError):
        mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
        paths |= {path for path in set(mapped) if Path(path).name.startswith(("libtvm", "libLLVM"))}
    return sorted({Path(path).resolve() for path in paths if Path(path).exists()}, key=lambda path: path.name)


def _version_of(tool: str | None) -> bytes | None:
    try:
        return subprocess.run([tool or "cc", "--version"], capture_output=True).stdout
    except OSError:
        return None
