"""TVM as an engine: from the cache or through the compiler, to a device. A run that finds everything in the cache never
imports the compiler."""

import ctypes
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import tvm_ffi

from harness.engines.cache import Cache
from harness.engines.protocol import Context, Program
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.fingerprint import remember, remembered
from harness.engines.tvm.frontends import Source, source_for
from harness.engines.tvm.runtime import LocalModel, to_array
from harness.engines.tvm.store import Missing, Parts, Store
from harness.errors import EngineError, Unsupported
from harness.models.model import Model
from harness.results import Stage
from harness.support.digests import digest_of
from harness.support.imports import hidden
from harness.tensors.signature import Array, Tensors

if TYPE_CHECKING:
    from harness.engines.tvm.building import Builder


class Loaded(Protocol):
    """A compiled model on its device, here or elsewhere."""

    def run(self, arguments: Sequence[Array], threads: int) -> Any: ...

    def bound(self, arguments: Sequence[Array], threads: int) -> Callable[[], Any]:
        """Moves the arguments to the device, and gives a function that only runs the model on them."""


@dataclass(frozen=True)
class _Ready:
    """A loaded model, and how it was come by."""

    loaded: Loaded
    notes: list[str]
    is_hit: bool


@dataclass
class _JobState:
    """What the programs of one job share."""

    store: Store | None
    keeps: bool  # the store is the cache, and not a folder that goes with the job
    any_size: dict[str, _Ready] = field(default_factory=dict)
    # The ways to compile for any size that have not failed yet, as values of `as_operands`.
    ways: list[bool] = field(default_factory=lambda: [False, True])
    why_not: str = ""


class TvmEngine:
    """Imports a model into Relax, compiles what the cache lacks, and loads it."""

    def __init__(self, target: Target) -> None:
        self._target, self._settings = target, target.settings_as(TvmSettings)
        self._jobs: dict[object, _JobState] = {}
        cache = target.cache if target.cache and not target.cache.problem() else None
        if installation := cache and remembered(target, cache):
            for library in installation.libraries:
                if Path(library).name.startswith(("libtvm_runtime.", "libtvm_runtime_extra.")):
                    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            self._device = tvm_ffi.device("cpu", self._settings.device)
        else:
            installation, self._device = self._builder.installation, self._builder.device
            # Any other device may be gone tomorrow, and has to be looked for at each start.
            if cache and self._device is not None and self._builder.resolved.kind.name == "llvm":
                remember(target, installation, cache)
        self.version, self._fingerprint = f"tvm {installation.version}", installation.fingerprint
        if self._settings.remote_device:
            from harness.engines.tvm.remote import RemoteDevice

            self._remote = RemoteDevice(self._settings, self._builder.resolved)

    @cached_property
    def _builder(self) -> "Builder":
        with hidden("torch"):
            from harness.engines.tvm.building import Builder

        return Builder(self._target)

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        context.enter(Stage.IMPORT)
        if warning := _idle_opt_level(self._target.name, self._settings):
            context.warn(warning)
        source = source_for(model, inputs, outputs, self._settings.specialise)
        if self._settings.build_only:
            self._builder.build_only(source, context)
            return Program(_never_run, source.fixed, passes=self._builder.passes)
        job = self._job_of(context)
        ready = self._for_any_size(source, job, context) if context.growing else None
        ready = ready or self._ready(source, self._key(source), job, context)
        notes = ready.notes + ([f"each step is compiled by itself, as {job.why_not}"] if not job.ways else [])
        return Program(
            partial(_run, ready.loaded, source, outputs, context),
            source.fixed,
            ready.is_hit if context.cache else None,
            notes,
            passes=self._builder.passes if self._target.lists_passes else (),
            bind=lambda given: ready.loaded.bound([given[name] for name in source.arguments], context.cores()),
        )

    def _key(self, source: Source) -> str:
        return digest_of(self._fingerprint, source.digest())

    def _job_of(self, context: Context) -> _JobState:
        if context.job not in self._jobs:
            cache = None if self._target.lists_passes else context.cache
            self._jobs[context.job] = _JobState(Store(cache) if cache else _temporary_store(context), keeps=bool(cache))
            context.at_end(partial(self._jobs.__delitem__, context.job))
        return self._jobs[context.job]

    def _for_any_size(self, source: Source, job: _JobState, context: Context) -> _Ready | None:
        """Working out which program serves a step takes time, so the cache keeps a label for that."""
        step = f"step-{self._key(source)}"
        if (
            job.store
            and (key := job.store.cache.labelled(step))
            and (ready := job.any_size.get(key) or self._kept(source, key, job, context))
        ):
            return job.any_size.setdefault(key, ready)
        while source.for_any_size and job.ways:
            try:
                general = source.for_any_size(context.growing, job.ways[0])
                key = self._key(general)
                ready = job.any_size.get(key) or self._ready(general, key, job, context)
            except Exception as error:  # whatever TVM makes of the step as it is will be the verdict
                job.why_not = f"TVM cannot compile it for any size: {' '.join(str(error).split())[:150]}"
                job.ways.pop(0)
                context.enter(Stage.IMPORT)
            else:
                if job.store:
                    job.store.cache.label(step, key)
                return job.any_size.setdefault(key, ready)
        return None

    def _ready(self, source: Source, key: str, job: _JobState, context: Context) -> _Ready:
        if ready := self._kept(source, key, job, context):
            return ready
        builder, store = self._builder, job.store
        from harness.engines.tvm.building import lack_of_room

        if store and (lack := lack_of_room(store.cache)):
            if job.keeps:
                context.warn(f"the compiled model was not cached: {lack}")
            store = _temporary_store(context) if self._settings.rpc else None
        program, parts = builder.build(source, store, context)
        if store and program and job.keeps:
            store.keep_model(key, program, parts, source.weights)
        if self._settings.rpc:
            assert store and program
            return _Ready(self._remote.load(*store.program_files(program), context), parts.notes, is_hit=False)
        return _Ready(self._local(parts), parts.notes, is_hit=False)

    def _kept(self, source: Source, key: str, job: _JobState, context: Context) -> _Ready | None:
        if job.store and job.keeps:
            with suppress(Missing, RuntimeError, OSError, ValueError):  # as when another run evicts it just now
                manifest = job.store.manifest(key)
                context.enter(Stage.COMPILE)
                if self._settings.rpc:
                    files = job.store.program_files(manifest["program"])
                    return _Ready(self._remote.load(*files, context), manifest["notes"], is_hit=True)
                try:
                    loaded = self._local(job.store.model(key, manifest, source.weights))
                except RuntimeError:  # a few operators, such as NonZero, are written in TVM's Python package
                    with hidden("torch"):
                        import tvm  # noqa: F401
                    loaded = self._local(job.store.model(key, manifest, source.weights))
                return _Ready(loaded, manifest["notes"], is_hit=True)
            context.enter(Stage.IMPORT)
        return None

    def _local(self, parts: Parts) -> LocalModel:
        return LocalModel(parts.program, parts.libraries, parts.weights, self._device)


def _temporary_store(context: Context) -> Store | None:
    """Machine code is generated in parallel only on the way to a file."""
    try:
        cache = Cache(Path(tempfile.mkdtemp()))
    except OSError:
        return None
    context.at_end(partial(shutil.rmtree, cache.folder, ignore_errors=True))
    return None if cache.problem() else Store(cache)


def _idle_opt_level(name: str, settings: TvmSettings) -> str | None:
    if settings.opt_level is None or settings.pipeline != "default":
        return None
    effect = "only sets LLVM's level" if "llvm" in str(settings.target) else "has no effect"
    return f"opt_level {effect} on {name}, as TVM's default pipeline has no optional passes; `pipeline: zero` fuses"


def _run(loaded: Loaded, source: Source, outputs: Sequence[str], context: Context, inputs: Tensors) -> list[Array]:
    result = loaded.run([inputs[name] for name in source.arguments], context.cores())
    several = isinstance(result, tvm_ffi.Array | tuple | list) and not isinstance(result, tvm_ffi.Shape)
    # A lone output that is a sequence looks like several outputs.
    values = list(result) if several and not (source.result_count == 1 and source.gives_a_sequence) else [result]
    if len(values) != source.result_count:
        raise EngineError(f"TVM gave {len(values)} tensors where {source.result_count} were due")
    return [to_array(name, values[position]) for name, position in zip(outputs, source.results, strict=True)]


def _never_run(inputs: Tensors) -> NoReturn:
    raise Unsupported("this target only builds")
