"""Finds what a node writes in place, and puts back the weights among it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

# Batch norm and its kin update these, though their schemas do not say so.
_STATISTICS = ("running_mean", "running_var")
_UPDATES_STATISTICS = ("training", "use_input_stats")


def writes_in(module: Any) -> dict[Any, list[Any]]:
    """Maps each in-place node, in a graph module or its subgraphs, to the nodes whose tensors it writes."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return {node: written for graph in graphs for node in graph.nodes if (written := _written_by(node))}


class Backup:
    """Copies a weight just before it is first written.

    It goes by storage, since a schema does not always say that a result is a view: dropout may return its input.
    """

    def __init__(self, weights: Iterable[Any]) -> None:
        self._weights = set(_storages(weights))
        self._copies: dict[Any, Any] = {}

    def before_writing(self, values: Iterable[Any]) -> None:
        """Copies the storage of each weight among these values, unless it has been copied."""
        for storage in _storages(values):
            if storage in self._weights and storage not in self._copies:
                self._copies[storage] = storage.clone()

    def detached(self, tensor: Any) -> Any:
        """Returns the tensor, or a copy of it where `restore` would change it."""
        return tensor.clone() if any(storage in self._copies for storage in _storages([tensor])) else tensor

    def restore(self) -> None:
        """Puts back every weight that was written."""
        while self._copies:
            storage, copy = self._copies.popitem()
            if storage.nbytes() != copy.nbytes():
                storage.resize_(copy.nbytes())
            storage.copy_(copy)


def _written_by(node: Any) -> list[Any]:
    if (schema := getattr(node.target, "_schema", None)) is None:
        return []
    given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) | dict(node.kwargs)
    names = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    if all(given.get(flag, True) for flag in _UPDATES_STATISTICS) and "no_training" not in schema.name:
        names += _STATISTICS
    found: list[Any] = []
    torch.fx.node.map_arg([given.get(name) for name in names], found.append)
    return found


def _storages(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _storages(value)
        elif isinstance(value, torch.Tensor) and value.layout is torch.strided:
            yield value.untyped_storage()
