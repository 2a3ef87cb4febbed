"""Brings a model to its device: from the cache, or through the importer and the compiler."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tvm_ffi

from harness.engines.cache import Cache
from harness.engines.failures import is_out_of_memory
from harness.engines.protocol import Context
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.fingerprint import cache_installation, cached_installation
from harness.engines.tvm.frontends import Source
from harness.engines.tvm.libraries import check_libraries, load_runtime
from harness.engines.tvm.runtime import LocalModel
from harness.engines.tvm.store import FILE_FAULTS, Store
from harness.errors import BadInput, HarnessError
from harness.support.digests import digest_of
from harness.support.imports import hidden
from harness.tensors.signature import Array

if TYPE_CHECKING:
    from harness.engines.tvm.compiler import Compiler
    from harness.engines.tvm.remote import RemoteModel


class LazyTvm:
    """TVM in this process, with the target's device. If the cache knows the installation, only its runtime loads."""

    def __init__(self, target: Target) -> None:
        self.target, self.settings = target, target.settings_as(TvmSettings)
        cache = target.cache if target.cache and not target.cache.problem() else None
        installation = cached_installation(target, cache) if cache else None
        if installation and load_runtime(installation.libraries):
            self.installation, self.device = installation, tvm_ffi.device("cpu", self.settings.device)
        else:
            self.device = self.compiler.device
            # Any other device may be gone tomorrow, and has to be looked for at each start.
            if cache and self.device is not None and self.compiler.tvm_target.kind.name == "llvm":
                cache_installation(target, self.installation, cache)
        if self.settings.remote_device:
            from harness.engines.tvm.remote import RemoteDevice

            self.remote = RemoteDevice(self.settings, self.compiler.tvm_target)

    @cached_property
    def compiler(self) -> "Compiler":
        """The compiler, which is imported when it is first used."""
        with hidden("torch"):
            try:
                import tvm  # noqa: F401
            finally:
                check_libraries(self.target)  # after an error too, since they may be its cause
            from harness.engines.tvm.compiler import Compiler

        compiler = Compiler(self.target)
        self.installation = compiler.installation  # TVM may have been edited since a start without the compiler
        return compiler


@dataclass(frozen=True)
class LoadedModel:
    """A model on its device, and how it got there."""

    vm: "LocalModel | RemoteModel"
    notes: list[str]
    is_hit: bool


Load = Callable[[], LoadedModel]


class JobState:
    """What the programs of one job share."""

    def __init__(self, cache: Cache | None, context: Context) -> None:
        self.cache = Store(cache) if cache else None
        self.store = self.cache or _temporary_store(context)
        self.symbolic: dict[str, LoadedModel] = {}  # the models with symbolic dims, by their keys
        self.symbolic_error: str | None = None  # TVM's error for such a model


class Loader:
    """Works in two steps. Each public method imports what it has to, and gives the function that compiles and loads."""

    def __init__(self, tvm: LazyTvm, job: JobState, context: Context) -> None:
        self._tvm, self._job, self._context = tvm, job, context

    def prepare(self, source: Source) -> Load:
        """Prepares a model as its source has it. On a cache hit nothing is imported."""
        if cache := self._job.cache:
            with suppress(*FILE_FAULTS):
                key = self._key(source)
                manifest = cache.manifest(key)
                return lambda: self._from_cache(source, key, manifest, cache) or self._import(source)()
        return self._import(source)

    def prepare_growing(self, source: Source) -> Load:
        """Prepares a step of a stream that grows: one program with symbolic dims for all, unless TVM fails on that."""
        job = self._job
        symbolic = None if job.symbolic_error else source.with_symbolic_dims(self._context.growing)
        if not symbolic:
            return self.prepare(source)
        if (key := self._key(symbolic)) in job.symbolic:
            return lambda: job.symbolic[key]
        if job.cache and (cached_error := job.cache.error(key)):
            job.symbolic_error = cached_error
            return self.prepare(source)

        def load_or_fall_back(load: Load) -> LoadedModel:
            try:
                return job.symbolic.setdefault(key, load())
            except Exception as error:  # TVM's errors have no common base
                self._note_symbolic_error(key, error)
            return self.prepare(source)()

        try:
            return partial(load_or_fall_back, self.prepare(symbolic))
        except Exception as error:
            self._note_symbolic_error(key, error)
        return self.prepare(source)

    def _note_symbolic_error(self, key: str, error: Exception) -> None:
        """The cache keeps it, so that a warm run needs no compiler. An error that is not TVM's may be over by then."""
        self._job.symbolic_error = " ".join(str(error).split())[:150] or type(error).__name__
        if self._job.cache and not isinstance(error, OSError | HarnessError) and not is_out_of_memory(error):
            self._job.cache.put_error(key, self._job.symbolic_error)

    def _key(self, source: Source) -> str:
        return digest_of(self._tvm.installation.fingerprint, source.digest())

    def _import(self, source: Source) -> Load:
        compiler, store = self._tvm.compiler, self._job.store
        module, notes = source.to_relax()
        module, weights = compiler.lift_weights(module) if source.has_weights else (module, [])
        return partial(self._compile, source, module, store.deduplicated(weights) if store else weights, notes)

    def _compile(self, source: Source, module: Any, weights: list[Array], notes: list[str]) -> LoadedModel:
        from harness.engines.tvm.incremental import compile_module

        def compile_into(store: Store | None) -> LoadedModel:
            program, executable = compile_module(
                self._tvm.compiler, source, module, bool(weights), store, self._context
            )
            if store and program and store is self._job.cache:
                store.put_model(self._key(source), program, weights, notes, source.weights)
            if executable:
                return LoadedModel(LocalModel(executable, weights, self._tvm.device), notes, is_hit=False)
            assert store and program
            return LoadedModel(self._remote_model(store, program), notes, is_hit=False)

        store = self._job.store
        if store and (problem := store.write_problem()):
            if self._job.cache:
                self._context.warn(f"the compiled model was not cached: {problem}")
            store = None
        if not self._tvm.settings.rpc:
            return compile_into(store)
        # A device needs files, so they go to a temporary folder if the cache fails, as when another run clears it.
        if store:
            with suppress(OSError):
                return compile_into(store)
        if not (store := _temporary_store(self._context)):
            raise BadInput("there is no room for the files that the device needs", Path(tempfile.gettempdir()))
        return compile_into(store)

    def _from_cache(self, source: Source, key: str, manifest: dict[str, Any], cache: Store) -> LoadedModel | None:
        """Returns None if a part of the model is gone or damaged."""
        program, notes = manifest["program"], manifest["notes"]
        with suppress(*FILE_FAULTS):
            if self._tvm.settings.rpc:
                return LoadedModel(self._remote_model(cache, program), notes, is_hit=True)
            weights = cache.weights(key, manifest, source.weights)
            try:
                vm = LocalModel(cache.executable(program), weights, self._tvm.device)
            except RuntimeError:  # a few operators, such as NonZero, are written in TVM's Python package
                with hidden("torch"):
                    import tvm  # noqa: F401
                vm = LocalModel(cache.executable(program), weights, self._tvm.device)
            return LoadedModel(vm, notes, is_hit=True)
        return None

    def _remote_model(self, store: Store, program: str) -> "RemoteModel":
        from harness.engines.tvm.remote import RemoteModel

        return RemoteModel(self._tvm.remote, *store.program_files(program), self._context)


def _temporary_store(context: Context) -> Store | None:
    """Makes a store that goes with the job. Machine code is generated in parallel only on the way to a file."""
    try:
        cache = Cache(Path(tempfile.mkdtemp()))
    except OSError:
        return None
    context.at_end(partial(shutil.rmtree, cache.folder, ignore_errors=True))
    return None if cache.problem() else Store(cache)
