import json
import signal
import subprocess
import sys

import pytest
from helpers.builds import patched
from helpers.folders import cli, make_case, write_files
from helpers.repositories import commit, files_in, git, pin, state
from helpers.servers import wait_until

RIGHT, WRONG, CRASHES, UNBUILDABLE = "y = y + 0", "y = y + 1", "os.abort()", "y = y + 0  # does not build"
BUILD = "! grep -q 'does not build' sitecustomize.py"


def history(work, *changes):
    repo = work / "engine"
    repo.mkdir()
    git(repo, "init", "-b", "trunk")
    make_case(work / "case")
    write_files(work, {"s.yaml": f"targets: {{mine: {{engine: onnxruntime, env: {{PYTHONPATH: {repo}}}}}}}"})
    commits = []
    for change in changes:
        git(patched(repo, change), "add", "sitecustomize.py")
        git(repo, "commit", "--allow-empty", "-m", change)
        commits.append(git(repo, "rev-parse", "HEAD"))
    return commits


def arguments(good, bad, build=BUILD):
    return [
        "bisect",
        "case",
        "--config=s.yaml",
        "--repo=engine",
        f"--good={good}",
        f"--bad={bad}",
        f"--build={build}",
        "--json=b.json",
    ]


def assert_put_back(work):
    assert git(work / "engine", "status", "--short", "--branch", "-uno") == "## trunk"
    assert not (work / "engine/.git/BISECT_START").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "ends", "answer"),
    [
        ([RIGHT, RIGHT, WRONG, WRONG], (0, 3), (1, 2, [])),
        ([WRONG, RIGHT, RIGHT], (2, 0), (1, 0, [])),
        ([RIGHT, UNBUILDABLE, CRASHES, WRONG], (0, 3), (0, 3, [1, 2])),
    ],
    ids=["a fault", "a fix", "a range"],
)
def test_the_commit_is_named(tmp_path, changes, ends, answer):
    commits = history(tmp_path, *changes)
    done = cli(*arguments(*(commits[end][:8] for end in ends)), cwd=tmp_path)
    found = json.loads((tmp_path / "b.json").read_text())
    assert done.returncode == 0, done.stderr
    assert (
        commits.index(found["last_good"]),
        commits.index(found["first_bad"]),
        list(map(commits.index, found["between"])),
    ) == answer
    assert "explain case --target mine --config s.yaml" in done.stdout.splitlines()[-1]
    assert_put_back(tmp_path)


@pytest.mark.slow
def test_a_wrong_end_a_dirty_tree_and_ctrl_c(tmp_path):
    first, last = history(tmp_path, WRONG, WRONG)
    done = cli(*arguments(first, last), cwd=tmp_path)
    assert done.returncode == 1
    assert "the good end" in done.stderr
    command = [sys.executable, "-m", "harness", *arguments(first, last, "touch ../building; sleep 60")]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as bisection:
        wait_until((tmp_path / "building").exists)
        bisection.send_signal(signal.SIGINT)
    assert bisection.returncode == 130
    assert_put_back(tmp_path)
    patched(tmp_path / "engine", RIGHT)
    assert "not committed" in cli(*arguments(first, last), cwd=tmp_path).stderr


@pytest.mark.slow
def test_subjects_are_shown_safely_and_the_next_command_brings_the_submodules_along(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    history(tmp_path, "y = y + int(open(os.path.dirname(__file__) + '/ffi/value').read())")
    repo, subject = tmp_path / "engine", "Bump \x1b[2J TEST_CASE: é"
    commit(tmp_path / "ffi", {"value": "0"})
    git(repo, "submodule", "add", "../ffi")
    good = commit(repo)
    pin(repo, "ffi", commit(repo / "ffi", {"value": "1"}))
    git(repo, "commit", "--amend", "-m", subject)
    bad = git(repo, "rev-parse", "HEAD")
    git(repo, "mv", "ffi", "moved")
    pin(repo, "moved", "@~")
    before = state(repo)
    done = cli(*arguments(good, bad, "echo '# built' >> sitecustomize.py"), cwd=tmp_path)
    found = json.loads((tmp_path / "b.json").read_text())
    assert (found["first_bad"], found["first_bad_subject"], found["tried"][1]["subject"]) == (bad, subject, subject)
    assert f"first bad: {bad} (Bump \\x1b[2J TEST_''CASE: é)" in done.stdout
    assert "\x1b" not in done.stderr
    assert "TEST_CASE" not in done.stderr
    assert state(repo) == before
    subprocess.run(done.stdout.partition("next: ")[2].partition(" && model-harness")[0], shell=True, check=True)
    assert files_in(repo)["ffi/value"] == "1"


@pytest.mark.slow
def test_a_failure_to_go_back_does_not_hide_the_answer(tmp_path):
    good, bad = history(tmp_path, RIGHT, WRONG)
    done = cli(*arguments(good, bad, "! grep -q '+ 1' sitecustomize.py || touch .git/index.lock"), cwd=tmp_path)
    assert done.returncode == 2
    assert f"first bad: {bad}" in done.stdout
    assert "switch trunk" in done.stderr
    assert json.loads((tmp_path / "b.json").read_text())["first_bad"] == bad


@pytest.mark.slow
@pytest.mark.parametrize("holder", ["engine", "engine/cases"], ids=["in the repository", "in a submodule"])
def test_a_case_that_changes_with_the_commits_is_refused_before_any_checkout(tmp_path, holder):
    history(tmp_path, RIGHT)
    repo, files = tmp_path / "engine", files_in(tmp_path / "case")
    if holder != "engine":
        commit(tmp_path / "cases")
        git(repo, "submodule", "add", "../cases")
    good = commit(repo)
    commit(tmp_path / holder, {f"case/{name}": text for name, text in files.items()})
    git(repo, "commit", "--all", "--allow-empty", "-m", "add the case")
    before = git(repo, "reflog")
    done = cli("bisect", f"{holder}/case", *arguments(good, "HEAD")[2:], cwd=tmp_path)
    assert done.returncode == 2
    assert "out of the repository" in done.stderr
    assert git(repo, "reflog") == before


@pytest.mark.slow
@pytest.mark.parametrize("during", ["build", "trial"])
def test_no_verdict_counts_once_head_has_moved(tmp_path, during):
    move = f"git -C {tmp_path}/engine switch --quiet trunk"
    commits = history(tmp_path, RIGHT, f"os.system({move!r})" if during == "trial" else "y = y + 0.0", WRONG)
    build = f"! grep -qF 'y + 0.0' sitecustomize.py || {move}"
    done = cli(*arguments(commits[0], commits[2], build), cwd=tmp_path)
    assert done.returncode == 2
    assert f"moved from {commits[1]}" in done.stderr
    assert done.stdout == ""
    assert len(json.loads((tmp_path / "b.json").read_text())["tried"]) == 2


@pytest.mark.slow
def test_ctrl_c_lets_every_process_of_the_build_clean_up(tmp_path):
    good, bad = history(tmp_path, RIGHT, WRONG)
    script = "trap 'sleep 0.2; rm half.o; exit 1' TERM; touch half.o; while true; do sleep 0.1; done"
    write_files(tmp_path, {"make.sh": script})
    command = [sys.executable, "-m", "harness", *arguments(good, bad, "sh ../make.sh && true")]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as bisection:
        wait_until((tmp_path / "engine/half.o").exists)
        bisection.send_signal(signal.SIGINT)
    assert not (tmp_path / "engine/half.o").exists()


@pytest.mark.slow
def test_the_next_command_works_where_a_folder_has_since_become_a_submodule(tmp_path):
    (good,), repo = history(tmp_path, RIGHT), tmp_path / "engine"
    git(patched(repo, WRONG), "add", "sitecustomize.py")
    bad = commit(repo, {"ffi/value": "vendored"})
    commit(tmp_path / "ffi", {"value": "0"})
    commit(repo, {"ffi": None})
    git(repo, "submodule", "add", "../ffi")
    commit(repo)
    done = cli(*arguments(good, bad), cwd=tmp_path)
    subprocess.run(done.stdout.partition("next: ")[2].partition(" && model-harness")[0], shell=True, check=True)
    assert (repo / "ffi/value").read_text() == "vendored"
