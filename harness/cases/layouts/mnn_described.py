"""MNN's `config.txt`."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cases.case import Case, DataSet, Origin, Specs, TensorSpec
from harness.cases.folder import Folder, Layout
from harness.cases.layouts.other_keys import CRITERIA_KEYS, Bounds, check_unknown_keys, criteria_from
from harness.errors import BadInput, suggestion
from harness.support.files import empty_file_fault, read_text
from harness.tensors.dims import parse_dims

KEYS = ("input_size", "input_names", "input_dims", "output_size", "output_names", "data_type", "control_flow")
_DATA_TYPES = {"float": "float32", "int32_t": "int32", "uint8_t": "uint8"}
_BOOLEANS = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n", "off", "none"), False
)


@dataclass(frozen=True)
class ConfigValue:
    """The value of one key, with its line."""

    value: str
    origin: Origin

    def as_bool(self, key: str) -> bool:
        """Reads the value as a boolean. Raises BadInput."""
        if self.value.lower() not in _BOOLEANS:
            raise self.origin.fault(f"{key} should be true or false, not {self.value!r}")
        return _BOOLEANS[self.value.lower()]

    def as_list(self) -> list[str]:
        """Reads the value as a list with commas."""
        items = [item.strip() for item in self.value.rstrip(", \t").split(",")] if self.value else []
        return [item[1:-1] if re.fullmatch(r"\".+\"|'.+'", item) else item for item in items]


ConfigValues = dict[str, ConfigValue]


def read_entries(path: Path, separators: str = "=") -> ConfigValues:
    """Reads a file of `key = value` lines. Raises BadInput."""
    entries: ConfigValues = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path)), 1):
        if not (line := _without_comment(line, path.parent).strip()):
            continue
        parts = re.split(f"[{separators}]", line, maxsplit=1)
        if len(parts) < 2:
            raise BadInput(f"expected `key {separators[0]} value`, found {line!r:.60}", path, number)
        key, value = parts[0].strip().lower(), parts[1].strip()
        if key in entries and entries[key].value != value:
            raise BadInput(f"{key} is given twice; first on line {entries[key].origin.line}", path, number)
        entries[key] = ConfigValue(value, Origin(path, number))
    return entries


def _without_comment(line: str, folder: Path) -> str:
    """Cuts off a line's comment. A `#` inside a name is part of it, unless the files show that the name ends there."""
    before = line.partition("#")[0]
    if before == line or not re.match(r"\s*(in|out)put_names\s*=", before, re.IGNORECASE):
        return before
    whole = re.split(r"\s#", line)[0]
    short = re.split("[=,]", before)[-1].lstrip()
    long = short + whole[len(before) :].partition(",")[0].rstrip()
    short_has_file, long_has_file = (os.path.lexists(folder / f"{name}.txt") for name in (short, long))
    return before if short_has_file and not long_has_file else whole


def read_config_txt(case: Case, known: tuple[str, ...], separators: str = "=") -> tuple[ConfigValues, Bounds]:
    """Gives all the file's entries, and the tolerances and rules among them. `known` has the layout's own keys."""
    case.configs.append(path := case.folder / "config.txt")
    if not (entries := read_entries(path, separators)):
        raise empty_file_fault(path, "remove it, or put `{}` in a config.yaml in its place")
    case.warnings += check_unknown_keys({key: entry.origin for key, entry in entries.items()}, (*known, *CRITERIA_KEYS))
    return entries, {key: (entry.value, entry.origin) for key, entry in entries.items() if key in CRITERIA_KEYS}


def _read(case: Case, folder: Folder) -> None:
    entries, bounds = read_config_txt(case, KEYS)
    case.criteria = criteria_from(bounds)
    data_set = DataSet(case.folder)
    apply_mnn_keys(case, data_set, entries)
    case.data_sets = [data_set]


def apply_mnn_keys(case: Case, data_set: DataSet, entries: ConfigValues) -> None:
    """Gives the data set the inputs and outputs that MNN's keys describe. Raises BadInput."""
    if entry := entries.get("control_flow"):
        case.control_flow = entry.as_bool("control_flow")
    data_set.inputs = _inputs(entries)
    data_set.outputs = {
        name: TensorSpec(entries["output_names"].origin, fallback_file=f"{index}.txt")
        for index, name in enumerate(_names(entries, "output"))
    }
    if entry := entries.get("data_type"):
        dtype = _DATA_TYPES.get(entry.value.lower(), entry.value.lower())
        if dtype not in _DATA_TYPES.values():
            raise entry.origin.fault(f"unknown data_type {entry.value!r}; {suggestion(entry.value, _DATA_TYPES)}")
        # As in MNN's runner, the key applies to control-flow models alone; others declare their own dtypes.
        if case.control_flow:
            data_set.inputs = {name: replace(spec, dtype=dtype) for name, spec in data_set.inputs.items()}


def _names(entries: ConfigValues, kind: str) -> list[str]:
    entry, size = entries.get(f"{kind}_names"), entries.get(f"{kind}_size")
    names = entry.as_list() if entry else []
    if entry and ("" in names or (kind == "output" and not names)):
        raise entry.origin.fault(f"{kind}_names is empty, or has an empty name")
    if entry and len(set(names)) < len(names):
        raise entry.origin.fault(f"{kind}_names holds a name twice")
    if size and not re.fullmatch(rf"0*{len(names)}(\.0*)?", size.value):
        raise size.origin.fault(f"{kind}_size is {size.value!r:.30}, but {kind}_names lists {len(names)}")
    return names


def _inputs(entries: ConfigValues) -> Specs:
    names = _names(entries, "input")
    entry = entries.get("input_dims")
    if entry is None:
        return {name: TensorSpec(entries["input_names"].origin) for name in names}
    if len(entry.as_list()) != len(names):
        raise entry.origin.fault(
            f"input_dims lists {len(entry.as_list())}, but input_names lists {len(names)}; write dims as in 1x3x8x8,1x4"
        )
    try:
        dims = map(parse_dims, entry.as_list())
        return {name: TensorSpec(entries["input_names"].origin, dims=next(dims)) for name in names}
    except ValueError as error:
        raise entry.origin.fault(f"input_dims: {error}") from None


LAYOUT = Layout("config.txt", _read)
