"""Model formats, and how their files are told apart."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from harness.errors import BadInput, listing


class Format(StrEnum):
    ONNX = "onnx"
    MNN = "mnn"
    CAFFE = "caffe"
    CAFFE2 = "caffe2"
    TFLITE = "tflite"
    KERNEL = "kernel"


# These reach an engine as an ONNX graph.
GRAPH_FORMATS = frozenset({Format.ONNX, Format.CAFFE, Format.CAFFE2})

_BY_NAME = {"temp.bin": Format.MNN, "predict_net.pb": Format.CAFFE2, "model.py": Format.KERNEL}
_BY_SUFFIX = {
    ".onnx": Format.ONNX,
    ".onnxtxt": Format.ONNX,
    ".mnn": Format.MNN,
    ".prototxt": Format.CAFFE,
    ".tflite": Format.TFLITE,
}
KNOWN_FILES = ", ".join([*(f"*{suffix}" for suffix in _BY_SUFFIX), *_BY_NAME])


@dataclass(frozen=True)
class KernelInterface:
    """What the config says of a `model.py`, which declares nothing itself."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class ModelFiles:
    format: Format
    path: Path
    weights: Path | None = None
    control_flow: bool = False  # MNN runs such a model through another API
    kernel: KernelInterface | None = None


def format_of(name: str) -> Format | None:
    return _BY_NAME.get(name) or _BY_SUFFIX.get(name[name.rfind(".") :].lower())


def is_weights(name: str) -> bool:
    return name == "init_net.pb" or name.endswith(".caffemodel")


def model_files(path: Path, weights: Path | None = None) -> ModelFiles:
    """The model at `path`, with the weights that stand beside it in formats that keep them apart."""
    format = Format.KERNEL if path.suffix == ".py" else format_of(path.name)
    if format is None and path.suffix == ".pb" and weights:
        format = Format.CAFFE2
    if format is None:
        raise BadInput(f"not a known kind of model; these are: {KNOWN_FILES}", path)
    if not path.exists():
        raise BadInput("the model file is missing", path)
    if weights and format not in (Format.CAFFE, Format.CAFFE2):
        raise BadInput("only Caffe and Caffe2 models take a file of weights", weights)
    if format is Format.CAFFE2:
        weights = weights or path.with_name("init_net.pb")
    if format is Format.CAFFE:
        weights = weights or _caffemodel(path)
    return ModelFiles(format, path, weights)


def _caffemodel(prototxt: Path) -> Path | None:
    found = sorted(path for path in prototxt.parent.glob("*.caffemodel") if not path.name.startswith("."))
    if prototxt.with_suffix(".caffemodel") in found:
        return prototxt.with_suffix(".caffemodel")
    if len(found) > 1:
        names = listing(path.name for path in found)
        raise BadInput(f"several files of weights ({names}); name one with `weights:` in config.yaml", prototxt)
    return found[0] if found else None
