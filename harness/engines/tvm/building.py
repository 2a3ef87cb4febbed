"""From a model to its compiled parts, through the cache. This is the side of the engine that needs the compiler."""

import resource
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm

from harness.engines.cache import Cache
from harness.engines.protocol import Context
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.compiler import Compiler, Lowered, content_of
from harness.engines.tvm.cuda import compile_device_code, require_cuda_compiler
from harness.engines.tvm.devices import local_device, resolve_target
from harness.engines.tvm.fingerprint import examine
from harness.engines.tvm.frontends import Source
from harness.engines.tvm.lifting import lifted
from harness.engines.tvm.pipelines import pipeline_named
from harness.engines.tvm.store import PROGRAM, Missing, Parts, Store
from harness.errors import EngineError
from harness.results import Stage
from harness.support.digests import digest_of

# LLVM aborts the process if a write fails, so object files go only where there is room to spare.
_ROOM_BYTES = 64 << 20
# The others fold constants, so they have to see the weights.
_BLIND_TO_WEIGHTS = ("default", "fast")
FILE_FAULTS = (RuntimeError, OSError, ValueError, Missing)


class Builder:
    """Checks a target's settings once, and then builds model after model."""

    def __init__(self, target: Target) -> None:
        """Raises Unavailable or BadInput."""
        self._settings = settings = target.settings_as(TvmSettings)
        self._lists_passes = target.lists_passes
        self.resolved = resolve_target(target.name, settings)
        pipeline_named(settings.pipeline, self.resolved)
        self.device = None if settings.build_only or settings.rpc else local_device(settings, self.resolved)
        if settings.build_only and self.resolved.kind.name == "cuda":
            require_cuda_compiler(self.resolved)
        self.installation = examine(target, self.resolved)
        self.passes: list[str] = []  # those that changed the last model, if the target asks

    def build_only(self, source: Source, context: Context) -> None:
        """Never cached: with nothing to run, a hit would be a remembered verdict."""
        module, _ = source.to_relax()
        context.enter(Stage.COMPILE)
        with tempfile.TemporaryDirectory() as folder, self._compiler() as compiler:
            lowered = compiler.lower(module)
            batches = compiler.build(lowered, list(lowered.kernels), Path(folder), context.cores)
            if self.resolved.kind.name == "cuda":
                compile_device_code([batch.library for batch in batches], self.resolved)
            if self._settings.cross_compiler or self.resolved.kind.name == "c":
                compiler.save(batches, Path(folder))

    def build(self, source: Source, store: Store | None, context: Context) -> tuple[str | None, Parts]:
        """The key of its program, unless that could not be kept, and its parts. With RPC they have no program."""
        module, notes = source.to_relax()
        context.enter(Stage.COMPILE)
        weights: list[Any] = []
        if source.has_weights and self._lifts_weights:
            module, weights = lifted(module)
            weights = store.shared(weights) if store else weights
        key = digest_of(self.installation.fingerprint, content_of(module) if weights else source.digest())
        if store and weights:
            with suppress(*FILE_FAULTS):
                return key, replace(store.program(key), weights=weights, notes=notes)
        with self._compiler() as compiler:
            lowered = compiler.lower(module)
            if store and (parts := self._through_files(compiler, lowered, store, key, context)):
                notes += [f"`disabled_passes` has {name}, which never came up" for name in compiler.watch.never_met]
                return key, replace(parts, weights=weights, notes=notes)
            batches = compiler.build(lowered, list(lowered.kernels), None, context.cores)
        lowered.program.clear_imports()
        return None, Parts(lowered.program, [tvm.runtime.Executable(b.library).jit() for b in batches], weights, notes)

    @property
    def _lifts_weights(self) -> bool:
        return self._settings.pipeline in _BLIND_TO_WEIGHTS and not self._settings.rpc and "cpu" in self.resolved.keys

    @contextmanager
    def _compiler(self) -> Iterator[Compiler]:
        compiler = Compiler(self._settings, self.resolved, self.installation.fingerprint, self._lists_passes)
        yield compiler
        self.passes = compiler.watch.optimisations

    def _through_files(
        self, compiler: Compiler, lowered: Lowered, store: Store, key: str, context: Context
    ) -> Parts | None:
        """None if the files cannot be written or loaded. A fault of the compiler is raised."""
        shares = lowered.stand_alone and not self._settings.rpc
        libraries = store.libraries_with(list(lowered.kernels)) if shares else {}
        missing = [symbol for symbol in lowered.kernels if symbol not in libraries]
        with store.cache.drafting() as objects, store.cache.drafting() as draft:
            batches = compiler.build(lowered, missing, objects, context.cores)
            try:
                lowered.program.write_to_file(str(draft / PROGRAM))
                if not shares:
                    compiler.save(batches, draft)
                elif batches:
                    with store.cache.drafting() as library:
                        compiler.save(batches, library)
                        libraries |= dict.fromkeys(missing, store.keep_library(library, missing))
                store.keep_program(draft, key, sorted(set(libraries.values())))
                return Parts(None, []) if self._settings.rpc else store.program(key)
            except (*FILE_FAULTS, EngineError) as error:
                if self._settings.rpc:
                    raise
                store.cache.discard(f"program-{key}")
                context.warn(f"the compiled model was not cached: {' '.join(str(error).split())[:200]}")
                return None


def lack_of_room(cache: Cache) -> str | None:
    """Why files cannot be compiled into it."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY and limit < _ROOM_BYTES:
        return "the size of files is limited; see `ulimit -f`"
    try:
        return "its disk is full" if shutil.disk_usage(cache.folder).free < _ROOM_BYTES else cache.problem()
    except OSError as error:
        return str(error)
