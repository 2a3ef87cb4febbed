"""What ONNX's specification leaves open or forbids, although the checker accepts it and both references agree."""

import re
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import onnx

from harness.fuzzing.trial import Node, Trial
from harness.fuzzing.values import COUNTS_FROM_THE_BACK, has_extremes
from harness.models.graphs.specialise import REDUCTIONS
from harness.tensors.signature import Array, Tensors

# These compare their inputs, and nothing says which way a comparison with NaN goes.
_ORDERING = (
    *("Clip", "GlobalMaxPool", "Hardmax", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "Sign", "TopK"),
    *("HardSigmoid", "HardSwish", "Unique"),
)
# These skip some elements, or give them a weight of 0 or nearly 0. That differs if one is huge, infinite or NaN.
_WEIGHTING = (
    *("AffineGrid", "Conv", "ConvTranspose", "DFT", "DeformConv", "GridSample", "Resize", "RoiAlign", "STFT"),
    "Upsample",
)
_HUGE = 1000
_IS_A_VECTOR = re.compile(r"(A |An optional )?1-?D tensor", re.IGNORECASE)
_HAS_DIMS = re.compile(r"\d-?D|N-D|rank|vector", re.IGNORECASE)


def is_left_open(trial: Trial) -> bool:
    """Says whether two correct engines may differ on a trial whose values have been computed."""
    return any(_breaks_its_description(node, trial.values) or _is_open(node, trial.values) for node in trial.nodes)


def _breaks_its_description(node: Node, values: Tensors) -> bool:
    """Checks what the schema says only in words. The references often take what only a later opset allows."""
    schema, latest = node.schema, onnx.defs.get_schema(node.operator)
    rank = next((values[name].ndim for _, name, _ in node.given_inputs()), 0)
    described = [
        (name, np.asarray(value), schema.attributes[name].description) for name, value in node.attributes.items()
    ]
    described += [(declared.name, values[name], declared.description) for _, name, declared in node.given_inputs()]
    for name, value, text in described:
        if name in ("axis", "axes"):
            if len(np.unique(np.where(value < 0, value + rank, value))) < value.size:
                return True
            if (
                (value < 0).any()
                and schema.since_version < latest.since_version
                and not COUNTS_FROM_THE_BACK.search(text)
            ):
                return True
        # No size is negative, and indices count from the back only since opset 11.
        if (name == "sizes" or (name == "indices" and node.opset < 11)) and (value < 0).any():
            return True
        if name in node.attributes:
            is_named_later = (
                value.dtype.kind == "U"
                and name in latest.attributes
                and str(value) in latest.attributes[name].description
            )
            if not value.size or (is_named_later and not re.search(rf"\b{re.escape(str(value))}\b", text)):
                return True
        elif _has_other_dims_than_described(node, value, text):
            return True
    return node.attributes.get("auto_pad", "NOTSET") != "NOTSET" and "pads" in node.attributes


def _has_other_dims_than_described(node: Node, value: Array, text: str) -> bool:
    if "scalar" not in text.lower():
        return bool(_IS_A_VECTOR.match(text)) and value.ndim != 1
    scalar_shapes = [(), (1,)] if node.operator == "NonMaxSuppression" else [()]  # as ONNX's own tests have them
    return "scalar" in text and not _HAS_DIMS.search(text) and value.shape not in scalar_shapes


def _is_open(node: Node, values: Tensors) -> bool:
    inputs, outputs = ([values[name] for name in names if name] for names in (node.inputs, node.outputs))
    has_nan = any(np.isnan(array).any() for array in inputs)
    if has_nan and any(array.dtype.kind in "iu" for array in outputs):
        return True
    if node.operator in _ORDERING and (has_nan or np.isnan(outputs[0]).any()):
        return True
    # The formula and the function body differ there, since only the body subtracts the maximum.
    if "Softmax" in node.operator and np.isposinf(inputs[0]).any():
        return True
    if node.operator in _WEIGHTING and not all((np.abs(array.astype(float)) < _HUGE).all() for array in inputs):
        return True
    # Where extreme values overflow, a more careful engine may have the finite answer.
    if _are_finite(inputs) and not _are_finite(outputs) and any(map(has_extremes, inputs)):
        return True
    if node.operator == "ReduceL2" and outputs[0].dtype == np.float16 and has_extremes(inputs[0]):
        return True  # its function body squares in float16
    rule = _RULES.get(node.operator)
    return bool(rule and rule(node, inputs, outputs[0]))


def _are_finite(arrays: list[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _is_cast_out_of_range(node: Node, inputs: list[Array], result: Array) -> bool:
    return inputs[0].dtype.kind == "f" and result.dtype.kind in "iu" and bool((np.trunc(inputs[0]) != result).any())


def _ends_in_a_cast_of_nan(node: Node, inputs: list[Array], result: Array) -> bool:
    return not _are_finite(inputs)


def _divides_an_integer_by_zero(node: Node, inputs: list[Array], result: Array) -> bool:
    return result.dtype.kind in "iu" and not inputs[1].all()


def _reduces_nothing(node: Node, inputs: list[Array], result: Array) -> bool:
    """Only from opset 18 on does the specification give a reduction over no values, and never that of a mean."""
    says_what = "empty set of values yields" in (node.schema.doc or "") and "Mean" not in node.operator
    return inputs[0].size == 0 < result.size and not says_what


def _is_between_two_pixels(node: Node, inputs: list[Array], result: Array) -> bool:
    """Says whether a nearest Resize has to choose a pixel at a tie, with a step that floats cannot hold exactly."""
    mode = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    corners, centre = int(mode == "align_corners"), Fraction("half_pixel" in mode, 2)
    tie = Fraction(node.attributes.get("nearest_mode", "round").startswith("round"), 2)
    for before, after in zip(inputs[0].shape, result.shape, strict=True):
        step = Fraction(before - corners, max(after - corners, 1))
        places = ((index + centre) * step - centre for index in range(1, after))
        if step.denominator.bit_count() > 1 and any((place - tie).denominator == 1 for place in places):
            return node.attributes.get("mode", "nearest") == "nearest"
    return False


def _has_an_undefined_mask_or_cache(node: Node, inputs: list[Array], result: Array) -> bool:
    """A float mask needs the query's dtype, and a past cache a present one. A masked key may be skipped, or weigh 0."""
    if any(node.inputs[4:6]) and len(list(filter(None, node.outputs[1:3]))) < 2:
        return True
    others = list(inputs)
    mask = others.pop(3) if any(node.inputs[3:4]) else inputs[0]
    return mask.dtype not in (bool, inputs[0].dtype) or not _are_finite(others)


def _has_an_undefined_region(node: Node, inputs: list[Array], result: Array) -> bool:
    """Nothing says what a region holds if it is inside out, or reaches past the image.

    In max mode the specification interpolates first, while both references take the greatest weighted pixel.
    """
    if node.attributes.get("mode") == "max":
        return True
    regions = inputs[1] * node.attributes.get("spatial_scale", 1)
    starts, ends = regions[:, :2], regions[:, 2:]
    return not ((starts >= 0) & (starts < ends) & (ends <= inputs[0].shape[:1:-1])).all()


def _lacks_its_axis(node: Node, inputs: list[Array], result: Array) -> bool:
    return node.attributes.get("axis", node.default_of("axis")) >= inputs[0].ndim


def _shifts_too_far(node: Node, inputs: list[Array], result: Array) -> bool:
    return "number of bits" not in (node.schema.doc or "") and bool((inputs[1] >= 8 * result.itemsize).any())


def _has_no_one_update(node: Node, inputs: list[Array], result: Array) -> bool:
    """Without a reduction, a Scatter's indices must be distinct. With one, nothing says what it does to booleans."""
    data, indices = inputs[:2]
    if node.attributes.get("reduction", "none") != "none":
        return data.dtype.kind == "b"
    if not indices.size:
        return False
    if node.operator == "ScatterND":
        rows = (indices % data.shape[: indices.shape[-1]]).reshape(-1, indices.shape[-1])
        return len(np.unique(rows, axis=0)) < len(rows)
    axis = node.attributes.get("axis", 0)
    return bool((np.diff(np.sort(indices % data.shape[axis], axis), axis=axis) == 0).any())


# Each is given the node, its inputs and its first output.
_RULES: dict[str, Callable[[Node, list[Array], Array], bool]] = {
    **dict.fromkeys(("Cast", "CastLike"), _is_cast_out_of_range),
    **dict.fromkeys(("Div", "Mod"), _divides_an_integer_by_zero),
    **dict.fromkeys(REDUCTIONS, _reduces_nothing),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _has_no_one_update),
    # Along a dim of 1, the two corners are one pixel.
    "AffineGrid": lambda node, inputs, result: bool((inputs[1] <= node.attributes.get("align_corners", 0)).any()),
    **dict.fromkeys(("DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"), _ends_in_a_cast_of_nan),
    "Resize": _is_between_two_pixels,
    "Attention": _has_an_undefined_mask_or_cache,
    "BitShift": _shifts_too_far,
    "RoiAlign": _has_an_undefined_region,
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _lacks_its_axis),
    "TopK": lambda node, inputs, result: not node.attributes.get("sorted", 1),
    # In training mode it draws random numbers, unless its ratio is 0.
    "Dropout": lambda node, inputs, result: len(node.inputs) == 3 and bool(inputs[-1].any()),
    "Bernoulli": lambda node, inputs, result: True,
}
