"""All that differs between the releases of TVM, from 0.25 on. Each name is looked for, as a checkout has no version."""

from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx


def _first(name: str, *modules: Any) -> Any:
    return getattr(next((module for module in modules if hasattr(module, name)), modules[0]), name, None)


# 0.26 moved the calls out of `tirx`, and 0.27 the loads and the blocks.
Call = _first("Call", tirx, tvm.ir)
Load = _first("TensorLoad", tvm.ir) or tirx.BufferLoad
BlockRealize = _first("SBlockRealize", s_tir, tirx)
Add, Mul, FloorDiv = (_first(name, getattr(tvm.ir, "prim", tirx), tirx) for name in ("Add", "Mul", "FloorDiv"))
# Before 0.27 a shift is a call.
_SHIFTS = tuple(filter(None, (_first(name, getattr(tvm.ir, "prim", tirx)) for name in ("LShift", "RShift"))))


def calls_and_shifts(statement: Any) -> list[Any]:
    """Lists the calls and the shifts in a statement."""
    found: list[Any] = []
    if hasattr(getattr(tirx, "stmt_functor", None), "post_order_visit"):  # before 0.27
        tirx.stmt_functor.post_order_visit(
            statement, lambda node: found.append(node) if isinstance(node, Call) else None
        )
    else:
        tvm_ffi.structural_walk(statement, ((Call, *_SHIFTS), found.append))
    return found


def buffers_of(kernel: Any) -> list[Any]:
    """Lists the buffers that are a kernel's parameters."""
    if hasattr(kernel, "buffer_map"):  # before 0.26 the parameters are handles
        return [kernel.buffer_map[handle] for handle in kernel.params]
    return list(kernel.params)


def tensor_type(shape: Sequence[Any], dtype: Any) -> Any:
    """Returns Relax's type for a tensor."""
    return (_first("TensorStructInfo", relax) or relax.TensorType)(list(shape), str(dtype))


def type_of(expression: Any) -> Any:
    """Returns the type of a Relax expression."""
    return expression.struct_info if hasattr(relax, "TensorStructInfo") else expression.ty


# 0.27 has one class for constants of every kind.
VISIT_CONSTANT = "visit_constant_" if hasattr(relax.PyExprMutator, "visit_constant_") else "visit_generic_const_"


def value_of(constant: Any) -> Any:
    """Returns the value of a Relax constant."""
    return constant.data if VISIT_CONSTANT == "visit_constant_" else constant.value


def with_parameters(function: Any, parameters: list[Any]) -> Any:
    """Returns the function with more parameters after its own."""
    result = function.ret_struct_info if hasattr(relax, "TensorStructInfo") else function.ret_ty
    return relax.Function([*function.params, *parameters], function.body, result, function.is_pure, function.attrs)
