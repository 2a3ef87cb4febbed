"""Where the engines agree with each other and not with the file, either side of the case may be wrong."""

import json

import numpy as np
import pytest
from helpers.folders import cli, make_case, snapshot

IMAGE = np.random.default_rng(0).normal(size=(1, 3, 4, 5)).astype(np.float32)
NEG = "g (float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Neg (x) }"
NHWC = IMAGE.transpose(0, 2, 3, 1)
slow = pytest.mark.slow


def explained(folder):
    done = cli("explain", folder, "--target=onnx-reference", "--json", folder.parent / "finding.json")
    return json.loads((folder.parent / "finding.json").read_text())["kind"], done.stdout


@pytest.mark.parametrize(
    ("x", "y", "said"),
    [
        (NHWC, -IMAGE, "x.txt seems to be saved with its channels last (NHWC), as 1x4x5x3 and not as 1x3x4x5"),
        pytest.param(IMAGE.T, -IMAGE, "x.txt seems to be saved with its axes in reverse", marks=slow),
        pytest.param(IMAGE[:, ::-1], -IMAGE, "x.txt seems to be saved with its colours in reverse", marks=slow),
    ],
)
def test_an_input_in_another_layout_is_named_and_record_keeps_the_right_file(tmp_path, x, y, said):
    before = snapshot(case := make_case(tmp_path / "case", NEG, x=x, y=y))
    kind, text = explained(case)
    assert (kind, said in text, "record" in text, "stale" in text) == ("layout", True, False, False), text
    recorded = cli("record", case)
    assert (recorded.returncode, said in recorded.stdout, snapshot(case)) == (1, True, before)


@slow
def test_an_expected_tensor_in_another_layout_is_named(tmp_path):
    graph = NEG.replace("y = Neg (x)", "y = Softmax (x)")
    right = np.exp(IMAGE) / np.exp(IMAGE).sum(-1, keepdims=True)
    _, text = explained(make_case(tmp_path / "case", graph, x=IMAGE, y=right.transpose(0, 2, 3, 1)))
    assert "y.txt has the right values, but seems to be saved with its channels last" in text


@slow
def test_each_step_of_a_stream_is_transposed(tmp_path):
    case = make_case(
        tmp_path / "case", NEG, "stream: {steps: 2}", x=np.stack([NHWC, 2 * NHWC]), y=-np.stack([IMAGE, 2 * IMAGE])
    )
    assert "x.txt seems to be saved with its channels last" in explained(case)[1]


@slow
def test_with_no_transpose_that_fits_neither_side_is_blamed(tmp_path):
    kind, text = explained(case := make_case(tmp_path / "case", NEG, x=IMAGE, y=IMAGE))
    assert (kind, "either an input or the expected tensor is wrong" in text) == ("stale", True)
    assert cli("record", case).returncode == 0
