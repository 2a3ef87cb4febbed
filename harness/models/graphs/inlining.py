"""Replaces the calls of a model's local functions with their bodies.

ONNX's inliner does the renaming and the splicing. Left to itself, it drops default attributes, passes over a function
that imports another version of any opset, and does not import the opsets that the bodies need. So each call is first
pointed at an instance of its function, which has its attributes bound and imports nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx
from onnx import helper

from harness.models.graphs.graph import (
    Graph,
    domain_of,
    first_output,
    opsets_of,
    subgraphs,
    untyped_graph,
    with_nested_nodes,
)
from harness.models.graphs.names import all_names, fresh_name

# No opset upgrade depends on such attributes, and the version converter does not return them byte for byte.
_BULKY = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.TENSOR, onnx.AttributeProto.SPARSE_TENSOR)
_FROM_A_FUNCTION = "inlined from "


def inlined(graph: Graph) -> Graph:
    """Inlines local functions, but for those with an operator that would mean something else in the model's opset."""
    if not graph.proto.functions:
        return graph
    from onnx import inliner

    proto, functions = graph.copy().proto, graph.proto.functions
    instances = _Instances(graph.proto)
    instances.redirect(proto.graph.node)
    del proto.functions[:]
    proto.functions.extend(instances.made)
    proto = inliner.inline_local_functions(proto)
    if instances.has_left_a_call:
        proto.functions.extend(functions)
    imported = opsets_of(proto)
    for domain, version in instances.opsets.items():
        if domain not in imported:
            proto.opset_import.add(domain=domain, version=version)
    functions_of = {}
    for node in with_nested_nodes(proto.graph.node):
        if node.doc_string.startswith(_FROM_A_FUNCTION):
            functions_of[node.name or first_output(node)] = node.doc_string.removeprefix(_FROM_A_FUNCTION)
            node.ClearField("doc_string")
    return replace(graph, proto=proto, layers=functions_of)


class _Instances:
    """Makes an instance of a function for each way in which it is called."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.made: list[onnx.FunctionProto] = []
        self.opsets = opsets_of(proto)  # with those that only the instances need
        self.has_left_a_call = False
        self._functions = {(domain_of(each), each.name, each.overload): each for each in proto.functions}
        self._taken = {each.overload for each in proto.functions}
        self._overloads: dict[bytes, str | None] = {}  # by call; None if it cannot be inlined

    def redirect(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Points each call that can be inlined at its instance."""
        for node in nodes:
            if (function := self._callee(node)) is not None:
                if overload := self._instance_for(node, function):
                    node.overload = overload
                    continue
                self.has_left_a_call = True
            for body in subgraphs(node):
                self.redirect(body.node)

    def _callee(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def _instance_for(self, call: onnx.NodeProto, function: onnx.FunctionProto) -> str | None:
        unnamed = onnx.NodeProto(
            domain=call.domain, op_type=call.op_type, overload=call.overload, attribute=call.attribute
        )
        key = unnamed.SerializeToString(deterministic=True)
        if key not in self._overloads:
            self._overloads[key] = None
            instance = _bound(function, call)
            if self._adopt_opsets(instance):
                del instance.opset_import[:]
                self._overloads[key] = instance.overload = fresh_name(f"instance {len(self.made)}", self._taken)
                self.made.append(instance)
                self.redirect(instance.node)
        return self._overloads[key]

    def _adopt_opsets(self, function: onnx.FunctionProto) -> bool:
        """Adds the opsets that the model lacks, if each of the function's operators then keeps its meaning."""
        own = opsets_of(function)
        merged = own | self.opsets
        for node in with_nested_nodes(function.node):
            domain = domain_of(node)
            if (
                domain in own
                and self._callee(node) is None
                and not _is_same_in_opsets(node, own[domain], merged[domain])
            ):
                return False
        self.opsets = merged
        return True


def _bound(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.FunctionProto:
    """Copies the function, with the call's attributes, or else the defaults, in place of the references to them."""
    instance = onnx.FunctionProto()
    instance.CopyFrom(function)
    values = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in with_nested_nodes(instance.node):
        _bind(node, values)
        node.doc_string = _FROM_A_FUNCTION + function.name  # the inliner keeps it, and changes the node's name
    # The inliner gives a tensor one name, which cannot be both that of an input and that of an output.
    for position, name in enumerate(function.output):
        if name in function.input:
            taken = all_names(onnx.GraphProto(node=instance.node)).union(function.input)
            instance.output[position] = fresh_name(name, taken)
            instance.node.append(helper.make_node("Identity", [name], [instance.output[position]]))
    return instance


def _bind(node: onnx.NodeProto, values: Mapping[str, onnx.AttributeProto]) -> None:
    """Resolves a node's attribute references. One without a value is dropped, so that the node's default applies."""
    for position, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in values:
            name = attribute.name
            attribute.CopyFrom(values[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[position]


def _is_same_in_opsets(node: onnx.NodeProto, version: int, other: int) -> bool:
    """Returns whether the node is known to be valid in both versions of its opset, and to compute the same."""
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
    graph = untyped_graph([bare], dict.fromkeys(filter(None, node.input)), dict.fromkeys(filter(None, node.output)))
    try:
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", older)])
        upgraded = version_converter.convert_version(model, newer).graph.node
    except Exception:  # its C++ errors have no common base
        return False
    return list(map(_comparable_fields, upgraded)) == [_comparable_fields(bare)]


def _comparable_fields(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.op_type, list(node.input), {each.name: helper.get_attribute_value(each) for each in node.attribute}
