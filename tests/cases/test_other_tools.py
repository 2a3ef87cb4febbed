"""Suites as the runners of ONNX, onnxruntime and MNN read them, and test data that no runner would read."""

import io
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers.folders import NEG, make_case, onnx_model, verdicts, write_files
from onnx import helper, numpy_helper

X = np.array([1, -2, 3, 4], np.float32)
BRAIN = np.array([1, 2.125], ml_dtypes.bfloat16)
SPLIT = "g (float[4] x) => (seq(float) y) { y = SplitToSequence <keepdims = 1> (x) }"
STREAM = "g (float[2,3] x, float[1] s) => (float[2,3] y, float[1] n) { y = Neg (x) n = Neg (s) }"
STEPS = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
CONVERTER = {"config.yaml": None, "input.json": json.dumps({"inputs": [{"name": "x"}], "outputs": ["y"]})}


def zoo(graph=NEG, x=X, y=-X, folder="test_data_set_0", **more):
    return {"model.onnx": onnx_model(graph, 18), f"{folder}/input_0.pb": x, f"{folder}/output_0.pb": y} | more


def archive(inputs, outputs):
    np.savez(data := io.BytesIO(), inputs=inputs, outputs=outputs)
    return data.getvalue()


def sequence(*arrays):
    return numpy_helper.from_list(list(arrays))


def without_length():
    model = onnx_model("g (float[4] x) => (float[4] y) { y = Mul (x, w) }", w=-np.ones(4, np.float32))
    (weight,) = model.graph.initializer
    data, weight.data_location = weight.raw_data, onnx.TensorProto.EXTERNAL
    weight.ClearField("raw_data")
    weight.external_data.add(key="location", value="w.bin")
    return zoo() | {"model.onnx": model, "w.bin": data + b"the next tensor."}


HAS_ELEMENT = "g (optional(float[4]) x) => (bool y) { y = OptionalHasElement (x) }"
NOTHING = numpy_helper.from_optional(None, dtype=onnx.OptionalProto.TENSOR)
TO_BRAIN = "g (float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }"
ORT_CONFIG = {"config.txt": "relative_per_sample_tolerance: 1e-6"}
# Each has its files, its status, and words of its message.
FOLDERS = {
    "other_name": (zoo(folder="sample"), "passed", ""),
    "wrong_under_another_name": (zoo() | zoo(y=X, folder="test_data_1"), "failed", "test_data_1"),
    "archive": ({"model.onnx": onnx_model(NEG), "test_data_0.npz": archive([X], [-X])}, "passed", ""),
    "wrong_archive": (zoo() | {"test_data_0.npz": archive([X], [X])}, "failed", "test_data_0.npz"),
    "pickled_archive": (zoo() | {"test_data_0.npz": archive(np.array([X, None], object), [X])}, "blocked", "pickled"),
    "clamped": (zoo(y=np.array([0, 2, 0, 0], np.float32)) | {"config.txt": "post_processing: true"}, "passed", ""),
    "not_clamped": (zoo(y=np.array([0, 2, 0, 0], np.float32)) | {"config.txt": "post_processing: false"}, "failed", ""),
    "atol_beside_its_config": (zoo(y=-X + np.float32(5e-4)) | ORT_CONFIG, "passed", ""),
    "past_that_atol": (zoo(y=-X + np.float32(5e-3)) | ORT_CONFIG, "failed", "atol 0.001"),
    "bfloat16_as_bits": (zoo(TO_BRAIN, BRAIN.astype(np.float32), BRAIN.view(np.uint16)), "passed", ""),
    "bfloat16_one_step_off": (zoo(TO_BRAIN, BRAIN.astype(np.float32), BRAIN.view(np.uint16) + 1), "passed", ""),
    "bfloat16_far_off": (zoo(TO_BRAIN, BRAIN.astype(np.float32), BRAIN.view(np.uint16) + 8), "failed", "2.125"),
    "sequence": (zoo(SPLIT, y=sequence(*X[:, None])), "passed", ""),
    "wrong_item": (zoo(SPLIT, y=sequence(*abs(X)[:, None])), "failed", "y[1]"),
    "short_sequence": (zoo(SPLIT, y=sequence(*X[:3, None])), "failed", "a sequence of 3"),
    "sequence_in": (
        zoo("g (seq(float) x) => (int64 y) { y = SequenceLength (x) }", sequence(X, X), np.array(2)),
        "passed",
        "",
    ),
    "empty_optional": (zoo(HAS_ELEMENT, NOTHING, np.array(False)), "passed", ""),
    "full_optional": (zoo(HAS_ELEMENT, numpy_helper.from_optional(X), np.array(False)), "failed", "not equal"),
    "without_length": (without_length(), "passed", ""),
    "unknown_format": ({"model.gguf": "x", "x.txt": "1 2", "y.txt": "3 4"}, "blocked", "model.gguf"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("tools")
    for name, (files, _, _) in FOLDERS.items():
        write_files(root / name, files)
    hashed = onnx_model(NEG)
    hashed.graph.node[0].output[0] = "y#0"
    hashed.graph.output[0].CopyFrom(helper.make_tensor_value_info("y#0", 1, [4]))
    write_files(
        root / "hash", {"m.onnx": hashed, "config.txt": "output_names = y#0  # the one", "x.txt": X, "y#0.txt": -X}
    )
    make_case(root / "comment", files={"config.yaml": None, "config.txt": "output_names = y#the_one"})
    make_case(root / "by_index", files=CONVERTER | {"0.txt": -X}, y=None)
    make_case(root / "scale_floor", files=CONVERTER, x="1e-6 0 0 0", y="-1.5e-6 0 0 0")
    make_case(root / "past_the_floor", files=CONVERTER, x="1e-6 0 0 0", y="-3e-6 0 0 0")
    opened = json.dumps({"inputs": [{"name": "x", "shape": ["batch"]}]})
    make_case(root / "open_dims", files={"config.yaml": None, "input.json": opened}, x="1 2", y="-1 -2")
    strays = {"second/x.txt": X, "second/y.txt": X, "old/config.txt": "", "model.pt": "x", "expected_0.bin": "x"}
    make_case(
        root / "strays",
        config=None,
        files=strays | {"config.txt": "output_names = y", "README.txt": "4 values", "labels.txt": "n01440764 tench"},
    )
    stream = "outputs: [y]\nstream: {steps: 2, state: {n: s}}"
    for name, files in {
        "stream": {"y.npy": -STEPS, "n.txt": "0 0"},
        "wrong_state": {"y.npy": -STEPS, "n.txt": "0 7"},
        "stream_of_another_shape": {"y.npy": -STEPS.reshape(3, 2, 2)},
        "flat_stream": {"y.npy": -STEPS.reshape(-1)},
        "nan_after_a_mismatch": {"y.npy": np.stack([STEPS[0], STEPS[1] * np.nan])},
    }.items():
        make_case(root / name, STREAM, stream, files | {"x.npy": STEPS})
    return verdicts(root)


@pytest.mark.parametrize("name", FOLDERS)
def test_onnx_layouts(results, name):
    _, status, words = FOLDERS[name]
    assert results[name].status == status, results[name].message
    assert words in results[name].message, results[name].message
    assert results[name].warnings == []


def test_mnn_layouts(results):
    names = ["hash", "comment", "by_index", "scale_floor", "open_dims", "past_the_floor"]
    assert [results[name].status for name in names] == ["passed"] * 5 + ["failed"]


def test_what_is_not_checked_is_named(results):
    assert results["strays"].warnings == [
        "not checked, though it looks like test data: expected_0.bin, model.pt, old/config.txt, second"
    ]


def test_streams(results):
    names = ["stream", "wrong_state", "stream_of_another_shape", "flat_stream"]
    assert [results[name].status for name in names] == ["passed", "failed", "blocked", "blocked"]
    assert [(f.kind, f.step) for f in results["nan_after_a_mismatch"].failures] == [("mismatch", 0), ("not finite", 1)]
