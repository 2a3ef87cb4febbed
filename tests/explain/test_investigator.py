"""The investigation runs in a worker, which may die or be interrupted."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
from helpers.folders import ENDLESS, install_engine, make_case

pytestmark = pytest.mark.slow

WAITS_FOR_ITS_COMPILER = """
import subprocess

class Engine:
    version = "waiting 1"

    def __init__(self, target):
        pass

    def prepare(self, model, inputs, outputs, context):
        subprocess.run(["sleep", "120"])
"""


@contextmanager
def explaining(folder, *options):
    command = [sys.executable, "-m", "harness", "explain", "case", "--out=out", "--json=f.json", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as verb:
        try:
            yield verb
        finally:
            verb.kill()


def test_the_death_of_the_worker_is_an_undecided_finding(tmp_path):
    make_case(tmp_path / "case", ENDLESS, x="1", y="1")
    with explaining(tmp_path, "--target=onnxruntime", "--timeout=3") as verb:
        assert verb.stderr.readline() == "the case on onnxruntime\n"
        assert verb.stderr.readline() == "[1] the model as it is\n"
        (worker,) = psutil.Process(verb.pid).children()
        worker.kill()
        stdout, _ = verb.communicate(timeout=60)
    assert verb.returncode == 1
    assert "no culprit: crashed with SIGKILL" in stdout
    assert json.loads((tmp_path / "f.json").read_text())["kind"] == "undecided"


def test_ctrl_c_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "waiting", WAITS_FOR_ITS_COMPILER)
    make_case(tmp_path / "work/case")
    with explaining(tmp_path / "work", "--target=waiting") as verb:
        processes = []
        while "sleep" not in [process.name() for process in processes]:
            assert verb.poll() is None, verb.stderr.read()
            time.sleep(0.1)
            processes = psutil.Process(verb.pid).children(recursive=True)
        verb.send_signal(signal.SIGINT)
        _, stderr = verb.communicate(timeout=60)
    assert verb.returncode == 130
    assert "Traceback" not in stderr
    _, left = psutil.wait_procs(processes, timeout=5)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["case"]
