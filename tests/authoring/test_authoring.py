import re
import shutil

import numpy as np
import onnx
import pytest
import yaml
from helpers import folders
from helpers.folders import (
    NEG,
    PROJECT,
    RESOURCES,
    UNKNOWN_TO_TVM,
    make_case,
    onnx_model,
    report_of,
    snapshot,
    verdict,
    write_files,
)
from helpers.in_process import cli
from hypothesis import given
from hypothesis import strategies as st

from harness.authoring.case_files import file_stems
from harness.authoring.sweep_spec import expand
from harness.errors import BadInput

ORT = ("--target", "onnxruntime")
EMBED = """g (int64[batch,tokens] ids, int64[batch,tokens] attention_mask) => (float[batch,tokens,8] y) {
    flat = Identity (ids) rows = Gather (table, flat)
    m = Cast <to = 1> (attention_mask) u = Unsqueeze (m, last) y = Mul (rows, u)
}"""
GROW = "g (float[1] x, float[N] past) => (float[M] y, float[M] now) { now = Concat <axis = 0> (past, x) y = Neg (now) }"


def add(tmp_path, graph, *options, **weights):
    write_files(tmp_path, {"m.onnx": onnx_model(graph, **weights)})
    return cli("add", "m.onnx", "suite/case", *options, cwd=tmp_path)


def config_of(tmp_path):
    return yaml.safe_load((tmp_path / "suite/case/config.yaml").read_text())


def test_add_makes_a_case_that_stands_alone_with_inputs_that_suit_their_use(tmp_path):
    table = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    onnx.save(
        onnx_model(EMBED, table=table, last=np.array([2])),
        write_files(tmp_path / "source", {"_": ""}) / "m.onnx",
        save_as_external_data=True,
        location="w.bin",
    )
    options = ["--dims", "ids=2x40", "--output", "rows", *ORT]
    done = folders.cli("add", "source/m.onnx", "suite/case", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stdout
    ids, mask = (np.loadtxt(tmp_path / f"suite/case/{name}.txt") for name in ("ids", "attention_mask"))
    assert ids.shape == mask.shape == (2, 40)
    assert 0 <= ids.min() < 200 < ids.max() < 300
    assert (mask == 1).all()
    assert config_of(tmp_path)["tolerance"] == 1e-4
    shutil.rmtree(tmp_path / "source")
    assert [output.relative_max_diff for output in verdict(tmp_path / "suite").outputs] == [0, 0]


def test_awkward_names_open_dims_links_and_npy(tmp_path):
    graph = """g (float[N,W] "a/b", float[N,W] a_b, float16[2] "onnx::Conv_1")
        => (float[N,W] "/m/Add_output_0", float16[2] config) {
        "/m/Add_output_0" = Sub ("a/b", a_b) config = Neg ("onnx::Conv_1") }"""
    done = add(tmp_path, graph, "--link", "--npy", *ORT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "dim W is open, and was set to 16" in done.stdout
    names = {path.name for path in (tmp_path / "suite/case").iterdir()}
    assert names == {"config.yaml", "a_b.npy", "a_b_2.npy", "onnx_Conv_1.npy", "m_Add_output_0.npy", "config_2.npy"}
    assert config_of(tmp_path)["outputs"]["config"]["tolerance"] == 5e-3


@given(
    st.lists(st.sampled_from(["CON", "nul.x", "A", "a", "a_2", "..", "config"]) | st.text(max_size=120), unique=True)
)
def test_file_names_are_distinct_and_legal_on_windows(names):
    stems = file_stems(names).values()
    assert len({stem.lower() for stem in stems}) == len(names)
    for stem in stems:
        assert re.fullmatch(r"[\w-][\w.-]{0,110}", stem, re.ASCII)
        assert stem.partition(".")[0].lower() not in ("con", "nul")


@pytest.mark.slow
def test_a_case_that_tvm_fails_stays(tmp_path):
    done = add(tmp_path, UNKNOWN_TO_TVM)
    assert (done.returncode, config_of(tmp_path)["tolerance"]) == (1, 1e-4)
    assert "failed at import" in done.stdout


def test_weak_outputs_get_a_warning_and_only_a_random_one_is_said_to_differ_between_runs(tmp_path):
    graph = """g (float[4] x) => (float[4] flat, float[4] nan, float[4] still, float[4] noisy, float[4] steady)
        <float[4] big = {1e6, 2e6, 3e6, 4e6}> {
        flat = Sub (x, x) nan = Div (flat, flat) still = Add (big, x) noisy = RandomNormalLike (x) steady = Neg (x) }"""
    stdout = add(tmp_path, graph, *ORT).stdout
    for text in ("flat is constant", "nan is all NaN", "still is barely moved"):
        assert text in stdout
    assert re.findall(r"warning: (\w+) differs between two runs", stdout) == ["noisy"]


def test_a_dim_named_as_a_sum_gets_the_sum(tmp_path):
    graph = """g (float["past + new + 1"] gain, float[past] a, float[new] b, float[1] c) => (float[N] y) {
        all = Concat <axis = 0> (a, b, c) y = Mul (all, gain) }"""
    done = add(tmp_path, graph, "--dims", "b=3", *ORT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert config_of(tmp_path)["inputs"]["gain"]["dims"] == [16 + 3 + 1]


@pytest.mark.parametrize(
    ("graph", "options", "status", "cause"),
    [
        (NEG, ["--dims", "z=4"], 2, "no input 'z'"),
        (NEG, ["--dims", "x=2x2"], 2, "cannot be 2x2"),
        (NEG, ["--output", "z"], 2, "no tensor 'z'"),
        (NEG, ["--input", "x=none.txt"], 2, "none.txt"),
        (NEG.replace("Neg", "Nonsense"), [], 1, "Nonsense"),
    ],
)
def test_nothing_is_left_half_made(tmp_path, graph, options, status, cause):
    done = add(tmp_path, graph, *options)
    assert (done.returncode, [path.name for path in tmp_path.iterdir()]) == (status, ["m.onnx"])
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_add_refuses_to_overwrite(tmp_path):
    before = snapshot(make_case(tmp_path / "suite/case"))
    assert add(tmp_path, NEG).returncode == 2
    assert snapshot(tmp_path / "suite/case") == before


@pytest.mark.slow
@pytest.mark.parametrize("form", [[], ["--npy"]])
def test_a_growing_stream_is_added_and_recorded(tmp_path, form):
    write_files(tmp_path, {"mine.txt": "1 2 3"})
    options = ["--steps", "3", "--state", "now=past", "--dims", "past=1", "--input", "x=mine.txt", *form, *ORT]
    assert add(tmp_path, GROW, *options).returncode == 0
    write_files(tmp_path / "suite/case", {"m.onnx": onnx_model(GROW.replace("Neg", "Abs"))})
    assert verdict(tmp_path / "suite").status == "failed"
    assert cli("record", tmp_path / "suite").returncode == 0
    values = np.load(tmp_path / "suite/case/y.npy") if form else np.loadtxt(tmp_path / "suite/case/y.txt")
    assert values.tolist() == [0, 1, 0, 1, 2, 0, 1, 2, 3]


@pytest.mark.slow
def test_record_rewrites_only_what_moved_in_the_folders_own_layout(tmp_path):
    shutil.copytree(RESOURCES / "layouts", tmp_path, dirs_exist_ok=True)
    make_case(tmp_path / "close", y="-1 2 -3 -4.01")
    make_case(tmp_path / "by_index", y=None, files={"config.txt": "output_names = y", "0.txt": "-1 2 -3 -8"})
    make_case(tmp_path / "new", y=None)
    make_case(tmp_path / "reshaped", config="outputs:\n  y: {dims: [2]}  # mine\n", y="1 2")
    write_files(tmp_path, {"mnn_plain/output.txt": "7", "onnx_model_zoo/test_data_set_0/output_0.pb": np.ones(1)})
    before = snapshot(tmp_path)

    dry = cli("record", tmp_path, "--dry-run", "--jobs=1")
    assert snapshot(tmp_path) == before
    assert re.search(r"by_index +0\.txt +0\.5 +would be rewritten", dry.stdout)
    assert folders.cli("record", tmp_path, "--jobs=1").returncode == 0
    changed = {str(path.relative_to(tmp_path)) for path, _ in snapshot(tmp_path).items() - before.items()}
    assert changed == {
        *("by_index/0.txt", "new/y.txt", "reshaped/y.txt", "reshaped/config.yaml", "mnn_plain/output.txt"),
        "onnx_model_zoo/test_data_set_0/output_0.pb",
    }
    assert (tmp_path / "reshaped/config.yaml").read_text() == "outputs:\n  y: {dims: [4]}  # mine\n"
    assert report_of(tmp_path, ["onnxruntime"]).ok


def test_record_leaves_a_case_alone_when_any_of_its_data_sets_fails(tmp_path):
    before = snapshot(make_case(tmp_path, config="data_sets: [more]", y="0 0 0 0", files={"more/x.txt": "1"}))
    assert cli("record", tmp_path).returncode == 1
    assert snapshot(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"), [("fifo_buffer", 21), ("conv", 48), ("concat", 14), ("batch_normalization", 5)]
)
def test_the_shipped_sweeps_pass_and_a_second_sweep_changes_nothing(tmp_path, name, count):
    command = ["sweep", PROJECT / f"configs/sweeps/{name}.yaml", tmp_path, "--allow-code", "--jobs=1"]
    assert f"{count} written" in cli(*command).stdout
    before = snapshot(tmp_path)
    assert f"{count} unchanged" in cli(*command).stdout
    assert snapshot(tmp_path) == before
    assert report_of(tmp_path, allow_code=True).summary == {"blocked": 0, "failed": 0, "passed": count, "skipped": 0}


SPEC = "operator: Relu\nvary: {n: %s}\ninputs:\n  x: {dims: ['{{ %s }}']}"


@pytest.mark.slow
def test_a_changed_spec_reuses_what_it_can_and_spares_other_folders(tmp_path):
    def sweep(values):
        write_files(tmp_path, {"spec.yaml": SPEC % (values, "n")})
        return cli("sweep", "spec.yaml", "out", "--jobs=1", cwd=tmp_path)

    sweep([5, 6])
    assert "1 left over, 1 unchanged, 1 written" in sweep([6, 7]).stdout
    before = snapshot(make_case(tmp_path / "out/n=8"))
    assert sweep([8]).returncode == 2
    assert snapshot(tmp_path / "out/n=8") == before


@pytest.mark.slow
def test_a_template_that_does_not_run_is_not_called_by_its_scratch_file(tmp_path):
    spec = {"template": folders.onnx_text(NEG.replace("Neg", "Nonsense")), "vary": {"n": [1]}}
    done = cli("sweep", write_files(tmp_path, {"spec.yaml": yaml.dump(spec)}) / "spec.yaml", tmp_path / "out")
    assert "n=1: failed: the template does not run on onnxruntime" in done.stdout


@pytest.mark.parametrize(
    ("values", "expression", "cause"),
    [
        ([1], "m", "spec.yaml:4: 'm' is undefined"),
        ([1], "n.__class__.__base__", "unsafe"),
        ([1], "[1] * 10 ** 10", "too large"),
        ([-1], "n", "spec.yaml:4: inputs.x.dims"),
        ([1, 1], "n", "would both be called n=1"),
        (list(range(30_000)), "n", "limit"),
    ],
    ids=range(6),
)
def test_a_bad_spec_is_refused(tmp_path, values, expression, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        expand(write_files(tmp_path, {"spec.yaml": SPEC % (values, expression)}) / "spec.yaml")
