"""Makes an ONNX node from plain values."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from harness.errors import suggestion


def typed_node(
    operator: str, opset: int, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
) -> onnx.NodeProto:
    """Makes a node whose attributes have their declared types; None leaves one out. Raises ValueError."""
    if not onnx.defs.has(operator, opset):
        known = [schema.name for schema in onnx.defs.get_all_schemas() if onnx.defs.has(schema.name, opset)]
        raise ValueError(f"opset {opset} has no operator {operator!r}; {suggestion(operator, known)}")
    declared = onnx.defs.get_schema(operator, opset).attributes
    node = helper.make_node(operator, inputs, outputs)
    for name, value in attributes.items():
        if name not in declared:
            raise ValueError(f"in opset {opset}, {operator} has no attribute {name!r}; {suggestion(name, declared)}")
        if value is None:
            continue
        kind: Any = int(declared[name].type)  # type: ignore[call-overload]
        if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):
            value = list(map(float, value)) if isinstance(value, list) else float(value)
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node
