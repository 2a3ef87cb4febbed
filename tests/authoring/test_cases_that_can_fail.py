"""`add` takes its bounds from precision alone, and looks for inputs on which a wrong engine would be caught."""

import numpy as np
import pytest
import yaml
from helpers.folders import onnx_model, write_files
from helpers.in_process import cli
from helpers.nets import normal
from hypothesis import given
from hypothesis import strategies as st

from harness.authoring.bounds import bound_between, bound_for
from harness.authoring.usage import Usage, usages_of
from harness.authoring.values import SPREADS, seeded_values
from harness.authoring.weakness import is_blank, is_saturated
from harness.models.formats import model_files, open_model

ORT = "--target=onnxruntime"
HEAD = "g (float[2,8] x) => (float[2,8] y) <float s = {0.02}, int8 z = {0}, float k = {%s}> { %s }"
W = normal(8, 8)
WEIGHTS = {"w": W, "half": W.astype(np.float16), "bytes": np.round(W * 40).astype(np.int8)}
BODIES = {
    "float32": "y = MatMul (x, w)",
    "float16": "h = Cast <to = 10> (x) m = MatMul (h, half) y = Cast <to = 1> (m)",
    "float16 weights": "wide = Cast <to = 1> (half) y = MatMul (x, wide)",
    "float16 elsewhere": "h = Cast <to = 10> (x) unused = Neg (h) y = MatMul (x, w)",
    "float16 for a shape": "h = Cast <to = 10> (x) dims = Shape (h) m = MatMul (x, w) y = Reshape (m, dims)",
    "a mask of bytes": "keep = Cast <to = 1> (bytes) masked = Mul (w, keep) y = MatMul (x, masked)",
    "quantized in a branch": """go = Cast <to = 9> (k) y = If (go) <
        then_branch = a () => (float[2,8] p) { d = DequantizeLinear (bytes, s, z) p = MatMul (x, d) },
        else_branch = b () => (float[2,8] q) { q = Neg (x) }>""",
    "quantized": "q = QuantizeLinear (x, s, z) d = DequantizeLinear (q, s, z) y = MatMul (d, w)",
    "quantized weights": "d = DequantizeLinear (bytes, s, z) y = MatMul (x, d)",
}
BRANCHES = """at = If (go) <
    then_branch = a () => (int64[32] p) { p = Abs (x) }, else_branch = b () => (int64[32] q) { q = Neg (x) }>"""
slow = pytest.mark.slow


def saved(folder, name, graph, **weights):
    return write_files(folder, {f"{name}.onnx": onnx_model(graph, **weights)}) / f"{name}.onnx"


def opened(folder, graph, **weights):
    return open_model(model_files(saved(folder, "m", graph, **weights)))


def add(model, *options):
    return cli("add", model, model.parent / "case", ORT, *options)


def config_of(folder):
    return yaml.safe_load((folder / "case/config.yaml").read_text())


@pytest.mark.parametrize(
    ("ours", "theirs", "alone", "between"),
    [
        ("float32", "float32", 1e-4, {"tolerance": 1e-4}),
        ("float16", "float32", 5e-3, {"tolerance": 5e-3}),
        ("float32", "float16", 1e-4, {"tolerance": 5e-3}),
        ("float16 weights", "float32", 1e-4, {"tolerance": 5e-3}),
        ("float16 weights", "float16 weights", 1e-4, {"tolerance": 1e-4}),
        ("float16 elsewhere", "float32", 1e-4, {"tolerance": 1e-4}),
        ("float16 for a shape", "float32", 1e-4, {"tolerance": 1e-4}),
        ("a mask of bytes", "float32", 1e-4, {"tolerance": 1e-4}),
        ("quantized in a branch", "float32", 1e-4, {"cosine": 0.99}),
        ("quantized", "float32", 1e-4, {"cosine": 0.99}),
        ("quantized weights", "float16", 1e-4, {"cosine": 0.99}),
        ("quantized", "quantized", 1e-4, {"tolerance": 1e-2}),
    ],
)
def test_the_bound_follows_from_precision(tmp_path, ours, theirs, alone, between):
    precisions = [opened(tmp_path, HEAD % (1, BODIES[name]), **WEIGHTS).precision_of("y") for name in (ours, theirs)]
    output = np.ones((2, 8), np.float32)
    assert (bound_for(output, precisions[0]), bound_between(output, *precisions)[0]) == ({"tolerance": alone}, between)
    assert bound_between(output.astype(np.int64), *precisions)[0] == {}
    assert "cosine" not in bound_between(output[:, :1], *precisions)[0]


def test_scaling_an_image_of_bytes_is_no_quantization(tmp_path):
    graph = "g (uint8[4] x) => (float[4] y) <float s = {0.02}, uint8 z = {128}> { y = DequantizeLinear (x, s, z) }"
    assert not opened(tmp_path, graph).precision_of("y").is_reduced


def test_an_export_that_is_off_fails_and_the_figure_is_printed(tmp_path):
    original, export = (
        saved(tmp_path, n, HEAD % (k, "y = Mul (x, k)")) for n, k in (("original", 1), ("export", 1.24))
    )
    done = add(export, "--against", original)
    assert (done.returncode, config_of(tmp_path)["tolerance"]) == (1, 1e-4)
    assert (
        "y has a relative max diff of 0.24 and a least cosine of 1.0000; it is held to tolerance 0.0001" in done.stdout
    )


@slow
@pytest.mark.parametrize(
    ("options", "status", "held_to"),
    [
        (["--tolerance=0.3"], 0, "tolerance: 0.3"),
        (["--cosine=0.9"], 0, "{cosine: 0.9}"),
        (["--cosine=0.9", "--tolerance=0.1"], 1, "{tolerance: 0.1, cosine: 0.9}"),
    ],
)
def test_the_user_may_choose_the_bound(tmp_path, options, status, held_to):
    original, export = (
        saved(tmp_path, n, HEAD % (k, "y = Mul (x, k)")) for n, k in (("original", 1), ("export", 1.24))
    )
    assert add(export, "--against", original, *options).returncode == status
    assert held_to in (tmp_path / "case/config.yaml").read_text()


@slow
@pytest.mark.parametrize("option", ["--cosine=0", "--cosine=nan", "--tolerance=1", "--tolerance=-1", "--cosine=0.9"])
def test_a_bound_that_would_check_nothing_is_refused(tmp_path, option):
    done = add(saved(tmp_path, "m", "g (float[4,1] x) => (float[4,1] y) { y = Neg (x) }"), option)
    assert done.returncode == 2
    assert option.partition("=")[0] in done.stderr
    assert not (tmp_path / "case").exists()


@slow
@pytest.mark.parametrize("broken", ["ours", "theirs"])
def test_the_model_that_does_not_run_is_named(tmp_path, broken):
    ours, theirs = (
        saved(tmp_path, n, HEAD % (1, "y = Nonsense (x)" if n == broken else "y = Neg (x)")) for n in ("ours", "theirs")
    )
    done = add(ours, "--against", theirs)
    assert done.returncode == 1, done.stderr
    assert f"{broken}.onnx does not run on onnxruntime" in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("k", "body"),
    [
        (6, "d = Sub (x, k) y = Relu (d)"),
        pytest.param(9, "d = Sub (x, k) y = Sqrt (d)", marks=slow),
        pytest.param(1000, "d = Mul (x, k) y = Tanh (d)", marks=slow),
    ],
)
def test_other_inputs_are_tried_until_the_output_says_something(tmp_path, k, body):
    done = add(saved(tmp_path, "m", HEAD % (k, body)))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "left y blank or saturated" in done.stdout, done.stdout + done.stderr
    values = np.loadtxt(tmp_path / "case/y.txt")
    assert len(np.unique(values[np.isfinite(values)].round(2))) >= 4


@slow
def test_a_quiet_second_output_gets_a_data_set_of_its_own_and_the_usual_inputs_stay(tmp_path):
    graph = HEAD.replace("y)", 'y, float[2,8] "a/b")') % (6, 'y = Tanh (x) d = Sub (x, k) "a/b" = Relu (d)')
    done = add(saved(tmp_path, "m", graph), "--target=llvm")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stdout, done.stdout + done.stderr
    assert np.abs(np.loadtxt(tmp_path / "case/x.txt")).max() < 6
    assert np.loadtxt(tmp_path / "case/other_range/a_b.txt").any()


@slow
def test_a_model_that_refuses_negative_integers_gets_positive_ones(tmp_path):
    graph = "g (int32[64] x, int32[64] w) => (int32[64] y) <int32 one = {1}> { d = Add (w, one) y = Div (x, d) }"
    assert add(saved(tmp_path, "m", graph)).returncode == 0


@slow
@pytest.mark.parametrize("options", [[], ["--npy"]])
@pytest.mark.parametrize(("body", "status"), [("y = Sub (x, z)", 0), ("y = Add (x, z)", 1)])
def test_a_model_with_float16_inputs_is_compared_with_its_original(tmp_path, body, status, options):
    head = "g (float[2,8] x, float[2,8] z) => (float[2,8] y) { %s }"
    half, original = (
        saved(tmp_path, "half", head.replace("float", "float16") % body),
        saved(tmp_path, "o", head % "y = Sub (x, z)"),
    )
    done = add(half, "--against", original, *options)
    assert (done.returncode, config_of(tmp_path)["tolerance"]) == (status, 5e-3), done.stdout + done.stderr


@slow
def test_models_of_unlike_dtypes_are_refused_with_both_named(tmp_path):
    ours, theirs = (saved(tmp_path, d, f"g ({d}[4] x) => ({d}[4] y) {{ y = Neg (x) }}") for d in ("int8", "float"))
    done = add(ours, "--against", theirs)
    assert done.returncode == 2
    assert "x is int8 in " in done.stderr
    assert "but float32 in " in done.stderr


@slow
@pytest.mark.parametrize(("theirs", "outputs"), [(("t1", "t2"), ["y", "t2"]), (("t2", "t3"), ["y"])])
def test_logits_are_compared_only_where_both_models_give_them_one_name(tmp_path, theirs, outputs):
    body, bias = "{0} = Neg (x) {1} = Add ({0}, bias) y = Softmax ({1})", np.float32([1e6, *[0] * 7])
    ours, other = (
        saved(tmp_path, n, HEAD % (1, body.format(*t)), bias=bias) for n, t in (("a", ("t1", "t2")), ("b", theirs))
    )
    assert add(ours, "--against", other).returncode == 0
    assert list(config_of(tmp_path)["outputs"]) == outputs


@slow
def test_the_tensor_before_a_saturated_softmax_is_checked_too(tmp_path):
    graph = HEAD % (1, "logits = Add (x, bias) p = Softmax (logits) y = Identity (p)")
    assert add(saved(tmp_path, "m", graph, bias=np.float32([1e6, *[0] * 7]))).returncode == 0
    assert list(config_of(tmp_path)["outputs"]) == ["y", "logits"]


@slow
@pytest.mark.parametrize("body", ["y = Sub (x, x)", "d = Sub (x, x) y = Div (d, d)"])
def test_only_zeros_or_nan_make_no_case_unless_the_inputs_are_given_or_empty_or_swept(tmp_path, body):
    model = saved(tmp_path, "m", graph := f"g (float[N] x) => (float[N] y) {{ {body} }}")
    done = add(model)
    assert done.returncode == 1
    assert "only zeros or NaN" in done.stderr
    assert not (tmp_path / "case").exists()
    spec = {"template": f'<ir_version: 8, opset_import: ["" : 17]> {graph}', "vary": {"n": [1]}}
    write_files(tmp_path, {"x.txt": "1 2", "spec.yaml": yaml.dump(spec)})
    assert cli("add", model, tmp_path / "given", ORT, f"--input=x={tmp_path}/x.txt").returncode == 0
    assert cli("add", model, tmp_path / "empty", ORT, "--dims=x=0").returncode == 0
    assert "1 written" in cli("sweep", tmp_path / "spec.yaml", tmp_path / "swept").stdout


@slow
def test_an_export_that_gives_only_zeros_makes_a_case_that_fails(tmp_path):
    original, export = (saved(tmp_path, n, HEAD % (k, "y = Mul (x, k)")) for n, k in (("original", 1), ("export", 0)))
    assert "failed at compare" in add(export, "--against", original).stdout


def test_inputs_beside_given_ones_are_named_and_token_types_are_zeros(tmp_path):
    graph = """g (int64[1,8] input_ids, int64[1,8] token_type_ids, float[1,8] noise) => (float[1,8] y) {
        a = Gather (w, input_ids) b = Gather (w, token_type_ids) y = Sum (a, b, noise) }"""
    write_files(tmp_path, {"ids.txt": "0 1 2 3 4 5 6 7"})
    done = add(saved(tmp_path, "m", graph, w=W[0]), f"--input=input_ids={tmp_path}/ids.txt")
    assert "token_type_ids (all zeros), noise had no --input" in done.stdout
    assert not np.loadtxt(tmp_path / "case/token_type_ids.txt").any()


@pytest.mark.parametrize(
    ("body", "is_signed"),
    [
        ("y = Abs (x)", True),
        ("y = Div (t, x)", True),
        ("at = ArgMax (x) y = Gather (t, at)", True),
        ("y = Gather (t, x)", False),
        ("at = Add (x, t) y = Gather (t, at)", False),
        ("y = Pow (t, x)", False),
        ("y = Pow (x, t)", True),
        (f"{BRANCHES} y = Tile (t, at)", False),
        ("y = other.Unknown (x)", False),
    ],
)
def test_integers_take_both_signs_unless_they_may_be_indices(tmp_path, body, is_signed):
    model = opened(tmp_path, f"g (int64[32] x) => (int64[N] y) {{ {body} }}", t=np.arange(32))
    usage = usages_of(model, model.signature.inputs)["x"]
    values = seeded_values("x", (32,), np.dtype(np.int64), usage, SPREADS[0], np.random.default_rng(0))
    assert (values.min() < 0) == is_signed
    assert values.max() > 0


def test_two_branches_may_give_one_name_to_different_tensors(tmp_path):
    graph = """g (int64[2] i, int64[2] k, bool go) => (float[2] y) { y = If (go) <
        then_branch = a () => (float[2] p) { t = Neg (short) n = Identity (i) p = Gather (t, n) },
        else_branch = b () => (float[2] p) { t = Neg (long) n = Identity (k) p = Gather (t, n) }> }"""
    model = opened(tmp_path, graph, short=normal(3), long=normal(50))
    usages = usages_of(model, model.signature.inputs)
    assert (usages["i"].index_bound, usages["k"].index_bound) == (3, 50)


@given(
    st.sampled_from(["int8", "int16", "int32", "int64", "int4"]), st.integers(2, 9), st.integers(0, 999), st.booleans()
)
def test_even_two_integers_have_both_signs_and_no_divisor_is_zero(dtype, count, seed, is_divisor):
    rng = np.random.default_rng(seed)
    values = seeded_values("x", (count,), np.dtype(dtype), Usage(is_divisor=is_divisor), SPREADS[0], rng).astype(int)
    assert values.min() < 0 < values.max()
    assert not is_divisor or {0, -1}.isdisjoint(values)


@pytest.mark.parametrize(
    ("values", "blank", "saturated"),
    [
        (W, False, False),
        (np.maximum(W, 0), False, False),
        (np.float32([0.3, 0.7]), False, False),
        (np.int64([3]), False, False),
        (np.float32([0, np.nan, -np.inf]), True, False),
        (np.float32([0.9999, 0.0001]), False, True),
        (np.clip(1000 * W, 0, 6), False, True),
        (np.int8([127, -128] * 4), False, True),
        (np.float32([0.1, 0.10001]), False, True),
    ],
)
def test_what_counts_as_blank_or_saturated(values, blank, saturated):
    assert (is_blank([values]), is_saturated([values])) == (blank, saturated)
