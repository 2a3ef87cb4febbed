"""Builds that need no download. tests/more has the published releases."""

import socket
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from helpers.folders import make_case, report_of, write_files

import harness
from harness.config.overrides import override, suite_options
from harness.tensors.containers import items_of, sequence_of
from harness.workers.channel import Channel


@pytest.mark.slow
def test_a_build_never_falls_back_to_the_installed_engine(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "empty"], check=True)
    write_files(tmp_path, {"moved/sitecustomize.py": "import onnxruntime; del onnxruntime.SessionOptions"})
    suite = f"""targets:
      empty: {{engine: onnxruntime, python: {tmp_path}/empty}}
      no_python: {{engine: onnxruntime, python: {tmp_path}/suite.yaml}}
      typo: {{engine: onnxruntime, env: {{PYTHONPATH: {tmp_path}/chekout}}}}
      moved: {{engine: onnxruntime, env: {{PYTHONPATH: {tmp_path}/moved}}}}
      own: {{engine: onnxruntime, python: {sys.executable}}}
    """
    write_files(tmp_path, {"suite.yaml": suite})
    report = report_of(make_case(tmp_path / "case"), config=tmp_path / "suite.yaml")
    assert [result.status for result in report.results] == ["blocked"] * 4 + ["passed"]
    causes = ["No module named", "there is no Python", "chekout, which does not exist", "the harness's fault"]
    assert [cause for cause, result in zip(causes, report.results, strict=False) if cause not in result.message] == []
    assert "onnxruntime (Python 3." in report.results[-1].build
    assert "own" in report.versions


def test_a_case_cannot_name_a_build(tmp_path):
    (result,) = report_of(make_case(tmp_path, config="reference: {target: onnxruntime@1.20.1}")).results
    assert result.status == "blocked"
    assert "only a flag or a suite file" in result.message


def test_names_of_builds(tmp_path):
    write_files(tmp_path, {"s.yaml": "targets: {llvm@main: {python: /a}, fast: {pipeline: fast, env: {A: b}}}"})
    options = override(suite_options(tmp_path / "s.yaml"), ["llvm@main", "fast@0.26.0", "llvm@./0.26"])
    main, fast, local = options.targets
    assert (str(main.build.python), local.build.version, local.build.python.name) == ("/a", None, "0.26")
    assert (fast.settings.pipeline, fast.build.version, fast.build.env) == ("fast", "0.26.0", (("A", "b"),))
    for name in ("lvm@0.26.0", "llvm@", "llvm@1..2", "numpy@2.0"):
        with pytest.raises(harness.UsageError):
            override(suite_options(None), [name])


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.array(True),
        np.zeros((0, 2), "i1"),
        np.array([["a", "é"]], object),
        np.array([1.5], ml_dtypes.bfloat16),
    ],
)
def test_arrays_cross_to_a_host_and_back(array):
    ours, theirs = (Channel(end.detach()) for end in socket.socketpair())
    ours.send([array, sequence_of([array])])
    alone, sequence = theirs.recv()
    for copy in (alone, *items_of(sequence)):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_a_numpy_scalar_crosses_as_a_scalar():
    ours, theirs = (Channel(end.detach()) for end in socket.socketpair())
    ours.send([np.float32(1.5), np.bool_(True), np.str_("é")])
    assert [(type(each), each) for each in theirs.recv()] == [(np.float32, 1.5), (np.bool_, True), (np.str_, "é")]
