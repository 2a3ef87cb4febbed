"""The blobs of a caffemodel. Caffe takes nothing else from that file, and neither do we."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import BadInput, Unsupported
from harness.models.lowering.schema import message_class, read_message
from harness.tensors.signature import Array

Net = message_class(
    "caffe",
    {
        "Net": {"layer": (100, "Layer[]"), "layers": (2, "V1Layer[]")},
        "Layer": {"name": (1, "string"), "blobs": (7, "Blob[]")},
        "V1Layer": {"name": (4, "string"), "blobs": (6, "Blob[]"), "layer": (1, "V0Layer")},
        "V0Layer": {"name": (1, "string"), "blobs": (50, "Blob[]")},
        "Blob": {
            **{name: (number, "int32") for number, name in enumerate(("num", "channels", "height", "width"), 1)},
            "data": (5, "float[]"),
            "shape": (7, "Shape"),
            "double_data": (8, "double[]"),
        },
        "Shape": {"dim": (1, "int64[]")},
    },
)


class Caffemodel:
    """Each layer's blobs, by the layer's name."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        net = read_message(Net, path, "a caffemodel") if path else Net()
        layers = [*net.layer, *(layer.layer if layer.HasField("layer") else layer for layer in net.layers)]
        self._blobs = {layer.name: layer.blobs for layer in layers if layer.blobs}

    def share(self, names: Mapping[str, Sequence[str]]) -> None:
        """Ties the blobs that have one `param` name, given for each layer. The last in the file fills them all."""
        by_name = {
            name: blob
            for layer, blobs in self._blobs.items()
            for name, blob in zip(names.get(layer, ()), blobs, strict=False)
            if name
        }
        for layer, params in names.items():
            blobs = list(self._blobs.get(layer, ()))
            for position, name in enumerate(params):
                if name in by_name and position <= len(blobs):
                    blobs[position : position + 1] = [by_name[name]]
            if blobs:
                self._blobs[layer] = blobs

    def of(self, layer: str, shapes: Sequence[Sequence[int]]) -> list[Array]:
        """Returns a layer's blobs in these shapes. Missing ones are an error, as Caffe would make them random."""
        if shapes and layer not in self._blobs:
            holder = "has no weights" if self._path else "there is no *.caffemodel with weights"
            raise BadInput(f"{holder} for layer {layer!r}", self._path)
        blobs = self._blobs.get(layer, [])
        if len(blobs) != len(shapes):
            raise Unsupported(f"it takes {len(shapes)} blobs of weights, but the caffemodel has {len(blobs)}")
        return [_array(blob, shape) for blob, shape in zip(blobs, shapes, strict=True)]


def _array(blob: Any, shape: Sequence[int]) -> Array:
    values = np.asarray(blob.double_data or blob.data, np.float32)
    # Old files give every blob four dims.
    stored = [blob.num, blob.channels, blob.height, blob.width] if blob.num else list(blob.shape.dim)
    if [dim for dim in stored if dim != 1] != [dim for dim in shape if dim != 1] or values.size != np.prod(shape):
        raise Unsupported(f"it takes weights of dims {list(shape)}, but the caffemodel has {stored}")
    return values.reshape(shape)
