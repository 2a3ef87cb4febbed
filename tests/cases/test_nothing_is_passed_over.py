"""A setting or a data set that would be passed over blocks its case. Every case here is 2% off."""

import numpy as np
import pytest
from helpers.folders import make_case, onnx_text, verdicts, write_files

import harness

X, Y = "1 2 3 4", "-1 -2 -3 -4.08"
MNN = {"config.yaml": None, "x.txt": X, "y.txt": Y}
ONNX = {"config.yaml": None, "x.txt": None, "y.txt": None}
ONNX |= {"test_data_set_0/input_0.pb": np.float32(X.split()), "test_data_set_0/output_0.pb": np.float32(Y.split())}
TWO = {"model.onnxtxt": onnx_text("g (float[4] x) => (float[4] y, float[4] z) { y = Neg (x) z = Abs (x) }"), "z.txt": Y}
SET = {"x.txt": X, "y.txt": Y}


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


FOLDERS = {
    "the default": ({}, "passed", ""),
    "emptied yaml": ({"config.yaml": ""}, "blocked", "config.yaml: has no settings"),
    "only a comment": ({"config.yaml": "# Expected tensors from\n"}, "blocked", "write `{}`"),
    "emptied txt": (MNN | {"config.txt": "\r\n"}, "blocked", "config.txt: has no settings"),
    "emptied txt beside yaml": ({"config.txt": ""}, "blocked", "config.txt: has no settings"),
    "emptied txt of onnxruntime": (ONNX | {"config.txt": ""}, "blocked", "config.txt: has no settings"),
    "tolerance in txt": (MNN | {"config.txt": "Tolerance = 1e-4"}, "failed", "over 0.0001"),
    "rtol in txt": (MNN | {"config.txt": "rtol = 1e-4"}, "failed", "rtol 0.0001"),
    "a rule in txt": (MNN | {"config.txt": "cosine = 0.999999"}, "failed", "under 0.999999"),
    "txt beside a rule": ({"config.txt": "tolerance = 1e-4", "config.yaml": "cosine: 0.9"}, "failed", "over 0.0001"),
    "yaml overrides txt": ({"config.txt": "tolerance = 1e-4", "config.yaml": "tolerance: 0.1"}, "passed", ""),
    "no number": (MNN | {"config.txt": "\ntolerance = tight"}, "blocked", "config.txt:2: tolerance:"),
    "two kinds": (
        MNN | {"config.txt": "rtol = 0.1\ntolerance = 0.1"},
        "blocked",
        "config.txt:2: tolerance: give either",
    ),
    "tolerance in onnxruntime's txt": (ONNX | {"config.txt": "tolerance: 0.1"}, "passed", ""),
    "rtol twice": (ONNX | {"config.txt": "relative_per_sample_tolerance: 1e-4\nrtol: 0.1"}, "blocked", "twice"),
    "misspelt": (MNN | {"config.txt": "tolerence = 1e-4"}, "blocked", "config.txt:1: unknown key 'tolerence'; did you"),
    "misspelt key of mnn": (MNN | {"config.txt": "ouput_names = y"}, "blocked", "did you mean 'output_names'?"),
    "letters swapped": (MNN | {"config.txt": "rtlo = 1e-4"}, "blocked", "unknown key 'rtlo'"),
    "short": (MNN | {"config.txt": "tol = 1e-4"}, "blocked", "unknown key 'tol'"),
    "long": (MNN | {"config.txt": "max_rel_tolerance = 1e-4"}, "blocked", "a bound is set with one of: tolerance"),
    "another tool's key": (MNN | {"config.txt": "author = me"}, "passed", ""),
    "misspelt in data.json": (ONNX | {"data.json": '{"rtoll": 0.1}'}, "blocked", "did you mean 'rtol'?"),
    "in input.json": (MNN | {"input.json": '{"tolerance": 1e-4}'}, "blocked", "set in config.yaml"),
    "tighter on a misspelt target": ({"config.yaml": "targets: {onnxruntim: {tolerance: 1e-4}}"}, "blocked", "did you"),
    "looser on a misspelt target": ({"config.yaml": "targets: {onnxruntim: {tolerance: 0.1}}"}, "passed", ""),
    "not misspelt": ({"config.yaml": "targets: {onnxruntime2: {tolerance: 1e-4}, onnxruntime: {}}"}, "passed", ""),
    "unlisted": (inside("second", SET), "blocked", "never be compared: second"),
    "unlisted and nested": (
        {"config.yaml": "data_sets: [sets/a]"} | inside("sets/a", SET) | inside("sets/b", SET),
        "blocked",
        "never be compared: sets/b",
    ),
    "unlisted in another form": (inside("big", {"y.npy": np.ones(4)}), "blocked", "never be compared: big"),
    "unlisted and numbered": (inside("more", {"output_0.pb": np.ones(4)}), "blocked", "never be compared: more"),
    "a config in a data set": (
        {"config.yaml": "data_sets: [b]"} | inside("b", SET | {"config.yaml": "tolerance: 1e-4"}),
        "blocked",
        "b/config.yaml: would not be read",
    ),
    "data.json beside ours": ({"data.json": '{"rtol": 1e-4}'}, "blocked", "data.json: would not be read"),
    "a threshold": (MNN | {"config.txt": "cosine_threshold = 0.9"}, "blocked", "a bound is set with"),
    "a glob for a target": ({"config.yaml": "targets: {'onnx*': {tolerance: 1e-4}}"}, "blocked", "did you"),
    "a target in capitals": ({"config.yaml": "targets: {ONNXRUNTIME: {tolerance: 1e-4}}"}, "blocked", "did you"),
    "an output that is not listed": (
        TWO | {"config.yaml": "outputs: {y: {tolerance: 0.1}}"},
        "blocked",
        "z.txt: would never be compared",
    ),
    "an output that one data set drops": (
        TWO | {"config.yaml": "data_sets: {b: {outputs: {y: {dims: [4]}}}}"} | inside("b", SET | {"z.txt": Y}),
        "blocked",
        "b/z.txt: would never be compared",
    ),
    "an output that is left out on purpose": (TWO | {"config.yaml": "outputs: [y]"}, "passed", ""),
    "an output that mnn does not list": (TWO | {"config.txt": "output_names = y"}, "passed", ""),
    "no data set": (inside("notes", {"sizes.txt": "1 2 3", "README.txt": "x"}), "passed", ""),
    "loose beside mnn's config": (MNN | {"config.txt": "output_names = y"} | inside("old", SET), "passed", ""),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("passed_over")
    for name, (files, _, _) in FOLDERS.items():
        make_case(root / name, files=files, x=X, y=Y)
    return verdicts(root)


@pytest.mark.parametrize("name", FOLDERS)
def test_each_folder(results, name):
    _, status, words = FOLDERS[name]
    assert results[name].status == status, results[name].message
    assert words in results[name].message


def test_loose_files_keep_their_warning(results):
    assert results["loose beside mnn's config"].warnings == ["not checked, though it looks like test data: old"]


def test_an_emptied_suite_file_is_refused(tmp_path):
    write_files(tmp_path, {"suite.yaml": "\n"})
    with pytest.raises(harness.UsageError, match=r"suite\.yaml: has no settings"):
        harness.run(make_case(tmp_path / "case"), config=tmp_path / "suite.yaml")


def test_a_glob_of_builds_with_a_tighter_bound_blocks(tmp_path):
    write_files(tmp_path, {"suite.yaml": "targets: {onnxruntime@pull: {engine: onnxruntime}}"})
    case = make_case(tmp_path / "case", config="targets: {'onnxruntime@*': {tolerance: 1e-4}}", x=X, y=Y)
    (result,) = harness.run(case, config=tmp_path / "suite.yaml").results
    assert result.status == "blocked"
    assert "did you mean 'onnxruntime@pull'?" in result.message
