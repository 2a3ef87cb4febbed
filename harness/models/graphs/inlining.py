"""Replaces the calls of a model's local functions with their bodies.

ONNX's inliner does the renaming and the splicing. Left to itself, it drops default attributes, passes over a function
that imports another version of any opset, and does not import the opsets that the bodies need. So each call is first
pointed at an instance of its function, which has its attributes bound and imports nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import onnx
from onnx import helper

from harness.models.graphs.graph import Graph, all_graphs, domain_of, opsets_of, subgraphs
from harness.models.graphs.names import all_names, fresh_name
from harness.models.graphs.opsets import means_the_same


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
    proto.opset_import.extend(
        helper.make_opsetid(*each) for each in instances.opsets.items() if each[0] not in imported
    )
    return replace(graph, proto=proto)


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
        if (key := unnamed.SerializeToString(deterministic=True)) not in self._overloads:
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
        for node in _all_nodes(function.node):
            domain = domain_of(node)
            if domain in own and self._callee(node) is None and not means_the_same(node, own[domain], merged[domain]):
                return False
        self.opsets = merged
        return True


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from (inner for body in subgraphs(node) for graph in all_graphs(body) for inner in graph.node)


def _bound(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.FunctionProto:
    """Copies the function, with the call's attributes, or else the defaults, in place of the references to them."""
    instance = onnx.FunctionProto()
    instance.CopyFrom(function)
    values = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in list(_all_nodes(instance.node)):
        _bind(node, values)
    # The inliner gives a tensor one name, which cannot be both that of an input and that of an output.
    for position, name in enumerate(function.output):
        if name in function.input:
            taken = all_names(onnx.GraphProto(node=instance.node)).union(function.input)
            instance.output[position] = fresh_name(name, taken)
            instance.node.append(helper.make_node("Identity", [name], [instance.output[position]]))
    return instance


def _bind(node: onnx.NodeProto, values: Mapping[str, onnx.AttributeProto]) -> None:
    """An attribute that refers to one without a value is dropped, so that the node's own default applies."""
    for position, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in values:
            name = attribute.name
            attribute.CopyFrom(values[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[position]
