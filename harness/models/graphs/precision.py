"""Finds how precisely a graph computes one of its tensors."""

import re

import onnx

from harness.models.graphs.cutting import Cutter
from harness.models.graphs.graph import MOVERS, Graph, all_graphs, attribute_int, numpy_dtype, subgraphs
from harness.models.graphs.inference import Inference
from harness.tensors.precision import Precision
from harness.tensors.signature import DType, is_integer

# A DequantizeLinear alone is not among them: it may only scale an image of bytes.
_QUANTIZED = re.compile(r"(?<!De)(?<!de)Quantize|^Q(Linear|Gemm|Attention|MoE)|Integer|NBits|Bnb4|BlockQuantized")


def precision_in(graph: Graph, known: Inference, tensor: str) -> Precision:
    """Looks only at the nodes that the tensor comes from. `known` has the graph's types."""
    cutter = Cutter(graph)
    constant = cutter.constant - cutter.from_shapes
    computed: list[DType | None] = []
    weights: list[DType | None] = []
    is_quantized = False
    for position in cutter.ancestors([tensor]):
        node, gives = cutter.nodes[position], [known.info(name).dtype for name in cutter.nodes[position].output]
        held = [known.info(name).dtype for name in cutter.reads[position] if name in constant]
        weights += held
        if not cutter.constant.issuperset(node.output) and node.op_type not in MOVERS:
            computed += gives
        for inner in [node, *(each for body in subgraphs(node) for part in all_graphs(body) for each in part.node)]:
            is_quantized |= bool(_QUANTIZED.search(inner.op_type))
            # The types of a branch, and those behind an operator of another domain, are not inferred.
            if inner.op_type == "Cast" and not cutter.constant.issuperset(inner.output):
                computed.append(numpy_dtype(attribute_int(inner, "to", 0)))
        is_quantized |= _widens_narrow_weights(node, known, cutter)
    return Precision.of(computed, weights, is_quantized)


def _widens_narrow_weights(node: onnx.NodeProto, known: Inference, cutter: Cutter) -> bool:
    """Whether it makes floats of weights of 8 bits or fewer, or of the rows that were looked up in such a table."""
    if node.op_type not in ("Cast", "DequantizeLinear"):
        return False
    source, result = known.info(name := node.input[0]).dtype, known.info(node.output[0]).dtype
    while name in cutter.producers and cutter.nodes[cutter.producers[name]].op_type in MOVERS:
        name = cutter.nodes[cutter.producers[name]].input[0]
    is_narrow = source is not None and is_integer(source) and source.itemsize == 1
    return is_narrow and name in cutter.constant and result is not None and "float" in result.name
