"""Incremental compilation: compiles the parts of a module that the store lacks, and puts them there."""

from contextlib import suppress

import tvm

from harness.engines.protocol import Context
from harness.engines.tvm.compiler import Compiler, LoweredModule, content_of
from harness.engines.tvm.frontends import Source
from harness.engines.tvm.runtime import Executable
from harness.engines.tvm.store import BESIDE_THE_PROGRAM, FILE_FAULTS, PROGRAM, Store
from harness.errors import EngineError
from harness.support.digests import digest_of


def compile_module(
    compiler: Compiler, source: Source, module: tvm.IRModule, is_lifted: bool, store: Store | None, context: Context
) -> tuple[str | None, Executable | None]:
    """Returns the program's key, unless it could not be stored, and its executable, unless that is for RPC."""
    with compiler.unless_the_api_has_moved():
        key = digest_of(compiler.installation.fingerprint, content_of(module) if is_lifted else source.digest())
        if store and is_lifted:
            with suppress(*FILE_FAULTS):
                return key, store.executable(key)
        lowered = compiler.lower(module)
        if store:
            try:
                return key, _compile_into(store, key, compiler, lowered, context)
            except OSError as error:
                if compiler.settings.rpc:
                    raise
                store.discard_program(key)
                context.warn(f"the compiled model was not cached: {' '.join(str(error).split())[:200]}")
        return None, compiler.jit(lowered, context.spare_cores)
    context.warn("the compiled model was not cached, as model-harness does not know the internals of this TVM")
    return None, compiler.compile_in_one_step(module)


def _compile_into(
    store: Store, key: str, compiler: Compiler, lowered: LoweredModule, context: Context
) -> Executable | None:
    """Raises OSError if the files cannot be written or loaded. Any other error is the compiler's."""
    is_remote = bool(compiler.settings.rpc)
    shares_kernels = lowered.is_separable and not is_remote
    libraries = store.libraries_with(list(lowered.kernels)) if shares_kernels else {}
    missing = [symbol for symbol in lowered.kernels if symbol not in libraries]
    with store.cache.draft() as objects, store.cache.draft() as draft:
        batches = compiler.generate_code(lowered, missing, objects, context.spare_cores)
        try:
            lowered.program.write_to_file(str(draft / PROGRAM))
            if batches and shares_kernels:
                with store.cache.draft() as library:
                    compiler.export_library(batches, library)
                    libraries |= dict.fromkeys(missing, store.put_library(library, missing))
            elif batches:
                compiler.export_library(batches, draft)
                libraries = dict.fromkeys(missing, BESIDE_THE_PROGRAM)
            store.put_program(draft, key, sorted(set(libraries.values())))
            return None if is_remote else store.executable(key)
        except (RuntimeError, ValueError, EngineError) as error:
            if is_remote and draft.exists():  # a device needs the files, so the fault stands
                raise
            raise OSError(str(error)) from None
