"""The `test_data_set_*` folders of ONNX, onnxruntime and the ONNX model zoo."""

from collections.abc import Collection
from pathlib import Path

from harness.cases.case import Case, DataSet, Layout, Origin
from harness.cases.config_txt import read_entries, warn_of_unknown_keys
from harness.errors import BadInput
from harness.files import read_json
from harness.tolerance import DEFAULT_ATOL, DEFAULT_RTOL, Tolerance

DATA_SET_PREFIX = "test_data_set_"
_ONNXRUNTIME_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


def apply_onnx_layout(case: Case, files: Collection[str], data_sets: list[str]) -> None:
    in_order = sorted(data_sets, key=lambda name: (len(name), name))
    case.data_sets = [DataSet(case.folder / name, name, Layout.ONNX) for name in in_order]
    case.layout_tolerance = Tolerance(DEFAULT_RTOL, DEFAULT_ATOL, "the layout")
    bounds: dict[str, tuple[object, Origin]] = {}
    if "config.txt" in files:
        entries = read_entries(case.folder / "config.txt", separators=":=")
        warn_of_unknown_keys(case, entries, (*_ONNXRUNTIME_KEYS, "post_processing"))
        bounds |= {_ONNXRUNTIME_KEYS[k]: (e.value, e.origin) for k, e in entries.items() if k in _ONNXRUNTIME_KEYS}
    if "data.json" in files:
        bounds |= _data_json(case.folder / "data.json")
    numbers = {key: _bound(key, *given) for key, given in bounds.items()}
    source = " and ".join(dict.fromkeys(origin.file.name for _, origin in bounds.values() if origin.file))
    case.tolerance = Tolerance.given(source, **numbers)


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
