"""The first three axes of the matrix, and the case folder that each cell is. A new feature adds its value here."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from helpers.folders import make_case, onnx_text, write_files
from planted_faults import engine_faults

GRAPH = """g (float[1,T,4] x, int64[1,T] mask, int64[2] plant, float[1] count)
  => (float[1,T,4] y, float[1,T,4] z, float[1,T,4] w, float[1] next)
  { y = Neg (x)  z = Abs (x)  w = Add (x, x)  next = Exp (count) }"""
X = np.float32([[[-1, -2, -3, -9], [-2, -1, -8, -3], [-3, -7, -1, -2]]])
EXPECTED = {"y": -X, "z": abs(X), "w": X + X}
PARTS = 3  # data sets, samples or steps

CONTROL = "sound"
LAST_ONLY = "the_last_only"  # one element, in the last step, data set or sample alone
FAULTS = [*(fault.__name__ for fault in engine_faults.FAULTS[1:]), LAST_ONLY]
TIGHT = {"tolerance": 1e-4}
CASES = {
    "tolerance": TIGHT,
    "elementwise": {"rtol": 1e-4, "atol": 1e-6},
    "cosine": {"cosine": 0.99},
    "top_k": {"top_k": 1},
    "mask": TIGHT | {"mask": "mask"},
    "resized": TIGHT,  # so that a failure is examined for dims that the model cannot take
    "data_sets": TIGHT | {"data_sets": [f"set{number}" for number in range(1, PARTS)]},
    "stream": TIGHT | {"stream": {"steps": PARTS, "state": {"next": "count"}}},
    "live_reference": TIGHT | {"reference": {"target": "onnxruntime"}},
    "float16_reference": TIGHT | {"model": "model.onnxtxt", "reference": {"model": "half.onnxtxt"}},
    "samples": TIGHT | {"samples": "val"},
    "share": TIGHT | {"samples": "val.npz", "share": 0.9},
    "relative_accuracy": {"samples": "val", "relative_accuracy": 0.99, "class_output": ["y", "z"]},
}
# With the older fault that each excuses.
BESIDE = {
    "nothing": None,
    "known_failure": engine_faults.in_the_third_output,
    "varying_failure": engine_faults.stray_memory_in_the_third_output,
    "baseline": engine_faults.in_another_element,
}


class Cell(NamedTuple):
    fault: str
    case: str
    beside: str

    @property
    def id(self):
        return f"{self.fault}/{self.case}"

    @property
    def status(self):
        """The one that is right."""
        if self.fault != CONTROL:
            return "failed"
        return "passed" if self.beside == "nothing" else "xfailed"


def write_suite(folder, cells):
    """Writes `models/` and two suite files. In `before.yaml`, the target `pr` does not have its new faults yet."""
    for cell in cells:
        _write_case(folder / "models" / cell.id, cell)
    (folder / "build").mkdir()
    shutil.copy(engine_faults.__file__, folder / "build/sitecustomize.py")

    def build(name):
        return {"engine": "onnxruntime", "env": {"PYTHONPATH": str(folder / "build"), "BUILD": name}}

    suite = {"targets": {"pr": build("pr"), "main": build("main")}, "target": "pr", "jobs": 1}
    listed = {"known_failures": str(folder / "known.yaml")}
    excuse = {"known_failure": listed, "varying_failure": listed, "baseline": {"baseline": "main"}}
    if cells[0].beside == "varying_failure":
        write_files(folder, {"known.yaml": "pr: {'*': {stage: compare, tensors: [w], varies: true}}"})
    suite |= excuse.get(cells[0].beside, {})
    before = suite | {"targets": {"pr": build("main")}, "update_known_failures": True}
    return write_files(folder, {"suite.yaml": yaml.dump(suite), "before.yaml": yaml.dump(before)})


def _sample_files(samples, place):
    if place.endswith(".npz"):
        return {place: {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}}
    return {f"{place}/{number}.npz": sample for number, sample in enumerate(samples)}


def _write_case(folder: Path, cell):
    names = [fault and fault.__name__ for fault in engine_faults.FAULTS]
    new = 0 if cell.fault == CONTROL else names.index("one_element" if cell.fault == LAST_ONLY else cell.fault)
    older = engine_faults.OLDER_FAULTS.index(BESIDE[cell.beside])
    parts = []
    for number in range(PARTS):
        plant = [0 if cell.fault == LAST_ONLY and number < PARTS - 1 else new, older]
        parts.append({"x": X, "mask": np.array([[1, 1, 0]]), "plant": np.array(plant), **EXPECTED})
    if cell.case == "mask":  # only the mask can make the control pass
        parts[-1]["y"] = np.concatenate([-X[:, :2], np.full_like(X[:, 2:], 77)], axis=1)
    if "reference" in CASES[cell.case]:
        parts[-1] = {name: values for name, values in parts[-1].items() if name not in EXPECTED}
    if "samples" in CASES[cell.case]:
        label = {"true_label": EXPECTED["y"].argmax(-1)} if cell.case == "relative_accuracy" else {}
        samples = [part | label | {"count": np.float32([0])} for part in parts]
        files = _sample_files(samples, CASES[cell.case]["samples"])
    elif cell.case == "stream":
        files = {f"{name}.npy": np.stack([part[name] for part in parts]) for name in parts[0]}
    else:
        folders = dict(zip(["", "set1/", "set2/"], parts, strict=True)) if cell.case == "data_sets" else {"": parts[-1]}
        start = {"count": np.float32([0, 0] if cell.case == "resized" else [0])}
        files = {f"{at}{name}.npy": values for at, part in folders.items() for name, values in (part | start).items()}
    if cell.case == "float16_reference":  # which holds these values exactly
        files["half.onnxtxt"] = onnx_text(GRAPH.replace("float", "float16"))
    make_case(folder, GRAPH, yaml.dump(CASES[cell.case] | {"outputs": list(EXPECTED)}), files)
