"""MNN models, which only MNN itself can read."""

from harness.models.model import Format, Model, ModelFiles


def _read(files: ModelFiles) -> Model:
    from harness.models.mnn.model import MnnModel

    return MnnModel(files)


FORMAT = Format("mnn", ("*.mnn", "temp.bin"), _read, runs_as="mnn", default_target="mnn", reference="mnn", extra="mnn")
