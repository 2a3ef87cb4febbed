"""TVM as an engine. A run that finds everything in the cache never imports the compiler."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import tvm_ffi

from harness.engines.protocol import Compile, Context, Program
from harness.engines.targets import Target
from harness.engines.tvm.frontends import Source, source_for
from harness.engines.tvm.loading import JobState, LazyTvm, Load, Loader
from harness.engines.tvm.runtime import to_array
from harness.errors import EngineError, Unsupported
from harness.models.model import Model
from harness.tensors.signature import Array, Tensors


class TvmEngine:
    """Imports a model into Relax, compiles what the cache lacks, and loads it."""

    def __init__(self, target: Target) -> None:
        self._target, self._tvm = target, LazyTvm(target)
        self._jobs: dict[object, JobState] = {}
        self.version = f"tvm {self._tvm.installation.version}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        settings = self._tvm.settings
        if settings.opt_level is not None and settings.pipeline == "default" and "llvm" in str(settings.target):
            cause = "as TVM's default pipeline has no optional passes; `pipeline: zero` fuses"
            context.warn(f"opt_level only sets LLVM's level on {self._target.name}, {cause}")
        source = source_for(model, inputs, outputs, settings.specialise)
        if settings.build_only:
            module, _ = source.to_relax()
            return partial(self._compile_only, source, module, context)
        loader = Loader(self._tvm, self._job_of(context), context)
        load = loader.prepare_growing(source) if context.growing else loader.prepare(source)
        return partial(self._program, source, load, outputs, context)

    def _program(self, source: Source, load: Load, outputs: Sequence[str], context: Context) -> Program:
        with _blaming_input_names(source.arguments):
            loaded = load()
        notes = list(loaded.notes)
        if error := self._job_of(context).symbolic_error:
            notes.append(f"each step is compiled by itself, as TVM fails with symbolic dims: {error}")

        def run(inputs: Tensors) -> list[Array]:
            result = loaded.vm.run([inputs[name] for name in source.arguments], context.cores())
            return _to_arrays(result, source, outputs)

        return Program(
            run,
            source.fixed,
            loaded.is_hit if self._target.cache else None,
            notes,
            passes=self._tvm.compiler.passes.optimisations if self._target.lists_passes else (),
            bind=lambda inputs: loaded.vm.bind([inputs[name] for name in source.arguments], context.cores()),
        )

    def _compile_only(self, source: Source, module: Any, context: Context) -> Program:
        with _blaming_input_names(source.arguments):
            self._tvm.compiler.compile_and_discard(module, context.spare_cores)
        return Program(_never_run, source.fixed, passes=self._tvm.compiler.passes.optimisations)

    def _job_of(self, context: Context) -> JobState:
        if context.job not in self._jobs:
            self._jobs[context.job] = JobState(None if self._target.lists_passes else self._target.cache, context)
            context.at_end(partial(self._jobs.__delitem__, context.job))
        return self._jobs[context.job]


def _to_arrays(result: Any, source: Source, outputs: Sequence[str]) -> list[Array]:
    is_tuple = isinstance(result, tvm_ffi.Array | tuple | list) and not isinstance(result, tvm_ffi.Shape)
    # A lone output that is a sequence looks like several outputs.
    values = list(result) if is_tuple and not source.returns_one_sequence else [result]
    if len(values) != source.result_count:
        raise EngineError(f"TVM gave {len(values)} tensors where {source.result_count} were due")
    return [to_array(name, values[position]) for name, position in zip(outputs, source.results, strict=True)]


def _never_run(inputs: Tensors) -> NoReturn:
    raise Unsupported("this target only builds")


@contextmanager
def _blaming_input_names(names: Sequence[str]) -> Iterator[None]:
    """Turns a C compiler's error into one that names the input, if it quotes a name that C cannot have."""
    try:
        yield
    except RuntimeError as error:
        in_c = {name: re.sub("[.:-]", "_", name) for name in names}  # TVM replaces only these characters
        illegal = [name for name in names if re.search(r"[^\w$]", in_c[name]) and in_c[name] in str(error)]
        if not illegal or "Compilation error" not in str(error):
            raise
        print(error)
        raise EngineError(
            f"TVM writes the name of input {illegal[0]!r} into C source, where it is no legal name; rename the input"
        ) from None
