"""Does what `tvm.compile` does, in parts.

The kernels are compiled in batches, so that idle cores can join in. The VM program, which holds the weights,
is kept out of the library, so that the linker never sees them.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import tvm
from tvm import relax
from tvm.support import cc

from harness.engines.tvm import TvmSettings
from harness.engines.tvm.passes import PassWatch
from harness.engines.tvm.pipelines import pipeline_named
from harness.errors import EngineError

PROGRAM, KERNELS = "program.vm", "kernels.so"
KERNELS_PER_BATCH = 16
_CRASH_GUARD = Path(__file__).with_name("crash_guard.c")
T = TypeVar("T")


@dataclass
class Compiled:
    """A VM program and its kernels, not yet linked."""

    program: tvm.runtime.Module
    kernels: list[tvm.runtime.Module]
    objects: list[Path]  # the kernels' machine code, where it has been written out


class Compiler:
    """Compiles Relax modules for one target."""

    def __init__(self, settings: TvmSettings, resolved: tvm.target.Target, lists_passes: bool = False) -> None:
        self._settings, self._target, self._lists_passes = settings, resolved, lists_passes
        self._pipeline = pipeline_named(settings.pipeline, resolved)
        self._is_llvm = resolved.kind.name == "llvm"

    def compile(self, module: tvm.IRModule, folder: Path | None, cores: Callable[[], int]) -> Compiled:
        """With a folder, machine code is generated now, in parallel. Without, the JIT does it at load."""
        self.watch = PassWatch(self._settings.disabled_passes, self._lists_passes)
        with self._pass_context(), self._target:
            module = self._pipeline(module)
        functions = dict(module.functions_items())
        kernels = {name: function for name, function in functions.items() if isinstance(function, tvm.tirx.PrimFunc)}
        externs = {name: relax.ExternFunc(kernel.attrs["global_symbol"]) for name, kernel in kernels.items()}
        with self._pass_context():
            host = tvm.IRModule(functions | externs, attrs=module.attrs)
            program = relax.build(host, self._target, relax_pipeline=None).mod

        names = sorted(kernels, key=lambda name: name.name_hint)
        count = max(len(names) // KERNELS_PER_BATCH, 1) if self._is_llvm and not _call_each_other(kernels) else 1
        batches = [{name: kernels[name] for name in names[first::count]} for first in range(count) if names]
        objects = [folder / f"{number}.o" for number in range(len(batches))] if folder and self._is_llvm else []
        jobs = [
            partial(self._compile_batch, tvm.IRModule(batch, attrs=module.attrs), objects[number] if objects else None)
            for number, batch in enumerate(batches)
        ]
        return Compiled(program, _run_on_free_cores(jobs, cores), objects)

    def save(self, compiled: Compiled, folder: Path) -> None:
        compiled.program.write_to_file(str(folder / PROGRAM))
        compiler, *options = self._settings.cross_compiler or (cc.get_cc() or "cc",)
        if self._settings.rpc:
            options += ["-fPIC", str(_CRASH_GUARD)]
            if sys.platform == "linux":
                options.append("-Wl,-z,nodelete")
        if compiled.objects:
            self._link(compiled.objects, folder / KERNELS, compiler, options)
        elif compiled.kernels:
            with tempfile.TemporaryDirectory() as sources:
                compiled.kernels[0].export_library(
                    folder / KERNELS, workspace_dir=sources, cc=compiler, options=options
                )

    def _link(self, objects: list[Path], library: Path, compiler: str, options: list[str]) -> None:
        if sys.platform != "linux":
            options = [*options, "-undefined", "dynamic_lookup"]
        elif not self._settings.rpc:
            # This process has libc and libm already; reading them is most of a small model's link time.
            options = [*options, "-nostdlib", "-lgcc"]
        else:
            options = [*options, "-lm"]
        try:
            done = subprocess.run([compiler, "-shared", "-o", library, *objects, *options], capture_output=True)
        finally:
            for path in objects:
                path.unlink()
        if done.returncode:
            raise EngineError(f"{compiler} could not link the model: {done.stderr.decode(errors='replace')[:300]}")

    def _compile_batch(self, batch: tvm.IRModule, object_file: Path | None) -> tvm.runtime.Module:
        with self._pass_context():
            library = tvm.tirx.build(batch, self._target)
        if object_file:
            library.write_to_file(str(object_file))
        return library

    def _pass_context(self) -> tvm.transform.PassContext:
        level = {} if self._settings.opt_level is None else {"opt_level": self._settings.opt_level}
        # The kernels' checks of their arguments take LLVM as long as the kernels do. The VM still checks the inputs.
        return tvm.transform.PassContext(
            config={"tirx.disable_assert": self._settings.pipeline == "fast"},
            instruments=self.watch.instruments(),
            **level,
        )


def _call_each_other(kernels: dict[tvm.ir.GlobalVar, tvm.tirx.PrimFunc]) -> bool:
    """Only hand-written modules do, and their kernels must then be built together."""
    return any(kernel.attrs.get("hand_written") for kernel in kernels.values())


def _run_on_free_cores(jobs: Sequence[Callable[[], T]], cores: Callable[[], int]) -> list[T]:
    """TVM releases the interpreter's lock while it compiles, so threads do."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    futures: list[Future[T]] = []
    with ThreadPoolExecutor(len(jobs)) as threads:
        for job in jobs:
            while len(running := [future for future in futures if not future.done()]) >= cores():
                wait(running, 0.2, FIRST_COMPLETED)
            futures.append(threads.submit(job))
    return [future.result() for future in futures]
