"""Chooses and changes the names of tensors, where a branch or a loop body may have its own tensor of any name."""

import itertools
from collections.abc import Collection, Iterator, Set

import onnx

from harness.models.graphs.graph import all_graphs, given_names, names_captured, nested_graphs, subgraphs


def all_names(body: onnx.GraphProto) -> set[str]:
    """Returns every name that the graph or one of its subgraphs mentions."""
    names: set[str] = set()
    for graph in all_graphs(body):
        names.update(given_names(graph), (value.name for value in (*graph.output, *graph.value_info)))
        names.update(name for node in graph.node for name in (*node.input, *node.output))
    return names


def fresh_name(stem: str, taken: set[str]) -> str:
    """Returns the stem, with a number if it is taken, and adds the name to `taken`."""
    candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    taken.add(name := next(each for each in candidates if each not in taken))
    return name


def outer_reads(node: onnx.NodeProto, shadowed: Set[str] = frozenset()) -> Iterator[tuple[onnx.NodeProto, int]]:
    """Yields the node and the position of each input, here or in a subgraph, that reads a tensor of the outer graph."""
    yield from ((node, position) for position, name in enumerate(node.input) if name not in shadowed)
    for graph in subgraphs(node):
        own = {*shadowed, *given_names(graph)}
        for inner in graph.node:
            yield from outer_reads(inner, own)
            own.update(inner.output)


def rename_shadowing(body: onnx.GraphProto, names: Collection[str]) -> None:
    """Renames what the nodes of subgraphs write under these names, which the outer graph may then define anywhere."""
    taken = all_names(body)
    for graph in list(nested_graphs(body.node)):
        clashes = {name for node in graph.node for name in node.output if name and name in names}
        for name in sorted(clashes.difference(names_captured(graph))):
            _rename(graph, name, fresh_name(name, taken))


def _rename(body: onnx.GraphProto, old: str, new: str) -> None:
    """Changes a name wherever the graph or one of its subgraphs mentions it."""
    for graph in all_graphs(body):
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        for values in (graph.input, graph.output, graph.value_info, graph.initializer, sparse):
            for value in values:
                if value.name == old:
                    value.name = new
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]
