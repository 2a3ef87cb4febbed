"""A Caffe2 predict net, with the weights that its init net fills."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.errors import Unsupported
from harness.models.caffe2.operators import OPERATORS
from harness.models.lowering.builder import GraphBuilder
from harness.models.lowering.fields import Fields
from harness.models.lowering.net import FLOAT, NetLayer, NetModel, final_blobs
from harness.models.lowering.schema import message_class, read_message
from harness.models.model import ModelFiles

Net = message_class(
    "caffe2",
    {
        "Net": {"op": (2, "Operator[]"), "external_input": (7, "string[]"), "external_output": (8, "string[]")},
        "Operator": {
            "input": (1, "string[]"),
            "output": (2, "string[]"),
            "name": (3, "string"),
            "type": (4, "string"),
            "arg": (5, "Argument[]"),
        },
        "Argument": {
            "name": (1, "string"),
            "f": (2, "float"),
            "i": (3, "int64"),
            "s": (4, "bytes"),
            "floats": (5, "float[]"),
            "ints": (6, "int64[]"),
            "strings": (7, "bytes[]"),
        },
    },
)

# Arguments that cannot change the numbers at inference. `order` is read wherever it matters.
_HARMLESS = {
    *("ws_nbytes_limit", "exhaustive_search", "cudnn_exhaustive_search", "use_cudnn", "cudnn_state", "deterministic"),
    *("shared_buffer", "algo", "force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad", "engine"),
    *("momentum", "num_batches", "ratio", "no_bias", "order", "is_test"),
}


class Caffe2Model(NetModel):
    """A predict net with its init net."""

    def __init__(self, files: ModelFiles) -> None:
        assert files.weights
        net, layers = _read_net(files.path)
        needed = _free_blobs(layers)
        _, fills = _read_net(files.weights)
        used = {*needed, *(name for fill in fills for name in fill.inputs)}
        weights = {fill.outputs[0]: fill for fill in fills if fill.outputs and fill.outputs[0] in used}
        in_order = dict.fromkeys([*net.external_input, *needed])
        inputs = [name for name in in_order if name in needed and name not in weights]
        if not inputs and needed:
            # Exporters fill the input with a dummy, so that the net loads.
            inputs = needed[:1]
            del weights[needed[0]]
        outputs = list(net.external_output) or final_blobs(layers, results=1)
        super().__init__(files, layers, dict.fromkeys(inputs, FLOAT), outputs, weights)

    def lower(self, layer: NetLayer, builder: GraphBuilder) -> str | Sequence[str]:
        if layer.type not in OPERATORS:
            raise Unsupported("this operator is not supported")
        values = OPERATORS[layer.type](builder, layer.fields, *layer.inputs)
        layer.fields.refuse_unread(_HARMLESS)
        return values


def _read_net(path: Path) -> tuple[Any, list[NetLayer]]:
    net = read_message(Net, path, "a Caffe2 net")
    layers = []
    for op in net.op:
        name = op.name or "_".join([op.type, *op.output[:1]])
        arguments = Fields({argument.name: _values(argument) for argument in op.arg})
        layers.append(NetLayer(name, op.type, tuple(op.input), tuple(op.output), arguments))
    return net, layers


def _values(argument: Any) -> Any:
    if argument.HasField("s"):
        return [argument.s]
    single = [getattr(argument, field) for field in ("f", "i") if argument.HasField(field)]
    return single or argument.floats or argument.ints or argument.strings


def _free_blobs(layers: Sequence[NetLayer]) -> list[str]:
    """Returns the blobs that are read before any operator writes them."""
    free: dict[str, None] = {}
    given: set[str] = set()
    for layer in layers:
        free |= dict.fromkeys(name for name in layer.inputs if name not in given)
        given.update(layer.outputs)
    return list(free)
