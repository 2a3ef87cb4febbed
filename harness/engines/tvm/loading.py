"""Brings a model to its device: from the cache, or through the importer and the compiler."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from harness.engines.cache import Cache
from harness.engines.failures import is_out_of_memory
from harness.engines.protocol import Context
from harness.engines.tvm.frontends import Source
from harness.engines.tvm.runtime import LocalModel
from harness.engines.tvm.starting import StartedTvm
from harness.engines.tvm.store import FILE_FAULTS, Missing, Parts, Store
from harness.errors import BadInput, HarnessError
from harness.support.digests import digest_of
from harness.support.imports import hidden
from harness.tensors.signature import Array


class Loaded(Protocol):
    """A compiled model on its device, here or elsewhere."""

    def run(self, arguments: Sequence[Array], threads: int) -> Any: ...

    def bound(self, arguments: Sequence[Array], threads: int) -> Callable[[], Any]:
        """Moves the arguments to the device, and gives a function that only runs the model on them."""


@dataclass(frozen=True)
class Ready:
    """A loaded model, and how it was come by."""

    loaded: Loaded
    notes: list[str]
    is_hit: bool


@dataclass
class JobState:
    """What the programs of one job share."""

    store: Store | None
    is_the_cache: bool  # and not a folder that goes with the job
    any_size: dict[str, Ready] = field(default_factory=dict)  # the programs with symbolic dims, by their keys
    refusal: str | None = None  # TVM's error for the model with symbolic dims

    @classmethod
    def new(cls, cache: Cache | None, context: Context) -> "JobState":
        return cls(Store(cache) if cache else _temporary_store(context), is_the_cache=bool(cache))

    @property
    def cache(self) -> Store | None:
        return self.store if self.is_the_cache else None


@dataclass(frozen=True)
class _Imported:
    """A model as a Relax module, with the weights that were taken out of it."""

    source: Source
    module: Any
    weights: list[Array]
    notes: list[str]


class Loader:
    """Works in two steps. Each public method imports what it has to, and gives the function that compiles and loads."""

    def __init__(self, tvm: StartedTvm, job: JobState, context: Context) -> None:
        self._tvm, self._job, self._context = tvm, job, context

    def for_these_dims(self, source: Source) -> Callable[[], Ready]:
        if cache := self._job.cache:
            with suppress(*FILE_FAULTS):
                key = self._key(source)
                from_cache = partial(self._from_cache, source, key, cache.manifest(key), cache)
                return lambda: from_cache() or self._built(self._imported(source))
        return partial(self._built, self._imported(source))

    def for_any_size(self, source: Source) -> Callable[[], Ready]:
        """For a step of a stream that grows: one program with symbolic dims for all, unless TVM refuses that."""
        job = self._job
        general = None if job.refusal else source.for_any_size(self._context.growing)
        if not general:
            return self.for_these_dims(source)
        if (key := self._key(general)) in job.any_size:
            return lambda: job.any_size[key]
        if job.cache and (refusal := job.cache.refusal(key)):
            job.refusal = refusal
            return self.for_these_dims(source)

        def load_or_fall_back(load: Callable[[], Ready]) -> Ready:
            try:
                return job.any_size.setdefault(key, load())
            except Exception as error:  # TVM's errors have no common base
                self._note_refusal(key, error)
            return self.for_these_dims(source)()

        try:
            return partial(load_or_fall_back, self.for_these_dims(general))
        except Exception as error:
            self._note_refusal(key, error)
        return self.for_these_dims(source)

    def _note_refusal(self, key: str, error: Exception) -> None:
        """The cache keeps it, so that a warm run needs no compiler. An error that is not TVM's may be over by then."""
        self._job.refusal = " ".join(str(error).split())[:150] or type(error).__name__
        if self._job.cache and not isinstance(error, OSError | HarnessError) and not is_out_of_memory(error):
            self._job.cache.keep_refusal(key, self._job.refusal)

    def _key(self, source: Source) -> str:
        return digest_of(self._tvm.installation.fingerprint, source.digest())

    def _imported(self, source: Source) -> _Imported:
        builder, store = self._tvm.builder, self._job.store
        module, notes = source.to_relax()
        module, weights = builder.without_weights(source, module)
        return _Imported(source, module, store.shared(weights) if store else weights, notes)

    def _built(self, imported: _Imported) -> Ready:
        from harness.engines.tvm.building import lack_of_room

        store = self._job.store
        if store and (lack := lack_of_room(store.cache)):
            if self._job.is_the_cache:
                self._context.warn(f"the compiled model was not cached: {lack}")
            store = None
        if not self._tvm.settings.rpc:
            return self._built_in(store, imported)
        # A device needs files, so they go to a temporary folder if the cache fails, as when another run clears it.
        if store:
            with suppress(OSError, Missing):
                return self._built_in(store, imported)
        if not (store := _temporary_store(self._context)):
            raise BadInput("there is no room for the files that the device needs", Path(tempfile.gettempdir()))
        return self._built_in(store, imported)

    def _built_in(self, store: Store | None, imported: _Imported) -> Ready:
        source, has_weights_apart = imported.source, bool(imported.weights)
        program, parts = self._tvm.builder.build(source, imported.module, has_weights_apart, store, self._context)
        parts = replace(parts, weights=imported.weights, notes=imported.notes)
        if store and program and store is self._job.cache:
            store.keep_model(self._key(source), program, parts, source.weights)
        if self._tvm.settings.rpc:
            assert store and program
            return Ready(self._on_the_remote_device(store, program), parts.notes, is_hit=False)
        return Ready(self._local(parts), parts.notes, is_hit=False)

    def _from_cache(self, source: Source, key: str, manifest: dict[str, Any], cache: Store) -> Ready | None:
        """None if a part of the model is gone or damaged."""
        with suppress(*FILE_FAULTS):
            if self._tvm.settings.rpc:
                return Ready(self._on_the_remote_device(cache, manifest["program"]), manifest["notes"], is_hit=True)
            try:
                loaded = self._local(cache.model(key, manifest, source.weights))
            except RuntimeError:  # a few operators, such as NonZero, are written in TVM's Python package
                with hidden("torch"):
                    import tvm  # noqa: F401
                loaded = self._local(cache.model(key, manifest, source.weights))
            return Ready(loaded, manifest["notes"], is_hit=True)
        return None

    def _local(self, parts: Parts) -> Loaded:
        return LocalModel(parts.program, parts.libraries, parts.weights, self._tvm.device)

    def _on_the_remote_device(self, store: Store, program: str) -> Loaded:
        return self._tvm.remote.load(*store.program_files(program), self._context)


def _temporary_store(context: Context) -> Store | None:
    """Machine code is generated in parallel only on the way to a file."""
    try:
        cache = Cache(Path(tempfile.mkdtemp()))
    except OSError:
        return None
    context.at_end(partial(shutil.rmtree, cache.folder, ignore_errors=True))
    return None if cache.problem() else Store(cache)
