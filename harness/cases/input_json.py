"""The `input.json` of MNN's converter check."""

from pathlib import Path
from typing import Annotated

import pydantic

from harness.cases.case import Case, DataSet, Origin, TensorSpec
from harness.cases.dims import parse_dims
from harness.documents import Document, Settings
from harness.errors import BadInput
from harness.files import read_json
from harness.tolerance import Tolerance


class _Input(Settings, extra="ignore"):
    name: str
    shape: Annotated[tuple[int, ...], pydantic.BeforeValidator(parse_dims)] | None = None
    value: float | None = None


class _InputJson(Settings, extra="ignore"):
    inputs: list[_Input] = []
    outputs: Annotated[list[str], pydantic.Field(min_length=1)] | None = None
    controlflow: bool = False


def apply_input_json(case: Case, path: Path) -> None:
    given = Document(path, read_json(path)).parse(_InputJson)
    inputs = {item.name: TensorSpec(Origin(path), dims=item.shape, fill=item.value) for item in given.inputs}
    if len(inputs) < len(given.inputs):
        raise BadInput("inputs holds a name twice", path)
    outputs = {name: TensorSpec(Origin(path)) for name in given.outputs or ()}
    case.data_sets = [DataSet(case.folder, inputs=inputs, outputs=outputs)]
    case.layout_tolerance = Tolerance(0.01, source="the layout")
    case.control_flow = given.controlflow
