"""TFLite models."""

from harness.models.model import Format, Model, ModelFiles


def _read(files: ModelFiles) -> Model:
    from harness.models.tflite.model import TfliteModel

    return TfliteModel(files)


FORMAT = Format(
    "tflite", ("*.tflite",), _read, runs_as="tflite", reference="litert", extra="tflite", has_signatures=True
)
