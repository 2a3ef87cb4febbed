"""Does what `tvm.compile` does, in steps: lowering, code generation and linking.

The kernels are named after their content and compiled in batches, so models share them and idle cores can join in.
"""

import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from harness.engines.failures import is_api_mismatch
from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.devices import compile_device_code, local_device, require_cuda_compiler, resolve_target
from harness.engines.tvm.fingerprint import examine
from harness.engines.tvm.linking import link, linker_for
from harness.engines.tvm.pipelines import PassFilter, pass_context, pipeline_named, refuse_ignored_settings
from harness.engines.tvm.runtime import Executable
from harness.engines.tvm.store import KERNELS
from harness.models.graphs.graph import INLINE_ELEMENTS
from harness.support.digests import digest_of
from harness.tensors.signature import Array

KERNELS_PER_BATCH = 16
# The others fold constants, so they have to see the weights.
_PIPELINES_WITHOUT_FOLDING = ("default", "fast")
_FLOATS = ("float16", "float32", "float64")
_INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
# An operator may look at the value of a smaller constant, as at a scale or a shape.
_FEWEST_FLOATS = 5


@dataclass
class LoweredModule:
    """A VM program, and the kernels that it calls, by their symbols."""

    program: Any
    kernels: dict[str, Any]
    attributes: Any
    is_separable: bool  # no kernel calls another, so they can be compiled apart


@dataclass
class Batch:
    """Kernels that were compiled together."""

    library: Any
    object_file: Path | None


class Compiler:
    """Checks a target's settings once, and then compiles Relax modules for it. Raises Unavailable or BadInput."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.settings = settings = target.settings_as(TvmSettings)
        self.tvm_target = resolve_target(target.name, settings)
        self._kind = self.tvm_target.kind.name
        refuse_ignored_settings(target.name, settings, self.tvm_target)
        self.device = None if settings.build_only or settings.rpc else local_device(settings, self.tvm_target)
        if settings.build_only and self._kind == "cuda":
            require_cuda_compiler(self.tvm_target)
        self.installation = examine(target, self.tvm_target)
        self.passes = PassFilter(settings.disabled_passes, target.lists_passes)

    @contextmanager
    def unless_the_api_has_moved(self) -> Iterator[None]:
        """Skips the rest of a block that is only for speed, if it needs something that this TVM no longer has."""
        try:
            yield
        except Exception as error:
            if self.settings.rpc or not is_api_mismatch(error, self._target.kind):
                raise

    def lift_weights(self, module: tvm.IRModule) -> tuple[tvm.IRModule, list[Array]]:
        """Turns the weights into parameters, if this target can, so that other weights can share the program."""
        is_on_this_cpu = "cpu" in self.tvm_target.keys and not self.settings.rpc
        if is_on_this_cpu and self.settings.pipeline in _PIPELINES_WITHOUT_FOLDING:
            with self.unless_the_api_has_moved():
                return _lift_weights(module)
        return module, []

    def lower(self, module: tvm.IRModule) -> LoweredModule:
        """Runs the Relax pipeline, and splits its result into the VM's program and the kernels."""
        self.passes.reset()
        with self._pass_context(), self.tvm_target:
            module = pipeline_named(self.settings.pipeline, self.tvm_target)(module)
        functions = dict(module.functions_items())
        kernels = {name: function for name, function in functions.items() if isinstance(function, tvm.tirx.PrimFunc)}
        # Only hand-written kernels call each other.
        is_separable = self._kind == "llvm" and not any(kernel.attrs.get("hand_written") for kernel in kernels.values())
        if is_separable:
            kernels = {name: self._named_by_content(kernel) for name, kernel in kernels.items()}
        externs = {name: relax.ExternFunc(kernel.attrs["global_symbol"]) for name, kernel in kernels.items()}
        with self._pass_context():
            host = tvm.IRModule(functions | externs, attrs=module.attrs)
            program = relax.build(host, self.tvm_target, relax_pipeline=None).mod
        by_symbol = {str(kernel.attrs["global_symbol"]): (name, kernel) for name, kernel in kernels.items()}
        return LoweredModule(program, dict(sorted(by_symbol.items())), module.attrs, is_separable)

    def generate_code(
        self, lowered: LoweredModule, symbols: Sequence[str], folder: Path | None, cores: Callable[[], int]
    ) -> list[Batch]:
        """Compiles these kernels. Machine code goes into the folder now, in parallel; with none, the JIT makes it."""
        count = max(len(symbols) // KERNELS_PER_BATCH, 1) if lowered.is_separable else 1
        jobs = []
        for number in range(count if symbols else 0):
            object_file = folder / f"{number}.o" if folder and self._kind == "llvm" else None
            jobs.append(partial(self._generate_batch, lowered, symbols[number::count], object_file))
        return _run_on_free_cores(jobs, cores)

    def export_library(self, batches: Sequence[Batch], folder: Path) -> None:
        """Links the batches into one shared library in the folder."""
        if objects := [batch.object_file for batch in batches if batch.object_file]:
            link(objects, folder / KERNELS, self.settings)
        elif batches:
            compiler, *options = linker_for(self.settings)
            with tempfile.TemporaryDirectory() as sources:
                batches[0].library.export_library(folder / KERNELS, workspace_dir=sources, cc=compiler, options=options)

    def jit(self, lowered: LoweredModule, cores: Callable[[], int]) -> Executable:
        """Compiles all the kernels in memory."""
        batches = self.generate_code(lowered, list(lowered.kernels), None, cores)
        lowered.program.clear_imports()
        return Executable(lowered.program, [tvm.runtime.Executable(batch.library).jit() for batch in batches])

    def compile_in_one_step(self, module: tvm.IRModule) -> Executable:
        """Compiles by `tvm.compile` alone, for a TVM whose internals are not the ones that we know."""
        self.passes.reset()
        with self._pass_context():
            pipeline = pipeline_named(self.settings.pipeline, self.tvm_target)
            return Executable(tvm.compile(module, self.tvm_target, relax_pipeline=pipeline).jit(), [])

    def compile_and_discard(self, module: tvm.IRModule, cores: Callable[[], int]) -> None:
        """Compiles for `build_only`. It is never cached: with nothing to run, a hit would be a remembered verdict."""
        lowered = self.lower(module)
        with tempfile.TemporaryDirectory() as folder:
            batches = self.generate_code(lowered, list(lowered.kernels), Path(folder), cores)
            if self._kind == "cuda":
                compile_device_code([batch.library for batch in batches], self.tvm_target)
            if self.settings.cross_compiler or self._kind == "c":
                self.export_library(batches, Path(folder))

    def _named_by_content(self, kernel: Any) -> Any:
        """The name covers the compiler's whole input, so machine code that has it cannot be stale."""
        kind = re.sub(r"\d+(?=_|$)|\W", "", str(kernel.attrs["global_symbol"]))[:40]
        digest = digest_of(self.installation.fingerprint, content_of(kernel.without_attr("global_symbol")))
        return kernel.with_attr("global_symbol", f"{kind}_{digest}")

    def _generate_batch(self, lowered: LoweredModule, symbols: Sequence[str], object_file: Path | None) -> Batch:
        kernels = dict(lowered.kernels[symbol] for symbol in symbols)
        with self._pass_context():
            library = tvm.tirx.build(tvm.IRModule(kernels, attrs=lowered.attributes), self.tvm_target)
        if object_file:
            try:
                library.write_to_file(str(object_file))
            except RuntimeError as error:
                raise OSError(str(error)) from None  # so that it is not taken for a fault of the compiler
        return Batch(library, object_file)

    def _pass_context(self) -> tvm.transform.PassContext:
        # The kernels' checks of their arguments take LLVM as long as the kernels do. The VM still checks the inputs.
        config = {"tirx.disable_assert": self.settings.pipeline == "fast"}
        return pass_context(self.settings.opt_level, self.passes.instruments(), config)


def _lift_weights(module: tvm.IRModule) -> tuple[tvm.IRModule, list[Array]]:
    """Returns the module with a `main` that takes the weights after its inputs, and views of those weights."""
    from harness.engines.tvm.releases import VISIT_CONSTANT, type_of, value_of, with_parameters

    parameters: dict[Any, relax.Var] = {}

    def visit(_: Any, constant: Any) -> Any:
        value = value_of(constant)
        if not isinstance(value, tvm.runtime.Tensor) or not _is_a_weight(str(value.dtype), math.prod(value.shape)):
            return constant
        if constant not in parameters:
            parameters[constant] = relax.Var(f"weight{len(parameters)}", type_of(constant))
        return parameters[constant]

    lifter = relax.expr_functor.mutator(type("Lifter", (relax.PyExprMutator,), {VISIT_CONSTANT: visit}))(module)
    main, result = module["main"], module.clone()
    body = lifter.visit_expr(main)
    result["main"] = with_parameters(body, list(parameters.values())).with_attr("num_input", len(main.params))
    weights = [np.from_dlpack(value_of(constant)) for constant in parameters]
    parameters.clear()  # the lifter's class holds on to them until the next garbage collection
    return result, weights


def _is_a_weight(dtype: str, size: int) -> bool:
    return (dtype in _FLOATS and size >= _FEWEST_FLOATS) or (dtype in _INTEGERS and size > INLINE_ELEMENTS)


def content_of(node: Any) -> str:
    """Returns text that identifies a module or a kernel: its script, and a hash, which covers constant tensors too."""
    return f"{tvm_ffi.structural_hash(node)} {node.script()}"  # `save_json` crashes in 0.27


def _run_on_free_cores(jobs: Sequence[Callable[[], Batch]], cores: Callable[[], int]) -> list[Batch]:
    """Runs the jobs in threads, which is enough since TVM releases the GIL while it compiles."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    futures: list[Future[Batch]] = []
    with ThreadPoolExecutor(len(jobs)) as threads:
        for job in jobs:
            while len(running := [future for future in futures if not future.done()]) >= cores():
                wait(running, 0.2, FIRST_COMPLETED)
            futures.append(threads.submit(job))
    return [future.result() for future in futures]
