"""TVM's native libraries: where it looks for them, and whether those that it found are of the build that was named.

TVM looks for each library by itself, and takes it from the next folder if one lacks it.
"""

import ctypes
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from harness.engines.builds.build import BuildFailed
from harness.engines.targets import Target
from harness.support.machine import folders_in, loaded_libraries

LOADER_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# The runtime and the compiler, or both in one. The parts of the runtime, such as CUDA's, are looked for beside it.
_CORE, _PART = re.compile(r"libtvm(_runtime|_compiler)?\..*"), re.compile(r"libtvm_runtime_.*")
_RUNTIME = ("libtvm_runtime.", "libtvm_runtime_extra.")


def package_folder(package: str) -> Path:
    """Returns a package's folder, without importing it."""
    if not (spec := find_spec(package)) or not spec.origin:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent


def search_folders() -> list[Path]:
    """Lists the folders in which TVM looks for its libraries, in its own order."""
    own = [
        package_folder(package) / folder
        for package in ("tvm", "tvm_ffi")
        for folder in ("lib", "build/lib", "../../build/lib", "../../lib", "../../build")
    ]
    named = [Path(os.environ["TVM_LIBRARY_PATH"])] if os.environ.get("TVM_LIBRARY_PATH") else []
    searched = [folder for variable in (*LOADER_PATHS, "PATH") for folder in folders_in(os.environ.get(variable))]
    return [folder.absolute() for folder in (*named, *own, *searched)]


def libraries_in(folder: Path) -> list[Path]:
    """Lists TVM's and LLVM's libraries in a folder."""
    try:
        return sorted(folder / name for name in os.listdir(folder) if name.startswith(("libtvm", "libLLVM")))  # noqa: PTH208
    except OSError:
        return []


def libraries_in_use() -> list[Path]:
    """Lists TVM's and LLVM's libraries in this process. A checkout keeps them outside the Python package."""
    # Where the system does not say what a process has loaded, TVM's own private record has to do.
    loaded = loaded_libraries() or [
        Path(each._name) for each in getattr(sys.modules.get("tvm.base"), "_LOADED_LIBS", {}).values()
    ]
    paths = {path for path in loaded if path.name.startswith(("libtvm", "libLLVM"))}
    return sorted({path.resolve() for path in paths if path.exists()}, key=lambda path: path.name)


def load_runtime(libraries: list[str]) -> bool:
    """Loads the runtime of the last full start. Returns False in any doubt that a full start would load the same."""
    if not set(map(str, libraries_in_use())) <= set(libraries):
        return False
    runtime = [path for path in libraries if Path(path).name.startswith(_RUNTIME)]
    try:
        for path in runtime:
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    return bool(runtime)


def check_libraries(target: Target) -> None:
    """Raises BuildFailed unless TVM, which has been imported, has all its libraries from the right folder."""
    folder, source = _folder_of_the_build(target)
    if not folder:
        return
    wrong_build = f"{target.name} does not have the build of TVM that it should"
    loaded, offered = libraries_in_use(), {path.resolve() for path in libraries_in(folder)}
    core = [path for path in loaded if _CORE.fullmatch(path.name)]
    beside_core = {path.parent for path in core}
    parts = [path for path in loaded if _PART.fullmatch(path.name) and path.parent not in beside_core]
    if foreign := [path for path in core + parts if path not in offered]:
        raise BuildFailed(f"{wrong_build}: it loaded {foreign[0]}, which is not in {folder}, {source}")
    # TVM goes on without a compiler that does not load.
    compilers = [path for path in libraries_in(folder) if path.name.startswith("libtvm_compiler.")]
    if compilers and core and not any("compiler" in path.name for path in core):
        raise BuildFailed(f"{wrong_build}: {compilers[0]} could not be loaded")


def _folder_of_the_build(target: Target) -> tuple[Path | None, str]:
    """Returns the folder named for the libraries, or else the first that has one, and words that say which."""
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
