"""Does what `tvm.compile` does, in parts.

The kernels are named after their content and compiled in batches, so models share them and idle cores can join in.
"""

import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import tvm
import tvm_ffi
from tvm import relax

from harness.engines.tvm import TvmSettings
from harness.engines.tvm.linking import link, linker_for
from harness.engines.tvm.passes import PassWatch
from harness.engines.tvm.pipelines import pipeline_named
from harness.engines.tvm.store import KERNELS
from harness.support.digests import digest_of

KERNELS_PER_BATCH = 16
T = TypeVar("T")


@dataclass
class Lowered:
    """A VM program, and the kernels that it calls, by their symbols."""

    program: Any
    kernels: dict[str, Any]
    attributes: Any
    stand_alone: bool  # no kernel calls another, so they can be compiled apart


@dataclass
class Batch:
    """Kernels that were compiled together."""

    symbols: list[str]
    library: Any
    object_file: Path | None = None


class Compiler:
    """Compiles one Relax module for one target."""

    def __init__(
        self, settings: TvmSettings, resolved: tvm.target.Target, fingerprint: str, lists_passes: bool
    ) -> None:
        self._settings, self._target, self._fingerprint = settings, resolved, fingerprint
        self._is_llvm = resolved.kind.name == "llvm"
        self.watch = PassWatch(settings.disabled_passes, lists_passes)

    def lower(self, module: tvm.IRModule) -> Lowered:
        with self._pass_context(), self._target:
            module = pipeline_named(self._settings.pipeline, self._target)(module)
        functions = dict(module.functions_items())
        kernels = {name: function for name, function in functions.items() if isinstance(function, tvm.tirx.PrimFunc)}
        # Only hand-written kernels call each other.
        stand_alone = self._is_llvm and not any(kernel.attrs.get("hand_written") for kernel in kernels.values())
        if stand_alone:
            kernels = {name: self._named_by_content(kernel) for name, kernel in kernels.items()}
        externs = {name: relax.ExternFunc(kernel.attrs["global_symbol"]) for name, kernel in kernels.items()}
        with self._pass_context():
            host = tvm.IRModule(functions | externs, attrs=module.attrs)
            program = relax.build(host, self._target, relax_pipeline=None).mod
        by_symbol = {str(kernel.attrs["global_symbol"]): (name, kernel) for name, kernel in kernels.items()}
        return Lowered(program, dict(sorted(by_symbol.items())), module.attrs, stand_alone)

    def build(
        self, lowered: Lowered, symbols: Sequence[str], folder: Path | None, cores: Callable[[], int]
    ) -> list[Batch]:
        """With a folder, machine code is generated now, in parallel. Without, the JIT does it at load."""
        count = max(len(symbols) // KERNELS_PER_BATCH, 1) if lowered.stand_alone else 1
        batches = [list(symbols[first::count]) for first in range(count) if symbols]
        objects = [folder / f"{number}.o" if folder and self._is_llvm else None for number in range(len(batches))]
        return _run_on_free_cores(
            [partial(self._build, lowered, *each) for each in zip(batches, objects, strict=True)], cores
        )

    def whole(self, module: tvm.IRModule) -> Any:
        """Compiles by `tvm.compile` alone, for a TVM whose parts are not the ones that we know."""
        with self._pass_context():
            pipeline = pipeline_named(self._settings.pipeline, self._target)
            return tvm.compile(module, self._target, relax_pipeline=pipeline).jit()

    def save(self, batches: Sequence[Batch], folder: Path) -> None:
        """Makes one library of them."""
        if objects := [batch.object_file for batch in batches if batch.object_file]:
            link(objects, folder / KERNELS, self._settings)
        elif batches:
            compiler, *options = linker_for(self._settings)
            with tempfile.TemporaryDirectory() as sources:
                batches[0].library.export_library(folder / KERNELS, workspace_dir=sources, cc=compiler, options=options)

    def _named_by_content(self, kernel: Any) -> Any:
        """The name covers the compiler's whole input, so machine code that has it cannot be stale."""
        kind = re.sub(r"\d+(?=_|$)|\W", "", str(kernel.attrs["global_symbol"]))[:40]
        digest = digest_of(self._fingerprint, content_of(kernel.without_attr("global_symbol")))
        return kernel.with_attr("global_symbol", f"{kind}_{digest}")

    def _build(self, lowered: Lowered, symbols: list[str], object_file: Path | None) -> Batch:
        kernels = dict(lowered.kernels[symbol] for symbol in symbols)
        with self._pass_context():
            library = tvm.tirx.build(tvm.IRModule(kernels, attrs=lowered.attributes), self._target)
        if object_file:
            try:
                library.write_to_file(str(object_file))
            except RuntimeError as error:
                raise OSError(str(error)) from None  # so that it is not taken for a fault of the compiler
        return Batch(symbols, library, object_file)

    def _pass_context(self) -> tvm.transform.PassContext:
        level = {} if self._settings.opt_level is None else {"opt_level": self._settings.opt_level}
        # The kernels' checks of their arguments take LLVM as long as the kernels do. The VM still checks the inputs.
        config = {"tirx.disable_assert": self._settings.pipeline == "fast"}
        return tvm.transform.PassContext(config=config, instruments=self.watch.instruments(), **level)


def content_of(node: Any) -> str:
    """The script leaves out the values of constant tensors, and the hash has them. `save_json` crashes in 0.27."""
    return f"{tvm_ffi.structural_hash(node)} {node.script()}"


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
