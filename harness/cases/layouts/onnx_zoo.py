"""The data sets of ONNX, onnxruntime and the model zoo: folders of `input_N.pb` and `output_N.pb`, or `.npz` files."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from harness.cases.binding import all_outputs
from harness.cases.case import Case, DataSet, Origin, Specs, TensorSpec, merged
from harness.cases.folder import ARCHIVED_DATA_SET, NUMBERED_TENSOR, Folder, Layout
from harness.cases.layouts.mnn_described import read_config_txt
from harness.cases.layouts.other_keys import CRITERIA_KEYS, Bounds, check_unknown_keys, criteria_from
from harness.comparison.tolerance import DEFAULT_ATOL, DEFAULT_RTOL, Tolerance
from harness.errors import BadInput, listing
from harness.support.files import read_json
from harness.tensors.signature import Signature, TensorInfo

DATA_SET_PREFIX = "test_data_set_"
_ONNXRUNTIME_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}
# As in the runners of onnxruntime and ONNX.
_ONNXRUNTIME_ATOL, _POST_PROCESSED_RANGE, _BFLOAT16_RTOL = 1e-3, (0.0, 255.0), 2**-6


def _archives(folder: Folder) -> list[str]:
    return [name for name in folder.files if ARCHIVED_DATA_SET.fullmatch(name)]


def _data_set_folders(folder: Folder) -> list[str]:
    return [name for name in folder.subfolders if name.startswith(DATA_SET_PREFIX) or _has_numbered(folder.path / name)]


def _has_numbered(path: Path) -> bool:
    with contextlib.suppress(OSError):
        inside = Folder.at(path)
        return not inside.is_a_case_of_its_own and any(map(NUMBERED_TENSOR.fullmatch, inside.files))
    return False


def _recognise(folder: Folder) -> bool:
    if any(name.startswith(DATA_SET_PREFIX) for name in folder.subfolders):
        return True
    has_config = "config.yaml" in folder.files
    if not (folder.models or has_config):
        return False
    names = [name for name in _data_set_folders(folder) if name.startswith("test_data") or not has_config]
    # Beside tensor files of the folder's own, they leave its layout as it is, and are named as not checked.
    return bool(names or _archives(folder)) and set(folder.tensor_files) <= set(_archives(folder))


def _read(case: Case, folder: Folder) -> None:
    data_sets = [DataSet(folder.path / name, name, match_files=_match_files) for name in _data_set_folders(folder)]
    data_sets += [DataSet(folder.path, name, match_files=_match_files) for name in _archives(folder)]
    case.data_sets = sorted(data_sets, key=lambda data_set: (len(str(data_set.name)), data_set.name))
    case.layout_tolerance = Tolerance(DEFAULT_RTOL, DEFAULT_ATOL, "the layout", bfloat16_rtol=_BFLOAT16_RTOL)
    bounds = _onnxruntime_config(case) if "config.txt" in folder.files else {}
    if "data.json" in folder.files:
        case.configs.append(case.folder / "data.json")
        bounds |= _data_json(case.folder / "data.json")
    if criteria := criteria_from(bounds):
        tolerance = criteria.tolerance
        if tolerance and tolerance.elementwise:
            tolerance = replace(tolerance, bfloat16_rtol=_BFLOAT16_RTOL)
        case.criteria = replace(criteria, tolerance=tolerance)


def _onnxruntime_config(case: Case) -> Bounds:
    known = (*_ONNXRUNTIME_KEYS, "post_processing")
    entries, ours = read_config_txt(case, known, separators=":=")
    if "post_processing" in entries and entries["post_processing"].as_bool("post_processing"):
        for data_set in case.data_sets:
            data_set.clamp = _POST_PROCESSED_RANGE
            data_set.notes.append("float outputs are cut to the range 0 to 255 first, as post_processing asks")
    given: Bounds = {
        _ONNXRUNTIME_KEYS[key]: (e.value, e.origin) for key, e in entries.items() if key in _ONNXRUNTIME_KEYS
    }
    if twice := next((key for key in ours if key in given), None):
        raise entries[twice].origin.fault(f"{twice} is given twice; first on line {given[twice][1].line}")
    if entries.keys().isdisjoint(known) or "tolerance" in ours:
        return given | ours
    return {"atol": (_ONNXRUNTIME_ATOL, Origin(case.folder / "config.txt")), **given, **ours}


def _data_json(path: Path) -> Bounds:
    given = read_json(path)
    if not isinstance(given, dict):
        raise BadInput('should be an object, as in {"rtol": 0.001, "atol": 1e-7}', path)
    check_unknown_keys(dict.fromkeys(given, Origin(path)), CRITERIA_KEYS)  # other keys are usual there
    return {key: (given[key], Origin(path)) for key in CRITERIA_KEYS if key in given}


def _match_files(case: Case, data_set: DataSet, signature: Signature) -> DataSet:
    def found(kind: str) -> Specs:
        if data_set.folder == case.folder:
            return _archived(case.folder / str(data_set.name), kind, signature)
        return _numbered(data_set.folder, kind, signature)

    inputs = merged(found("input"), data_set.inputs)
    inputs = {name: TensorSpec() for name in signature.inputs} | inputs
    by_number = found("output")
    if data_set.outputs:
        outputs = merged(by_number, data_set.outputs)
    else:
        outputs = all_outputs(case, data_set, signature) | by_number
    return replace(
        data_set, inputs=_with_default_files(inputs, "input"), outputs=_with_default_files(outputs, "output")
    )


def _with_default_files(specs: Specs, kind: str) -> Specs:
    return {name: replace(spec, default_file=f"{kind}_{n}.pb") for n, (name, spec) in enumerate(specs.items())}


def _archived(path: Path, kind: str, signature: Signature) -> Specs:
    """Matches tensors with an `.npz` file, whose arrays `inputs` and `outputs` have one at each position."""
    from harness.tensors.archives import read_stack

    names = list(signature.inputs if kind == "input" else signature.outputs)
    if (count := len(read_stack(path, f"{kind}s"))) != len(names):
        raise BadInput(f"holds {count} {kind}s, but the model has {len(names)}: {listing(names)}", path)
    return {name: TensorSpec(Origin(path), file=path.name, npz_index=number) for number, name in enumerate(names)}


def _numbered(folder: Path, kind: str, signature: Signature) -> Specs:
    """Matches each numbered file with the tensor whose name is inside it, or else with the one at its position."""
    from harness.tensors.files import embedded_name, read_maps

    infos = signature.inputs if kind == "input" else signature.outputs
    by_position = list(infos)
    by_name = (signature.inputs, signature.weights) if kind == "input" else (by_position, signature.intermediates)
    matches = (re.fullmatch(rf"{kind}_([0-9]+)\.pb", name) for name in os.listdir(folder))  # noqa: PTH208
    specs: Specs = {}
    for position, file in sorted((int(match[1]), match[0]) for match in matches if match):
        path = folder / file
        info = infos[by_position[position]] if position < len(by_position) else TensorInfo()
        is_container = info.container or (info.keys and read_maps(path) is not None)
        name = by_position[position] if is_container else embedded_name(path)
        if not any(name in names for names in by_name):
            if kind == "output" and name in signature.inputs:
                raise BadInput(f"holds the input {name!r}, by the name inside it, and not an output", path)
            if position >= len(by_position):
                raise BadInput(f"the model has no such {kind}; it has: {listing(by_position)}", path)
            name = by_position[position]
        if name in specs:
            raise BadInput(f"is for {name!r}, and so is {specs[name].file}", path)
        specs[name] = TensorSpec(Origin(path), file=file)
    return specs


LAYOUT = Layout(f"{DATA_SET_PREFIX}0", _read, _recognise)
