"""A bisection that is stopped or killed at seeded moments."""

import random
import signal
import subprocess
import sys

import pytest
from helpers.folders import write_files
from helpers.repositories import commit, git, pin, state

from harness.bisection.repository import Repository

# Signals itself as its nth call of git ends and, like an impatient user, at every later one.
TOUR = """import itertools, os, pathlib, subprocess, sys
from harness.bisection import repository
from harness.cli import terminal

folder, number, moment, *commits = sys.argv[1:]
run, calls = subprocess.run, itertools.count(1)

def run_and_signal(*arguments, **options):
    done = run(*arguments, **options)
    if next(calls) >= int(moment):
        os.kill(os.getpid(), int(number))
    return done

terminal.set_up()
subprocess.run, repository._wait_for_the_next_second = run_and_signal, lambda: None
with repository.Repository(pathlib.Path(folder), str) as bisected:
    bisected.plan(commits)
    for commit in commits:
        bisected.check_out(commit)
print(next(calls))
"""


@pytest.mark.slow
@pytest.mark.usefixtures("no_waiting")
def test_no_file_is_lost_and_the_repository_comes_back(tmp_path):
    commit(tmp_path / "ffi", {"value": "0"})
    commit(tmp_path / "ffi", {"value": "1"})
    commits = [commit(repo := tmp_path / "repo", {"engine": "0", "config": "0"})]
    git(repo, "submodule", "add", "../ffi")
    commits.append(pin(repo, "ffi", "trunk~"))
    git(repo, "mv", "ffi", "moved")
    git(repo / "moved", "switch", "trunk")
    commit(repo, {"engine": "1"})
    git(repo, "update-index", "--assume-unchanged", "config", "engine")
    mine = {"config": "mine", "notes": "mine", "moved/notes": "mine"}
    (repo / "engine").chmod(0o600)
    before = state(write_files(repo, mine))

    def tour(number, moment):
        command = [sys.executable, "-c", TOUR, repo, str(number), str(moment), *commits]
        return subprocess.run(command, capture_output=True, text=True)

    calls = int(tour(0, 0).stdout)
    numbers = [*[signal.SIGKILL] * 6, signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    for number, moment in zip(numbers, random.Random(0).sample(range(1, calls), len(numbers)), strict=True):
        assert tour(number, moment).returncode < 0
        assert {name: (repo / name).read_text() for name in mine} == mine
        if number == signal.SIGKILL:
            with Repository(repo, print):
                pass
        assert state(repo) == before, (number, moment, calls)
