"""Everything outside the model that decides what the compiler makes of it.

It is taken by content, since an edited checkout keeps its version string. Reading all of TVM takes long, so the answer
is kept for as long as the system says that none of those files has been touched.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from harness import models
from harness.engines.cache import Cache
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.libraries import LOADER_PATHS, libraries_in, libraries_in_use, package_folder, search_folders
from harness.support.digests import digest_of, file_digest
from harness.support.machine import cpu_features, folders_in

# Environment variables that TVM or a compiler reads while it compiles.
_CHANGES_THE_CODE = re.compile(
    r"TVM_(?!NUM_THREADS|BIND_THREADS|THREAD_POOL|LOG_|BACKTRACE).*|CUDA_(PATH|HOME)|NVCC_.*|LD_PRELOAD"
)
_FILE = "installation.json"


@dataclass(frozen=True)
class Installation:
    """What a run with nothing to compile has to know of TVM."""

    version: str
    fingerprint: str
    libraries: list[str]
    library_stamps: str


def examine(target: Target, tvm_target: Any) -> Installation:
    """Takes the fingerprint of TVM, which must have been imported, with this target's settings."""
    import tvm

    settings = target.settings_as(TvmSettings)
    facts: list[object] = [str(tvm_target), settings.pipeline, settings.opt_level, settings.cross_compiler]
    facts += [bool(settings.rpc), settings.disabled_passes, _environment(target, tvm_target.kind.name == "cuda")]
    if tvm_target.kind.name != "llvm":  # another compiler makes the machine code
        facts += [_version_of(tool) for tool in (tvm.support.cc.get_cc(), "nvcc", *settings.cross_compiler[:1])]
    if tvm_target.kind.name == "cuda":
        from importlib.metadata import distributions

        facts.append(sorted(f"{d.name} {d.version}" for d in distributions() if d.name.startswith(("nvidia", "cuda"))))
    libraries = _native_libraries()
    return Installation(tvm.__version__, digest_of(facts, _code_digest()), libraries, _stamps(libraries))


def cache_installation(target: Target, installation: Installation, cache: Cache) -> None:
    """Stores what `examine` found, for later starts without the compiler."""
    cache.put(_key(target), {_FILE: json.dumps(asdict(installation)).encode()})


def cached_installation(target: Target, cache: Cache) -> Installation | None:
    """Returns what `examine` found at an earlier start, unless any file that it depends on has been touched since."""
    key = _key(target)
    if not (folder := cache.find(key)):
        return None
    with contextlib.suppress(OSError):
        installation = Installation(**json.loads((folder / _FILE).read_bytes()))
        if installation.library_stamps == _stamps(installation.libraries):
            return installation
    cache.discard(key)
    return None


def _key(target: Target) -> str:
    environment = _environment(target, True), sys.executable, sys.path
    return "tvm-" + digest_of(target.settings, environment, _stamps(_sources()), _dynamic_loader_state())


def _environment(target: Target, is_cuda: bool) -> object:
    variables = [item for item in sorted(os.environ.items()) if _CHANGES_THE_CODE.fullmatch(item[0])]
    variables = [item for item in variables if is_cuda or "CUDA" not in item[0]]
    return variables, target.build and target.build.env, cpu_features(), np.__version__, onnx.__version__


@functools.cache
def _sources() -> list[str]:
    """Lists the source files that bear on compiled code: TVM's, our own, and a site's patches to them."""
    packages = [package_folder("tvm"), package_folder("tvm_ffi"), Path(models.__file__).parent, Path(__file__).parent]
    patches = (getattr(sys.modules.get(name), "__file__", None) for name in ("sitecustomize", "usercustomize"))
    return [*(path for package in packages for path in _files_under(str(package))), *filter(None, patches)]


def _files_under(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", "crash_guard.c")):
            yield entry.path
        elif entry.is_dir() and entry.name not in ("__pycache__", "include", "src", "3rdparty"):
            yield from _files_under(entry.path)


def _dynamic_loader_state() -> object:
    """Returns all that decides which libraries a full start would load, with those that TVM's own depend on."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("LD_", "DYLD_")))
    libraries = [path for folder in search_folders() for path in libraries_in(folder)]
    # A folder's stamp changes when a file in it comes or goes, as when a package with a backend is installed.
    folders = [folder.absolute() for name in LOADER_PATHS for folder in folders_in(os.environ.get(name))]
    preloaded = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return variables, _stamps([*libraries, *folders, *preloaded, sysconfig.get_path("purelib"), "/etc/ld.so.cache"])


def _stamps(paths: Iterable[str | Path]) -> str:
    return digest_of([(str(path), _stamp(path)) for path in paths])


def _stamp(path: str | Path) -> tuple[int, ...] | None:
    """Returns what the system says of a file. No program can change a file and keep its ctime."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _code_digest() -> str:
    return digest_of([(Path(path).name, file_digest(Path(path))) for path in (*_sources(), *_native_libraries())])


@functools.cache
def _native_libraries() -> list[str]:
    import tvm_ffi

    return list(map(str, [*libraries_in_use(), Path(tvm_ffi.core.__file__).resolve()]))


def _version_of(tool: str | None) -> bytes | None:
    try:
        return subprocess.run([tool or "cc", "--version"], capture_output=True).stdout
    except OSError:
        return None
