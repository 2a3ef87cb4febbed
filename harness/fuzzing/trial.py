"""A trial: one generated model with its inputs, in a form that is easy to change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.comparison.tolerance import Criteria, Tolerance
from harness.explain.rounding import compare_arrays
from harness.models.graphs.graph import value_info
from harness.models.graphs.nodes import typed_node
from harness.models.graphs.specialise import SHAPE_SLOTS
from harness.models.model import ModelFiles
from harness.models.onnx import FORMAT
from harness.models.onnx.model import OnnxModel
from harness.results import Failure
from harness.tensors.signature import Array, TensorInfo, Tensors

Parameter = onnx.defs.OpSchema.FormalParameter
DTYPES = [np.dtype(name) for name in ("float32", "float64", "float16", "int32", "int64", "int8", "int16", "bool")]
DTYPES += [np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)]
# Each element is held to its own size, so that an extreme value cannot hide the errors beside it.
_TOLERANCE, _FLOAT16_TOLERANCE = Tolerance(1e-3, 1e-4), Tolerance(2e-2, 2e-2)


@dataclass(frozen=True)
class Node:
    """An operator with its attributes and the names of its tensors. An absent optional tensor has an empty name."""

    operator: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.operator, self.opset)

    def given_inputs(self) -> Iterator[tuple[int, str, Parameter]]:
        """Yields the position, the name and the schema's declaration of each input that is not absent."""
        declared = self.schema.inputs
        for position, name in enumerate(self.inputs):
            if name:
                yield position, name, declared[min(position, len(declared) - 1)]

    def is_setting(self, position: int) -> bool:
        """Says whether an input configures the operator, as pads and axes do. Exporters make those constant."""
        return position in SHAPE_SLOTS.get(self.operator, ())

    @property
    def settings(self) -> list[str]:
        """The names of the inputs that configure it."""
        return [name for position, name, _ in self.given_inputs() if self.is_setting(position)]

    def of_one_type(self, name: str) -> list[str]:
        """Returns the inputs that must have the same dtype as this one, itself included."""
        types = {other: declared.type_str for _, other, declared in self.given_inputs()}
        return [other for other in types if types[other] == types[name]]

    def default_of(self, attribute: str) -> Any:
        """Returns an attribute's default, or None if the schema has none."""
        default = self.schema.attributes[attribute].default_value
        return attribute_value(default) if default.type else None

    def with_attribute(self, name: str, value: Any) -> Self:
        """Sets an attribute or, for None, leaves it out."""
        attributes = {**self.attributes, name: value}
        return replace(self, attributes={key: each for key, each in sorted(attributes.items()) if each is not None})

    def with_input(self, position: int, name: str) -> Self:
        """Sets an input or, for an empty name, leaves it out."""
        inputs = [*self.inputs, *[""] * (position + 1 - len(self.inputs))]
        inputs[position] = name
        while inputs and not inputs[-1]:
            inputs.pop()
        return replace(self, inputs=tuple(inputs))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Renames these of its tensors."""
        inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs)


@dataclass(frozen=True)
class Trial:
    """Nodes of one opset, in topological order, with the values of their tensors."""

    nodes: tuple[Node, ...]
    given: Tensors  # the inputs and the constants
    constants: frozenset[str] = frozenset()
    exposed: frozenset[str] = frozenset()  # tensors that are outputs although a node reads them
    computed: Tensors = field(default_factory=dict)  # every node's outputs, once a reference has run

    @property
    def opset(self) -> int:
        return self.nodes[0].opset

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.operator for node in self.nodes))

    @property
    def values(self) -> Tensors:
        return self.given | self.computed

    @property
    def inputs(self) -> Tensors:
        return {name: array for name, array in self.given.items() if name not in self.constants}

    @property
    def data(self) -> Tensors:
        """The inputs and the constants that are no node's settings."""
        settings = {name for node in self.nodes for name in node.settings}
        return {name: array for name, array in self.given.items() if name not in settings}

    @property
    def results(self) -> list[str]:
        """The names of all that the nodes compute."""
        return [name for node in self.nodes for name in node.outputs if name]

    @property
    def outputs(self) -> list[str]:
        inside = {name for node in self.nodes for name in node.inputs} - self.exposed
        return [name for name in self.results if name not in inside]

    @property
    def tolerance(self) -> Tolerance:
        """The bound on its float outputs. All others must be equal."""
        return _FLOAT16_TOLERANCE if any(a.dtype == np.float16 for a in self.values.values()) else _TOLERANCE

    def with_nodes(self, nodes: Sequence[Node]) -> Self:
        """Replaces the nodes. A tensor that they read and no longer compute becomes an input."""
        made, values = {name for node in nodes for name in node.outputs}, self.values
        given = {name: values[name] for node in nodes for name in node.inputs if name and name not in made}
        return type(self)(tuple(nodes), given, self.constants.intersection(given), self.exposed & made)

    def with_values(self, values: Mapping[str, Array]) -> Self:
        """Replaces the values of these inputs and constants."""
        return replace(self, given=self.given | {name: np.array(each, order="C") for name, each in values.items()})

    def with_all_exposed(self) -> Self:
        """Makes an output of every node's result."""
        return replace(self, exposed=frozenset(self.results))

    def first_difference(self, actual: Tensors, share: float = 1, floor: Tolerance | None = None) -> Failure | None:
        """Compares tensors with the computed ones, within this share of the tolerance."""
        bound = self.tolerance.at_least(floor)
        for name, array in actual.items():
            scale = share if self.computed[name].dtype.kind == "f" else 0
            criteria = Criteria(Tolerance(scale * bound.relative, scale * (bound.atol or 0)))
            if failure := compare_arrays(name, array, self.computed[name], criteria).failure:
                return failure
        return None

    def proto(self) -> onnx.ModelProto:
        """Builds the ONNX model. Its outputs have types once they are computed."""
        infos = {name: TensorInfo.of(array) for name, array in self.values.items()}
        graph = helper.make_graph(
            [typed_node(node.operator, node.opset, node.inputs, node.outputs, node.attributes) for node in self.nodes],
            "fuzz",
            [value_info(name, infos[name]) for name in self.inputs],
            [value_info(name, infos.get(name, TensorInfo())) for name in self.outputs],
            [numpy_helper.from_array(self.given[name], name) for name in sorted(self.constants)],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        # Before IR version 4, a constant had to be an input too.
        return helper.make_model(graph, opset_imports=opsets, ir_version=max(helper.find_min_ir_version_for(opsets), 4))

    def model(self) -> OnnxModel:
        """Returns the model as a run would read it from its file."""
        return OnnxModel(ModelFiles(FORMAT, Path("model.onnx")), self.proto())


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """Returns an attribute's value, with text as `str`."""
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def dtypes_of(declared: Parameter) -> list[np.dtype[Any]]:
    """Returns those of DTYPES that the schema allows for an input."""
    names = {dtype: onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower() for dtype in DTYPES}
    return [dtype for dtype, name in names.items() if f"tensor({name})" in declared.types]


def at_opset(trial: Trial, opset: int) -> Trial:
    """Moves a trial to another opset, in which an attribute may be an input of the same name, or the reverse."""
    nodes, settings = [], {}
    for old in trial.nodes:
        new = replace(old, opset=opset)
        for position, name, declared in old.given_inputs():
            if declared.name.lower() in new.schema.attributes and name in trial.given:
                new = new.with_input(position, "").with_attribute(declared.name.lower(), trial.given[name].tolist())
        for position, declared in enumerate(new.schema.inputs):
            if (value := old.attributes.get(key := declared.name.lower())) is not None:
                name = f"{key}_of_{old.outputs[0]}"
                is_float = np.asarray(value).dtype.kind == "f"
                settings[name] = np.asarray(value, np.float32 if is_float else np.int64)
                new = new.with_attribute(key, None).with_input(position, name)
        nodes.append(new)
    return replace(trial, given=trial.given | settings, constants=trial.constants.union(settings)).with_nodes(nodes)
