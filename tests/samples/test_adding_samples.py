"""`add --samples`, `--labels` and `record`, on the forms that people have their data in."""

import zipfile

import numpy as np
import pytest
import yaml
from helpers.folders import PROJECT, RESOURCES, onnx_text, snapshot, verdict, write_files
from helpers.in_process import cli
from helpers.samples import ECHO, classified, sample_case, scores, stacked

INPUTS = {name: {"x": sample["x"]} for name, sample in classified(12).items()}
LABELS = "".join(f"{number % 4}\n" for number in range(12))
LOADER = """import numpy as np

def load_data():
    row = np.zeros((1, 4))
    for number in range(12):
        row[:] = np.roll([4, 3, 2, 1], number)
        yield {"x": row}
"""
FORMS = {
    "val": {f"val/{name}.npz": arrays for name, arrays in INPUTS.items()},
    "unnamed": {f"unnamed/{name}.npz": {"arr_0": arrays["x"][0]} for name, arrays in INPUTS.items()},
    "arrays": {f"arrays/{name}.npy": arrays["x"] for name, arrays in INPUTS.items()},
    "val.npz": {"val.npz": stacked(INPUTS)},
    "rows.npz": {"rows.npz": {"x": np.asfortranarray(stacked(INPUTS)["x"][:, 0], np.float64)}},
    "rows.npy": {"rows.npy": stacked(INPUTS)["x"][:, 0]},
    "loader.py": {"loader.py": LOADER},
}


def add(folder, files, *words, model=ECHO):
    write_files(folder, {"m.onnxtxt": onnx_text(model), "labels.txt": LABELS} | files)
    return cli("add", "m.onnxtxt", "case", "--target=onnxruntime", *words, cwd=folder)


def config_of(folder):
    return yaml.safe_load((folder / "case/config.yaml").read_text())


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_samples_gets_its_labels_in_order(tmp_path, form):
    done = add(tmp_path, FORMS[form], "--samples", form, "--labels=labels.txt", "--allow-code")
    assert done.returncode == 0, done.stdout + done.stderr
    samples = verdict(tmp_path / "case").samples
    assert (samples.count, samples.accuracy.target) == (12, 1)
    assert (config_of(tmp_path)["tolerance"], config_of(tmp_path)["relative_accuracy"]) == (1e-4, 0.99)


@pytest.mark.parametrize(
    ("words", "bounds", "exit_status"),
    [
        (["--labels=labels.txt"], {"outputs": {"y": {}}, "relative_accuracy": 0.99}, 0),
        (["--labels=labels.txt", "--relative-accuracy=0.9"], {"outputs": {"y": {}}, "relative_accuracy": 0.9}, 0),
        (["--top-k=1", "--share=0.9"], {"outputs": {"y": {"top_k": 1}}, "share": 0.9}, 0),
        ([], {"outputs": {"y": {}}, "tolerance": 1e-4}, 1),
    ],
    ids=str,
)
def test_the_bounds_come_from_the_flags_and_never_from_the_error(tmp_path, words, bounds, exit_status):
    files = FORMS["val.npz"] | {"original.onnxtxt": onnx_text(ECHO.replace("Identity", "Exp"))}
    done = add(tmp_path, files, "--samples=val.npz", "--against=original.onnxtxt", *words)
    assert done.returncode == exit_status
    assert {k: v for k, v in config_of(tmp_path).items() if k not in ("model", "reference", "samples")} == bounds


def test_expected_outputs_that_come_with_the_samples_are_kept(tmp_path):
    done = add(tmp_path, {"val.npz": stacked(classified(8, changed=[5]))}, "--samples=val.npz")
    assert "with expected tensors from the samples" in done.stdout
    assert verdict(tmp_path / "case").samples.worst == ["5"]


TWO_INPUTS = "g (float[N,4] x, int32[1] k) => (float[N,4] y) { c = Cast <to=1> (k)  y = Add (x, c) }"
REFUSED = {
    "code without the flag": (FORMS["loader.py"], ["--samples=loader.py"], "pass --allow-code"),
    "photos": ({"val/cat.JPG": b"\xff\xd8"}, ["--samples=val"], "examples/load_images.py"),
    "a photo as an input": ({"cat.jpg": b"\xff\xd8"}, ["--input=x=cat.jpg"], "examples/load_images.py"),
    "an empty folder": ({"val/README": "x"}, ["--samples=val"], "holds no .npz or .npy file"),
    "nothing there": ({}, ["--samples=val"], "val: no such file or folder"),
    "two kinds": (FORMS["val"] | {"val/z.npy": scores(0)}, ["--samples=val"], "keep one kind"),
    "other arrays": (
        FORMS["val"] | {"val/s5.npz": {"x": scores(0), "y": scores(0)}},
        ["--samples=val"],
        "sample s5 has",
    ),
    "a misnamed output": ({"v.npz": {"x": np.ones((2, 4)), "out": np.ones((2, 4))}}, ["--samples=v.npz"], "name it y"),
    "pixels": ({"v.npz": {"x": np.ones((2, 4), np.uint8)}}, ["--samples=v.npz"], "but x is float32"),
    "an overflow": ({"v.npz": {"x": np.full((2, 4), 1e300)}}, ["--samples=v.npz"], "cannot hold its values"),
    "too few labels": (
        FORMS["val"] | {"l": "0\n1\n"},
        ["--samples=val", "--labels=l"],
        "has 2 labels, but there are 12",
    ),
    "too many labels": (FORMS["val"] | {"l": LABELS * 2}, ["--samples=val", "--labels=l"], "has 24 labels"),
    "labels alone": ({}, ["--labels=labels.txt"], "--labels needs --samples"),
    "no labels": (FORMS["val"], ["--samples=val", "--relative-accuracy=0.9"], "needs --labels"),
    "a share of 0": (FORMS["val"], ["--samples=val", "--share=0"], "would check nothing"),
    "a share of nan": (FORMS["val"], ["--samples=val", "--share=nan"], "at most 1"),
    "steps": (FORMS["val"], ["--samples=val", "--steps=2"], "does not go with --samples"),
}
BROKEN_LOADERS = {
    "x = (": "loader.py:1: SyntaxError",
    "x = 1": "defines no function `load_data`",
    "def load_data():\n    return []": "holds no sample",
    "def load_data():\n    yield [1]": "should yield a dict",
    "def load_data():\n    yield {'x': [[1.0] * 4]}\n    raise KeyError(7)": "loader.py:3: KeyError: 7",
    "def load_data():\n    yield {'x': None}": "x of sample 0 is a NoneType",
    "def load_data():\n    yield from [{'x': [[1.0] * 4], 'sample_name': 'a'}] * 2": "two samples have",
    "def load_data():\n    yield {'x': [[1.0] * 4], 'sample_name': '../a'}": "cannot be a file's name",
}
REFUSED |= {
    words: ({"loader.py": code}, ["--samples=loader.py", "--allow-code"], words)
    for code, words in BROKEN_LOADERS.items()
}


@pytest.mark.parametrize("name", list(REFUSED)[::3])
def test_some_of_what_is_refused(tmp_path, name):
    files, words, message = REFUSED[name]
    done = add(tmp_path, files, *words)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "case").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for number, name in enumerate(REFUSED) if number % 3])
def test_the_rest_of_what_is_refused(tmp_path, name):
    test_some_of_what_is_refused(tmp_path, name)


@pytest.mark.parametrize("words", [["--input=in.npz"], ["--input=x=in.npz", "--input=k=in.npz"]], ids=str)
def test_an_input_may_come_from_an_npz(tmp_path, words):
    done = add(tmp_path, {"in.npz": {"x": scores(0), "k": np.int32([10])}}, *words, model=TWO_INPUTS)
    assert done.returncode == 0, done.stderr
    assert np.loadtxt(tmp_path / "case/y.txt").ravel().tolist() == [14, 13, 12, 11]


def test_a_classifier_with_names_for_classes(tmp_path):
    model = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
    g (float[N,4] x) => (string[N] label, seq(map(string, float)) table) {
      label, p = ai.onnx.ml.LinearClassifier <classlabels_strings = ["tabby cat", "dog", "ant", "bee"],
        coefficients = [1.,0.,0.,0., 0.,1.,0.,0., 0.,0.,1.,0., 0.,0.,0.,1.], intercepts = [0.,0.,0.,0.]> (x)
      table = ai.onnx.ml.ZipMap <classlabels_strings = ["tabby cat", "dog", "ant", "bee"]> (p) }"""
    files = FORMS["rows.npz"] | {"m.onnxtxt": model, "labels.txt": "tabby cat\ndog\nant\nbee\n" * 3}
    assert add(tmp_path, files, "--samples=rows.npz", "--labels=labels.txt").returncode == 0
    assert verdict(tmp_path / "case").samples.accuracy.target == 1
    swapped = model.replace(
        'ZipMap <classlabels_strings = ["tabby cat", "dog"', 'ZipMap <classlabels_strings = ["dog", "tabby cat"'
    )
    result = verdict(write_files(tmp_path / "case", {"m.onnxtxt": swapped}))
    assert (result.status, result.samples.accuracy.output, result.samples.accuracy.target) == ("failed", "table", 0.5)

    renamed = write_files(tmp_path / "case", {"m.onnxtxt": model.replace('"bee"', '"wasp"')})
    assert "true_label is 'bee', but the classes of table are" in cli("record", renamed).stdout
    with np.load(renamed / "samples.npz") as stored:
        arrays = dict(stored) | {"true_label": np.char.replace(stored["true_label"], "bee", "wasp")}
    assert cli("record", write_files(renamed, {"samples.npz": arrays})).returncode == 0
    assert config_of(tmp_path)["outputs"]["table"]["keys"][-1] == "wasp"


@pytest.mark.slow
def test_the_example_for_photos(tmp_path):
    from PIL import Image

    (tmp_path / "val").mkdir()
    colours = ["red", "lime", "blue"] * 2
    for number, colour in enumerate(colours):
        Image.new("RGB", (300 + number, 200), colour).save(tmp_path / f"val/photo{number}.jpg")
    model = "g (float[1,3,224,224] image) => (float[1,3] y) { y = ReduceMean <axes=[2,3], keepdims=0> (image) }"
    labels = {"labels.txt": "".join(f"photo{number}.jpg {number % 3}\n" for number in range(6))}
    words = "--samples", PROJECT / "examples/load_images.py", "--labels=labels.txt", "--allow-code"
    assert add(tmp_path, labels, *words, model=model).returncode == 0
    assert verdict(tmp_path / "case").samples.accuracy.target == 1


@pytest.mark.parametrize("stack", [False, True], ids=["a folder", "one file"])
def test_record_replaces_only_the_wrong_outputs_and_only_if_the_case_fails(tmp_path, stack):
    samples = {name: sample | {"note": np.array(name)} for name, sample in classified(10, changed=[3]).items()}
    samples["s4"]["y"] += np.float32(0.01)
    case = sample_case(tmp_path, samples, stack=stack, share=0.9)
    before = snapshot(case)
    assert cli("record", case).returncode == 0
    assert snapshot(case) == before

    sample_case(tmp_path, samples, stack=stack)
    done = cli("record", case)
    assert done.returncode == 0, done.stdout
    assert "(1 of 10 samples)" in done.stdout
    samples["s3"]["y"] = samples["s3"]["x"]
    now = np.load(case / "val.npz") if stack else stacked({name: np.load(case / f"val/{name}.npz") for name in samples})
    np.testing.assert_equal(dict(now), stacked(samples))


@pytest.mark.parametrize("stack", [False, True], ids=["a folder", "one file"])
def test_record_adds_the_outputs_that_samples_lack(tmp_path, stack):
    case = sample_case(tmp_path, {name: {"x": each["x"][0]} for name, each in INPUTS.items()}, stack=stack)
    assert verdict(case).status == "blocked"
    assert cli("record", case).returncode == 0
    assert verdict(case).samples.passed == 12


def test_record_does_not_write_through_a_link_to_shared_samples(tmp_path):
    owner, user = (sample_case(tmp_path / name, classified(2, changed=[1]), stack=True) for name in ("owner", "user"))
    (user / "val.npz").unlink()
    (user / "val.npz").symlink_to(owner / "val.npz")
    before = snapshot(tmp_path)
    assert [cli("record", case).returncode for case in (owner, user)] == [1, 1]
    assert snapshot(tmp_path) == before


def test_the_example_in_resources_passes():
    samples = verdict(RESOURCES / "features/samples").samples
    assert samples.count == 400
    assert samples.accuracy.expected > 0.8


def test_outputs_that_come_with_labels_are_held_to_their_accuracy(tmp_path):
    samples = {name: sample | {"y": sample["y"] * 2} for name, sample in classified(8).items()}
    assert add(tmp_path, {"val.npz": stacked(samples)}, "--samples=val.npz").returncode == 0
    assert "tolerance" not in config_of(tmp_path)


def test_a_loader_names_its_samples_and_may_change_its_folder(tmp_path):
    loader = """import os, numpy as np
os.chdir("data")
def load_data():
    for name in ["IMG (0)", "猫/1"]:
        yield {"x": np.load(f"{name[-1] == '1':d}.npy"), "sample_name": name}
"""
    files = {
        "loader.py": loader,
        "data/0.npy": scores(0),
        "data/1.npy": scores(1),
        "l.csv": "猫/1.jpg,1\nIMG (0).jpg,0",
    }
    done = add(tmp_path, files, "--samples=loader.py", "--labels=l.csv", "--allow-code")
    assert done.returncode == 0, done.stderr
    assert np.load(tmp_path / "case/samples/猫/1.npz")["true_label"] == 1


def test_repeated_samples_get_a_warning(tmp_path):
    done = add(tmp_path, {"val.npy": np.zeros((30, 4), np.float32)}, "--samples=val.npy")
    assert "the 30 samples have only 1 distinct inputs" in done.stdout


def test_after_record_the_expected_accuracy_is_the_engines_own(tmp_path):
    samples = classified(40, changed=range(8), mislabelled=range(30, 34))
    for number in range(30, 34):
        samples[f"s{number}"]["x"] = scores(number % 4)
    case = sample_case(tmp_path, samples, stack=True, relative_accuracy=0.99)
    assert cli("record", case).returncode == 0
    accuracy = verdict(case).samples.accuracy
    assert (accuracy.expected, accuracy.target) == (0.8, 0.8)


def test_record_keeps_the_other_arrays_byte_for_byte(tmp_path):
    case = sample_case(tmp_path, INPUTS, stack=True)
    np.savez_compressed(
        case / "val.npz", **stacked(INPUTS), md5=np.array([b"\xe9\xff"] * 12), id=np.arange(12, dtype=">i4")
    )

    def members():
        with zipfile.ZipFile(case / "val.npz") as archive:
            return {info.filename: (info.compress_type, archive.read(info)) for info in archive.infolist()}

    before = members()
    assert cli("record", case).returncode == 0
    assert members() == before | {"y.npy": before["x.npy"]}


IMAGE = np.random.default_rng(0).normal(size=(1, 3, 4, 5)).astype(np.float32)


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ({"x": IMAGE.transpose(0, 2, 3, 1).reshape(IMAGE.shape), "y": -IMAGE}, "channels last"),
        ({"x": IMAGE, "out": -IMAGE}, "the model has no tensor 'out'"),
    ],
)
def test_record_writes_nothing_where_the_sample_is_at_fault(tmp_path, sample, words):
    case = sample_case(tmp_path, {"a": sample}, "g (float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Neg (x) }")
    before = snapshot(case)
    assert words in cli("record", case).stdout
    assert snapshot(case) == before


def test_classes_may_be_negative_and_a_value_may_be_a_scalar(tmp_path):
    model = """g (float[N,1] x) => (int64[N] label, float[N,2] scores, float[N,1] value) <int64[1] axis = {1}> {
      value = Neg (x)  scores = Concat <axis=1> (value, x)
      sign = Sign (x)  wide = Cast <to=7> (sign)  label = Squeeze (wide, axis) }"""
    x = np.float32([[-1], [2], [-3], [4]])
    rows = {"val.npz": {"x": x, "value": -x[:, 0], "true_label": np.sign(x[:, 0])}}
    done = add(tmp_path, rows, "--samples=val.npz", model=model)
    assert done.returncode == 0, done.stdout + done.stderr
