"""One graph for every step of a stream whose inputs grow, as a decoder's cache does.

The shapes are resolved for the present size and for the next, and what differs between the two is written as
`slope * size + offset`. The result is exact for the present size, whatever the model does. Steps for which it comes out
equal share one compiled program.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import add
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.models.graphs.graph import Graph, names_read
from harness.models.graphs.inference import Inference
from harness.models.graphs.rewrites import keep_only, resized
from harness.models.graphs.specialise import SHAPE_SLOTS, specialised
from harness.tensors.signature import TensorInfo, Tensors

SIZE = "size"
# An Identity node with these attributes stands for a shape, a number or a tensor, or declares the dims of its input.
ROLE, SLOPES, OFFSETS = "growing_role", "growing_slopes", "growing_offsets"
Growing = Mapping[str, Sequence[int]]  # by input, the axes that grow
# Their shape slot says just what dims their result has.
_SHAPED = ("Reshape", "Expand", "ConstantOfShape")


def for_any_size(graph: Graph, inputs: Tensors, fixed: Tensors, growing: Growing, as_operands: bool) -> Graph:
    """Raises ValueError where the two sizes do not give the same nodes."""
    size = min(inputs[name].shape[axis] for name, axes in growing.items() for axis in axes)

    def with_dims(source: Graph, spell: Callable[[int], int | str]) -> Graph:
        infos = {}
        for name, axes in growing.items():
            dims = tuple(spell(dim) if axis in axes else dim for axis, dim in enumerate(inputs[name].shape))
            infos[name] = TensorInfo(inputs[name].dtype, dims)
        return resized(source, infos)

    now, after = (specialised(with_dims(graph, partial(add, more)), fixed, as_operands) for more in (0, 1))
    if now.proto.graph.node != after.proto.graph.node:
        raise ValueError("its shapes are worked out in another way at each size")
    result = with_dims(now, lambda dim: f"{SIZE}+{dim - size}" if dim > size else SIZE)
    body = result.proto.graph
    del body.value_info[:]
    for value in body.output:
        value.ClearField("type")
    nodes = _Rewriter(now, after, size).nodes()
    del body.node[:]
    body.node.extend(nodes)
    read = {name for node in nodes for name in names_read(node)} | set(result.output_names)
    keep_only(body.initializer, lambda tensor: tensor.name in read)
    return result


class _Rewriter:
    """Makes the nodes of the graph for any size."""

    def __init__(self, now: Graph, after: Graph, size: int) -> None:
        self._body, self._size = now.proto.graph, size
        for graph in (now, after):
            del graph.proto.graph.value_info[:]
            for value in graph.proto.graph.output:
                value.ClearField("type")
        self._known = Inference.of_whole(now.proto), Inference.of_whole(after.proto)
        pairs = zip(now.proto.graph.initializer, after.proto.graph.initializer, strict=True)
        self._changing = {a.name: (numpy_helper.to_array(a), numpy_helper.to_array(b)) for a, b in pairs if a != b}
        self._nodes: list[onnx.NodeProto] = []

    def nodes(self) -> list[onnx.NodeProto]:
        for original in self._body.node:
            node = onnx.NodeProto.FromString(original.SerializeToString())
            slots = SHAPE_SLOTS.get(node.op_type, ())
            dims = self._dims_of(node.output[0], even_if_equal=not self._changing.keys().isdisjoint(node.input))
            if not self._changing.keys().isdisjoint(set(names_read(node)) - set(node.input)):
                raise ValueError("a shape that grows is used inside a branch or a loop")
            for index, name in enumerate(node.input):
                if index in slots and dims and node.op_type in _SHAPED and name in self._known[0].constants:
                    node.input[index] = self._add("shape", *dims)
                elif name in self._changing:
                    before, after = self._changing[name]
                    if before.shape != after.shape or before.dtype != np.int64 or before.ndim > 1:
                        raise ValueError(f"{name} is worked out from a shape, and is no list of whole numbers")
                    role = ("shape" if before.ndim else "number") if index in slots else f"tensor of rank {before.ndim}"
                    node.input[index] = self._add(role, before.reshape(-1).tolist(), after.reshape(-1).tolist())
            self._nodes.append(node)
            if slots and dims:  # TVM may give such a result dims of which it knows nothing
                name, node.output[0] = node.output[0], f"{node.output[0]} (undeclared)"
                self._add("dims", *dims, given=node.output[0], name=name)
        return self._nodes

    def _dims_of(self, name: str, even_if_equal: bool) -> tuple[Sequence[int], Sequence[int]] | None:
        before, after = (known.info(name).static_dims for known in self._known)
        return (before, after) if before and after and (even_if_equal or before != after) else None

    def _add(self, role: str, before: Sequence[int], after: Sequence[int], given: str = "", name: str = "") -> str:
        slopes = [second - first for first, second in zip(before, after, strict=True)]
        offsets = [first - slope * self._size for first, slope in zip(before, slopes, strict=True)]
        name = name or f"growing value {len(self._nodes)}"
        attributes: dict[str, Any] = {ROLE: role, SLOPES: slopes, OFFSETS: offsets}
        self._nodes.append(helper.make_node("Identity", [given] if given else [], [name], **attributes))
        return name
