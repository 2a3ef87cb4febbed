"""Builds the model of one sweep case and drafts the case, inside a worker."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from harness.authoring.drafting import draft_case
from harness.authoring.recipe import Drafted, Recipe
from harness.authoring.sweep_spec import Definition
from harness.errors import suggestion
from harness.models.graphs.graph import value_info
from harness.tensors.files import dtype_named
from harness.tensors.signature import TensorInfo
from harness.workers.link import Link


def draft_sweep_case(argument: tuple[Definition, Recipe, Path], link: Link) -> Drafted:
    definition, recipe, draft = argument
    draft.mkdir()
    if definition.kernel:
        return draft_case((recipe, draft), link)
    try:
        text = definition.template or onnx.printer.to_text(_operator_model(definition)) + "\n"
    except Exception as error:  # onnx's C++ errors have no common base
        return Drafted(error=" ".join(str(error).split()), wrong_call=True)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / recipe.model.path
        path.write_text(text, "utf-8")
        drafted = draft_case((replace(recipe, model=replace(recipe.model, path=path)), draft), link)
        return replace(drafted, error=drafted.error and drafted.error.replace(str(path), "the template"))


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
    graph = helper.make_graph(
        [node], operator.lower(), inputs, [onnx.ValueInfoProto(name=n) for n in definition.outputs]
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", definition.opset)])
    model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    model.graph.ClearField("value_info")
    return model
