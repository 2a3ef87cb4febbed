"""How a case's samples are read, and what its two rules make of them."""

import numpy as np
import pytest
from helpers.folders import NEG, onnx_text, report_of, verdict, write_files
from helpers.samples import ECHO, classified, sample_case, scores

from harness.reports import console
from harness.results import FailureKind

TWO_OUTPUTS = (
    "g (float[N,4] x, float[N,6] e) => (float[N,6] embedding, float[N,4] y) { embedding = Neg (e) y = Identity (x) }"
)
BOTH_FORMS = pytest.mark.parametrize("stack", [False, True], ids=["a folder", "one file"])


@BOTH_FORMS
def test_every_sample_has_to_pass_by_default(tmp_path, stack):
    result = verdict(sample_case(tmp_path, classified(30, changed=[17], labels=False), stack=stack))
    name = "17" if stack else "s17"
    assert result.status == "failed"
    assert (result.samples.count, result.samples.passed, result.samples.worst) == (30, 29, [name])
    assert result.message.startswith(f"1 of 30 samples; the worst is sample {name}: y: relative max diff")


@pytest.mark.parametrize(("wrong", "status"), [(7, "passed"), (8, "failed")])
def test_a_share_is_counted_exactly(tmp_path, wrong, status):
    result = verdict(sample_case(tmp_path, classified(100, changed=range(wrong)), stack=True, top_k=1, share=0.93))
    assert (result.status, result.samples.passed, result.samples.changed) == (status, 100 - wrong, wrong)
    assert str(result.accuracy) == f"share {100 - wrong}%"


def test_the_wrong_samples_of_all_outputs_add_up(tmp_path):
    samples = classified(10, changed=[0], labels=False)
    for name, sample in samples.items():
        sample |= {"e": np.ones((1, 6), np.float32), "embedding": np.float32([[-1] * 5 + [9 if name == "s1" else -1]])}
    result = verdict(sample_case(tmp_path, samples, TWO_OUTPUTS, share=0.9))
    assert (result.status, result.samples.passed) == ("failed", 8)


@pytest.mark.parametrize("rules", [{"share": 0.5}, {"share": 0.5, "top_k": 1}, {"relative_accuracy": 0.5}], ids=str)
@pytest.mark.parametrize(
    ("arrays", "kind"),
    [
        ({"x": np.float32([[4, 3, 2, np.nan]])}, FailureKind.NOT_FINITE),
        ({"y": np.float32([[4, 3, 2, 1, 0]])}, FailureKind.WRONG_SHAPE),
        ({"y": np.float64([[4, 3, 2, 1]])}, FailureKind.WRONG_DTYPE),
    ],
)
def test_no_rule_allows_a_nan_or_a_wrong_type(tmp_path, rules, arrays, kind):
    samples = classified(20)
    samples["s8"] |= arrays
    result = verdict(sample_case(tmp_path, samples, **rules))
    assert result.status == "failed"
    assert [(failure.kind, failure.sample) for failure in result.failures] == [(kind, "s8")]


def test_no_share_allows_an_error(tmp_path):
    graph = "g (float[N] x, int64[1] shape) => (float[N] y) { y = Reshape (x, shape) }"
    samples = {
        f"s{n}": {"x": np.ones(2, np.float32), "shape": [3 if n == 5 else 2], "y": np.ones(2, np.float32)}
        for n in range(9)
    }
    result = verdict(sample_case(tmp_path, samples, graph, share=0.5))
    assert result.status.is_red
    assert result.message.startswith("sample s5: ")


@pytest.mark.parametrize(("lost", "status"), [(4, "passed"), (5, "failed")])
def test_relative_accuracy_is_of_the_expected_tensors_own(tmp_path, lost, status):
    samples = classified(100, changed=range(lost), mislabelled=range(80, 100))
    result = verdict(sample_case(tmp_path, samples, stack=True, relative_accuracy=0.95))
    accuracy = result.samples.accuracy
    assert (result.status, accuracy.expected, accuracy.target) == (status, 0.8, (80 - lost) / 100)
    assert [change.sample for change in result.samples.changes] == list(map(str, range(lost)))
    assert result.accuracy.rule == "relative_accuracy"


def test_a_label_that_is_gained_makes_up_for_one_that_is_lost(tmp_path):
    samples = classified(20, changed=[0], mislabelled=[1])
    samples["s1"]["x"] = scores(1)
    result = verdict(sample_case(tmp_path, samples, relative_accuracy=1))
    assert (result.status, result.samples.changed) == ("passed", 2)


@pytest.mark.parametrize(
    ("config", "options", "status"),
    [
        ({}, {}, "passed"),
        ({"tolerance": 0.05}, {}, "failed"),
        ({"share": 0.9}, {}, "failed"),
        ({"outputs": {"y": {"tolerance": 0.05}}}, {}, "failed"),
        ({"targets": {"onnxruntime": {"tolerance": 0.05}}}, {}, "failed"),
        ({}, {"tolerance": 0.05}, "failed"),
    ],
    ids=str,
)
def test_relative_accuracy_replaces_only_the_default_tolerance(tmp_path, config, options, status):
    samples = {name: sample | {"x": 3 * sample["x"]} for name, sample in classified(12).items()}
    assert verdict(sample_case(tmp_path, samples, relative_accuracy=0.99, **config), **options).status == status


@pytest.mark.parametrize(("embedding", "status"), [(-1, "passed"), (5, "failed")])
def test_an_output_without_classes_keeps_its_tolerance(tmp_path, embedding, status):
    beside = {"e": np.ones((1, 6), np.float32), "embedding": np.full((1, 6), embedding, np.float32)}
    samples = {name: sample | beside for name, sample in classified(12).items()}
    result = verdict(sample_case(tmp_path, samples, TWO_OUTPUTS, relative_accuracy=0.99))
    assert (result.status, result.samples.accuracy.output) == (status, "y")


def test_the_config_can_name_the_output_that_has_the_classes(tmp_path):
    samples = {}
    for name, sample in classified(12).items():
        wide = np.pad(sample["y"], [(0, 0), (0, 2)])
        samples[name] = sample | {"e": -wide, "embedding": wide, "x": scores(0), "y": scores(0)}
    assert verdict(sample_case(tmp_path / "a", samples, TWO_OUTPUTS, relative_accuracy=0.99)).status == "blocked"
    named = sample_case(tmp_path / "b", samples, TWO_OUTPUTS, relative_accuracy=0.99, class_output="embedding")
    assert verdict(named).status == "passed"


def test_a_sample_may_be_a_batch(tmp_path):
    batch = {
        name: np.concatenate([np.atleast_1d(s[name]) for s in classified(8, changed=[3]).values()])
        for name in ("x", "y", "true_label")
    }
    accuracy = verdict(sample_case(tmp_path, {"a": batch, "b": batch}, relative_accuracy=0.5)).samples.accuracy
    assert (accuracy.labels, accuracy.target) == (16, 7 / 8)


def with_labels(labels):
    return {name: sample | {"true_label": labels(n)} for n, (name, sample) in enumerate(classified(40).items())}


def changed(name, **arrays):
    samples = classified(8)
    samples[name] = {key: value for key, value in (samples[name] | arrays).items() if value is not None}
    return samples


ACCURACY = {"relative_accuracy": 0.99}
BLOCKED = {
    "a share of 0": (classified(4), {"share": 0}, "config.yaml:2: share must be above 0"),
    "a share in percent": (classified(4), {"share": 98}, "as in 0.98"),
    "an accuracy of 0": (classified(4), {"relative_accuracy": 0}, "would check nothing"),
    "no samples": ({}, {}, "holds no sample"),
    "no labels": (classified(4, labels=False), ACCURACY, "true_label, which relative_accuracy needs"),
    "one label missing": (changed("s5", true_label=None), {}, "val/s5.npz: has no array true_label"),
    "shifted labels": (with_labels(lambda n: (n + 1) % 4), ACCURACY, "no better than chance"),
    "lucky labels": (with_labels(lambda n: n % 4 if n < 12 else (n + 1) % 4), ACCURACY, "no better than chance"),
    "one class": (
        {name: s for name, s in classified(40).items() if not s["true_label"]},
        ACCURACY,
        "always answering 0",
    ),
    "labels from 1": (with_labels(lambda n: n % 4 + 1), ACCURACY, "the classes of y are the numbers 0 to 3"),
    "a negative label": (changed("s5", true_label=-1), ACCURACY, "sample s5: true_label is -1"),
    "half a label": (changed("s5", true_label=0.5), ACCURACY, "0.5, which is no class"),
    "one-hot labels": (with_labels(lambda n: np.eye(4)[n % 4]), ACCURACY, "to go with 4 true_label"),
    "names for labels": (with_labels(lambda n: "cat"), ACCURACY, "a true_label is 'cat'"),
    "a missing input": (changed("s5", x=None), {"share": 0.5}, "val/s5.npz: has no array for input 'x'; it has: y"),
    "a missing output": (changed("s5", y=None), {"share": 0.5}, "has no array for output 'y'"),
    "another dtype": (
        changed("s5", x=np.ones((1, 4))),
        {},
        "val/s5.npz: holds float64[1, 4], but input 'x' is float32",
    ),
    "only NaN": ({"a": dict.fromkeys("xy", scores(0) * np.nan)}, {}, "would check nothing"),
    "a pickle": (changed("s5", note=np.array([{}], object)), {}, "is pickled"),
    "a path outside": (classified(4), {"samples": "../val"}, "not inside the case folder"),
    "a missing path": (classified(4), {"samples": "vall"}, "is no folder and no .npz file"),
}


@pytest.mark.parametrize("name", BLOCKED)
def test_what_blocks_a_case(tmp_path, name):
    samples, config, words = BLOCKED[name]
    case = sample_case(tmp_path, samples, **{key: value for key, value in config.items() if key != "samples"})
    if "samples" in config:
        write_files(case, {"config.yaml": f"samples: {config['samples']}"})
    result = verdict(case)
    assert result.status == "blocked"
    assert words in result.message


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"val/s9.npy": np.ones(2)}, "val/s9.npy: would never be compared"),
        ({"val/s2.npz": "PK"}, "val/s2.npz: not a usable .npz file"),
        ({"config.yaml": "share: 0.9"}, "config.yaml:1: share is for a case with `samples`"),
        (
            {"config.yaml": "samples: v.npz", "v.npz": {"x": np.ones((3, 4)), "y": np.ones((2, 4))}},
            "x is [3, 4], y is [2, 4]",
        ),
        ({"config.yaml": "samples: v.npz", "v.npz": {"x": np.ones((0, 4)), "y": np.ones((0, 4))}}, "holds no sample"),
    ],
)
def test_files_that_block_a_case(tmp_path, files, words):
    result = verdict(sample_case(tmp_path, classified(4), files=files))
    assert (result.status, words in result.message) == ("blocked", True), result.message


def test_labels_that_no_rule_rests_on_get_a_warning(tmp_path):
    result = verdict(sample_case(tmp_path, with_labels(lambda n: (n + 1) % 4)))
    assert result.status == "passed"
    assert "no better than chance" in result.warnings[0]


def test_an_array_that_is_not_read_gets_a_warning(tmp_path):
    result = verdict(sample_case(tmp_path, changed("s2", label=3)))
    assert result.warnings == ["not checked, though the samples have these arrays: label"]


@BOTH_FORMS
@pytest.mark.parametrize("graph", [ECHO, ECHO.replace("float[N,4] y", "float[] y")], ids=["declared", "undeclared"])
def test_samples_may_lack_the_batch_axis(tmp_path, stack, graph):
    samples = {name: {"x": each["x"][0], "y": each["y"][0]} for name, each in classified(6, changed=[2]).items()}
    result = verdict(sample_case(tmp_path, samples, graph, stack))
    assert (result.samples.passed, result.failures[0].kind) == (5, "mismatch")


def test_samples_in_subfolders_count(tmp_path):
    samples = {f"{name[-1]}/{name}": sample for name, sample in classified(4, changed=[3]).items()}
    assert verdict(sample_case(tmp_path, samples)).samples.worst == ["3/s3"]


def test_a_mask_holds_in_samples_of_different_lengths(tmp_path):
    graph = "g (float[1,T,2] x, int64[1,T] mask) => (float[1,T,2] y) { y = Neg (x) }"
    samples = {}
    for number, length in enumerate([3, 5, 3, 4, 5]):
        x, y = np.ones((1, length, 2), np.float32), -np.ones((1, length, 2), np.float32)
        y[0, -2 if number == 4 else -1] = 7
        samples[f"s{number}"] = {"x": x, "y": y, "mask": np.array([[1] * (length - 1) + [0]])}
    result = verdict(sample_case(tmp_path, samples, graph, mask="mask"))
    assert (result.samples.passed, result.samples.worst) == (4, ["s4"])


@BOTH_FORMS
def test_a_live_reference_gives_the_expected_outputs(tmp_path, stack):
    samples = {f"s{n}": {"x": np.float32([[1, 2, 3, -4 if n == 6 else 4]])} for n in range(8)}
    files = {"other.onnxtxt": onnx_text(ECHO.replace("Identity", "Abs"))}
    case = sample_case(
        tmp_path, samples, stack=stack, files=files, model="model.onnxtxt", reference={"model": "other.onnxtxt"}
    )
    assert verdict(case).samples.worst == ["6" if stack else "s6"]


def test_a_sample_may_be_a_stream(tmp_path):
    graph = "g (float[1] x, float[1] before) => (float[1] after) { after = Add (x, before) }"
    steps = np.float32([[1], [2], [3]])
    samples = {
        "a": {"x": steps, "after": np.float32([[1], [3], [6]])},
        "b": {"x": steps, "after": np.float32([[1], [3], [9]])},
    }
    result = verdict(sample_case(tmp_path, samples, graph, stream={"steps": 3, "state": {"after": "before"}}))
    assert "1 of 2 samples; the worst is sample b: step 2: after" in result.message


@pytest.mark.parametrize(("own", "sample", "failing"), [(-4, -4, []), (9, -4, [None]), (-4, 9, ["val"])])
def test_samples_stand_beside_a_cases_own_tensors(tmp_path, own, sample, failing):
    samples = {"a": {"x": np.float32([1, -2, 3, 4]), "y": np.float32([-1, 2, -3, sample])}}
    result = verdict(sample_case(tmp_path, samples, NEG, files={"y.txt": f"-1 2 -3 {own}"}))
    assert [failure.data_set for failure in result.failures] == failing


def test_a_file_of_labels_beside_the_samples_is_no_data_set(tmp_path):
    assert verdict(sample_case(tmp_path, classified(4), files={"labels.txt": "0\n1\n2\n3\n"})).status == "passed"


def test_a_link_that_leads_nowhere_may_have_held_samples(tmp_path):
    (sample_case(tmp_path, classified(4)) / "val/dogs").symlink_to(tmp_path / "unmounted")
    assert "val/dogs: a symbolic link that leads nowhere" in verdict(tmp_path).message


def test_a_sample_may_hold_an_input_for_the_reference_alone(tmp_path):
    files = {"other.onnxtxt": onnx_text(ECHO.replace(" x", " pixels").replace("(x", "(pixels"))}
    samples = {"a": {"x": scores(0), "pixels": scores(1)}}
    case = sample_case(tmp_path, samples, files=files, model="model.onnxtxt", reference={"model": "other.onnxtxt"})
    assert verdict(case).status == "failed"


def test_masked_labels_do_not_count(tmp_path):
    graph = "g (float[B,T,4] x, int64[B] mask) => (float[B,T,4] y) { y = Identity (x) }"
    y = np.stack([scores(number)[0] for number in range(8)]).reshape(2, 4, 4)
    sample = {"x": y * np.float32([[[1]], [[-1]]]), "y": y, "mask": [1, 0], "true_label": [[0, 1, 2, 3], [-100] * 4]}
    result = verdict(sample_case(tmp_path, {"a": sample}, graph, mask="mask", relative_accuracy=1))
    assert (result.status, result.samples.accuracy.labels, result.samples.changed) == ("passed", 4, 0)


def test_a_share_just_under_its_bound_does_not_read_as_that_bound(tmp_path):
    report = report_of(sample_case(tmp_path, classified(186, changed=[0]), stack=True, share=0.995), ["onnxruntime"])
    assert "185, or 99.46% " in console.render(report)
