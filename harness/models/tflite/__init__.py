"""TFLite models."""

from harness.models.model import Format, Model, ModelFiles
from harness.tensors.signature import Signature


def _read(files: ModelFiles) -> Model:
    from harness.models.tflite.model import TfliteModel

    return TfliteModel(files)


FORMAT = Format(
    "tflite", ("*.tflite",), _read, runs_as="tflite", reference="litert", extra="tflite", has_signatures=True
)


class ReadyTflite(Model):
    """A flatbuffer that is already made for its inputs and outputs."""

    def __init__(
        self, files: ModelFiles, signature: Signature, data: bytes, outputs: list[str], has_state: bool
    ) -> None:
        """`outputs` start with the ones that were asked for."""
        super().__init__(files, signature)
        self.data, self.outputs, self.has_state = data, outputs, has_state
