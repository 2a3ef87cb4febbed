"""Tells the expected tensors that would check little, or nothing."""

import numpy as np

from harness.authoring.case_files import Steps, flattened
from harness.comparison.compare import has_no_finite_value
from harness.comparison.differences import widened
from harness.errors import Unsupported
from harness.models.graphs.graph import DATA_MOVEMENT
from harness.models.model import Model
from harness.tensors.containers import tensors_in
from harness.tensors.precision import FLOAT32_TOLERANCE
from harness.tensors.signature import Tensors, is_text

_NEARLY_ALL = 0.95
_FEWEST_TO_JUDGE = 8
# What may stand between a softmax and an output, in lower case: ONNX's operators, and TFLite's own.
_AFTER_A_SOFTMAX = {name.lower() for name in (*DATA_MOVEMENT, "Cast", "QuantizeLinear", "DequantizeLinear")}
_AFTER_A_SOFTMAX |= {"quantize", "dequantize"}


def weakness(name: str, steps: Steps) -> str | None:
    """Says why an expected tensor would check little."""
    tensors = tensors_in(*steps)
    if not any(tensor.size for tensor in tensors):
        return f"{name} is empty, so it checks little"
    values = flattened(tensors)
    if has_no_finite_value(values):
        return f"{name} is all NaN or infinite, so it checks little"
    if values.size > 1 and (values == values[0]).all():
        return f"{name} is constant ({values[0]}), so it checks little"
    return None


def is_blank(steps: Steps) -> bool:
    """Says whether a tensor has nothing but zeros, NaN and infinities, or no values at all."""
    if not (steps := tensors_in(*steps)):
        return True
    if is_text(steps[0].dtype):
        return False
    values = widened(flattened(steps))
    return not (np.isfinite(values) & (values != 0)).any()


def is_saturated(steps: Steps) -> bool:
    """Says whether nearly all values are stuck at their limits, as after an overdriven sigmoid, softmax or clip."""
    steps = tensors_in(*steps)
    if is_blank(steps) or is_text(steps[0].dtype) or steps[0].dtype.kind == "c":
        return False
    values = widened(flattened(steps))
    finite = values[np.isfinite(values)]
    least, most, scale = finite.min(), finite.max(), np.abs(finite).max()
    if "float" not in steps[0].dtype.name and steps[0].dtype not in (np.int8, np.uint8):
        return bool(finite.size > 1 and least == most)
    if finite.size < 0.75 * values.size or scale < 1e-6 or (finite.size > 1 and most - least <= 1e-3 * scale):
        return True
    if 0.99 <= scale <= 1 and (np.abs(finite - np.round(finite)) <= 0.01).mean() >= _NEARLY_ALL:
        return True
    at_a_limit = np.minimum(finite - least, most - finite) <= FLOAT32_TOLERANCE * scale
    return bool(finite.size >= _FEWEST_TO_JUDGE and at_a_limit.mean() >= _NEARLY_ALL)


def before_a_final_softmax(model: Model, inputs: Tensors, output: str) -> str | None:
    """Names the tensor that goes into the softmax which gives this output, if there is one and a case can check it."""
    try:
        graph = model.skeleton(inputs, [output])
    except (NotImplementedError, Unsupported):
        return None
    producers = {name: node for node in graph.proto.graph.node for name in node.output}
    name, has_passed_it = graph.output_names[0], False
    while (node := producers.get(name)) and node.input:
        operator, name = node.op_type.lower(), node.input[0]
        is_softmax = "softmax" in operator and "loss" not in operator
        if not (is_softmax or operator in _AFTER_A_SOFTMAX):
            return None
        has_passed_it |= is_softmax
        if has_passed_it and name in model.signature.intermediates and name not in inputs:
            return name
    return None
