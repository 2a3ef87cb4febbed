"""Each verb that writes is killed at seeded moments. Each of the user's files must be as it was, or wholly new."""

import json
import random
import shutil
import signal
import subprocess
import sys

import pytest
from helpers.folders import NEG, PROJECT, cli, make_case, onnx_text, write_files, wrong_on_tvm_case

pytestmark = pytest.mark.slow

ORT = "--target=onnxruntime"
TWO = "g (float[N] x) => (float[N] y, float[N] z) { y = Neg (x) z = Abs (x) }"
SPEC = "operator: %s\nvary: {n: [2, 3]}\ninputs:\n  x: {dims: ['{{ n }}']}"
REPORTS = ["--json=r.json", "--junit=r.xml", "--html=r.html", "--markdown=r.md"]


def record(folder):
    make_case(folder / "m", TWO, "outputs: {y: {dims: [1]}, z: {}}", x="1 2", y="9", z="9 9")
    return ["record", "m"]


def add(folder):
    write_files(folder, {"m.onnxtxt": onnx_text(NEG)})
    return ["add", "m.onnxtxt", "m", ORT]


def add_data_set(folder):
    make_case(folder / "m", config="tolerance: 1e-4  # mine")
    return ["add", "m/model.onnxtxt", "m", "--data-set=more", ORT]


def sweep(folder):
    write_files(folder, {"spec.yaml": SPEC % "Neg"})
    assert cli("sweep", "spec.yaml", "m", cwd=folder).returncode == 0
    write_files(folder, {"spec.yaml": SPEC % "Abs", "m/n=2/README.md": "mine"})
    return ["sweep", "spec.yaml", "m"]


def update_known_failures(folder):
    make_case(folder / "m", y="0 0 0 0")
    write_files(folder, {"known.yaml": "llvm:\n  m: {stage: run}  # mine\n"})
    return ["run", "m", ORT, "--known-failures=known.yaml", "--update-known-failures"]


def explain(folder):
    wrong_on_tvm_case(folder / "m")
    return ["explain", "m", "--out=repro", "--json=finding.json"]


def run(folder):
    make_case(folder / "m")
    assert cli("run", "m", ORT, *REPORTS, cwd=folder).returncode == 0
    make_case(folder / "m", y="0 0 0 0")
    return ["run", "m", ORT, *REPORTS]


def merge(folder):
    cli(*run(folder), "--shard=1/1", "--json=part.json", cwd=folder)
    assert cli("run", make_case(folder / "green"), ORT, *REPORTS, cwd=folder).returncode == 0
    return ["merge", "part.json", *REPORTS]


def files_in(folder):
    """Without the drafts, which are hidden."""
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in paths.items() if "/." not in f"/{name}".removesuffix(".sweep")}


def attempt(before, words, number=0, moment=0):
    """Runs the verb on a copy of the folder, and gives the copy and the last line printed."""
    shutil.rmtree(folder := before.with_name("work"), ignore_errors=True)
    shutil.copytree(before, folder)
    command = [sys.executable, "-P", PROJECT / "tests/helpers/killed.py", str(number), str(moment), *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert (done.returncode == -signal.SIGKILL) == (number == signal.SIGKILL), done.stdout + done.stderr
    return folder, done.stdout.rstrip().rpartition("\n")[2]


def seeded_moments(count, seed, most=3):
    """The last few, at which the files take their places, and some of those before."""
    moments = range(1, int(count) + 1)
    return sorted({*moments[-most:], *random.Random(seed).sample(moments, min(most, len(moments)))})


@pytest.mark.parametrize("verb", [record, add, add_data_set, sweep, update_known_failures])
def test_a_killed_verb_leaves_each_file_old_or_new(tmp_path, verb):
    words = verb(before := tmp_path / "before")
    folder, count = attempt(before, words)
    old, new = files_in(before), files_in(folder)
    assert old != new
    for moment in seeded_moments(count, verb.__name__):
        left = files_in(attempt(before, words, signal.SIGKILL, moment)[0])
        assert [name for name in old | left if left.get(name) not in (old.get(name), new.get(name))] == [], moment


@pytest.mark.parametrize("verb", [record, add_data_set, sweep])
def test_a_stopped_verb_leaves_each_case_old_or_new(tmp_path, verb):
    def first_case(folder):
        return files_in(folder / ("m/n=2" if verb is sweep else "m"))

    words = verb(before := tmp_path / "before")
    folder, count = attempt(before, words)
    whole = first_case(before), first_case(folder)
    for moment in seeded_moments(count, verb.__name__):
        assert first_case(attempt(before, words, signal.SIGTERM, moment)[0]) in whole, moment
        assert not [path for path in folder.rglob(".*") if path.name != ".sweep"], moment


@pytest.mark.parametrize("operator", ["Neg", "Abs", "Relu"])
def test_a_killed_sweep_is_finished_by_the_next_whatever_its_spec(tmp_path, operator):
    words = sweep(before := tmp_path / "before")
    folder, count = attempt(before, words)
    ends = files_in(before / "m/n=3"), files_in(folder / "m/n=3")
    attempt(before, words, signal.SIGKILL, int(count) - 2)
    assert files_in(folder / "m/n=3") not in ends
    write_files(folder, {"spec.yaml": SPEC % operator})
    assert (cli(*words, cwd=folder).returncode, cli("run", "m", ORT, cwd=folder).returncode) == (0, 0)
    assert [operator in path.read_text() for path in folder.glob("m/*/model.onnxtxt")] == [True, True]


def test_a_killed_explain_leaves_a_whole_reproducer_or_none(tmp_path):
    words = explain(before := tmp_path / "before")
    folder, count = attempt(before, words)
    old, names = files_in(before), set(files_in(folder))
    for moment in seeded_moments(count, "explain", most=2):
        left = files_in(attempt(before, words, signal.SIGKILL, moment)[0])
        assert old.items() <= left.items()
        assert set(left) in (set(old), names - {"finding.json"}, names)
        assert json.loads(left.get("finding.json", "{}")) is not None


@pytest.mark.parametrize("verb", [run, merge])
def test_a_killed_run_leaves_whole_reports_and_none_of_them_green(tmp_path, verb):
    words = verb(before := tmp_path / "before")
    _, count = attempt(before, words)
    # The last twelve moments are those of the final reports: each of the four is written, renamed and tidied up.
    for moment in random.Random(verb.__name__).sample(range(int(count) - 11, int(count) + 1), 3):
        left = files_in(attempt(before, words, signal.SIGKILL, moment)[0])
        assert json.loads(left["r.json"])["exit_status"] in (1, 130)
        assert left["r.md"].decode().startswith("# ❌")
        assert b"<error" in left["r.xml"] or b"<failure" in left["r.xml"]
        assert left["r.html"] != (before / "r.html").read_bytes()
        assert b"</html>" in left["r.html"]
