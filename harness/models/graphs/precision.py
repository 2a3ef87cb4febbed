"""Finds how precisely a graph computes one of its tensors."""

import re

import onnx

from harness.models.graphs.cutting import Cutter
from harness.models.graphs.graph import DATA_MOVEMENT, Graph, attribute_int, numpy_dtype, subgraphs, with_nested_nodes
from harness.models.graphs.inference import ShapeInference
from harness.tensors.precision import Precision
from harness.tensors.signature import DType

_QUANTIZED = re.compile(r"Quantize|^Q(Linear|Gemm|Attention|MoE)|Integer|NBits|Bnb4")


def precision_in(graph: Graph, known: ShapeInference, tensor: str) -> Precision:
    """Returns the precision of the nodes whose values the tensor depends on. `known` has the graph's types."""
    cutter = Cutter(graph)
    computed: list[DType | None] = []
    weights: list[DType | None] = []
    is_quantized = False
    for position in cutter.ancestors([tensor], known=cutter.from_shapes):
        node, reads = cutter.nodes[position], cutter.reads[position]
        weights += [known.info(name).dtype for name in reads if name in cutter.constant]
        if not cutter.constant.issuperset(node.output):
            computed += _dtypes_computed(node, reads, known)
        for each in with_nested_nodes([node]):
            # One that reads an input only scales it, as for an image of bytes.
            dequantizes = each.op_type == "DequantizeLinear" and _source(each.input[0], cutter) not in graph.input_names
            is_quantized |= dequantizes or bool(_QUANTIZED.search(each.op_type))
    return Precision.of(computed, weights, is_quantized)


def _dtypes_computed(node: onnx.NodeProto, reads: list[str], known: ShapeInference) -> list[DType | None]:
    """Returns the dtypes to which the node may round."""
    is_exact = node.op_type == "Cast" and known.info(node.input[0]).dtype == "bool"
    if is_exact or node.op_type in DATA_MOVEMENT:
        return []
    dtypes = [known.info(name).dtype for name in node.output]
    # Types are not inferred inside a branch, nor behind an operator of another domain.
    casts = [each for each in with_nested_nodes([node]) if each.op_type == "Cast"]
    dtypes += [numpy_dtype(attribute_int(cast, "to", 0)) for cast in casts]
    if any(subgraphs(node)):
        dtypes += [known.info(name).dtype for name in reads]
    return dtypes


def _source(tensor: str, cutter: Cutter) -> str:
    """Returns the tensor whose values this one holds, before any data movement."""
    while tensor in cutter.producers and (node := cutter.nodes[cutter.producers[tensor]]).op_type in DATA_MOVEMENT:
        tensor = node.input[0]
    return tensor
