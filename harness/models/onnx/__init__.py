"""ONNX models, binary or text, with external data."""

from harness.models.model import Format, Model, ModelFiles


def _read(files: ModelFiles) -> Model:
    from harness.models.onnx.model import OnnxModel

    return OnnxModel(files)


FORMAT = Format("onnx", ("*.onnx", "*.onnxtxt"), _read)
