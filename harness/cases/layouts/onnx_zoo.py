"""The `test_data_set_*` folders of ONNX, onnxruntime and the ONNX model zoo."""

import re
from dataclasses import replace
from pathlib import Path

from harness.cases.binding import all_outputs
from harness.cases.case import Case, DataSet, Origin, Specs, TensorSpec, merged
from harness.cases.folder import Folder, Layout
from harness.cases.layouts.mnn_described import read_entries, warn_of_unknown_keys
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import DEFAULT_ATOL, DEFAULT_RTOL, Tolerance
from harness.errors import BadInput, listing
from harness.support.files import read_json
from harness.tensors.signature import Signature

DATA_SET_PREFIX = "test_data_set_"
_ONNXRUNTIME_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


def _data_set_names(folder: Folder) -> list[str]:
    names = [name for name in folder.subfolders if name.startswith(DATA_SET_PREFIX)]
    return sorted(names, key=lambda name: (len(name), name))


def _read(case: Case, folder: Folder) -> None:
    case.data_sets = [DataSet(folder.path / name, name, match_files=_match_files) for name in _data_set_names(folder)]
    case.layout_tolerance = Tolerance(DEFAULT_RTOL, DEFAULT_ATOL, "the layout")
    bounds: dict[str, tuple[object, Origin]] = {}
    if "config.txt" in folder.files:
        entries = read_entries(case.folder / "config.txt", separators=":=")
        warn_of_unknown_keys(case, entries, (*_ONNXRUNTIME_KEYS, "post_processing"))
        bounds |= {_ONNXRUNTIME_KEYS[k]: (e.value, e.origin) for k, e in entries.items() if k in _ONNXRUNTIME_KEYS}
    if "data.json" in folder.files:
        bounds |= _data_json(case.folder / "data.json")
    numbers = {key: _bound(key, *given) for key, given in bounds.items()}
    source = " and ".join(dict.fromkeys(origin.file.name for _, origin in bounds.values() if origin.file))
    if numbers:
        case.criteria = Criteria(Tolerance.given(source, **numbers))


def _data_json(path: Path) -> dict[str, tuple[object, Origin]]:
    given = read_json(path)
    if not isinstance(given, dict):
        raise BadInput('should be an object, as in {"rtol": 0.001, "atol": 1e-7}', path)
    return {key: (given[key], Origin(path)) for key in ("rtol", "atol") if key in given}


def _bound(key: str, given: object, origin: Origin) -> float:
    try:
        bound = float(str(given))
        Tolerance.given("", **{key: bound})
    except ValueError as error:
        raise origin.fault(f"{key}: {error}") from None
    return bound


def _match_files(case: Case, data_set: DataSet, signature: Signature) -> DataSet:
    inputs = merged(_numbered(data_set.folder, "input", signature), data_set.inputs)
    inputs = {name: TensorSpec() for name in signature.inputs} | inputs
    by_number = _numbered(data_set.folder, "output", signature)
    if data_set.outputs:
        outputs = merged(by_number, data_set.outputs)
    else:
        outputs = all_outputs(case, data_set, signature) | by_number
    return replace(data_set, inputs=_with_usual_files(inputs, "input"), outputs=_with_usual_files(outputs, "output"))


def _with_usual_files(specs: Specs, kind: str) -> Specs:
    return {name: replace(spec, usual_file=f"{kind}_{n}.pb") for n, (name, spec) in enumerate(specs.items())}


def _numbered(folder: Path, kind: str, signature: Signature) -> Specs:
    """A file belongs to the tensor whose name is inside it, or else to the one at its position."""
    from harness.tensors.files import embedded_name

    by_position = list(signature.inputs if kind == "input" else signature.outputs)
    by_name = (signature.inputs, signature.weights) if kind == "input" else (by_position, signature.intermediates)
    matches = (re.fullmatch(rf"{kind}_([0-9]+)\.pb", path.name) for path in folder.iterdir())
    specs: Specs = {}
    for position, file in sorted((int(match[1]), match[0]) for match in matches if match):
        name = embedded_name(folder / file)
        if not any(name in names for names in by_name):
            if position >= len(by_position):
                raise BadInput(f"the model has no such {kind}; it has: {listing(by_position)}", folder / file)
            name = by_position[position]
        if name in specs:
            raise BadInput(f"is for {name!r}, and so is {specs[name].file}", folder / file)
        specs[name] = TensorSpec(Origin(folder / file), file=file)
    return specs


LAYOUT = Layout(f"{DATA_SET_PREFIX}0", _read, recognise=lambda folder: bool(_data_set_names(folder)))
