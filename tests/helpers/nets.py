"""Writes Caffe and Caffe2 models, and runs what they lower to."""

import numpy as np
import onnxruntime
from helpers.folders import write_files

from harness.models.caffe import weights as caffe
from harness.models.caffe2 import model as caffe2
from harness.models.formats import model_files, open_model
from harness.tensors.signature import TensorInfo

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def caffemodel(**layers):
    net = caffe.Net()
    for name, blobs in layers.items():
        layer = net.layer.add(name=name)
        for array in blobs:
            layer.blobs.add(data=np.ravel(array).tolist()).shape.dim.extend(np.shape(array))
    return net


def caffe_layer(kind, params="", inputs=("x",), outputs=("y",), blobs=()):
    header = "".join(f'input: "{name}"\n' for name in inputs)
    wiring = " ".join([*(f'bottom: "{name}"' for name in inputs), *(f'top: "{name}"' for name in outputs)])
    return {
        "m.prototxt": f'{header}layer {{ name: "L" type: "{kind}" {wiring} {params} }}',
        "m.caffemodel": caffemodel(L=blobs),
    }


def caffe2_net(*operators):
    net = caffe2.Net()
    for kind, inputs, outputs, arguments in operators:
        operator = net.op.add(type=kind, input=inputs.split(), output=outputs.split())
        for name, value in arguments.items():
            first = value[0] if isinstance(value, list) else value
            field = {int: "i", float: "f", bytes: "s"}[type(first)]
            operator.arg.add(name=name, **{{"i": "ints", "f": "floats"}[field] if first is not value else field: value})
    return net


def caffe2_files(*operators, **weights):
    fills = [
        ("GivenTensorFill", "", n, {"shape": list(a.shape), "values": a.ravel().tolist()}) for n, a in weights.items()
    ]
    return {"predict_net.pb": caffe2_net(*operators), "init_net.pb": caffe2_net(*fills)}


def run_lowered(folder, files, inputs, outputs=("y",)):
    model = open_model(model_files(write_files(folder, files) / next(iter(files))))
    graph = model.graph({name: TensorInfo.of(array) for name, array in inputs.items()}, outputs)
    return onnxruntime.InferenceSession(graph.whole().SerializeToString()).run(None, inputs)[: len(outputs)]


def as_case(folder, files, inputs, outputs):
    tensors = {f"{name}.npy": np.asarray(array, np.float32) for name, array in (inputs | outputs).items()}
    write_files(folder, files | tensors | {"config.yaml": f"outputs: {list(outputs)}\ntolerance: 1e-5"})


def convolve(x, w, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1), group=1):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    spans = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    parts = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", data, kernel) for data, kernel in parts], 1)


def deconvolve(x, w, stride, pad, extra=0):
    size = (x.shape[2] - 1) * stride + w.shape[2] + extra
    y = np.zeros((len(x), w.shape[1], size, size))
    for i, j in np.ndindex(*x.shape[2:]):
        y[..., i * stride :, j * stride :][..., : w.shape[2], : w.shape[3]] += np.einsum(
            "nc,coij->noij", x[..., i, j], w
        )
    return y[..., pad : size - pad, pad : size - pad]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)
