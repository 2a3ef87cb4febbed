"""`add` and `record` write sequences and optionals as ONNX's own files."""

import numpy as np
import pytest
import yaml
from helpers.folders import onnx_model, verdict, write_files
from helpers.in_process import cli
from onnx import numpy_helper

from harness.tensors.containers import tensors_in
from harness.tensors.files import read_container

ORT = "--target=onnxruntime"
SPLIT = "g ({0}[3,4] x) => (seq({0}) y) {{ y = SplitToSequence <keepdims = 0> (x) }}"
HALVED = "g (float[3,4] x) => (seq(float16) y) { h = Cast <to = 10> (x) y = SplitToSequence <keepdims = 0> (h) }"
# The graph, its kind of container, how many tensors that holds, and their tolerance.
MODELS = {
    "floats": (SPLIT.format("float"), "sequence", 3, 1e-4),
    "doubles": (SPLIT.format("double"), "sequence", 3, 1e-9),
    "halves": (HALVED, "sequence", 3, 5e-3),
    "strings": (SPLIT.format("string"), "sequence", 3, 1e-4),
    "empty": ("g (float[2] x) => (seq(double) y) { y = SequenceEmpty <dtype = 11> () }", "sequence", 0, 1e-9),
    "optional": ("g (float[2] x) => (optional(float[2]) y) { y = Optional (x) }", "optional", 1, 1e-4),
    "nothing": ("g (float[2] x) => (optional(float[2]) y) { y = Optional <type = float[2]> () }", "optional", 0, 1e-4),
}


def add(folder, graph, *flags):
    write_files(folder, {"m.onnx": onnx_model(graph)})
    return cli("add", "m.onnx", "case", ORT, *flags, cwd=folder)


@pytest.mark.parametrize("name", MODELS)
def test_add_and_record_write_a_container(tmp_path, name):
    graph, kind, count, tolerance = MODELS[name]
    done, case = add(tmp_path, graph), tmp_path / "case"
    assert done.returncode == 0, done
    assert ("y is empty" in done.stdout) == (count == 0)
    assert len(tensors_in(read_container(case / "y.pb", kind))) == count
    assert float(yaml.safe_load((case / "config.yaml").read_text())["tolerance"]) == tolerance
    written = (case / "y.pb").read_bytes()
    (case / "y.pb").unlink()
    assert cli("record", case).returncode == 0
    assert (case / "y.pb").read_bytes() == written


def test_a_stale_sequence_in_a_data_set_is_recorded_anew(tmp_path):
    assert add(tmp_path, SPLIT.format("float"), "--cosine=0.99").returncode == 0
    assert add(tmp_path, SPLIT.format("float"), "--data-set=more").returncode == 0
    case = write_files(tmp_path / "case", {"more/x.txt": "1 2 3 4 " * 3})
    assert "y[" in verdict(case).message
    assert "agree with each other and not with the file" in cli("explain", case, ORT).stdout
    assert cli("record", case).returncode == 0
    assert tensors_in(read_container(case / "more/y.pb", "sequence"))[2].tolist() == [1, 2, 3, 4]


def test_a_sequence_of_halves_is_compared_with_its_original(tmp_path):
    write_files(tmp_path, {"original.onnx": onnx_model(SPLIT.format("float"))})
    done = add(tmp_path, HALVED, "--against=original.onnx")
    assert done.returncode == 0, done
    assert "tolerance 0.005, which suits float16" in done.stdout


def test_a_sequence_is_an_input_only_from_a_file(tmp_path):
    graph = "g (seq(float[N]) x) => (float[M] y) { y = ConcatFromSequence <axis = 0> (x) }"
    assert "--input x=FILE.pb" in add(tmp_path, graph).stderr
    write_files(tmp_path, {"x.pb": numpy_helper.from_list([np.float32([1, 2]), np.float32([5])])})
    done = add(tmp_path, graph, "--input=x=x.pb")
    assert done.returncode == 0, done
    assert "warning" not in done.stdout
    assert np.loadtxt(tmp_path / "case/y.txt").tolist() == [1, 2, 5]


def test_a_sequence_inside_the_model_can_be_checked(tmp_path):
    graph = "g (float[3] x) => (float[3] y) { s = SplitToSequence (x) y = ConcatFromSequence <axis = 0> (s) }"
    assert add(tmp_path, graph, "--output=s").returncode == 0
    assert len(read_container(tmp_path / "case/s.pb", "sequence")) == 3


def test_no_file_holds_the_steps_of_a_sequence(tmp_path):
    done = add(tmp_path, SPLIT.format("float"), "--steps=2")
    assert done.returncode == 2
    assert "no file can hold its steps" in done.stderr
    assert not (tmp_path / "case").exists()
