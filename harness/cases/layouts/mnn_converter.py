"""The `input.json` of MNN's converter check."""

from dataclasses import dataclass, field
from typing import Any

from harness.cases.case import Case, DataSet, Origin, TensorSpec
from harness.cases.folder import Folder, Layout
from harness.cases.layouts.other_keys import check_unknown_keys
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput
from harness.support.files import read_json
from harness.tensors.dims import parse_dims


@dataclass
class _Input:
    """One entry of `inputs`."""

    name: str
    shape: Any = None
    value: float | None = None


@dataclass
class _InputJson:
    """The keys that we read. MNN's tools write others too."""

    inputs: list[_Input] = field(default_factory=list)
    outputs: list[str] | None = None


def _read(case: Case, folder: Folder) -> None:
    from pydantic import RootModel

    from harness.support.documents import Document

    case.configs.append(path := folder.path / "input.json")
    given = Document(path, data := read_json(path)).parse(RootModel[_InputJson]).root
    check_unknown_keys(dict.fromkeys(data, Origin(path)), ("inputs", "outputs"))  # other keys are usual there
    try:
        inputs = {item.name: _spec(item, Origin(path)) for item in given.inputs}
    except ValueError as error:
        raise BadInput(f"shape: {error}", path) from None
    if len(inputs) < len(given.inputs):
        raise BadInput("inputs holds a name twice", path)
    if given.outputs == []:
        raise BadInput("outputs is empty; leave the key out to check them all", path)
    outputs = {name: TensorSpec(Origin(path), fallback_file=f"{n}.txt") for n, name in enumerate(given.outputs or ())}
    case.data_sets = [DataSet(case.folder, inputs=inputs, outputs=outputs)]
    case.layout_tolerance = Tolerance(0.01, source="the layout", least_scale=1e-4)
    # MNN's own check runs every model through the Module API.
    case.control_flow = True


def _spec(item: _Input, origin: Origin) -> TensorSpec:
    if isinstance(item.shape, list) and any(map(_is_open, item.shape)):
        dims = tuple("?" if _is_open(dim) else parse_dims([dim])[0] for dim in item.shape)
        return TensorSpec(origin, open_dims=dims, fill=item.value)
    return TensorSpec(origin, dims=None if item.shape is None else parse_dims(item.shape), fill=item.value)


def _is_open(dim: object) -> bool:
    return dim in (-1, None) or (isinstance(dim, str) and not dim.isdecimal())


LAYOUT = Layout("input.json", _read)
