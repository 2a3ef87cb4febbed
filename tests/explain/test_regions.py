"""The smallest region in which a model differs from the one that it is compared against."""

import numpy as np
import onnx
import pytest
from helpers.explaining import explain
from helpers.folders import make_case, onnx_model
from helpers.nets import normal
from hypothesis import given
from hypothesis import strategies as st

from harness.explain.two_models.distances import distance, near_pairs
from harness.models.graphs.export_names import module_of

WEIGHTS = {name: normal(4, 4) / 2 + n for n, name in enumerate("uvw")} | {
    "bias": normal(4),
    "back": np.array([-1]),
    "end": np.array([1 - 2**63]),
    "one": np.array([1]),
    "three": np.array(3, "f4"),
    "zeros": np.zeros(4, "f4"),
    "mask": np.float32([0, 0, 0, -1e9]),
    "nearly": np.array(1.00003, "f4"),
}
VALUES = st.floats(-8000, width=32) | st.sampled_from([np.nan, -np.inf])  # anything but an attention mask
FLIP = "r = Relu (a) f = Slice (r, back, end, one, back)"
# Between a head and a tail: the original's nodes, the changed ones, and the operators of the region in each.
CHANGES = {
    "dropped": (FLIP, "f = Relu (a)", ["Slice"], []),
    "added": ("f = Relu (a)", FLIP, [], ["Slice"]),
    "merged wrongly": (
        "m = MatMul (a, w) f = Add (m, bias)",
        "f = Gemm <beta = 0.5> (a, w, bias)",
        ["MatMul", "Add"],
        ["Gemm"],
    ),
    "an attribute": (
        "r = Sin (a) f = LeakyRelu <alpha = 0.5> (r)",
        "r = Sin (a) f = LeakyRelu (r)",
        ["LeakyRelu"],
        ["LeakyRelu"],
    ),
    "after a harmless rewrite": (
        "p = Add (a, a) q = Mul (p, nearly) r = Sin (q) f = Neg (r)",
        "q = Sum (a, a) r = Sin (q) f = Abs (r)",
        ["Neg"],
        ["Abs"],
    ),
    "after a factor was moved": (
        "p = Mul (a, three) q = Relu (p) r = MatMul (q, w) f = Neg (r)",
        "q = Relu (a) m = MatMul (q, w) r = Mul (m, three) f = Abs (r)",
        ["Neg"],
        ["Abs"],
    ),
    "under an attention mask": (
        "s = Mul (a, three) m = Add (s, mask) f = Softmax (m)",
        "m = Add (a, mask) f = Softmax (m)",
        ["Mul"],
        [],
    ),
    "a bias of zero": ("r = Sin (a) f = Add (r, bias)", "r = Sin (a) f = Add (r, zeros)", ["Add"], ["Add"]),
    "a bias that was zero": ("r = Sin (a) f = Add (r, zeros)", "r = Sin (a) f = Add (r, bias)", ["Add"], ["Add"]),
    "after two names were swapped": (
        "p = Sin (a) q = Cos (a) s = Sub (p, q) f = Neg (s)",
        "q = Sin (a) p = Cos (a) s = Sub (q, p) f = Abs (s)",
        ["Neg"],
        ["Abs"],
    ),
}


def model(middle, renamed=False):
    nodes = f"a = MatMul (x, u) {middle} b = MatMul (f, v) t = Sin (b) y = Add (t, a)"
    proto = onnx_model(f"g (float[3,4] x) => (float[3,4] y) {{ {nodes} }}", **WEIGHTS)
    for node in proto.graph.node if renamed else []:
        for names in (node.input, node.output):
            names[:] = [name if name in {"x", "y", *WEIGHTS} else f"new_{name}" for name in names]
    return proto


def compared(work, original, changed, tolerance=0.01):
    files = {"original.onnx": original, "model.onnx": changed, "x.npy": normal(3, 4)}
    make_case(work / "case", None, f"reference: {{model: original.onnx}}\ntolerance: {tolerance}", files)
    return explain(work, "--target=onnxruntime")


@pytest.mark.parametrize("renamed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "dropped" else pytest.mark.slow) for n in CHANGES])
def test_the_region_holds_only_what_was_changed(tmp_path, name, renamed):
    before, after, theirs, ours = CHANGES[name]
    finding = compared(tmp_path, model(before), model(after, renamed))
    difference = finding["difference"]
    assert [[node["op_type"] for node in difference[side]] for side in ("other_nodes", "nodes")] == [theirs, ours]
    assert [node["op_type"] for node in difference["gone"]] == [each for each in theirs if each not in ours]
    assert finding["culprit"]["op_type"] in (ours or theirs)
    assert ("these attributes differ: alpha" in finding["notes"]) == (name == "an attribute")


@pytest.mark.slow
def test_a_moved_factor_is_not_blamed_for_a_fault_before_it_is_made_up_for(tmp_path):
    original = model("p = Mul (a, three) q = Relu (p) s = Add (q, p) m = LeakyRelu (s) f = Identity (m)")
    changed = model("q = Relu (a) s = Add (q, a) m = LeakyRelu <alpha = 0.012> (s) f = Mul (m, three)")
    finding = compared(tmp_path, original, changed, tolerance=1e-4)
    assert "LeakyRelu" in [node["op_type"] for node in finding["difference"]["nodes"]]


@pytest.mark.slow
def test_a_difference_that_only_data_movement_follows(tmp_path):
    graph = "g (float[3,4] x) => (float[4,3] y) {{ a = Sin (x) f = {} (a) t = Transpose (f) y = Identity (t) }}"
    finding = compared(tmp_path, *(onnx_model(graph.format(operator)) for operator in ("Neg", "Abs")))
    assert [node["op_type"] for node in finding["difference"]["nodes"]] == ["Abs"]


@pytest.mark.slow
def test_models_that_differ_only_by_rounding_have_no_culprit(tmp_path):
    original, changed = (model(f"r = Sin (a) c = Cos (a) {last}") for last in ("f = Div (r, c)", "f = Tan (a)"))
    finding = compared(tmp_path, original, changed, tolerance=1e-12)
    assert (finding["status"], finding["culprit"]) == ("failed", None)


@pytest.mark.parametrize(
    ("name", "scopes", "module"),
    [
        ("/layer1/layer1.0/conv1/Conv", None, "layer1.0.conv1"),
        ("/encoder/layer.0/attention/self/MatMul_1", None, "encoder.layer.0.attention.self"),
        ("/Relu", None, None),
        ("Relu_3", None, None),
        ("node_conv2d", "['', 'layer1', 'layer1.0.conv1', 'conv2d']", "layer1.0.conv1"),
        ("node_relu", "['', 'relu']", None),
        ("node_relu", "[", None),
    ],
)
def test_module_paths_of_both_exporters(name, scopes, module):
    node = onnx.NodeProto(name=name)
    if scopes:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert module_of(node) == module


@given(st.lists(VALUES, min_size=1, max_size=8), VALUES, st.integers(0, 7))
def test_only_equal_tensors_have_no_distance(values, other, place):
    theirs = np.float32(values)
    ours = theirs.copy()
    ours[place % ours.size] = other
    assert (distance(ours, theirs) == 0) == np.array_equal(ours, theirs, equal_nan=True)


def test_tensors_that_differ_in_one_element_are_no_pair():
    theirs = np.ones(100_000)
    ours = np.concatenate([theirs[1:], [1000]])
    assert near_pairs({"same": theirs, "other": ours}, {"theirs": theirs}, 0.01) == {("same", "theirs"): 0}
