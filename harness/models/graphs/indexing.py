"""The operators that look values up by index, and the sizes of what they look into."""

import onnx

from harness.models.graphs.graph import Dims, attribute_int
from harness.tensors.signature import TensorInfo

# These take their table first and their indices second.
_ALONG_ONE_AXIS = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_ALONG_SEVERAL_AXES = ("GatherND", "ScatterND")
LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
INDEXING = (*_ALONG_ONE_AXIS, *_ALONG_SEVERAL_AXES, *LOSSES)


def indexed_dims(node: onnx.NodeProto, table: TensorInfo, indices: TensorInfo) -> Dims:
    """Returns the dims of the table that the node indexes, or none if they are unknown.

    Where there are several, the last axis of the indices has an entry for each.
    """
    dims = table.dims or ()
    if node.op_type in LOSSES:
        return dims[1:2]
    if node.op_type in _ALONG_ONE_AXIS:
        return dims[attribute_int(node, "axis", 0) :][:1]
    count = indices.dims[-1] if indices.dims else "?"
    return dims[attribute_int(node, "batch_dims", 0) :][: count if isinstance(count, int) else None]
