"""A net of layers that read and overwrite named blobs, as a model that lowers to ONNX."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.errors import BadInput, Failed, Unsupported
from harness.models.graphs.cutting import RunPart
from harness.models.graphs.graph import Graph
from harness.models.input_faults import DimsFault, InputFault
from harness.models.lowering.builder import Builder, Misfit
from harness.models.lowering.fields import Fields
from harness.models.lowering.ssa import Step, to_ssa
from harness.models.model import GraphModel, ModelFiles
from harness.results import Failure, FailureKind
from harness.tensors.signature import Signature, TensorInfo, Tensors

FLOAT = TensorInfo(np.dtype(np.float32))


@dataclass(frozen=True)
class Layer:
    """A layer of Caffe, or an operator of Caffe2, with the blobs that it reads and writes."""

    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    fields: Fields

    def refusal(self, cause: str, is_about_dims: bool = False) -> "Refusal":
        return Refusal(self, cause, is_about_dims)


class Refusal(Failed):
    """A layer that cannot be lowered."""

    def __init__(self, layer: Layer, cause: str, is_about_dims: bool) -> None:
        line = f", line {layer.fields.line}" if layer.fields.line else ""
        self.title, self.cause, self.is_about_dims = f"layer {layer.name!r} ({layer.type}{line})", cause, is_about_dims
        detail = f"{self.title}: {cause}"
        super().__init__(Failure(FailureKind.UNSUPPORTED, detail, operators=(layer.type,), layer=layer.name))


class NetModel(GraphModel):
    """What Caffe and Caffe2 models share: each blob is assigned once, then each layer is lowered in turn."""

    def __init__(
        self,
        files: ModelFiles,
        layers: Sequence[Layer],
        inputs: dict[str, TensorInfo],
        outputs: Sequence[str],
        weights: Mapping[str, Layer],
    ) -> None:
        """`weights` has the layer that fills each."""
        self._weights = weights
        defined = {*inputs, *weights}
        for layer in layers:
            if unknown := [name for name in layer.inputs if name not in defined]:
                cause = f"layer {layer.name!r} reads {unknown[0]!r}, which nothing before it gives"
                raise BadInput(cause, files.path, layer.fields.line)
            defined.update(layer.outputs)
        if not layers or not defined.issuperset(outputs):
            raise BadInput("has no layers, or names an output that no layer gives", files.path)
        steps, self._latest = to_ssa([Step(layer.inputs, layer.outputs) for layer in layers], [*inputs, *weights])
        self._layers = [
            replace(layer, inputs=s.inputs, outputs=s.outputs) for layer, s in zip(layers, steps, strict=True)
        ]
        values = dict.fromkeys(name for layer in (*layers, *self._layers) for name in layer.outputs)
        signature = Signature(
            inputs, dict.fromkeys(outputs, TensorInfo()), dict.fromkeys(weights, FLOAT), values, binding_dtypes=False
        )
        super().__init__(files, signature)

    @abstractmethod
    def lower(self, layer: Layer, builder: Builder) -> str | Sequence[str]:
        """Adds the layer's nodes, and returns its values. Raises Unsupported."""

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        builder = Builder(inputs, [*self._weights, *self.signature.intermediates])
        for layer in [*(fill for name, fill in self._weights.items() if name not in inputs), *self._layers]:
            builder.begin_layer(layer.name)
            try:
                values = self.lower(layer, builder)
                builder.end_layer([values] if isinstance(values, str) else values, layer.outputs)
            except (Unsupported, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
                cause = error if isinstance(error, Unsupported) else f"its inputs or parameters do not fit ({error})"
                raise layer.refusal(str(cause), isinstance(error, Misfit)) from None

        # As an output, a blob's name means its last value.
        names = [self._latest.get(name, name) for name in outputs]
        if absent := [name for name in names if not builder.has(name)]:
            raise Unsupported(f"{absent[0]} has no value at inference")
        if len(set(names)) < len(names):
            raise BadInput("two of the outputs are the same value of one blob", self.files.path)
        own = [self._latest[name] for name in self.signature.outputs]
        return builder.graph([name for name in dict.fromkeys(names + own) if builder.has(name)])

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        """A layer is refused for its dims if the net lowers with its own. Caffe2 declares none."""
        try:
            return super().fault_in(inputs, unknown, run)
        except Refusal as refusal:
            has_dims = all(self.declared_dims(name) is not None for name in inputs)
            is_about_dims = self.graph_as_declared(inputs) is not None if has_dims else refusal.is_about_dims
            return DimsFault(list(inputs), refusal.title, refusal.cause) if is_about_dims and not unknown else None

    def graph_as_declared(self, inputs: Tensors) -> Graph | None:
        try:
            return super().graph_as_declared(inputs)
        except Refusal:
            return None


def unread_blobs(layers: Sequence[Layer], results: int | None = None) -> list[str]:
    """The blobs whose last value no layer reads, among each layer's first `results` outputs."""
    unread: dict[str, None] = {}
    for layer in layers:
        for name in layer.inputs:
            unread.pop(name, None)
        unread |= dict.fromkeys(layer.outputs[:results])
    return list(unread)
