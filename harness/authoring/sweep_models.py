"""Makes the model of one sweep case and drafts the case, inside a worker."""

from dataclasses import replace
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from harness.authoring.drafting import Draft
from harness.authoring.inputs import InputMaker
from harness.authoring.new_case import draft_new_case
from harness.authoring.recipe import Recipe
from harness.authoring.sweep_spec import Definition
from harness.errors import UsageError
from harness.models.formats import open_model
from harness.models.graphs.graph import value_info
from harness.models.graphs.nodes import typed_node
from harness.models.graphs.rewrites import keep_only
from harness.models.onnx.model import read_onnx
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
    recipe = replace(recipe, model=replace(recipe.model, path=path))
    return draft_new_case(
        _with_constants(recipe, definition.constants) if definition.constants else recipe, folder, link
    )


def _with_constants(recipe: Recipe, names: list[str]) -> Recipe:
    """Gives the recipe a model in which these inputs are initializers, with the values that they would be fed."""
    values = InputMaker(recipe, open_model(recipe.model)).feed().initial
    proto = read_onnx(recipe.model.path)
    proto.ir_version = max(proto.ir_version, 4)  # before that, an initializer had to be an input too
    keep_only(proto.graph.input, lambda value: value.name not in names)
    keep_only(proto.graph.initializer, lambda tensor: tensor.name not in names)
    proto.graph.initializer.extend(numpy_helper.from_array(values[name], name) for name in names)
    path = recipe.model.path.with_suffix(".onnx")  # ONNX's text syntax cannot hold every value
    onnx.save(proto, path)
    inputs = {name: wanted for name, wanted in recipe.inputs.items() if name not in names}
    return replace(recipe, model=replace(recipe.model, path=path), inputs=inputs)


def template_path(folder: Path) -> Path:
    """Returns the scratch file that holds the model of the case which is drafted in this folder."""
    return folder.with_name(f".{folder.name}") / "model.onnxtxt"


def _operator_model(definition: Definition) -> onnx.ModelProto:
    operator = definition.operator or ""
    slots = [name if given.when else "" for name, given in definition.inputs.items()]
    while slots and not slots[-1]:
        slots.pop()
    node = typed_node(operator, definition.opset, slots, definition.outputs, definition.attributes)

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
