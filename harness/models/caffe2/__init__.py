"""Caffe2 models, lowered to ONNX."""

from pathlib import Path

from harness.models.model import Format, Model, ModelFiles


def _read(files: ModelFiles) -> Model:
    from harness.models.caffe2.model import Caffe2Model

    return Caffe2Model(files)


def _init_net(predict_net: Path) -> Path:
    return predict_net.with_name("init_net.pb")


FORMAT = Format(
    "caffe2", ("predict_net.pb",), _read, named_suffix=".pb", weights_patterns=("init_net.pb",), find_weights=_init_net
)
