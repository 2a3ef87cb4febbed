"""Finds the values of a graph that are sequences of maps, and their keys. Only ZipMap makes them."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from harness.models.graphs.graph import subgraphs
from harness.tensors.signature import Keys, TensorInfo


def keys_in(graph: onnx.GraphProto, outer: Mapping[str, Keys] | None = None) -> dict[str, Keys]:
    """Returns the keys of each value that comes from a ZipMap. `outer` has those of the scopes around a branch."""
    found = dict(outer or {})
    for node in graph.node:
        if is_zip_map(node) and node.output:
            if keys := _labels(node):
                found[node.output[0]] = keys
        elif node.op_type == "Identity":
            found.update((new, found[old]) for old, new in zip(node.input, node.output, strict=False) if old in found)
        elif node.op_type == "If":
            branches = [_keys_of_outputs(branch, found) for branch in subgraphs(node)]
            for name, *by_branch in zip(node.output, *branches, strict=False):
                if len(set(by_branch)) == 1 and by_branch[0]:
                    found[name] = by_branch[0]
    return found


def is_zip_map(node: onnx.NodeProto) -> bool:
    """Says whether a node is ONNX's ZipMap."""
    return node.op_type == "ZipMap" and node.domain == "ai.onnx.ml"


def table_info(keys: Keys) -> TensorInfo:
    """Describes the table that stands for a sequence of maps with these keys."""
    return TensorInfo(np.dtype(np.float32), ("?", len(keys)), keys=keys)


def maps_value_info(name: str, keys: Keys) -> onnx.ValueInfoProto:
    """Declares a sequence of maps with these keys."""
    key_type = onnx.TensorProto.STRING if isinstance(keys[0], str) else onnx.TensorProto.INT64
    one_map = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    return helper.make_value_info(name, helper.make_sequence_type_proto(one_map))


def _labels(node: onnx.NodeProto) -> Keys:
    """Returns a ZipMap's class labels. One that is given twice is still one key."""
    strings = [text.decode(errors="replace") for attribute in node.attribute for text in attribute.strings]
    numbers = [number for attribute in node.attribute for number in attribute.ints]
    return tuple(dict.fromkeys(strings or numbers))


def _keys_of_outputs(branch: onnx.GraphProto, outer: Mapping[str, Keys]) -> list[Keys | None]:
    found = keys_in(branch, outer)
    return [found.get(value.name) for value in branch.output]
