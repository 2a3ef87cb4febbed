"""Finds the first node of a graph that cannot take what a case's inputs lead to.

Shape inference only raises a suspicion, since it is wrong at times. A case is blamed once a reference engine has run
the graph up to that node, and has failed at it.
"""

import bisect
import math
import re
from collections.abc import Collection, Iterator

import numpy as np
import onnx

from harness.models.graphs.cutting import Cutter, RunPart
from harness.models.graphs.graph import DATA_MOVEMENT, Dims, Graph, attribute_int, first_output, subgraphs
from harness.models.graphs.indexing import INDEXING, LOSSES, indexed_dims
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.inlining import inlined
from harness.models.graphs.specialise import SHAPE_BUILDERS, shape_inputs, specialised
from harness.models.input_faults import DimsFault, IndexFault, InputFault, index_outside
from harness.tensors.dims import format_dims
from harness.tensors.signature import Array, TensorInfo, Tensors

# An index that comes through anything else, such as TopK, is the model's own work.
_INDEX_ARITHMETIC = SHAPE_BUILDERS | DATA_MOVEMENT | {"Clip", "Constant", "CumSum", "Shape"}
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
    known = ShapeInference.for_model(graph.proto)
    return {first_output(node) for node in graph.proto.graph.node if _shape_error(node, known)}


def input_faults(
    graph: Graph, inputs: Tensors, unknown: Collection[str], run: RunPart
) -> Iterator[tuple[str, InputFault]]:
    """Yields each fault with the first output of its node. Nothing is judged that the `unknown` inputs bear on."""
    whole = Cutter(graph)
    fixed = {name: inputs[name] for name in shape_inputs(graph, inputs) if name not in unknown}
    cutter = Cutter(specialised(graph, fixed, as_operands=True))
    known = ShapeInference.for_model(cutter.graph.proto)
    unsure = {name for position in whole.descendants(unknown) for name in whole.nodes[position].output}

    indices = _computed_indices(cutter) - unsure
    # None if one lookup, which leads to another, is already past its table.
    all_at_once = _computed(indices, cutter, inputs, run)
    for node in cutter.nodes:
        output, cause = first_output(node), _shape_error(node, known)
        fault: InputFault | None = None
        if output in unsure:
            continue
        if not cause and node.op_type in INDEXING and node.input[1] in indices:
            name = node.input[1]
            values = all_at_once or _computed([name], cutter, inputs, run) or {}
            outside = _index_outside(node, known, values.get(name))
            if outside and (sources := _inputs_behind(name, cutter, inputs)):
                fault = IndexFault(sources, graph.describe(node).title, *outside)
            elif outside:  # it follows from dims, as a position past the longest sequence does
                cause = _out_of_range_text(*outside)
        if not (cause or fault):
            continue
        as_written = whole.part(whole.ancestors([output]), inputs, [output])  # so that no rewrite is what fails
        if _has_inferred_dims(node, known, _computed(node.input, cutter, inputs, run)) and run(as_written) is None:
            sources = _inputs_behind(output, whole, inputs)
            shapes = [name for name in sources if name in fixed]
            yield output, fault or DimsFault(sources, graph.describe(node).title, cause or "", shapes)


def first_node_that_fails(graph: Graph, inputs: Tensors, run: RunPart) -> DimsFault | None:
    """Bisects for the first node that both the reference and ONNX's evaluator refuse, where inference saw none."""
    from onnx.reference import ReferenceEvaluator

    cutter = Cutter(graph)

    def fails(position: int) -> bool:
        return run(cutter.part(range(position + 1), inputs)) is None

    last = len(cutter.nodes) - 1
    if not fails(last):
        return None
    position = bisect.bisect_left(range(last), True, key=fails)
    node = cutter.nodes[position]
    alone = cutter.part([position], _computed(cutter.reads[position], cutter, inputs, run) or inputs)
    try:
        ReferenceEvaluator(alone.graph.whole()).run(None, alone.inputs)
    except Exception:  # numpy and onnx raise several kinds
        given = " and ".join(format_dims(array.shape) for array in alone.inputs.values())
        sources = _inputs_behind(first_output(node), cutter, inputs)
        return DimsFault(sources, graph.describe(node).title, f"it does not take {given}")
    return None


def _computed(names: Collection[str], cutter: Cutter, inputs: Tensors, run: RunPart) -> Tensors | None:
    """Runs the graph as far as these tensors, and returns them with the inputs. Returns None if the run fails."""
    wanted = [name for name in dict.fromkeys(names) if name in cutter.producers]
    values = run(cutter.part(cutter.ancestors(wanted), inputs, wanted)) if wanted else {}
    return None if values is None else inputs | values


def _inputs_behind(tensor: str, cutter: Cutter, inputs: Collection[str]) -> list[str]:
    read = {tensor, *cutter.read_by(cutter.ancestors([tensor]))}
    return [name for name in inputs if name in read]


def _has_inferred_dims(node: onnx.NodeProto, known: ShapeInference, values: Tensors | None) -> bool:
    """Returns whether the node's inputs could be computed, and have the dims that were inferred for them."""
    if values is None:
        return False
    return all(_fits(known.info(name).dims, values[name].shape) for name in node.input if name in values)


def _fits(dims: Dims | None, shape: tuple[int, ...]) -> bool:
    if dims is None:
        return True
    return len(dims) == len(shape) and all(isinstance(a, str) or a == b for a, b in zip(dims, shape, strict=True))


def _computed_indices(cutter: Cutter) -> set[str]:
    """Names the tensors that are used as indices, and that follow from the inputs by arithmetic alone."""
    left_out = {name for node in cutter.nodes if node.op_type not in _INDEX_ARITHMETIC for name in node.output}
    left_out |= {name for position in cutter.descendants(left_out) for name in cutter.nodes[position].output}
    left_out |= {node.output[0] for node in cutter.nodes if node.op_type == "Constant"}
    return {node.input[1] for node in cutter.nodes if node.op_type in INDEXING} - left_out


def _out_of_range_text(index: int, allowed: range) -> str:
    return f"it would take index {index} of a table of {allowed.stop}"


def _index_outside(node: onnx.NodeProto, known: ShapeInference, indices: Array | None) -> tuple[int, range] | None:
    """Returns an index that is out of range, with the range. ONNX counts a negative one from the end."""
    if indices is None:
        return None
    table, name = node.input[:2]
    sizes = indexed_dims(node, known.info(table), known.info(name))
    if node.op_type in LOSSES:
        indices = indices[indices != attribute_int(node, "ignore_index", 0)]
    for axis, size in enumerate(sizes):
        if isinstance(size, int) and (len(sizes) == 1 or indices.shape[-1:] == (len(sizes),)):
            allowed = range(0 if node.op_type in LOSSES else -size, size)
            index = index_outside(indices if len(sizes) == 1 else indices[..., axis], allowed)
            if index is not None:
                return index, allowed
    return None


def _shape_error(node: onnx.NodeProto, known: ShapeInference) -> str | None:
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
        return _out_of_range_text(*outside)
    return refusal and f"it is given {' and '.join(format_dims(dims or ()) for dims in operands)} ({refusal})"


def _wrong_count(node: onnx.NodeProto, known: ShapeInference) -> str | None:
    if node.op_type != "Reshape" or len(node.input) < 2 or node.input[1] not in known.constants:
        return None
    dims, shape = known.info(node.input[0]).dims or (), np.ravel(known.value(node.input[1])).tolist()
    # A 0 copies the dim in its place, which is then the same on both sides, whatever its size.
    copied = [] if attribute_int(node, "allowzero", 0) else [axis for axis, size in enumerate(shape) if size == 0]
    rest = TensorInfo(dims=tuple(dim for axis, dim in enumerate(dims) if axis not in copied)).static_dims
    if rest is None:
        return None
    count, wanted = math.prod(rest), math.prod(s for axis, s in enumerate(shape) if s != -1 and axis not in copied)
    if count == wanted or (-1 in shape and wanted and count % wanted == 0):
        return None
    return f"its shape is fixed to {shape}, which does not fit {format_dims(dims)}"


def _wrong_channels(node: onnx.NodeProto, known: ShapeInference) -> str | None:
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


def _window_too_large(node: onnx.NodeProto, known: ShapeInference) -> str | None:
    if node.op_type not in (*_GROUPED, "AveragePool", "LpPool", "MaxPool"):
        return None
    given = {attribute.name: list(attribute.ints) for attribute in node.attribute}
    dims = known.info(node.input[0]).dims or ()
    kernel = given.get("kernel_shape") or (known.info(node.input[_CHANNELS[node.op_type][1]]).dims or ())[2:]
    dilations, pads = given.get("dilations") or [1] * len(kernel), given.get("pads") or [0] * 2 * len(kernel)
    if any(attribute.s.startswith(b"SAME") for attribute in node.attribute):
        return None
    for axis, (side, size, dilation) in enumerate(zip(dims[2:], kernel, dilations, strict=False)):
        padding = sum(pads[axis :: len(kernel)])
        if isinstance(side, int) and isinstance(size, int) and (size - 1) * dilation >= side + padding:
            return f"its window is larger than {format_dims(dims)}"
    return None
