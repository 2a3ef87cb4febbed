"""The `fast` pipeline: TVM's own kernels, with elementwise chains fused and loops scheduled by rule."""

import tvm
from tvm import relax

from harness.engines.tvm.schedules import Registers, scheduled

_BROADCAST, _OPAQUE = 1, 8  # of TVM's operator patterns, which rise with how hard a kernel is to fuse


def fast_pipeline(target: tvm.target.Target) -> tvm.transform.Pass:
    registers = Registers.of(target)

    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="harness.ScheduleLoops")
    def schedule(kernel: tvm.tirx.PrimFunc, *_: object) -> tvm.tirx.PrimFunc:
        return scheduled(kernel, registers)

    passes = [
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(),
        relax.transform.AnnotateTIROpPattern(),
        _fuse_only_elementwise,
        # First, so that a reshape becomes a view and no kernel at all.
        relax.transform.RewriteDataflowReshape(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
        relax.transform.DeadCodeElimination(),
        schedule,
        relax.get_pipeline("default"),
    ]
    return tvm.transform.Sequential(passes)


@tvm.tirx.transform.prim_func_pass(opt_level=0, name="harness.AnnotateWhatToFuse")
def _fuse_only_elementwise(kernel: tvm.tirx.PrimFunc, *_: object) -> tvm.tirx.PrimFunc:
    """Convolutions that stand alone are shared by all layers of one shape, and fewer kernels compile sooner."""
    keep_apart = kernel.attrs.get("hand_written") or int(kernel.attrs.get("op_pattern", _OPAQUE)) > _BROADCAST
    return kernel.with_attr("op_pattern", _OPAQUE) if keep_apart else kernel
