"""From a model to its compiled parts, through the cache. This is the side of the engine that needs the compiler."""

import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tvm

from harness.engines.cache import Cache
from harness.engines.failures import is_a_moved_api
from harness.engines.protocol import Context
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.compiler import Compiler, Lowered, content_of
from harness.engines.tvm.cuda import compile_device_code, require_cuda_compiler
from harness.engines.tvm.devices import local_device, resolve_target
from harness.engines.tvm.fingerprint import examine
from harness.engines.tvm.frontends import Imported, Source
from harness.engines.tvm.idle_settings import refuse_idle_settings
from harness.engines.tvm.pipelines import pipeline_named
from harness.engines.tvm.store import BESIDE_THE_PROGRAM, FILE_FAULTS, PROGRAM, Missing, Parts, Store
from harness.errors import EngineError
from harness.support.digests import digest_of
from harness.support.machine import is_nearly_full

# LLVM aborts the process if a write fails, so object files go only where there is room to spare.
_ROOM_BYTES = 64 << 20
# The others fold constants, so they have to see the weights.
_BLIND_TO_WEIGHTS = ("default", "fast")


class Builder:
    """Checks a target's settings once, and then builds model after model."""

    def __init__(self, target: Target) -> None:
        """Raises Unavailable or BadInput."""
        self._settings = settings = target.settings_as(TvmSettings)
        self._target = target
        self.resolved = resolve_target(target.name, settings)
        pipeline_named(settings.pipeline, self.resolved)
        refuse_idle_settings(target.name, settings, self.resolved)
        self.device = None if settings.build_only or settings.rpc else local_device(settings, self.resolved)
        if settings.build_only and self.resolved.kind.name == "cuda":
            require_cuda_compiler(self.resolved)
        self.installation = examine(target, self.resolved)
        self.passes: list[str] = []  # those that changed the last model, if the target asks

    def build_only(self, imported: Imported, context: Context) -> None:
        """Never cached: with nothing to run, a hit would be a remembered verdict."""
        with tempfile.TemporaryDirectory() as folder, self._compiler() as compiler:
            lowered = compiler.lower(imported[0])
            batches = compiler.build(lowered, list(lowered.kernels), Path(folder), context.spare_cores)
            if self.resolved.kind.name == "cuda":
                compile_device_code([batch.library for batch in batches], self.resolved)
            if self._settings.cross_compiler or self.resolved.kind.name == "c":
                compiler.save(batches, Path(folder))

    def without_weights(self, source: Source, module: tvm.IRModule) -> tuple[tvm.IRModule, list[Any]]:
        """Takes the weights out of the module, so that other weights can share its program, if this target can."""
        is_blind = (
            self._settings.pipeline in _BLIND_TO_WEIGHTS and not self._settings.rpc and "cpu" in self.resolved.keys
        )
        if source.has_weights and is_blind:
            with self._doing_without_what_has_moved():
                from harness.engines.tvm.lifting import lifted

                return lifted(module)
        return module, []

    def build(
        self, source: Source, module: tvm.IRModule, has_weights_apart: bool, store: Store | None, context: Context
    ) -> tuple[str | None, Parts]:
        """Gives the key of its program, unless that could not be kept, and its parts. With RPC they have no program."""
        with self._doing_without_what_has_moved():
            key = digest_of(self.installation.fingerprint, content_of(module) if has_weights_apart else source.digest())
            if store and has_weights_apart:
                with suppress(*FILE_FAULTS):
                    return key, store.program(key)
            with self._compiler() as compiler:
                lowered = compiler.lower(module)
                if store and (parts := self._through_files(compiler, lowered, store, key, context)):
                    return key, parts
                batches = compiler.build(lowered, list(lowered.kernels), None, context.spare_cores)
            lowered.program.clear_imports()
            return None, Parts(lowered.program, [tvm.runtime.Executable(batch.library).jit() for batch in batches])
        context.warn("the compiled model was not cached, as model-harness does not know the internals of this TVM")
        with self._compiler() as compiler:
            return None, Parts(compiler.whole(module), [])

    @contextmanager
    def _doing_without_what_has_moved(self) -> Iterator[None]:
        """Skips the rest of a block that is only for speed, if it needs something that this TVM no longer has."""
        try:
            yield
        except Exception as error:
            if self._settings.rpc or not is_a_moved_api(error, self._target.kind):
                raise

    @contextmanager
    def _compiler(self) -> Iterator[Compiler]:
        compiler = Compiler(self._settings, self.resolved, self.installation.fingerprint, self._target.lists_passes)
        yield compiler
        self.passes = compiler.watch.optimisations

    def _through_files(
        self, compiler: Compiler, lowered: Lowered, store: Store, key: str, context: Context
    ) -> Parts | None:
        """None if the files cannot be written or loaded. A fault of the compiler is raised."""
        try:
            return self._into_the_store(compiler, lowered, store, key, context)
        except (OSError, Missing) as error:
            if self._settings.rpc:
                raise
            store.cache.discard(f"program-{key}")
            context.warn(f"the compiled model was not cached: {' '.join(str(error).split())[:200]}")
            return None

    def _into_the_store(self, compiler: Compiler, lowered: Lowered, store: Store, key: str, context: Context) -> Parts:
        """Compiles the kernels that the store lacks, and puts the program there."""
        shares = lowered.stand_alone and not self._settings.rpc
        libraries = store.libraries_with(list(lowered.kernels)) if shares else {}
        missing = [symbol for symbol in lowered.kernels if symbol not in libraries]
        with store.cache.drafting() as objects, store.cache.drafting() as draft:
            batches = compiler.build(lowered, missing, objects, context.spare_cores)
            try:
                lowered.program.write_to_file(str(draft / PROGRAM))
                if batches and shares:
                    with store.cache.drafting() as library:
                        compiler.save(batches, library)
                        libraries |= dict.fromkeys(missing, store.keep_library(library, missing))
                elif batches:
                    compiler.save(batches, draft)
                    libraries = dict.fromkeys(missing, BESIDE_THE_PROGRAM)
                store.keep_program(draft, key, sorted(set(libraries.values())))
                return Parts(None, []) if self._settings.rpc else store.program(key)
            except (RuntimeError, ValueError, EngineError) as error:
                if self._settings.rpc and draft.exists():  # a device needs the files, so the fault stands
                    raise
                raise Missing(str(error)) from None


def lack_of_room(cache: Cache) -> str | None:
    """Why files cannot be compiled into it."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY and limit < _ROOM_BYTES:
        return "the size of files is limited; see `ulimit -f`"
    return cache.problem() or ("its disk is full" if is_nearly_full(cache.folder, _ROOM_BYTES) else None)
