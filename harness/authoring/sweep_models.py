"""Makes the model of one sweep case and drafts the case, inside a worker."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from harness.authoring.drafting import Draft
from harness.authoring.new_case import draft_new_case
from harness.authoring.recipe import Recipe
from harness.authoring.sweep_spec import Definition
from harness.errors import UsageError, suggestion
from harness.models.graphs.graph import value_info
from harness.tensors.files import dtype_named
from harness.tensors.signature import TensorInfo
from harness.workers.link import Link


def draft_sweep_case(definition: Definition, recipe: Recipe, folder: Path, link: Link) -> Draft:
    """Writes the case of one definition into a new folder."""
    folder.mkdir()
    if definition.kernel:
        return draft_new_case(recipe, folder, link)
    try:
        text = definition.template or onnx.printer.to_text(_operator_model(definition)) + "\n"
    except Exception as error:  # onnx's C++ errors have no common base
        raise UsageError(" ".join(str(error).split())) from None
    path = template_path(folder)
    path.parent.mkdir()
    path.write_text(text, "utf-8")
    return draft_new_case(replace(recipe, model=replace(recipe.model, path=path)), folder, link)


def template_path(folder: Path) -> Path:
    """Returns the scratch file that holds the model of the case which is drafted in this folder."""
    return folder.with_name(f".{folder.name}") / "model.onnxtxt"


def _operator_model(definition: Definition) -> onnx.ModelProto:
    operator = definition.operator or ""
    if not onnx.defs.has(operator, definition.opset):
        known = [schema.name for schema in onnx.defs.get_all_schemas() if onnx.defs.has(schema.name, definition.opset)]
        raise ValueError(f"opset {definition.opset} has no operator {operator!r}; {suggestion(operator, known)}")
    schema = onnx.defs.get_schema(operator, definition.opset)
    slots = [name if given.when else "" for name, given in definition.inputs.items()]
    while slots and not slots[-1]:
        slots.pop()
    node = helper.make_node(operator, slots, definition.outputs)
    for name, value in definition.attributes.items():
        if name not in schema.attributes:
            raise ValueError(f"{operator} has no attribute {name!r}; {suggestion(name, schema.attributes)}")
        kind: Any = int(schema.attributes[name].type)  # type: ignore[call-overload]
        if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):
            value = list(map(float, value)) if isinstance(value, list) else float(value)
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))

    inputs = [
        value_info(name, TensorInfo(dtype_named(given.dtype or definition.dtype), given.dims))
        for name, given in definition.inputs.items()
        if given.when
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in definition.outputs]
    graph = helper.make_graph([node], operator.lower(), inputs, outputs)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", definition.opset)])
    model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    model.graph.ClearField("value_info")
    return model
