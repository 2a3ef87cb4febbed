"""TVM as an engine: from the cache or through the compiler, to a device."""

import hashlib
import resource
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, Protocol

import tvm
import tvm_ffi

from harness.engines.cache import Cache
from harness.engines.protocol import Context, Program
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.compiler import Compiler
from harness.engines.tvm.cuda import compile_device_code, require_cuda_compiler
from harness.engines.tvm.devices import local_device, resolve_target
from harness.engines.tvm.fingerprint import fingerprint
from harness.engines.tvm.frontends import Source, source_for
from harness.engines.tvm.runtime import LocalModel, to_array
from harness.errors import EngineError, Unsupported
from harness.models.model import Model
from harness.results import Stage
from harness.tensors.signature import Array, Tensors

# LLVM aborts the process if a write fails, so object files go only where there is room to spare.
_ROOM_BYTES = 64 << 20
_NOTES = "notes.txt"


class Loaded(Protocol):
    """A compiled model on its device, here or elsewhere."""

    def run(self, arguments: Sequence[Array], threads: int) -> Any: ...

    def bound(self, arguments: Sequence[Array], threads: int) -> Callable[[], Any]:
        """Moves the arguments to the device, and gives a function that only runs the model on them."""


class TvmEngine:
    """Imports a model into Relax, compiles it unless the cache has it, and loads it."""

    def __init__(self, target: Target) -> None:
        self.version = f"tvm {tvm.__version__}"
        self._settings = settings = target.settings_as(TvmSettings)
        self._target = resolve_target(target.name, settings)
        self._compiler = Compiler(settings, self._target, target.lists_passes)
        self._lists_passes = target.lists_passes
        self._warnings = _idle_settings(target.name, settings, self._target)
        if settings.build_only and self._target.kind.name == "cuda":
            require_cuda_compiler(self._target)
        if settings.remote_device:
            from harness.engines.tvm.remote import RemoteDevice

            self._remote = RemoteDevice(settings, self._target)
        elif not settings.build_only:
            self._device = local_device(settings, self._target)

    @cached_property
    def _fingerprint(self) -> bytes:
        return fingerprint(self._settings, self._target)

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        context.enter(Stage.IMPORT)
        for warning in self._warnings:
            context.warn(warning)
        source = source_for(model, inputs, outputs, self._settings.specialise)
        if self._settings.build_only:
            self._build_only(source, context)
            return Program(_never_run, source.fixed, passes=self._compiler.watch.optimisations)
        cache = None if self._lists_passes else context.cache
        key = hashlib.sha256(self._fingerprint + source.digest()).hexdigest() if cache else ""
        hit = self._from_cache(cache, key, context) if cache else None
        loaded, notes = hit or self._compile(source, key, context)
        run = partial(_run, loaded, source, outputs, context)
        return Program(
            run,
            source.fixed,
            hit is not None if cache else None,
            notes,
            passes=self._compiler.watch.optimisations if self._lists_passes else (),
            bind=partial(_bound, loaded, source, context),
        )

    def _from_cache(self, cache: Cache, key: str, context: Context) -> tuple[Loaded, list[str]] | None:
        if not (folder := cache.find(key)):
            return None
        context.enter(Stage.COMPILE)
        try:
            return self._load(folder, context), (folder / _NOTES).read_text().splitlines()
        except (RuntimeError, OSError, ValueError):  # such as another run evicting it just now
            cache.discard(key)
            context.enter(Stage.IMPORT)
            return None

    def _compile(self, source: Source, key: str, context: Context) -> tuple[Loaded, list[str]]:
        module, notes = source.to_relax()
        context.enter(Stage.COMPILE)
        with _workspace(context, must_save=bool(self._settings.rpc)) as (folder, cache):
            compiled = self._compiler.compile(module, folder, context.cores)
            notes += [f"`disabled_passes` has {name}, which never came up" for name in self._compiler.watch.never_met]
            if folder:
                try:
                    self._compiler.save(compiled, folder)
                    (folder / _NOTES).write_text("\n".join(notes))
                    # What is cached has loaded once, so a file cut short by a full disk never gets in.
                    loaded = self._load(folder, context)
                except (RuntimeError, OSError, ValueError, EngineError) as error:
                    if self._settings.rpc:
                        raise
                    context.warn(f"the compiled model was not cached: {' '.join(str(error).split())[:200]}")
                else:
                    if cache and key:
                        cache.publish(folder, key)
                    return loaded, notes
        return LocalModel.from_memory(compiled, self._device), notes

    def _load(self, folder: Path, context: Context) -> Loaded:
        return (
            self._remote.load(folder, context) if self._settings.rpc else LocalModel.from_folder(folder, self._device)
        )

    def _build_only(self, source: Source, context: Context) -> None:
        """Never cached: with nothing to run, a hit would be a remembered verdict."""
        module, _ = source.to_relax()
        context.enter(Stage.COMPILE)
        with tempfile.TemporaryDirectory() as folder:
            compiled = self._compiler.compile(module, Path(folder), context.cores)
            if self._target.kind.name == "cuda":
                compile_device_code(compiled.kernels, self._target)
            if self._settings.cross_compiler or self._target.kind.name == "c":
                self._compiler.save(compiled, Path(folder))


def _idle_settings(name: str, settings: TvmSettings, target: tvm.target.Target) -> list[str]:
    if settings.opt_level is None or settings.pipeline != "default":
        return []
    effect = "only sets LLVM's level" if target.kind.name == "llvm" else "has no effect"
    return [f"opt_level {effect} on {name}, as TVM's default pipeline has no optional passes; `pipeline: zero` fuses"]


@contextmanager
def _workspace(context: Context, must_save: bool) -> Iterator[tuple[Path | None, Cache | None]]:
    """A folder to build in, and the cache that it may join."""
    cache, folder = context.cache, None
    if cache:
        try:
            if shutil.disk_usage(cache.folder).free < _ROOM_BYTES:
                raise OSError("its disk is full")
            if _file_size_is_limited():
                raise OSError("the size of files is limited; see `ulimit -f`")
            folder = cache.draft()
        except OSError as error:
            context.warn(f"the compiled model was not cached: {error}")
            cache = None
    if not folder and (must_save or (tvm.support.cc.get_cc() and _has_temporary_room())):
        folder = Path(tempfile.mkdtemp())
    try:
        yield folder, cache
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _file_size_is_limited() -> bool:
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return limit != resource.RLIM_INFINITY and limit < _ROOM_BYTES


def _has_temporary_room() -> bool:
    try:
        return not _file_size_is_limited() and shutil.disk_usage(tempfile.gettempdir()).free >= _ROOM_BYTES
    except OSError:
        return False


def _run(loaded: Loaded, source: Source, outputs: Sequence[str], context: Context, inputs: Tensors) -> list[Array]:
    result = loaded.run([inputs[name] for name in source.arguments], context.cores())
    several = isinstance(result, tvm_ffi.Array | tuple | list) and not isinstance(result, tvm_ffi.Shape)
    # A lone output that is a sequence looks like several outputs.
    values = list(result) if several and not (source.result_count == 1 and source.gives_a_sequence) else [result]
    if len(values) != source.result_count:
        raise EngineError(f"TVM gave {len(values)} tensors where {source.result_count} were due")
    return [to_array(name, values[position]) for name, position in zip(outputs, source.results, strict=True)]


def _bound(loaded: Loaded, source: Source, context: Context, inputs: Tensors) -> Callable[[], object]:
    return loaded.bound([inputs[name] for name in source.arguments], context.cores())


def _never_run(inputs: Tensors) -> NoReturn:
    raise Unsupported("this target only builds")
