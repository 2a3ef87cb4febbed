"""Runs a user's Python file, and keeps what it imports apart from what the next one does."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from harness.errors import BadInput
from harness.support.files import read_text


def executed(path: Path, name: str) -> ModuleType:
    """Runs a file as the module `name`. An import would leave a __pycache__ beside it. Raises BadInput."""
    text, module = read_text(path), ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module  # TVMScript and dataclasses look their source up there
    linecache.checkcache(str(path))
    try:
        exec(compile(text, str(path), "exec"), vars(module))
    except SyntaxError as error:
        raise BadInput(f"SyntaxError: {error.msg}", path, error.lineno) from None
    except (Exception, SystemExit) as error:
        raise error_in(path, error) from None
    return module


def error_in(path: Path, error: BaseException) -> BadInput:
    """Makes the error for an exception in a user's file, with the last line of it that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return BadInput(f"{type(error).__name__}: {error}", path, lines[-1] if lines else None)


@contextmanager
def hidden(package: str) -> Iterator[None]:
    """Makes a package look as if it were not installed, unless it has been imported already."""
    is_hidden = sys.modules.setdefault(package, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules[package]


class OwnImports:
    """The search path and the helper modules of the code in one folder. Installed packages stay shared."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._path = [str(self._folder), *sys.path]
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Puts the folder's search path and modules in place for the length of the block."""
        shared_path, shared_modules, no_bytecode = list(sys.path), set(sys.modules), sys.dont_write_bytecode
        sys.path[:] = self._path
        sys.modules.update(self._modules)
        sys.dont_write_bytecode = True  # a run never writes into a case folder
        try:
            yield
        finally:
            self._path, sys.path[:], sys.dont_write_bytecode = list(sys.path), shared_path, no_bytecode
            shared = {Path(entry).resolve() for entry in shared_path} - {self._folder.resolve()}
            own = {Path(entry).resolve() for entry in self._path} - shared
            names = [name for name in set(sys.modules) - shared_modules if _is_own(sys.modules[name], own, shared)]
            self._modules = {name: sys.modules.pop(name) for name in names}


def _is_own(module: ModuleType, own: set[Path], shared: set[Path]) -> bool:
    """Says whether a module is from the folder's search path, or was loaded by hand. The nearest entry decides."""
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    if not place:
        return False
    nearest = next((folder for folder in Path(place).resolve().parents if folder in own or folder in shared), None)
    return nearest in own if nearest else module.__name__.partition(".")[0] not in ("harness", "tvm", "tvm_ffi")
