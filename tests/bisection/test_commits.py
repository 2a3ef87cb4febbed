import json
import signal
import subprocess
import sys

import pytest
from helpers.builds import patched
from helpers.folders import cli, make_case, write_files
from helpers.servers import wait_until

RIGHT, WRONG, CRASHES, UNBUILDABLE = "y = y + 0", "y = y + 1", "os.abort()", "y = y + 0  # does not build"
BUILD = "! grep -q 'does not build' sitecustomize.py"


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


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


def test_a_wrong_end_a_dirty_tree_and_ctrl_c(tmp_path):
    first, last = history(tmp_path, WRONG, WRONG)
    done = cli(*arguments(first, last), cwd=tmp_path)
    assert (done.returncode, "the good end" in done.stderr) == (1, True)
    command = [sys.executable, "-m", "harness", *arguments(first, last, "touch ../building; sleep 60")]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as bisection:
        wait_until((tmp_path / "building").exists)
        bisection.send_signal(signal.SIGINT)
    assert bisection.returncode == 130
    assert_put_back(tmp_path)
    patched(tmp_path / "engine", RIGHT)
    assert "not committed" in cli(*arguments(first, last), cwd=tmp_path).stderr
