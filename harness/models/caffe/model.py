"""A Caffe net as it stands in the TEST phase."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.errors import BadInput, Unsupported
from harness.models.caffe.layers import LAYERS, Lowering
from harness.models.caffe.prototxt import read_prototxt
from harness.models.caffe.weights import Caffemodel
from harness.models.graphs.graph import Graph
from harness.models.lowering.builder import GraphBuilder
from harness.models.lowering.fields import Fields
from harness.models.lowering.net import FLOAT, LayerError, NetLayer, NetModel, final_blobs
from harness.models.model import ModelFiles
from harness.tensors.signature import TensorInfo

# Fields that cannot change the numbers at inference.
_HARMLESS = {
    *("weight_filler", "bias_filler", "filler", "param", "blobs_lr", "weight_decay", "blob_share_mode"),
    *("loss_weight", "propagate_down", "moving_average_fraction", "stable_prod_grad", "dropout_ratio"),
    *("engine", "force_nd_im2col", "force_backward", "debug_info", "name"),
    # A layer reads only its own block of parameters.
    *(field for field, _, _ in LAYERS.values()),
}
_V1_TYPES = {name.upper(): name for name in LAYERS} | {"INNER_PRODUCT": "InnerProduct"}
_PHASES = ("TRAIN", "TEST")


class CaffeModel(NetModel):
    """A prototxt with its caffemodel."""

    def __init__(self, files: ModelFiles) -> None:
        self._net = read_prototxt(files.path)
        self._blobs = Caffemodel(files.weights)
        try:
            layers = _layers_of_test_phase(self._net)
            self._blobs.share({layer.name: _param_names(layer) for layer in layers})
            self._sources = [layer for layer in layers if not layer.inputs]
            inputs = _header_inputs(self._net)
            for source in self._sources:
                inputs |= _with_shapes(source.outputs, _shapes(source.fields.message("input_param"), "shape"))
        except Unsupported as error:
            raise BadInput(str(error), files.path) from None
        layers = [layer for layer in layers if layer.inputs]
        super().__init__(files, layers, inputs, final_blobs(layers), {})

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        self._net.refuse_unread(_HARMLESS)
        for layer in self._sources:
            if layer.type != "Input":
                raise LayerError(layer, "this type of layer is not supported; a deploy net has an Input")
            layer.fields.refuse_unread(_HARMLESS)
        return super().graph(inputs, outputs)

    def lower(self, layer: NetLayer, builder: GraphBuilder) -> Sequence[str]:
        if layer.type not in LAYERS:
            raise Unsupported("this type of layer is not supported")
        field, most_bottoms, lower = LAYERS[layer.type]
        if layer.fields.choice("phase", _PHASES, "TEST") == "TRAIN" and layer.type in ("Dropout", "BatchNorm"):
            raise Unsupported("phase: TRAIN is not supported")
        values = lower(Lowering(builder, layer, layer.fields.message(field), self._blobs))
        values = [values] if isinstance(values, str) else values
        if len(values) != len(layer.outputs) or 0 < most_bottoms < len(layer.inputs):
            raise Unsupported(f"{len(layer.inputs)} bottoms with {len(layer.outputs)} tops are not supported")
        layer.fields.refuse_unread(_HARMLESS)
        return values


def _layers_of_test_phase(net: Fields) -> list[NetLayer]:
    state = net.message("state")
    state.raw("phase")  # whoever loads a net chooses the phase, and we choose TEST
    level, stages = state.integer("level", 0), set(state.all("stage", str))

    def holds(rule: Fields) -> bool:
        conditions = [
            rule.choice("phase", _PHASES, "TEST") == "TEST",
            rule.integer("min_level", level) <= level,
            rule.integer("max_level", level) >= level,
            stages.issuperset(rule.all("stage", str)),
            stages.isdisjoint(rule.all("not_stage", str)),
        ]
        return all(conditions)

    is_v1 = "layers" in net
    given = net.messages("layer") + net.messages("layers")
    # Each layer answers for its own fields, and one of another phase for none.
    net.values = {name: values for name, values in net.values.items() if name not in ("layer", "layers")}
    layers = []
    for fields in given:
        include, exclude = (list(map(holds, fields.messages(field))) for field in ("include", "exclude"))
        is_included = any(include) if include else not any(exclude)
        if is_included:
            kind = fields.one("type", str, "V0")
            kind = _V1_TYPES.get(kind, kind) if is_v1 else kind
            bottoms, tops = (tuple(fields.all(field, str)) for field in ("bottom", "top"))
            layers.append(NetLayer(fields.one("name", str, kind), kind, bottoms, tops, fields))
    return layers


def _param_names(layer: NetLayer) -> list[str]:
    """Returns the names under which a layer shares its blobs. In a V1 layer, `param` is the name itself."""
    params = layer.fields.values.get("param", [])
    return [param.one("name", str, "") if isinstance(param, Fields) else str(param) for param in params]


def _header_inputs(net: Fields) -> dict[str, TensorInfo]:
    names, dims = net.all("input", str), net.integers("input_dim")
    if dims and len(dims) != 4 * len(names):
        raise Unsupported("input_dim must be given four times for each input")
    shapes = _shapes(net, "input_shape")
    return _with_shapes(names, shapes or [dims[start : start + 4] for start in range(0, len(dims), 4)])


def _shapes(message: Fields, field: str) -> list[list[int]]:
    return [shape.integers("dim") for shape in message.messages(field)]


def _with_shapes(names: Sequence[str], shapes: list[list[int]]) -> dict[str, TensorInfo]:
    """Pairs inputs with their shapes: none, one for all, or one for each."""
    if not shapes:
        return dict.fromkeys(names, FLOAT)
    if len(shapes) not in (1, len(names)):
        raise Unsupported(f"{len(shapes)} shapes are given for {len(names)} inputs")
    return {name: replace(FLOAT, dims=tuple(shapes[index % len(shapes)])) for index, name in enumerate(names)}
