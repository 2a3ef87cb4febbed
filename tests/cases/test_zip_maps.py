"""A sequence of maps is compared as a table, and its keys are never ignored."""

import json

import numpy as np
import onnx
import pytest
from helpers.builds import suite_of
from helpers.folders import verdict, verdicts, write_files
from helpers.in_process import cli
from onnx import numpy_helper

from harness.tensors.files import read_maps

ORT = "--target=onnxruntime"
OPSETS = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1, "own": 1]>'
X = np.array([[1, 2, 3], [4, 5, 7]], np.float32)
CAB = ["c", "a", "b"]  # onnxruntime sorts them
KEYS = "outputs: {y: {keys: [c, a, b]}}"
MAPS = "seq(map(string, float))"


def zip_map(keys, source="p"):
    kind = "strings" if isinstance(keys[0], str) else "int64s"
    return f"ai.onnx.ml.ZipMap <classlabels_{kind} = {json.dumps(keys)}> ({source})"


def classifier(keys=CAB, columns=(0, 1, 2), body=None, more=""):
    """Gives these columns of its input, under these keys. With no keys it gives a plain tensor."""
    output = "float[N,3]" if not keys else MAPS if isinstance(keys[0], str) else "seq(map(int64, float))"
    body = body or f"y = {zip_map(keys) if keys else 'Identity (p)'}"
    graph = f"g (float[N,3] x) => ({output} y) <int64[3] at = {{{str(list(columns))[1:-1]}}}>"
    return onnx.parser.parse_model(f"{OPSETS} {graph} {{ p = Gather <axis = 1> (x, at) {body} }} {more}")


def maps(keys, table=X):
    return numpy_helper.from_list([dict(zip(keys, row, strict=True)) for row in table], "y")


def stored(model, config="{}", x=X, y=X, file="y.npy"):
    return {"model.onnx": model, "config.yaml": config, "x.npy": x, file: y}


def zoo(model, y, x=X):
    return {"model.onnx": model, "test_data_set_0/input_0.pb": x, "test_data_set_0/output_0.pb": y}


def against(model, other, config=""):
    config = f"model: model.onnx\nreference: {{model: other/model.onnx}}\n{config}"
    return stored(model, config, y=None) | {"other/model.onnx": other}


def branches(first, second):
    then, otherwise = (f"{n} () => ({MAPS} {n}) {{ {n} = {zip_map(k)} }}" for n, k in (("t", first), ("e", second)))
    go = "go = Constant <value = bool {1}> ()"
    return classifier(body=f"{go} y = If <then_branch = {then}, else_branch = {otherwise}> (go)")


FUNCTION = f'<domain: "own", opset_import: ["ai.onnx.ml": 1]> Zip (t) => (m) {{ m = {zip_map(CAB, "t")} }}'
SWAPPED, RENAMED = classifier(["a", "c", "b"]), classifier(["c", "a", "z"])
REORDERED = classifier(["a", "b", "c"], (1, 2, 0))  # the same function as `classifier()`
CASES = {
    "plain_table": (stored(classifier()), "passed", ""),
    "sorted_table": (stored(classifier(), y=X[:, [1, 2, 0]]), "failed", ""),
    "numbers": (stored(classifier([7, -1, 3]), "outputs: {y: {keys: [7, -1, 3]}}"), "passed", ""),
    "top_k": (stored(classifier(), "top_k: 1", y=X**2), "passed", ""),
    "swapped": (stored(SWAPPED, KEYS), "failed", ""),
    "renamed": (stored(RENAMED, KEYS), "blocked", "has 'z', and lacks 'b'"),
    "reordered": (stored(REORDERED, KEYS), "passed", ""),
    "reordered_text": (stored(REORDERED, KEYS, file="y.txt"), "passed", ""),
    "short_text": (stored(REORDERED, KEYS, y="1 2 3 4 5", file="y.txt"), "failed", "wrong size"),
    "keys_of_a_tensor": (stored(classifier(None), KEYS), "blocked", "does not come from a ZipMap"),
    "key_twice": (stored(classifier(), "outputs: {y: {keys: [c, a, b, b]}}"), "blocked", "twice"),
    "no_rows": (stored(classifier(), KEYS, X[:0], X[:0]), "passed", ""),
    "rows_missing": (stored(classifier(), KEYS, x=X[:0]), "failed", "got [0, 3]"),
    "in_a_function": (stored(classifier(body="y = own.Zip (p)", more=FUNCTION), KEYS), "passed", ""),
    "in_branches": (stored(branches(CAB, CAB), KEYS), "passed", ""),
    "keys_unknown": (zoo(branches(CAB, sorted(CAB)), numpy_helper.from_list(list(X))), "failed", "what its keys are"),
    "zoo": (zoo(REORDERED, maps(CAB)), "passed", ""),
    "zoo_numbers": (zoo(classifier([7, -1, 3]), maps([7, -1, 3])), "passed", ""),
    "zoo_swapped": (zoo(SWAPPED, maps(CAB)), "failed", ""),
    "zoo_renamed": (zoo(RENAMED, maps(CAB)), "blocked", "has 'z', and lacks 'b'"),
    "zoo_tensor": (zoo(classifier(), X), "passed", ""),
    "zoo_no_rows": (zoo(classifier(), maps(CAB, []), X[:0]), "passed", ""),
    "live": (against(classifier(), REORDERED), "passed", ""),
    "live_swapped": (against(classifier(), SWAPPED), "failed", ""),
    "live_renamed": (against(classifier(), RENAMED), "blocked", "has 'z', and lacks 'b'"),
    "live_tensor": (against(classifier(), classifier(None)), "passed", ""),
    "live_tensor_swapped": (against(SWAPPED, classifier(None), KEYS), "failed", ""),
    "live_for_a_tensor": (against(classifier(None), classifier()), "passed", ""),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("maps")
    for name, (files, _, _) in CASES.items():
        write_files(root / name, files)
    return verdicts(root)


@pytest.mark.parametrize("name", CASES)
def test_columns_are_matched_by_key(results, name):
    _, status, words = CASES[name]
    assert results[name].status == status, results[name].message
    assert words in results[name].message


def test_an_engine_that_gives_other_keys_or_none_fails(tmp_path):
    case = write_files(tmp_path / "case", stored(classifier()))
    suite = suite_of(tmp_path, sound="pass", extra="y[-1]['d'] = 0.0", bare="y = x")
    cli("run", case, "--config", suite, "--json", tmp_path / "report.json")
    found = {each["target"]: each for each in json.loads((tmp_path / "report.json").read_text())["results"]}
    assert [found[name]["status"] for name in ("sound", "extra", "bare")] == ["passed", "failed", "failed"]
    assert "it has 'd'" in found["extra"]["message"]
    assert "as a tensor" in found["bare"]["message"]


@pytest.mark.parametrize("keys", [CAB, [7, -1, 3]])
def test_onnx_reference_has_zip_map_only_as_a_reference(tmp_path, keys):
    write_files(tmp_path, stored(classifier(keys)))
    assert verdict(tmp_path, reference="onnx-reference").status == "passed"
    assert "ZipMap" in verdict(tmp_path, "onnx-reference").message


def test_add_writes_the_keys_and_record_keeps_them_right(tmp_path):
    case, model, keys = tmp_path / "case", tmp_path / "case/m.onnx", ["no", "007", ""]
    write_files(tmp_path, {"m.onnx": classifier(keys), "x.npy": X})
    assert cli("add", tmp_path / "m.onnx", case, f"--input=x={tmp_path}/x.npy", ORT).returncode == 0
    assert cli("add", model, case, "--data-set=more", ORT).returncode == 0
    config = (case / "config.yaml").read_text()
    assert config.count("keys: ['no', '007', '']") == 1

    onnx.save(classifier(["007", "no", ""]), model)
    assert verdict(case).status == "failed"
    assert cli("record", case).returncode == 0
    assert (case / "config.yaml").read_text() == config
    assert np.loadtxt(case / "y.txt").ravel().tolist() == X[:, [1, 0, 2]].ravel().tolist()

    # This data set is written in the model's order, which is no longer the case's.
    assert cli("add", model, case, "--data-set=later", ORT).returncode == 0
    onnx.save(classifier(), model)
    assert verdict(case).status == "blocked"
    assert cli("record", case).returncode == 0
    assert (case / "config.yaml").read_text().count("keys: [c, a, b]") == 2
    assert np.loadtxt(case / "y.txt").ravel().tolist() == X.ravel().tolist()


@pytest.mark.parametrize("rows", [0, 2])
def test_record_writes_maps_in_onnxs_layout(tmp_path, rows):
    write_files(tmp_path, zoo(RENAMED, maps(CAB), X[:rows]))
    assert cli("record", tmp_path).returncode == 0
    expected = [{"c": 1, "a": 2, "z": 3}, {"c": 4, "a": 5, "z": 7}]
    assert read_maps(tmp_path / "test_data_set_0/output_0.pb") == expected[:rows]


def test_add_against_matches_by_key(tmp_path):
    write_files(tmp_path, {"m.onnx": classifier(), "same.onnx": REORDERED, "other.onnx": RENAMED})
    done = cli("add", "m.onnx", "same", "--against=same.onnx", ORT, cwd=tmp_path)
    assert done.returncode == 0
    assert "relative max diff of 0 " in done.stdout
    done = cli("add", "m.onnx", "other", "--against=other.onnx", ORT, cwd=tmp_path)
    assert done.returncode == 2
    assert "other keys" in done.stderr


def test_explain_takes_the_table_for_a_tensor(tmp_path):
    case = write_files(tmp_path / "case", stored(SWAPPED, KEYS))
    assert "agree with each other and not with the file" in cli("explain", case, ORT, cwd=tmp_path).stdout

    write_files(case, stored(classifier()))
    suite = suite_of(tmp_path, off="isinstance(y, list) and y[0].update(a=9.0)")
    done = cli("explain", case, "--config", suite, "--target=off", "--out", tmp_path / "out")
    assert "ZipMap" in done.stdout
    assert verdict(tmp_path / "out").status == "passed"
