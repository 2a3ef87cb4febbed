"""Finds the first node of a graph that cannot take what a case's inputs lead to.

Shape inference only raises a suspicion, since it is wrong at times. A case is blamed once a reference engine has run
the graph up to that node, and has failed at it.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import onnx

from harness.models.graphs.cutting import Cutter, Part
from harness.models.graphs.graph import MOVERS, Graph, attribute_int, subgraphs
from harness.models.graphs.indexing import INDEXING, indexed_dims
from harness.models.graphs.inference import Inference
from harness.models.graphs.specialise import SHAPE_BUILDERS, inlined, shape_inputs, specialised
from harness.models.input_faults import DimsFault, IndexFault, InputFault, index_outside
from harness.tensors.dims import format_dims
from harness.tensors.signature import Array, Tensors

# Gives the part's outputs, or None if it cannot be run.
RunPart = Callable[[Part], Tensors | None]

# An index that comes through anything else, such as TopK, is the model's own work.
_INDEX_ARITHMETIC = SHAPE_BUILDERS | MOVERS | {"Clip", "Constant", "CumSum", "Shape"}
# ONNX's inference does not compare these. By operator: the axis of its data, and the position and axis of its weights.
_CHANNELS = {
    **dict.fromkeys(("Conv", "ConvInteger"), (1, 1, 1)),
    **dict.fromkeys(("ConvTranspose", "BatchNormalization", "InstanceNormalization"), (1, 1, 0)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (2, 1, 2)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), (-1, 1, -1)),
    "QLinearConv": (1, 3, 1),
}
_GROUPED = ("Conv", "ConvInteger", "QLinearConv")


def misfit_nodes(graph: Graph) -> set[str]:
    """Names, by its first output, each node that does not fit the dims which the graph's inputs have."""
    graph = specialised(inlined(graph), {}, as_operands=True)
    known = Inference.for_model(graph.proto)
    return {next(filter(None, node.output)) for node in graph.proto.graph.node if _misfit(node, known)}


def input_faults(
    graph: Graph, inputs: Tensors, unknown: Collection[str], run: RunPart
) -> Iterator[tuple[str, InputFault]]:
    """Yields each fault with the first output of its node. Nothing is judged that the `unknown` inputs bear on."""
    whole = Cutter(graph)
    fixed = {name: inputs[name] for name in shape_inputs(graph, inputs) if name not in unknown}
    cutter = Cutter(specialised(graph, fixed, as_operands=True))
    known = Inference.for_model(cutter.graph.proto)
    unsure = {name for position in whole.descendants(unknown) for name in whole.nodes[position].output}

    def values_of(names: Sequence[str]) -> Tensors | None:
        computed = [name for name in dict.fromkeys(names) if name in cutter.producers]
        values = run(cutter.part(cutter.ancestors(computed), inputs, computed)) if computed else {}
        return None if values is None else inputs | values

    for node in cutter.nodes:
        output, cause = next(filter(None, node.output)), _misfit(node, known)
        if output in unsure:
            continue
        title = graph.title_of(node)
        fault: InputFault | None = None
        if not cause and (outside := _index_outside(node, known, _computed_indices(node, cutter, values_of))):
            if sources := _inputs_behind(node.input[1], cutter, inputs):
                fault = IndexFault(sources, title, *outside)
            else:  # it follows from dims, as a position past the longest sequence does
                cause = _past_the_table(*outside)
        if cause:
            sources = _inputs_behind(output, whole, inputs)
            fault = DimsFault(sources, title, cause, shapes=[name for name in sources if name in fixed])
        if fault and _has_inferred_dims(node, known, values_of(node.input)) and values_of([output]) is None:
            yield output, fault


def _inputs_behind(tensor: str, cutter: Cutter, inputs: Collection[str]) -> list[str]:
    read = {tensor, *(name for position in cutter.ancestors([tensor]) for name in cutter.reads[position])}
    return [name for name in inputs if name in read]


def _has_inferred_dims(node: onnx.NodeProto, known: Inference, values: Tensors | None) -> bool:
    """Whether the node's inputs could be computed, and have the dims that were inferred for them."""
    if values is None:
        return False
    pairs = [(known.info(name).dims, values[name].shape) for name in node.input if name in values]
    return all(
        dims is None
        or (len(dims) == len(real) and all(isinstance(a, str) or a == b for a, b in zip(dims, real, strict=True)))
        for dims, real in pairs
    )


def _computed_indices(
    node: onnx.NodeProto, cutter: Cutter, values_of: Callable[[Sequence[str]], Tensors | None]
) -> Array | None:
    """The node's indices, if it has some that follow from the inputs by arithmetic alone."""
    if node.op_type not in INDEXING:
        return None
    name = node.input[1]
    operators = {cutter.nodes[position].op_type for position in cutter.ancestors([name])}
    return (values_of([name]) or {}).get(name) if operators <= _INDEX_ARITHMETIC and operators != {"Constant"} else None


def _past_the_table(index: int, allowed: range) -> str:
    return f"it would take index {index} of a table of {allowed.stop}"


def _index_outside(node: onnx.NodeProto, known: Inference, indices: Array | None) -> tuple[int, range] | None:
    """Gives an index that the node cannot take, with those that it can. ONNX counts a negative one from the end."""
    if indices is None:
        return None
    table, name = node.input[:2]
    sizes = indexed_dims(node, known.info(table), known.info(name))
    for axis, size in enumerate(sizes):
        if isinstance(size, int) and (len(sizes) == 1 or indices.shape[-1:] == (len(sizes),)):
            allowed = range(-size, size)
            if (index := index_outside(indices if len(sizes) == 1 else indices[..., axis], allowed)) is not None:
                return index, allowed
    return None


def _misfit(node: onnx.NodeProto, known: Inference) -> str | None:
    """Adds the node to what is known, and says why it cannot take the dims of its inputs, if it cannot."""
    refusal = None
    try:
        known.add_node(node)
    except ValueError as error:
        refusal = re.sub(r"\[\w+Error\] ", "", " ".join(str(error).split()))
    operands = [known.info(name).dims for name in node.input if name]
    is_standard = not node.domain and onnx.defs.has(node.op_type, known.opsets.get("", 0))
    if None in operands or not is_standard or any(subgraphs(node)):
        return None
    if cause := _wrong_count(node, known) or _wrong_channels(node, known) or _window_too_large(node, known):
        return cause
    has_constant_indices = node.op_type in INDEXING and node.input[1] in known.constants
    if has_constant_indices and (outside := _index_outside(node, known, known.value(node.input[1]))):
        return _past_the_table(*outside)
    return refusal and f"it is given {' and '.join(format_dims(dims or ()) for dims in operands)} ({refusal})"


def _wrong_count(node: onnx.NodeProto, known: Inference) -> str | None:
    if node.op_type != "Reshape" or len(node.input) < 2 or node.input[1] not in known.constants:
        return None
    if (dims := known.info(node.input[0]).static_dims) is None:
        return None
    shape = np.ravel(known.value(node.input[1])).tolist()
    copies = not attribute_int(node, "allowzero", 0)
    sizes = [dims[axis] if size == 0 and copies and axis < len(dims) else size for axis, size in enumerate(shape)]
    count, wanted = math.prod(dims), math.prod(size for size in sizes if size != -1)
    if count == wanted or (-1 in sizes and wanted and count % wanted == 0):
        return None
    return f"its shape is fixed to {shape}, which does not fit the {count:,} values of {format_dims(dims)}"


def _wrong_channels(node: onnx.NodeProto, known: Inference) -> str | None:
    if node.op_type == "Gemm":
        axis, position, weights_axis = 1 - attribute_int(node, "transA", 0), 1, attribute_int(node, "transB", 0)
    elif node.op_type in _CHANNELS:
        axis, position, weights_axis = _CHANNELS[node.op_type]
    else:
        return None
    dims = known.info(node.input[0]).dims or ()
    given, wanted = dims[axis:][:1], (known.info(node.input[position]).dims or ())[weights_axis:][:1]
    if not (given and wanted and isinstance(given[0], int) and isinstance(wanted[0], int)):
        return None
    channels = wanted[0] * (attribute_int(node, "group", 1) if node.op_type in _GROUPED else 1)
    if given[0] == channels:
        return None
    return f"its weights are for {channels} channels, and it is given {given[0]}, in {format_dims(dims)}"


def _window_too_large(node: onnx.NodeProto, known: Inference) -> str | None:
    if not ("Conv" in node.op_type or "Pool" in node.op_type) or node.output[0] not in known.types:
        return None
    sides = known.types[node.output[0]].tensor_type.shape.dim[2:]
    if all(side.dim_value > 0 or not side.HasField("dim_value") for side in sides):
        return None
    return f"its window is larger than {format_dims(known.info(node.input[0]).dims or ())}"
