"""Says whether a node can move from one version of an opset to another, just as it is written."""

import onnx
from onnx import helper

from harness.models.graphs.graph import domain_of

# No change of version turns on what these hold, and the converter does not hand them back byte for byte.
_BULKY = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.TENSOR, onnx.AttributeProto.SPARSE_TENSOR)


def means_the_same(node: onnx.NodeProto, version: int, other: int) -> bool:
    """Whether the node is valid in both versions of its opset, and computes the same in them. False if unknown."""
    if version == other:
        return True
    domain, (older, newer) = domain_of(node), sorted((version, other))
    if not onnx.defs.has(node.op_type, older, domain):
        return False
    old, new = (onnx.defs.get_schema(node.op_type, each, domain) for each in (older, newer))
    if old.since_version == new.since_version:
        return True
    for schema in (old, new):
        if len(node.input) > schema.max_input or any(each.name not in schema.attributes for each in node.attribute):
            return False
    return not domain and _is_upgraded_unchanged(node, older, newer)


def _is_upgraded_unchanged(node: onnx.NodeProto, older: int, newer: int) -> bool:
    """Asks ONNX's version converter. Its downgrades are no evidence: they let a Softmax through, whatever its axis."""
    from onnx import version_converter

    bare = helper.make_node(node.op_type, node.input, node.output)
    bare.attribute.extend(attribute for attribute in node.attribute if attribute.type not in _BULKY)
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name] for names in (node.input, node.output)
    )
    graph = helper.make_graph([bare], "node", inputs, outputs)
    try:
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", older)])
        upgraded = version_converter.convert_version(model, newer).graph.node
    except Exception:  # its C++ errors have no common base
        return False
    return list(map(_essence, upgraded)) == [_essence(bare)]


def _essence(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.op_type, list(node.input), {each.name: helper.get_attribute_value(each) for each in node.attribute}
