"""Where a rule or a mask is named, and what it then holds for."""

import numpy as np
import pytest
from helpers.folders import make_case, onnx_model, report_of, verdicts, write_files
from helpers.in_process import cli

MASKED = "g (float[2,2] x, int64[2] m) => (float[2,2] y) { y = Neg (x) }"
CONFIGS = {
    "cosine: 0.99\nmask: m": "passed",
    "cosine: 0.99": "failed",
    "outputs: {y: {cosine: 0.99, tolerance: 1e-3, mask: m}}": "failed",
    "outputs: {y: {top_k: 1, mask: m}}": "passed",
    "top_k: 2": "blocked",
    "top_k: 1.5": "blocked",
    "cosine: 0": "blocked",
    "mask: nope": "blocked",
    "data_sets: [empty]\nmask: m": "blocked",
}


def test_rules_in_a_config(tmp_path):
    for number, config in enumerate(CONFIGS):
        files = {"empty/x.txt": "1 2 3 4", "empty/m.txt": "0 0", "empty/y.txt": "1 2 3 4"} if "empty" in config else {}
        make_case(tmp_path / str(number), MASKED, config, files, x="1 2 3 4", m="1 0", y="-1 -2.1 9 9")
    assert [result.status for result in verdicts(tmp_path).values()] == list(CONFIGS.values())


def test_history_and_record_speak_of_the_cosine(tmp_path):
    for y in ("-1 2 -3 -4.1", "-1 2 -3 -4.5"):
        report = report_of(
            make_case(tmp_path / "case", config="cosine: 0.99", y=y), ["onnxruntime"], history=tmp_path / "h.db"
        )
    assert report.changes.items[0].detail.startswith("cosine 0.9999")
    assert "cosine 0.998" in cli("record", tmp_path / "case", "--dry-run").stdout


TOP = "g (float[1,3] x) => (float[1,3] y) { y = Neg (x) }"
WRONG_CLASS = {"x": "-1 -1.02 0", "y": "1.02 1 0"}  # within 0.05, and with another top class
KEEP_TOP_K = {
    "target": {"config.yaml": "top_k: 1\ntargets: {onnxruntime: {tolerance: 0.05}}"},
    "output": {"config.yaml": "top_k: 1\noutputs: {y: {tolerance: 0.05}}"},
    "rule_of_an_output": {"config.yaml": "top_k: 1\noutputs: {y: {cosine: 0.9}}"},
    "config_txt": {"config.yaml": "tolerance: 0.05", "config.txt": "top_k = 1"},
    "data_set": {
        "config.yaml": "outputs: {y: {top_k: 1}}\ndata_sets: {a: {outputs: {y: {tolerance: 0.05}}}}",
        **{f"a/{name}.txt": values for name, values in WRONG_CLASS.items()},
        "y.txt": "1 1.02 0",
    },
}


def test_a_narrower_setting_never_drops_a_rule(tmp_path):
    for name, files in KEEP_TOP_K.items():
        make_case(tmp_path / name, TOP, files=files, **WRONG_CLASS)
    results = verdicts(tmp_path)
    for name in KEEP_TOP_K:
        assert "the top 1 at [0] are [1], expected [0]" in results[name].message, name


def test_record_keeps_a_file_where_it_is_the_rule_that_is_at_fault(tmp_path):
    graph = "g (float[2,1] x) => (float[2,1] y) { y = Neg (x) }"
    done = cli("record", make_case(tmp_path, graph, "cosine: 0.99", x="1 2", y="7 7"))
    assert "would check nothing" in done.stdout
    assert (tmp_path / "y.txt").read_text() == "7 7"


# Every axis has the size 4, so that sizes show nothing.
BODY = """<int64[3] cube = {1, 4, 4}, int64[4] heads = {1, 4, 2, -1}> {
  placed = Add (x, positions)  split = Reshape (placed, heads)  tokens = Reshape (split, cube)
  pooled = ReduceMax <axes = [1], keepdims = 0> (x)
  turned = Transpose <perm = [0, 2, 1]> (tokens)
  scores = ReduceMax <axes = [2], keepdims = 0> (tokens)
}"""
SIGNATURE = "(float[1,{0},4] x, int64[1,{0}] m) => "
SIGNATURE += "(float[{1}] tokens, float[{2}] pooled, float[{3}] turned, float[{4}] scores)"
DIMS = {
    "named": ("T", "1,T,4", "1,4", "1,4,T", "1,T"),
    "misnamed": ("T", "a,b,c", "a,d", "a,e,f", "a,g"),
    "fixed": ("4", "1,4,4", "1,4", "1,4,4", "1,4"),
}
ONES = np.ones((1, 4, 4), np.float32)
RIGHT = {"tokens": ONES, "pooled": ONES[0, :1], "turned": ONES, "scores": ONES[0, :1]}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Each case is wrong in one output, and only at the positions that the mask has zeros for."""
    root = tmp_path_factory.mktemp("masks")
    for kind, dims in DIMS.items():
        model = onnx_model(f"g {SIGNATURE.format(*dims)} {BODY}", positions=0 * ONES)
        files = {"m.onnx": model, "x.npy": ONES, "m.npy": np.array([[1, 1, 0, 0]])}
        files |= {f"{name}.npy": values for name, values in RIGHT.items()}
        for name, values in RIGHT.items():
            wrong = np.concatenate([values[:, :2], 99 * values[:, 2:]], axis=1)
            write_files(root / kind / name, files | {"config.yaml": "mask: m", f"{name}.npy": wrong})
        write_files(root / kind / "for_none", files | {"config.yaml": "mask: m\noutputs: [pooled]"})
    return verdicts(root)


@pytest.mark.parametrize("kind", DIMS)
def test_the_cases_mask_goes_by_the_models_own_axes(masked, kind):
    statuses = {name: masked[f"{kind}/{name}"].status for name in RIGHT}
    assert statuses == {"tokens": "passed", "scores": "passed", "pooled": "failed", "turned": "failed"}
    assert "m masks tokens, scores, and not pooled, turned" in masked[f"{kind}/tokens"].notes
    assert masked[f"{kind}/for_none"].status == "blocked"
    assert "pooled: {mask: m}" in masked[f"{kind}/for_none"].message


@pytest.mark.parametrize("dims", [("S", "T"), ("4", "4")])
def test_the_cases_mask_is_not_for_another_input_of_the_same_length(tmp_path, dims):
    """The mask is tied to `source` by the names of their dims, or by the node that multiplies the two."""
    graph = "g (float[1,{0}] source, float[1,{0}] m, float[1,{1}] other) => (float[1,{0}] kept, float[1,{1}] y)"
    graph = graph.format(*dims) + " { weighted = Mul (source, m)  kept = Neg (source)  y = Neg (other) }"
    inputs = {"source": "1 1 1 1", "other": "1 1 1 1", "m": "1 1 0 0"}
    (result,) = verdicts(make_case(tmp_path, graph, "mask: m", kept="-1 -1 9 9", y="-1 -1 9 9", **inputs)).values()
    assert [failure.tensor for failure in result.failures] == ["y"]


@pytest.mark.parametrize(("axis", "status"), [(1, "blocked"), (2, "passed")])
def test_where_the_graph_pairs_the_mask_with_a_later_axis_the_first_is_not_masked(tmp_path, axis, status):
    """With a new axis at 1, the mask lies along the last axis of x, and y has one value for each channel."""
    graph = f"""g (float[1,2,2] x, float[1,2] m) => (float[1,2] y) <int64[1] new = {{{axis}}}, int64[1] last = {{2}}> {{
      wide = Unsqueeze (m, new)  kept = Mul (x, wide)  y = ReduceSum <keepdims = 0> (kept, last)
    }}"""
    (result,) = verdicts(make_case(tmp_path, graph, "mask: m", x="1 0 1 0", m="1 0", y="1 99")).values()
    assert result.status == status


def test_an_unread_mask_is_not_for_one_of_two_inputs_with_an_axis_of_its_length(tmp_path):
    graph = "g (float[2,1,1] x, float[1,2] m, float[1,2] speaker) => (float[1,2] y) { y = Neg (speaker) }"
    (result,) = verdicts(make_case(tmp_path, graph, "mask: m", x="1 1", m="1 0", speaker="1 1", y="-1 99")).values()
    assert result.status == "blocked"
