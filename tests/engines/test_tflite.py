import shutil
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers.folders import report_of, write_files
from helpers.in_process import cli
from helpers.nets import convolve, normal
from helpers.tflite import tensor, tflite

WEIGHTS = normal(2, 3, 3, 1)


CONV = tflite(
    [
        tensor("x", [1, 4, 4, 1]),
        tensor("w", [2, 3, 3, 1], buffer=1),
        tensor("b", [2], buffer=2),
        tensor("t", [1, 4, 4, 1]),
        tensor("y", [1, 2, 2, 2]),
    ],
    [
        (schema.BuiltinOperator.TANH, [0], 3, None),
        (schema.BuiltinOperator.CONV_2D, [3, 1, 2], 4, schema.Conv2DOptionsT(schema.Padding.SAME, 2, 2)),
    ],
    [0],
    [WEIGHTS, np.zeros(2, np.float32)],
)
QUANTIZED = tflite(
    [tensor(name, [4], schema.TensorType.INT8, scale=scale) for name, scale in (("a", 0.5), ("b", 0.5), ("y", 1.0))],
    [(schema.BuiltinOperator.ADD, [0, 1], 2, schema.AddOptionsT())],
    [0, 1],
)


def conv_case(size, pads):
    x = normal(1, size, size, 1)
    y = convolve(np.tanh(x).transpose(0, 3, 1, 2), WEIGHTS.transpose(0, 3, 1, 2), (2, 2), pads).transpose(0, 2, 3, 1)
    config = "outputs: [t, y]\ntolerance: 1e-5"
    return {"m.tflite": CONV, "config.yaml": config, "x.npy": x, "t.npy": np.tanh(x), "y.npy": y}


@pytest.mark.parametrize("target", ["llvm", "litert"])
def test_float_resized_quantized_and_broken_models(tmp_path, target):
    write_files(tmp_path / "as_exported", conv_case(4, (0, 0, 1, 1)))
    write_files(tmp_path / "broken", conv_case(4, (0, 0, 1, 1)) | {"m.tflite": CONV[:60]})
    tensors = {"a.txt": "2 4 -6 100", "b.txt": "2 2 2 100", "y.txt": "2 3 -2 100"}
    write_files(tmp_path / "quantized", {"m.tflite": QUANTIZED, "config.yaml": "tolerance: 0"} | tensors)
    # At this size SAME pads differently, which shows whether the recorded dims of `t` were brought up to date.
    write_files(tmp_path / "resized", conv_case(7, (1, 1, 1, 1)))
    results = report_of(tmp_path, [target]).results
    assert [result.status for result in results] == ["passed", "blocked", "passed", "passed"], results


def test_add_records_with_litert(tmp_path):
    done = cli("add", write_files(tmp_path, {"m.tflite": CONV}) / "m.tflite", tmp_path / "case", "--dims", "x=2x5x5x1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "from litert" in done.stdout


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    root = tmp_path_factory.mktemp("tflite") / "suite"
    shutil.copytree(Path(__file__).parent / "tflite_cases", root)
    write_files(root, {"own_kernels.yaml": "targets: {litert: {}, plain: {xnnpack: false}}"})
    return {(r.case, r.target): r for r in report_of(root, config=root / "own_kernels.yaml", repeat=2).results}


@pytest.mark.parametrize("target", ["litert", "plain"])
def test_state_lasts_for_one_stream_and_a_signature_can_be_chosen(stateful, target):
    assert {case: result.status for (case, name), result in stateful.items() if name == target} == {
        **dict.fromkeys(["each_data_set_starts_fresh", "stream_carries_it", "a_later_one"], "passed"),
        **dict.fromkeys(["leaked_values_are_wrong", "reset_values_are_wrong"], "failed"),
        "no_such_name": "blocked",
    }
    assert ("XNNPACK" in "".join(stateful["a_later_one", target].notes)) == (target == "litert")
