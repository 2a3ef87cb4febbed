"""MNN models, which only MNN itself can read."""

from dataclasses import dataclass

from harness.models.model import Format, Model, ModelFiles


@dataclass(frozen=True)
class NetFacts:
    """What an MNN file says, and MNN's Python package does not tell."""

    unread_inputs: list[str]
    is_from_tensorflow: bool
    has_subgraphs: bool
    external_bytes: int  # how long the file of weights beside it must be


def _read(files: ModelFiles) -> Model:
    from harness.models.mnn.model import MnnModel

    return MnnModel(files)


FORMAT = Format(
    "mnn",
    ("*.mnn", "temp.bin"),
    _read,
    runs_as="mnn",
    default_target="mnn",
    reference="mnn",
    extra="mnn",
    is_explainable=False,
)
