"""TVM's native libraries: where it looks for them, and whether those that it found are of the build that was named.

TVM looks for each library by itself, and takes it from the next folder if one lacks it.
"""

import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from harness.engines.builds.build import BuildFailed
from harness.engines.targets import Target
from harness.support.machine import folders_in, loaded_libraries

LOADER_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# The runtime and the compiler, or both in one. The parts of the runtime, such as CUDA's, are looked for beside it.
_CORE, _PART = re.compile(r"libtvm(_runtime|_compiler)?\..*"), re.compile(r"libtvm_runtime_.*")


def package_folder(package: str) -> Path:
    if not (spec := find_spec(package)) or not spec.origin:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent


def search_folders() -> list[Path]:
    """The folders in which TVM looks, in its own order."""
    own = [
        package_folder(package) / folder
        for package in ("tvm", "tvm_ffi")
        for folder in ("lib", "build/lib", "../../build/lib", "../../lib", "../../build")
    ]
    named = [Path(folder) for folder in filter(None, [os.environ.get("TVM_LIBRARY_PATH")])]
    searched = [folder for variable in (*LOADER_PATHS, "PATH") for folder in folders_in(os.environ.get(variable))]
    return [folder.absolute() for folder in (*named, *own, *searched)]


def libraries_in(folder: Path) -> list[Path]:
    try:
        return sorted(folder / name for name in os.listdir(folder) if name.startswith(("libtvm", "libLLVM")))  # noqa: PTH208
    except OSError:
        return []


def libraries_in_use() -> list[Path]:
    """TVM's and LLVM's in this process. A checkout keeps them outside the Python package."""
    # Where the system does not say what a process has loaded, TVM's own private record has to do.
    loaded = loaded_libraries() or [
        Path(each._name) for each in getattr(sys.modules.get("tvm.base"), "_LOADED_LIBS", {}).values()
    ]
    paths = {path for path in loaded if path.name.startswith(("libtvm", "libLLVM"))}
    return sorted({path.resolve() for path in paths if path.exists()}, key=lambda path: path.name)


def check_libraries(target: Target) -> None:
    """Raises BuildFailed unless TVM, which has been imported, has all its libraries from the right folder."""
    if fault := next(_faults(target, libraries_in_use()), None):
        raise BuildFailed(f"{target.name} does not have the build of TVM that it should: {fault}")


def _faults(target: Target, loaded: list[Path]) -> Iterator[str]:
    folder, source = _folder_of_the_build(target)
    if not folder:
        return
    offered = {path.resolve() for path in libraries_in(folder)}
    core = [path for path in loaded if _CORE.fullmatch(path.name)]
    beside_core = {path.parent for path in core}
    parts = [path for path in loaded if _PART.fullmatch(path.name) and path.parent not in beside_core]
    for path in (path for path in core + parts if path not in offered):
        yield f"it loaded {path}, which is not in {folder}, {source}"
    # TVM goes on without a compiler that does not load.
    for path in libraries_in(folder):
        if core and path.name.startswith("libtvm_compiler.") and not any("compiler" in each.name for each in core):
            yield f"{path} could not be loaded"


def _folder_of_the_build(target: Target) -> tuple[Path | None, str]:
    """The folder that is named for the libraries or, if none is, the first that has one. The words say which."""
    if named := os.environ.get("TVM_LIBRARY_PATH"):
        return Path(named), "its TVM_LIBRARY_PATH"
    own_variables = dict(target.build.env) if target.build else {}
    # With the folders just below, so that `build` for `build/lib` is seen to mean that build.
    named_folders = [(folder, name) for name in LOADER_PATHS for folder in folders_in(own_variables.get(name))]
    candidates = [(folder, f"on its {name}") for folder, name in named_folders]
    candidates += [(folder / "lib", f"below a folder on its {name}") for folder, name in named_folders]
    candidates += [(folder, "the first folder with TVM's libraries") for folder in search_folders()]
    holding = (each for each in candidates if any(_CORE.fullmatch(path.name) for path in libraries_in(each[0])))
    return next(holding, (None, ""))
