"""Where the engines agree with each other and not with the file, either side of the case may be wrong."""

import json

import numpy as np
import pytest
from helpers.folders import make_case, snapshot
from helpers.in_process import cli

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
        (NHWC, -IMAGE, "x.txt seems to be saved with channels last (NHWC), as 1x4x5x3 and not as 1x3x4x5"),
        pytest.param(IMAGE.T, -IMAGE, "x.txt seems to be saved with the axes in reverse", marks=slow),
        pytest.param(IMAGE[:, ::-1], -IMAGE, "x.txt seems to be saved with the colours in reverse", marks=slow),
        pytest.param(NHWC[..., ::-1], -IMAGE, "with channels last (NHWC) and the colours in reverse", marks=slow),
        pytest.param(NHWC, -IMAGE.round(2), "with channels last (NHWC), as", marks=slow),
    ],
)
def test_an_input_in_another_layout_is_named_and_record_keeps_the_right_file(tmp_path, x, y, said):
    before = snapshot(case := make_case(tmp_path / "case", NEG, "tolerance: 1e-4", x=x, y=y))
    kind, text = explained(case)
    assert kind == "layout", text
    assert said in text, text
    assert "record" not in text, text
    assert "stale" not in text, text
    recorded = cli("record", case)
    assert recorded.returncode == 1
    assert said in recorded.stdout
    assert snapshot(case) == before


@slow
def test_an_expected_tensor_in_another_layout_is_named(tmp_path):
    graph = NEG.replace("y = Neg (x)", "y = Softmax (x)")
    right = np.exp(IMAGE) / np.exp(IMAGE).sum(-1, keepdims=True)
    _, text = explained(make_case(tmp_path / "case", graph, x=IMAGE, y=right.transpose(0, 2, 3, 1)))
    assert "y.txt seems to be saved with channels last" in text


@slow
def test_each_step_of_a_stream_is_transposed(tmp_path):
    case = make_case(
        tmp_path / "case", NEG, "stream: {steps: 2}", x=np.stack([NHWC, 2 * NHWC]), y=-np.stack([IMAGE, 2 * IMAGE])
    )
    assert "x.txt seems to be saved with channels last" in explained(case)[1]


@slow
def test_with_no_transpose_that_fits_neither_side_is_blamed(tmp_path):
    kind, text = explained(case := make_case(tmp_path / "case", NEG, x=IMAGE, y=IMAGE))
    assert kind == "stale"
    assert "either an input or the expected tensor is wrong" in text
    assert cli("record", case).returncode == 0


@slow
@pytest.mark.parametrize("z", [None, ""])
def test_record_keeps_the_right_file_of_two_inputs_though_another_file_is_lacking(tmp_path, z):
    graph = """g (float[1,3,4,5] x, float[1,2,4,5] d) => (float[1,5,4,5] y, float[1,3,4,5] z) {
        y = Concat <axis = 1> (x, d) z = Neg (x) }"""
    y = np.concatenate([IMAGE, IMAGE[:, :2]], 1)
    before = snapshot(make_case(tmp_path, graph, x=NHWC, d=NHWC[..., :2], y=y, z=z))
    assert "x.txt and d.txt seem to be saved with channels last" in cli("record", tmp_path).stdout
    assert snapshot(tmp_path) == before


@slow
def test_one_label_that_some_transpose_hits_is_no_evidence(tmp_path):
    graph = "g (float[1,3,4,5] x) => (int64[1,1] y) { f = Flatten (x) y = ArgMax <axis = 1> (f) }"
    assert NHWC.argmax() != IMAGE.argmax()
    make_case(tmp_path, graph, x=NHWC, y=str(IMAGE.argmax()))
    assert cli("record", tmp_path).returncode == 0


@slow
def test_a_transposed_image_of_one_channel_is_not_called_channels_first(tmp_path):
    image = IMAGE[:, :1]
    _, text = explained(make_case(tmp_path / "case", NEG.replace("1,3,", "1,1,"), x=image.swapaxes(2, 3), y=-image))
    assert "x.txt seems to be saved with the last two axes swapped" in text
