"""The Relax pipelines that a target can name, and control of the passes in them."""

import functools
import re
from collections.abc import Collection
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from harness.engines.tvm import TvmSettings
from harness.errors import BadInput, suggestion

_BROADCAST, _OPAQUE = 1, 8  # of TVM's operator patterns, which rise with how hard a kernel is to fuse
# Without these nothing can be compiled, so they are no part of the optimiser.
_LOWERING = re.compile(
    r"(\w+\.)?(Legalize|Lower|Convert|Attach|Annotate|Verify|Bind|Make|Split|Flatten|Filter|Dispatch|VM|Normalize"
    r"|ToNonDataflow|RemovePurity|CallTIRRewrite|ComputePrimValue|PlanAndUpdate|BF16|FP8|UnifyThread).*"
)
_SEQUENCE = re.compile("^sequential$|pipeline", re.IGNORECASE)  # a pass that only runs others


def pipeline_named(name: str, target: tvm.target.Target) -> tvm.transform.Pass:
    """Returns the pass that lowers a module to what the VM's code generator takes. Raises BadInput."""
    if name == "fast":
        return _fast_pipeline(target)
    # For a GPU, `tvm.compile` reads "default" in the same way.
    if name == "target" or (name == "default" and "gpu" in target.keys):
        return relax.get_default_pipeline(target)
    if name != "default" and name not in relax.pipeline.PIPELINE_MAP:
        known = [*relax.pipeline.PIPELINE_MAP, "target", "fast"]
        raise BadInput(f"unknown pipeline {name!r}; {suggestion(name, known)}")
    if name.startswith("default"):
        return relax.get_pipeline(name)
    dispatch = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
    return tvm.transform.Sequential([*dispatch, relax.get_pipeline(name), pipeline_named("default", target)])


def _fast_pipeline(target: tvm.target.Target) -> tvm.transform.Pass:
    """Returns the `fast` pipeline: TVM's own kernels, with elementwise chains fused and loops scheduled by rule."""
    from harness.engines.tvm.schedules import Registers, scheduled

    registers = Registers.of(target)

    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="harness.AnnotateWhatToFuse")
    def fuse_only_elementwise(kernel: tvm.tirx.PrimFunc, *_: object) -> tvm.tirx.PrimFunc:
        """Convolutions that stand alone are shared by all layers of one shape, and fewer kernels compile sooner."""
        keep_apart = kernel.attrs.get("hand_written") or int(kernel.attrs.get("op_pattern", _OPAQUE)) > _BROADCAST
        return kernel.with_attr("op_pattern", _OPAQUE) if keep_apart else kernel

    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="harness.ScheduleLoops")
    def schedule(kernel: tvm.tirx.PrimFunc, *_: object) -> tvm.tirx.PrimFunc:
        return scheduled(kernel, registers)

    passes = [
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(),
        relax.transform.AnnotateTIROpPattern(),
        fuse_only_elementwise,
        # First, so that a reshape becomes a view and no kernel at all.
        relax.transform.RewriteDataflowReshape(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
        relax.transform.DeadCodeElimination(),
        schedule,
        relax.get_pipeline("default"),
    ]
    return tvm.transform.Sequential(passes)


def pass_context(opt_level: int | None, instruments: list[Any], config: dict[str, Any]) -> tvm.transform.PassContext:
    """Returns a pass context, at TVM's default level if none is given."""
    level = {} if opt_level is None else {"opt_level": opt_level}
    return tvm.transform.PassContext(config=config, instruments=instruments, **level)


class PassFilter:
    """Turns passes off by name and, if asked, records those that change a module."""

    def __init__(self, disabled: Collection[str], records: bool) -> None:
        self._disabled, self._records = disabled, records
        self._changed: dict[str, None] = {}

    def reset(self) -> None:
        """Starts the record of another module."""
        self._changed.clear()

    @property
    def optimisations(self) -> list[str]:
        """The optional passes that changed the last module, in their order."""
        return [name for name in self._changed if not _LOWERING.fullmatch(name) and not _SEQUENCE.search(name)]

    def instruments(self) -> list[Any]:
        """Returns the instruments for one pass context."""
        disabled, records, changed = self._disabled, self._records, self._changed
        if not disabled and not records:
            return []
        before: list[int] = []  # the module's hash at the start of each pass that is under way

        @tvm.ir.instrument.pass_instrument
        class Filter:
            def should_run(self, module: tvm.IRModule, info: Any) -> bool:
                return info.name not in disabled

            def run_before_pass(self, module: tvm.IRModule, info: Any) -> None:
                if records:
                    before.append(tvm_ffi.structural_hash(module))

            def run_after_pass(self, module: tvm.IRModule, info: Any) -> None:
                if records and before.pop() != tvm_ffi.structural_hash(module):
                    changed[info.name] = None

        return [Filter()]


def refuse_ignored_settings(name: str, settings: TvmSettings, target: tvm.target.Target) -> None:
    """Raises BadInput for a setting that TVM would silently ignore. Compiling a small module shows which those are."""
    pipeline_named(settings.pipeline, target)
    if settings.device and "cpu" in target.keys:
        raise BadInput(f"target {name}: `device` does nothing for a CPU")
    passes_at = functools.partial(_passes_that_run, str(target), settings.pipeline)
    known = passes_at(settings.opt_level) if settings.disabled_passes else []
    if known and (unknown := [each for each in settings.disabled_passes if each not in known]):
        cause = f"`disabled_passes` has {unknown[0]}, which TVM does not run in the pipeline {settings.pipeline}"
        raise BadInput(f"target {name}: {cause}; {suggestion(unknown[0], known)}")
    # For LLVM it is also that compiler's own level.
    if settings.opt_level is not None and target.kind.name != "llvm" and passes_at(0) and passes_at(0) == passes_at(3):
        cause = f"TVM runs the same passes at every level in the pipeline {settings.pipeline}"
        raise BadInput(f"target {name}: `opt_level` does nothing, as {cause}")


@functools.cache
def _passes_that_run(target: str, pipeline: str, opt_level: int | None) -> list[str]:
    """Lists the passes of a compile. It is empty if TVM fails even on a small module, which each case then shows."""
    names: dict[str, None] = {}

    @tvm.ir.instrument.pass_instrument
    class Recorder:
        def should_run(self, module: tvm.IRModule, info: Any) -> bool:
            names[info.name] = None
            return True

    try:
        tvm_target = tvm.target.Target(target)
        with pass_context(opt_level, [Recorder()], {}):
            tvm.compile(_small_module(), tvm_target, relax_pipeline=pipeline_named(pipeline, tvm_target))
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
