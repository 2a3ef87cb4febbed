"""TVM as an engine. A run that finds everything in the cache never imports the compiler."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import tvm_ffi

from harness.engines.protocol import Compile, Context, Program
from harness.engines.targets import Target
from harness.engines.tvm.c_names import blaming_input_names
from harness.engines.tvm.frontends import Imported, Source, source_for
from harness.engines.tvm.loading import JobState, Loaded, Loader, Ready
from harness.engines.tvm.runtime import to_array
from harness.engines.tvm.starting import StartedTvm
from harness.errors import EngineError, Unsupported
from harness.models.model import Model
from harness.tensors.signature import Array, Tensors


class TvmEngine:
    """Imports a model into Relax, compiles what the cache lacks, and loads it."""

    def __init__(self, target: Target) -> None:
        self._target, self._tvm = target, StartedTvm(target)
        self._jobs: dict[object, JobState] = {}
        self.version = f"tvm {self._tvm.installation.version}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        settings = self._tvm.settings
        if settings.opt_level is not None and settings.pipeline == "default" and "llvm" in str(settings.target):
            cause = "as TVM's default pipeline has no optional passes; `pipeline: zero` fuses"
            context.warn(f"opt_level only sets LLVM's level on {self._target.name}, {cause}")
        source = source_for(model, inputs, outputs, settings.specialise)
        if settings.build_only:
            return partial(self._only_built, source, source.to_relax(), context)
        loader = Loader(self._tvm, self._job_of(context), context)
        load = loader.for_any_size(source) if context.growing else loader.for_these_dims(source)
        return partial(self._program, source, load, outputs, context)

    def _program(self, source: Source, load: Callable[[], Ready], outputs: Sequence[str], context: Context) -> Program:
        with blaming_input_names(source.arguments):
            ready = load()
        refusal = self._job_of(context).refusal
        by_itself = [f"each step is compiled by itself, as TVM fails with symbolic dims: {refusal}"] if refusal else []
        return Program(
            partial(_run, ready.loaded, source, outputs, context),
            source.fixed,
            ready.is_hit if context.cache else None,
            ready.notes + by_itself,
            passes=self._tvm.builder.passes if self._target.lists_passes else (),
            bind=lambda given: ready.loaded.bound([given[name] for name in source.arguments], context.cores()),
        )

    def _only_built(self, source: Source, imported: Imported, context: Context) -> Program:
        with blaming_input_names(source.arguments):
            self._tvm.builder.build_only(imported, context)
        return Program(_never_run, source.fixed, passes=self._tvm.builder.passes)

    def _job_of(self, context: Context) -> JobState:
        if context.job not in self._jobs:
            self._jobs[context.job] = JobState.new(None if self._target.lists_passes else context.cache, context)
            context.at_end(partial(self._jobs.__delitem__, context.job))
        return self._jobs[context.job]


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
