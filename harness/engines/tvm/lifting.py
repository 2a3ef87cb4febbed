"""Takes the weights out of an imported module, so that what is compiled does not depend on their values."""

import math
from typing import Any

import numpy as np
import tvm
from tvm import relax

from harness.engines.tvm.releases import VISIT_CONSTANT, type_of, value_of, with_parameters
from harness.models.graphs.graph import INLINE_ELEMENTS
from harness.tensors.signature import Array

_FLOATS = ("float16", "float32", "float64")
_INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
# An operator may look at the value of a smaller constant, as at a scale or a shape.
_FEWEST_FLOATS = 5


def lifted(module: tvm.IRModule) -> tuple[tvm.IRModule, list[Array]]:
    """The module, whose `main` takes the weights after its inputs, and views of those weights."""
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
