"""What a `model.py` builds, as a Relax module, so that it takes the same road as any model."""

from typing import Any

import tvm
from tvm import relax, te

from harness.engines.tvm.releases import buffers_of, tensor_type
from harness.errors import Unsupported
from harness.models.kernel import KernelModel
from harness.models.model import Model
from harness.tensors.signature import Tensors


def kernel_module(model: Model, inputs: Tensors) -> tvm.IRModule:
    """Calls the model's `build` with placeholders for the inputs, and wraps its result as a Relax module."""
    assert isinstance(model, KernelModel)
    placeholders = [te.placeholder(inputs[n].shape, inputs[n].dtype.name, n) for n in model.signature.inputs]
    built = model.function("build")(*placeholders)
    if isinstance(built, tvm.IRModule) and isinstance(built["main"], tvm.tirx.PrimFunc):
        built = built["main"]
    if isinstance(built, relax.Function):
        built = tvm.IRModule({"main": built.with_attr("global_symbol", "main")})
    if isinstance(built, tvm.IRModule):
        functions = {name: _marked(function) for name, function in built.functions_items()}
        return relax.transform.DecomposeOpsForInference()(tvm.IRModule(functions, attrs=built.attrs))
    if isinstance(built, tvm.tirx.PrimFunc):
        return _calling(_marked(built), placeholders)
    results = list(built) if isinstance(built, tuple | list) else [built]
    if not all(isinstance(result, te.Tensor) for result in results):
        raise Unsupported(f"`build` gave {type(built).__name__}, not TE tensors, a PrimFunc or a Relax module")
    return _calling(te.create_prim_func([*placeholders, *results]), placeholders)


def _marked(function: Any) -> Any:
    """Marks a kernel as hand-written: its author chose its loops, so no schedule rule touches them."""
    return function.with_attr("hand_written", True) if isinstance(function, tvm.tirx.PrimFunc) else function


def _calling(kernel: tvm.tirx.PrimFunc, placeholders: list[te.Tensor]) -> tvm.IRModule:
    """Returns a module that calls the kernel, whose parameters are the inputs, then the outputs."""
    arguments = [relax.Var(f"input{n}", tensor_type(p.shape, p.dtype)) for n, p in enumerate(placeholders)]
    results = [tensor_type(buffer.shape, buffer.dtype) for buffer in buffers_of(kernel)[len(arguments) :]]
    builder = relax.BlockBuilder()
    with builder.function("main", arguments):
        callee = builder.add_func(kernel.without_attr("global_symbol"), "kernel")
        builder.emit_func_output(builder.emit(relax.call_tir(callee, arguments, results)))
    return builder.get()
