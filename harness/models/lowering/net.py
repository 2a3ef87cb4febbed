"""A net of layers that read and overwrite named blobs, as a model that lowers to ONNX."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.errors import BadInput, Failed, Unsupported
from harness.models.graphs.cutting import RunPart
from harness.models.graphs.graph import Graph
from harness.models.input_faults import DimsFault, InputFault
from harness.models.lowering.builder import DimsError, GraphBuilder
from harness.models.lowering.fields import Fields
from harness.models.model import GraphModel, ModelFiles
from harness.results import Failure, FailureKind
from harness.tensors.signature import Signature, TensorInfo, Tensors

FLOAT = TensorInfo(np.dtype(np.float32))


@dataclass(frozen=True)
class NetLayer:
    """A layer of Caffe, or an operator of Caffe2, with the blobs that it reads and writes."""

    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    fields: Fields


class LayerError(Failed):
    """A layer that cannot be lowered."""

    def __init__(self, layer: NetLayer, cause: str, is_about_dims: bool = False) -> None:
        line = f", line {layer.fields.line}" if layer.fields.line else ""
        self.title = f"layer {layer.name!r} ({layer.type}{line})"
        self.cause, self.is_about_dims = cause, is_about_dims
        detail = f"{self.title}: {cause}"
        super().__init__(Failure(FailureKind.UNSUPPORTED, detail, operators=(layer.type,), layer=layer.name))


class NetModel(GraphModel):
    """What Caffe and Caffe2 models share: the net is put in SSA form, then each layer is lowered in turn."""

    def __init__(
        self,
        files: ModelFiles,
        layers: Sequence[NetLayer],
        inputs: dict[str, TensorInfo],
        outputs: Sequence[str],
        weights: Mapping[str, NetLayer],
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
        self._layers, self._latest = to_ssa(layers, [*inputs, *weights])
        values = dict.fromkeys(name for layer in (*layers, *self._layers) for name in layer.outputs)
        signature = Signature(
            inputs, dict.fromkeys(outputs, TensorInfo()), dict.fromkeys(weights, FLOAT), values, strict_dtypes=False
        )
        super().__init__(files, signature)

    @abstractmethod
    def lower(self, layer: NetLayer, builder: GraphBuilder) -> str | Sequence[str]:
        """Adds the layer's nodes, and returns its values. Raises Unsupported."""

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        builder = GraphBuilder(inputs, [*self._weights, *self.signature.intermediates])
        for layer in [*(fill for name, fill in self._weights.items() if name not in inputs), *self._layers]:
            builder.begin_layer(layer.name)
            try:
                values = self.lower(layer, builder)
                builder.end_layer([values] if isinstance(values, str) else values, layer.outputs)
            except Unsupported as error:
                raise LayerError(layer, str(error), isinstance(error, DimsError)) from None
            except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
                raise LayerError(layer, f"its inputs or parameters do not fit ({error})") from None

        # As an output, a blob's name means its last value.
        names = [self._latest.get(name, name) for name in outputs]
        if absent := [name for name in names if not builder.has(name)]:
            raise Unsupported(f"{absent[0]} has no value at inference")
        if len(set(names)) < len(names):
            raise BadInput("two of the outputs are the same value of one blob", self.files.path)
        own = [self._latest[name] for name in self.signature.outputs]
        return builder.graph([name for name in dict.fromkeys(names + own) if builder.has(name)])

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        """Blames the inputs' dims for a refused layer if the net lowers with its own dims. Caffe2 declares none."""
        try:
            return super().fault_in(inputs, unknown, run)
        except LayerError as refusal:
            has_dims = all(self.declared_dims(name) is not None for name in inputs)
            is_about_dims = self.graph_as_declared(inputs) is not None if has_dims else refusal.is_about_dims
            return DimsFault(list(inputs), refusal.title, refusal.cause) if is_about_dims and not unknown else None

    def graph_as_declared(self, inputs: Tensors) -> Graph | None:
        try:
            return super().graph_as_declared(inputs)
        except LayerError:
            return None


def final_blobs(layers: Sequence[NetLayer], results: int | None = None) -> list[str]:
    """Returns the blobs whose last value no layer reads, among each layer's first `results` outputs."""
    unread: dict[str, None] = {}
    for layer in layers:
        for name in layer.inputs:
            unread.pop(name, None)
        unread |= dict.fromkeys(layer.outputs[:results])
    return list(unread)


def to_ssa(layers: Sequence[NetLayer], given: Collection[str]) -> tuple[list[NetLayer], dict[str, str]]:
    """Numbers the blobs that are overwritten, which puts the layers in static single assignment (SSA) form.

    Returns the renamed layers, and the name of each blob's last value. `given` are the inputs and weights.
    """
    assignments = Counter([*set(given), *(name for layer in layers for name in layer.outputs)])
    taken = set(assignments) | {name for layer in layers for name in layer.inputs}
    versions: Counter[str] = Counter()
    latest = {name: name for name in given}

    def assign(name: str) -> str:
        value = name
        while assignments[name] > 1 and value in taken:
            versions[name] += 1
            value = f"{name}_{versions[name]}"
        taken.add(value)
        latest[name] = value
        return value

    renamed = []
    for layer in layers:
        inputs = tuple(latest.get(name, name) for name in layer.inputs)
        renamed.append(replace(layer, inputs=inputs, outputs=tuple(map(assign, layer.outputs))))
    return renamed, latest
