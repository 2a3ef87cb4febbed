"""TVM takes settings that do nothing without a word. Compiling a small module shows which those are."""

import functools
from typing import Any

import tvm
from tvm import relax

from harness.engines.tvm import TvmSettings
from harness.engines.tvm.pipelines import pipeline_named
from harness.errors import BadInput, suggestion

_OPT_LEVELS = range(4)


def refuse_idle_settings(name: str, settings: TvmSettings, resolved: tvm.target.Target) -> None:
    """Raises BadInput for a setting that would do nothing."""
    if settings.device and "cpu" in resolved.keys:
        raise BadInput(f"target {name}: `device` does nothing for a CPU")
    passes_at = functools.partial(_passes_that_run, str(resolved), settings.pipeline)
    known = passes_at(settings.opt_level) if settings.disabled_passes else []
    if known and (idle := next((each for each in settings.disabled_passes if each not in known), None)):
        cause = f"`disabled_passes` has {idle}, which TVM does not run in the pipeline {settings.pipeline}"
        raise BadInput(f"target {name}: {cause}; {suggestion(idle, known)}")
    # For LLVM it is also that compiler's own level.
    has_level = settings.opt_level is not None and resolved.kind.name != "llvm"
    if has_level and passes_at(_OPT_LEVELS[0]) and passes_at(_OPT_LEVELS[0]) == passes_at(_OPT_LEVELS[-1]):
        cause = f"TVM runs the same passes at every level in the pipeline {settings.pipeline}"
        raise BadInput(f"target {name}: `opt_level` does nothing, as {cause}")


@functools.cache
def _passes_that_run(target: str, pipeline: str, opt_level: int | None) -> list[str]:
    """Empty if TVM cannot compile even this module, which each case will then show."""
    names: dict[str, None] = {}

    @tvm.ir.instrument.pass_instrument
    class Instrument:
        def should_run(self, module: tvm.IRModule, info: Any) -> bool:
            names[info.name] = None
            return True

    level = {} if opt_level is None else {"opt_level": opt_level}
    try:
        resolved = tvm.target.Target(target)
        with tvm.transform.PassContext(instruments=[Instrument()], **level):
            tvm.compile(_small_module(), resolved, relax_pipeline=pipeline_named(pipeline, resolved))
    except Exception:  # TVM's errors have no common base
        return []
    return list(names)


def _small_module() -> tvm.IRModule:
    from harness.engines.tvm.releases import tensor_type

    builder, x = relax.BlockBuilder(), relax.Var("x", tensor_type([2], "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(relax.op.add(x, x))
        builder.emit_func_output(result)
    return builder.get()
