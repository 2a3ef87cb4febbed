"""`record`, `add --data-set` and `sweep` replace only what they may, and leave a case that passes."""

import json
import re

import numpy as np
import onnx
import pytest
from helpers.folders import NEG, make_case, onnx_text, report_of, snapshot, write_files
from helpers.in_process import cli

from harness.authoring import recording
from harness.authoring.refreshing import updated_config
from harness.cases.discovery import case_at
from harness.config.options import Options
from harness.errors import BadInput

ORT = "--target=onnxruntime"
STALE = "9 9 9 9"
LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"
TWO = "g (float[4] x) => (float[4] y, float[4] z) { y = Neg (x) z = Abs (x) }"
TWICE = "g (float[1,N] x) => (float[1,M] y) { y = Concat <axis = 1> (x, x) }"
RANDOM = "g (float[4] x) => (float[4] y) { y = RandomNormalLike (x) }"
slow = pytest.mark.slow


def errors_of(done):
    return dict(
        line.removeprefix("error: ").split(": ", 1) for line in done.stdout.splitlines() if line[:6] == "error:"
    )


def test_record_keeps_what_it_cannot_compare_and_all_of_a_blocked_case(tmp_path):
    kept = {
        "lfs": ({"y": LFS}, "git lfs pull"),
        "utf16": ({"y": STALE.encode("utf-16")}, "not UTF-8"),
        "conflict": ({"y": "<<<<<<< HEAD\n1 2 3 4\n=======\n"}, "remove it to have it recorded anew"),
        "cut_short": ({"y": None, "files": {"y.npy": b"\x93NUMPY"}}, "not a usable .npy"),
        "commas": ({"y": "-1,0\n2,0\n-3,0\n-4,5\n"}, "decimal"),
        "other_dims": ({"y": None, "config": "outputs: {y: {dims: [3]}}", "files": {"y.npy": np.ones(4)}}, "dims 3"),
        "beside_lfs": ({"graph": TWO, "x": "1 2 3 4", "y": STALE, "z": LFS}, "git lfs pull"),
        "unlisted": ({"y": STALE, "files": {"more/x.txt": "1 2 3 4"}}, "does not list"),
        "unlisted_but_right": ({"files": {"more/x.txt": "1 2 3 4"}}, "does not list"),
        "unread_config": ({"y": STALE, "files": {"data.json": "{}"}}, "would not be read"),
        "misspelt": ({"y": STALE, "config": "targets: {onnxruntim: {tolerance: 1e-9}}"}, "did you mean"),
        "random": ({"graph": RANDOM, "x": "1 2 3 4", "y": STALE}, "would be failed on onnxruntime"),
        "one_for_two": (
            {"graph": TWO, "x": "1 2 3 4", "y": "-1 -2 -3 -4", "config": "outputs: {y: {}, z: {file: y.txt}}"},
            "would be failed on onnxruntime",
        ),
        "later_input": (
            {
                "y": None,
                "config": "outputs: {y: {file: b/x.txt}}\ndata_sets: {b: {outputs: {y: {file: y.txt}}}}",
                "files": {"b/x.txt": STALE},
            },
            "holds an input too",
        ),
    }
    for name, (how, _) in kept.items():
        make_case(tmp_path / name, **how)
    before = snapshot(tmp_path)
    done = cli("record", tmp_path, "--jobs=1")
    assert (done.returncode, snapshot(tmp_path)) == (1, before)
    errors = errors_of(done)
    assert {name: errors.get(name) for name, (_, said) in kept.items() if said not in errors.get(name, "")} == {}


@slow
def test_record_keeps_the_file_of_an_input_that_the_model_cannot_take(tmp_path):
    graph = "g (int64[2] i) => (float[2] y) <float[2] t = {1, 2}> { y = Gather (t, i) }"
    before = snapshot(make_case(tmp_path, graph, i="0 2", y="1 2"))
    done = cli("record", tmp_path, "--reference=llvm")
    assert done.returncode == 1
    assert "takes indices from 0 to 1" in done.stdout
    assert snapshot(tmp_path) == before


def test_record_writes_through_no_link_and_changes_no_other_case(tmp_path):
    make_case(tmp_path / "owner", y=STALE)
    (make_case(tmp_path / "borrower", y=None) / "y.txt").symlink_to("../owner/y.txt")
    (make_case(tmp_path / "round_trip", y=None) / "y.txt").symlink_to("x.txt")
    (make_case(tmp_path / "fed_back", x=None, y=STALE) / "x.txt").symlink_to("y.txt")
    (make_case(tmp_path / "dangling", y=None) / "y.txt").symlink_to("../nowhere.txt")
    write_files(tmp_path, {".shared/x.txt": "1 2 3 4", ".shared/config.yaml": "outputs: {y: {dims: [1]}}"})
    (make_case(tmp_path / "linked_set", config="data_sets: [more]") / "more").symlink_to("../.shared")
    (make_case(tmp_path / "linked_config", config=None, y="9") / "config.yaml").symlink_to("../.shared/config.yaml")
    make_case(make_case(tmp_path / "outer", config="outputs: {y: {file: inner/y.txt}}", y=None) / "inner", y=STALE)
    before = snapshot(tmp_path)
    errors = errors_of(done := cli("record", tmp_path, "--jobs=1"))
    assert (done.returncode, snapshot(tmp_path)) == (1, before)
    assert {name: re.split("[,;]", error)[0] for name, error in errors.items()} == {
        "dangling": "y.txt: No such file or directory",
        "owner": "y.txt: is shared with the link y.txt in borrower",
        "borrower": "y.txt: is a link to ../owner/y.txt",
        "round_trip": "y.txt: is a link to x.txt",
        "fed_back": "y.txt: is shared with the link x.txt in fed_back",
        "linked_set": "more: is a link to ../.shared",
        "linked_config": "config.yaml: is a link to ../.shared/config.yaml",
        "outer": "inner/y.txt: is shared with the case outer/inner",
        "outer/inner": "y.txt: is shared with the case outer",
    }


@slow
def test_a_case_that_was_not_selected_keeps_the_file_that_it_links_to(tmp_path):
    make_case(tmp_path / "a", y=STALE)
    (make_case(tmp_path / "b", y=None) / "y.txt").symlink_to("../a/y.txt")
    for selection in ([tmp_path, "-k", "a"], [tmp_path / "a"]):
        assert (cli("record", *selection).returncode, (tmp_path / "a/y.txt").read_text()) == (1, STALE)
    (tmp_path / "a/y.txt").unlink()
    assert cli("record", tmp_path, "-k", "a").returncode == 0
    assert report_of(tmp_path, ["onnxruntime"]).ok


def test_what_record_has_written_passes(tmp_path):
    root = tmp_path / "m"
    stream = "stream: {steps: 2}\ninputs: {x: {step_dims: [1x2, 1x1]}}\noutputs: {y: {%s}}"
    make_case(root / "steps", TWICE, stream % "step_dims: [1x2, 1x1]", x="1 2 3", y="1 2 3")
    make_case(root / "now_uneven", TWICE, stream % "dims: [1, 1]", x="1 2 3", y="1 2")
    make_case(root / "empty", config="outputs: {y: {dims: [4]}}", y="")
    in_a_set = "outputs: {y: {dims: [4]}}\ndata_sets: {b: {outputs: {y: {dims: [1]}}}}"
    make_case(root / "in_a_set", config=in_a_set, files={"b/x.txt": "1 2 3 4", "b/y.txt": "9"})
    write_files(tmp_path, {"far.onnxtxt": onnx_text(NEG), "x.txt": "1 2 3 4", "y.txt": STALE})
    make_case(root / "far", None, "model: ../../far.onnxtxt")
    (root / "far/x.txt").symlink_to(tmp_path / "x.txt")
    (root / "far/y.txt").hardlink_to(tmp_path / "y.txt")
    (root / "latest").symlink_to("far")
    (root / "empty/like").symlink_to("../steps")
    large = onnx.numpy_helper.from_array(np.ones(4, np.float32))
    write_files(make_case(root / "external", x=None, y=STALE), {"x.bin": large.raw_data})
    onnx.external_data_helper.set_external_data(large, "x.bin")
    large.ClearField("raw_data")
    write_files(root / "external", {"x.pb": large})

    done = cli("record", root, "--jobs=1")
    assert done.returncode == 0, done.stdout
    assert report_of(root, ["onnxruntime"]).summary == {"blocked": 0, "failed": 0, "passed": 8, "skipped": 0}
    assert (root / "steps/config.yaml").read_text() == stream % "step_dims: [1x4, 1x2]"
    assert (root / "in_a_set/config.yaml").read_text() == in_a_set.replace("[1]", "[4]")
    assert (tmp_path / "y.txt").read_text() == STALE


@slow
def test_record_keeps_a_file_that_was_edited_while_it_ran(tmp_path, monkeypatch):
    def edit_meanwhile(*arguments, objections=recording.objections):
        (tmp_path / "y.txt").write_text("my own")
        return objections(*arguments)

    monkeypatch.setattr(recording, "objections", edit_meanwhile)
    cases, done = [case_at(make_case(tmp_path, y=STALE))], {}
    recording.record_cases(cases, cases, Options(), False, done)
    assert "y.txt has changed meanwhile" in done[cases[0].id].error
    assert (tmp_path / "y.txt").read_text() == "my own"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\ufeff# é 😀\r\ny:\r\n    dims:\t[2]   # mine\r\n", "\ufeff# é 😀\r\ny:\r\n    dims: [1, 4]   # mine\r\n"),
        ('{"y": {"dims": [2]}}', '{"y": {"dims": [1, 4]}}'),
        ("{x: {dims: [2]}, y: {dims: '1x2'}}", "{x: {dims: [2]}, y: {dims: 1x4}}"),
        ("y:\n  dims:\n  - 1\n  - 2  # mine\n\nz: {}", "y:\n  dims: [1, 4]  # mine\n\nz: {}"),
        ("y:\n  dims:\n  - 1  # mine\n  - 2\n", None),
        ("x: {dims: &d [2]}\ny: {dims: *d}", None),
        ("y: &d {dims: [2]}\nz: *d", None),
        ("x: &d {dims: [2]}\ny: {<<: *d}", None),
    ],
)
def test_new_dims_change_nothing_else_in_the_config(tmp_path, old, new):
    path, dims = write_files(tmp_path, {"config.yaml": old}) / "config.yaml", {("y", "dims"): [(1, 4)]}
    if new:
        assert updated_config(path, dims, {}).decode() == new
    else:
        with pytest.raises(BadInput, match="y is now 1x4; remove its dims"):
            updated_config(path, dims, {})


@slow
@pytest.mark.parametrize("said", ["is a link to", "is shared with", "git lfs pull", "does not list"])
def test_a_data_set_changes_no_other_case_and_leaves_none_blocked(tmp_path, said):
    case = make_case(tmp_path / "case", **({"y": LFS} if "lfs" in said else {}))
    if said == "is a link to":
        (case / "config.yaml").rename(tmp_path / "shared.yaml")
        (case / "config.yaml").symlink_to("../shared.yaml")
    elif said == "is shared with":
        (make_case(tmp_path / "other", config=None) / "config.yaml").symlink_to("../case/config.yaml")
    elif said == "does not list":  # MNN's layout passes over such a folder, but no case with a config.yaml does
        (case / "config.yaml").unlink()
        write_files(case, {"config.txt": "output_names = y", "old/x.txt": "1 2 3 4"})
    before = snapshot(tmp_path)
    done = cli("add", case / "model.onnxtxt", case, "--data-set=more", ORT)
    assert done.returncode == 1, done.stderr
    assert said in done.stderr, done.stderr
    assert snapshot(tmp_path) == before, done.stderr


@slow
def test_a_data_set_keeps_the_line_ends_of_the_config(tmp_path):
    case = make_case(tmp_path, config="# mine\r\ntolerance: 1e-4\r\n")
    assert cli("add", case / "model.onnxtxt", case, "--data-set=more", ORT).returncode == 0
    assert (case / "config.yaml").read_bytes().startswith(b"# mine\r\ntolerance: 1e-4\r\ndata_sets:\r\n")


def sweep(folder, operator, values="[1, 2, 3, 4]"):
    write_files(folder, {"spec.yaml": f"operator: {operator}\nvary: {{n: {values}}}\n" + "inputs: {x: {dims: [4]}}"})
    return cli("sweep", "spec.yaml", "out", "--jobs=1", cwd=folder)


@slow
def test_a_sweep_rewrites_only_its_own_files_as_it_left_them(tmp_path):
    sweep(tmp_path, "Neg")
    out = write_files(tmp_path / "out", {"n=1/README.md": "mine", "n=2/config.yaml": "tolerance: 1e-6"})
    (out / "n=3/y.txt").rename(tmp_path / "truth.txt")
    (out / "n=3/y.txt").symlink_to(tmp_path / "truth.txt")
    (make_case(out / "mine", y=None) / "y.txt").symlink_to("../n=4/y.txt")
    before = [snapshot(out / f"n={n}") for n in (2, 3, 4)]

    done = sweep(tmp_path, "Abs")
    assert done.returncode == 1
    assert [line.split(",")[0] for line in done.stdout.splitlines()[:3]] == [
        "n=2: failed: changes to config.yaml would be lost; remove what is not needed",
        f"n=3: failed: y.txt: is a link to {tmp_path}/truth.txt",
        "n=4: failed: y.txt: is shared with the link y.txt in mine",
    ]
    assert [snapshot(out / f"n={n}") for n in (2, 3, 4)] == before
    assert "Abs" in (out / "n=1/model.onnxtxt").read_text()
    assert (out / "n=1/README.md").read_text() == "mine"


@slow
def test_a_sweep_keeps_the_files_of_a_case_that_release_0_1_0_wrote(tmp_path):
    sweep(tmp_path, "Neg", "[1]")
    case = tmp_path / "out/n=1"
    stamp = json.loads((case / ".sweep").read_text())
    write_files(case, {"config.yaml": "{}  # mine", ".sweep": json.dumps({k: stamp[k] for k in ("digest", "files")})})
    assert "1 unchanged" in sweep(tmp_path, "Neg", "[1]").stdout
    assert "are in .before-sweep" in sweep(tmp_path, "Abs", "[1]").stdout
    assert (case / ".before-sweep/config.yaml").read_text() == "{}  # mine"
    assert "Abs" in (case / "model.onnxtxt").read_text()
    assert report_of(case, ["onnxruntime"]).ok is True
    (case / ".before-sweep/config.yaml").rename(case / "config.yaml")
    assert "1 unchanged" in sweep(tmp_path, "Abs", "[1]").stdout


@slow
def test_a_sweep_says_that_a_case_of_an_unchanged_spec_no_longer_passes(tmp_path):
    sweep(tmp_path, "Neg")
    write_files(tmp_path / "out", {"n=1/y.txt": STALE, "n=2/config.yml": "", "n=3/config.yaml": "tolerance: 1e-6"})
    write_files(tmp_path / "out", {"n=4/config.yaml": "targets: {onnxruntime: {skip: too slow}}"})
    done = sweep(tmp_path, "Neg")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "out: 2 failed, 2 unchanged")


@slow
def test_a_sweep_keeps_a_model_that_another_case_names(tmp_path):
    sweep(tmp_path, "Neg", "[1]")
    before = snapshot(make_case(tmp_path / "out/mine", None, "model: ../n=1/model.onnxtxt").parent)
    assert "is shared with the case mine" in sweep(tmp_path, "Abs", "[1]").stdout
    assert snapshot(tmp_path / "out") == before


@slow
def test_a_sweep_writes_no_case_that_fails_on_its_reference(tmp_path):
    kernel = "import os\ndef reference(x):\n    return x + os.getpid() % 1000 * 100\ndef compute(x): ..."
    write_files(tmp_path, {"k.py": kernel, "spec.yaml": "kernel: k.py\nvary: {n: [1]}\ninputs: {x: {dims: [4]}}"})
    done = cli("sweep", "spec.yaml", "out", "--allow-code", cwd=tmp_path)
    assert done.returncode == 1, done.stdout
    assert "would be failed" in done.stdout, done.stdout
    assert list(tmp_path.glob("out/*")) == [], done.stdout
