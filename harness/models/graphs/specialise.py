"""Constant folding of shapes, for an engine that compiles ahead of time.

Only arithmetic on shapes is folded here. An operator that reads the inputs' values, and all that leads to an
output which follows from shapes alone, is left for the engine, right or wrong.
"""

import contextlib
import math
from collections.abc import Set

import numpy as np
import onnx
from onnx import numpy_helper

from harness.models.graphs.graph import (
    SHAPE_READERS,
    Graph,
    domain_of,
    given_names,
    names_captured,
    names_read,
    subgraphs,
    untyped_graph,
)
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.names import all_names, fresh_name, outer_reads, rename_shadowing
from harness.models.graphs.rewrites import keep_only
from harness.tensors.signature import Array, Tensors

REDUCTIONS = (
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare"),
)
# Shape slots: the positions of the inputs that say what shape a result has, or that configure the operator.
SHAPE_SLOTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(REDUCTIONS, (1,)),
    **dict.fromkeys(("AffineGrid", "CumSum", "Expand", "Reshape", "Split", "SplitToSequence", "Squeeze"), (1,)),
    **dict.fromkeys(("SequenceAt", "SequenceErase", "Tile", "TopK", "Trilu", "Unsqueeze", "Upsample"), (1,)),
    "ConstantOfShape": (0,),
    "MaxUnpool": (2,),
    "NonMaxSuppression": (2,),
    "OneHot": (1, 2),
    "Pad": (1, 2, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "SequenceInsert": (2,),
    "Slice": (1, 2, 3, 4),
}
_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Concat", "Div", "Equal", "Floor", "Gather", "Greater"),
    *("GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or"),
    *("ReduceProd", "Reshape", "Slice", "Split", "Squeeze", "Sub", "Unsqueeze", "Where"),
}
# These count as arithmetic only on the way to a shape slot.
SHAPE_BUILDERS = _ARITHMETIC | {"ConstantOfShape", "Expand", "Pad", "Range", "ScatterND", "Tile", "Transpose"}
_MOST_ELEMENTS = 64


def shape_inputs(graph: Graph, inputs: Tensors) -> list[str]:
    """Returns the inputs that the graph uses as shapes."""
    sources = _shape_sources(graph.proto.graph)
    return [n for n, array in inputs.items() if n in sources and array.ndim <= 1 and array.size <= _MOST_ELEMENTS]


def specialised(graph: Graph, fixed: Tensors, as_operands: bool = False) -> Graph:
    """Fixes inputs to their values, and folds the arithmetic on shapes where it ends in a shape slot.

    With `as_operands` it is also folded where it joins the data, as when scores are divided by the root of a dim.
    """
    graph = graph.copy()
    body = graph.proto.graph
    graph.proto.ir_version = max(graph.proto.ir_version, 4)  # before that, an initializer had to be an input too
    keep_only(body.input, lambda value: value.name not in fixed)
    body.initializer.extend(numpy_helper.from_array(array, name) for name, array in fixed.items())
    sources = _shape_sources(body)
    if any(_is_candidate(node, sources) for node in body.node):
        _substitute(body, _ShapeFolder(graph, sources).fold(), as_operands)
    return graph


def _shape_output_ancestors(body: onnx.GraphProto) -> set[str]:
    """Returns the outputs that depend on no input's values, and every tensor that they come from."""
    from_data = {value.name for value in body.input} - {tensor.name for tensor in body.initializer}
    for node in body.node:
        if node.op_type not in SHAPE_READERS and not from_data.isdisjoint(names_read(node)):
            from_data.update(node.output)
    behind = {value.name for value in body.output} - from_data
    for node in reversed(body.node):
        if node.op_type not in SHAPE_READERS and not behind.isdisjoint(node.output):
            behind.update(filter(None, [*names_read(node), *node.output]))
    return behind


def _substitute(body: onnx.GraphProto, values: Tensors, as_operands: bool) -> None:
    """Replaces these tensors with constants, and removes the nodes that are then dead code."""
    left_to_engine = _shape_output_ancestors(body)
    taken = all_names(body)
    constants: dict[str, str] = {}
    for outer in body.node:
        takes_operands = as_operands and left_to_engine.isdisjoint(outer.output)
        for node, index in outer_reads(outer):
            name = node.input[index]
            if name in values and _is_standard(node) and (takes_operands or index in SHAPE_SLOTS.get(node.op_type, ())):
                if name not in constants:
                    constants[name] = fresh_name(f"{name}_value", taken)
                node.input[index] = constants[name]
    needed = {value.name for value in body.output}
    for index in reversed(range(len(body.node))):
        node = body.node[index]
        if needed.isdisjoint(node.output) and node.output and node.output[0] in values:
            del body.node[index]
        else:
            needed.update(names_read(node))
    for old, new in constants.items():
        if new in needed:
            body.initializer.append(numpy_helper.from_array(values[old], new))
    if constants:  # a node that no longer depends on a branch may be sorted ahead of it
        rename_shadowing(body, {name for node in body.node for name in node.output})


def _is_standard(node: onnx.NodeProto) -> bool:
    return not domain_of(node)


def _is_candidate(node: onnx.NodeProto, sources: set[str]) -> bool:
    return node.op_type in SHAPE_READERS or (node.op_type in SHAPE_BUILDERS and not sources.isdisjoint(node.output))


def _shape_sources(body: onnx.GraphProto, computed_outside: Set[str] = frozenset()) -> set[str]:
    """Returns the tensors that end in a shape slot, and that are arithmetic on inputs, constants and shapes."""
    computed = set(computed_outside) - given_names(body)
    sources: set[str] = set()
    for node in body.node:
        for graph in subgraphs(node):
            sources |= _shape_sources(graph, computed).intersection(names_captured(graph))
        is_arithmetic = node.op_type in SHAPE_BUILDERS and computed.isdisjoint(node.input)
        if _is_standard(node) and (is_arithmetic or node.op_type in (*SHAPE_READERS, "Constant")):
            computed.difference_update(node.output)
        else:
            computed.update(filter(None, node.output))
    for node in reversed(body.node):
        slots = SHAPE_SLOTS.get(node.op_type, ()) if _is_standard(node) else ()
        sources.update(name for index, name in enumerate(node.input) if index in slots and name not in computed)
        if node.op_type in SHAPE_BUILDERS and not sources.isdisjoint(filter(None, node.output)):
            sources.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    return sources - {""}


class _ShapeFolder:
    """Walks the graph once, and folds each tensor that is only arithmetic on shapes."""

    def __init__(self, graph: Graph, sources: set[str]) -> None:
        self._graph, self._sources = graph, sources
        self._known = ShapeInference.for_model(graph.proto)
        self._values: Tensors = {}

    def fold(self) -> Tensors:
        """Returns the value of each tensor that could be folded."""
        for node in self._graph.proto.graph.node:
            # A node that cannot be folded is left for the engine to judge.
            with contextlib.suppress(ValueError):
                self._known.add_node(node)
                if _is_standard(node):
                    self._visit(node)
        return self._values

    def _visit(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Constant":
            values = self._evaluate(node) if self._is_small(node) else []
        elif node.op_type in SHAPE_READERS:
            values = self._read_shape(node)
        else:
            values = self._evaluate(node) if self._is_shape_arithmetic(node) else []
        for name, array in zip(node.output, values, strict=False):
            self._known.add_constant(name, numpy_helper.from_array(array))
            if node.op_type != "Constant":
                self._values[name] = array

    def _is_small(self, node: onnx.NodeProto) -> bool:
        dims = [self._known.info(name).static_dims for name in node.output]
        return all(each is not None and math.prod(each) <= _MOST_ELEMENTS for each in dims)

    def _is_shape_arithmetic(self, node: onnx.NodeProto) -> bool:
        if not all(name in self._known.constants for name in node.input if name) or not self._is_small(node):
            return False
        if _is_candidate(node, self._sources):
            return True
        carried = node.input[:1] if node.op_type in SHAPE_SLOTS else node.input
        infos = [self._known.info(name) for name in node.output]
        return (
            node.op_type in _ARITHMETIC
            and any(name in self._values for name in carried)
            and all(info.dtype in (np.int64, np.int32, np.bool_) and len(info.dims or ()) <= 1 for info in infos)
        )

    def _read_shape(self, node: onnx.NodeProto) -> list[Array]:
        dims = self._known.info(node.input[0]).static_dims
        if dims is None:
            return []
        bounds = {attribute.name: attribute.i for attribute in node.attribute}
        measure = math.prod(dims) if node.op_type == "Size" else dims[bounds.get("start") : bounds.get("end")]
        return [np.array(measure, np.int64)]

    def _evaluate(self, node: onnx.NodeProto) -> list[Array]:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return [numpy_helper.to_array(node.attribute[0].t)]
        from onnx.reference import ReferenceEvaluator

        feeds = {name: self._known.value(name) for name in node.input if name}
        try:
            results = ReferenceEvaluator(untyped_graph([node], feeds, node.output), self._known.opsets).run(None, feeds)
        except Exception as error:
            raise ValueError(str(error)) from None
        infos = [self._known.info(name) for name in node.output]
        if [np.shape(array) for array in results] != [info.static_dims for info in infos]:
            raise ValueError("ONNX's evaluator and its shape inference disagree")
        return [np.asarray(array, info.dtype) for info, array in zip(infos, results, strict=True)]
