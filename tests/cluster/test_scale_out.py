"""Shards, and a real Dask cluster on loopback."""

import json

import psutil
import pytest
from helpers.folders import ENDLESS, cli, counts, crashing_case, make_case, run_script, verdicts, write_files
from helpers.servers import dask_scheduler, dask_workers
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.cases.case import Case
from harness.cluster.worker import RunRequirements, _capabilities
from harness.suite.selection import shard_of
from harness.version import VERSION


@given(st.sets(st.text(max_size=3)), st.integers(1, 5), st.randoms())
def test_each_case_is_in_one_shard_whatever_the_order(ids, parts, random):
    cases = [Case(name, None) for name in sorted(ids)]
    shards = [shard_of(random.sample(cases, len(cases)), part + 1, parts) for part in range(parts)]
    assert sorted(case.id for shard in shards for case in shard) == sorted(ids)


@pytest.mark.slow
def test_merged_shards_equal_the_whole_run(tmp_path):
    def run(name, *options):
        return run_script("suite", "--target=onnxruntime", "--suite-id=X", f"--json={name}", *options, cwd=tmp_path)

    def results(name):
        return [r | {"seconds": 0} for r in json.loads((tmp_path / name).read_text())["results"]]

    make_case(tmp_path / "suite/good")
    make_case(tmp_path / "suite/bad", y="0 0 0 0")
    whole = run("whole")
    for part in "123":  # the third is empty
        run(part, f"--shard={part}/3")
    merged = cli("merge", "3", "1", "2", "--json=merged", "--html=page", cwd=tmp_path)
    assert (merged.returncode, merged.stdout.splitlines()[-3:]) == (1, whole.stdout.splitlines()[-3:])
    assert results("merged") == results("whole")

    run("other", "--shard=3/3", "-k", "good")
    refusals = {"2/3 is missing": "1 3", "repeated": "1 1 2 3", "no --shard": "whole", "differ": "1 2 other"}
    for cause, parts in (refusals | {"overwritten": "1 2 3 --json=1"}).items():
        refused = cli("merge", *parts.split(), cwd=tmp_path)
        assert (refused.returncode, counts(refused.stdout)["blocked"]) == (2, 1)
        assert cause in refused.stderr
    assert results("1")


@pytest.fixture(scope="module")
def scheduler():
    with dask_scheduler() as address:
        yield address


@pytest.mark.slow
def test_crashes_and_hangs_cost_one_result_and_no_worker(tmp_path, scheduler):
    crashing_case(tmp_path / "tvm/crash")
    make_case(tmp_path / "tvm/good")
    make_case(tmp_path / "tvm/wrong", y="0 0 0 0")
    with dask_workers(scheduler, a={}, b={}) as started:
        results = verdicts(tmp_path / "tvm", "llvm", scheduler=scheduler)
        (hang,) = verdicts(make_case(tmp_path / "hang", ENDLESS, x="1", y="1"), scheduler=scheduler, timeout=1).values()
        assert all(worker.poll() is None and not psutil.Process(worker.pid).children() for worker in started.values())
    assert [(r.status, r.stage) for r in results.values()] == [
        ("failed", "run"),
        ("passed", None),
        ("failed", "compare"),
    ]
    assert "SIGSEGV" in results["crash"].message
    assert "timed out" in hang.message


@pytest.mark.slow
def test_killing_a_worker_loses_no_result_and_doubles_none(tmp_path, scheduler):
    """The first case to run kills the Dask worker above it."""
    code = f"""
import os
if not os.path.exists(mark := {str(tmp_path / "killed")!r}):
    os.mkdir(mark)
    os.kill(os.getppid(), 9)
def reference(x): return -x
"""
    make_case(
        tmp_path / "suite/killer", None, "inputs: {x: {dims: [1]}}\noutputs: [y]", {"model.py": code}, x="1", y="-1"
    )
    for number in range(30):
        make_case(tmp_path / f"suite/{number}")
    with dask_workers(scheduler, a={}, b={}) as started:
        done = run_script(
            tmp_path / "suite", "--target=numpy", "--target=onnxruntime", "--allow-code", "-v", "--scheduler", scheduler
        )
        assert [worker.poll() for worker in started.values()].count(-9) == 1
    assert counts(done.stdout) == {"blocked": 0, "failed": 0, "passed": 31, "skipped": 31}
    assert done.stderr.count("] passed") == 31


@pytest.mark.slow
def test_jobs_go_where_the_target_is_and_versions_are_compared(tmp_path, scheduler):
    older = "import onnxruntime; onnxruntime.__version__ = '0.1'; import sys; sys.modules['tvm'] = None"
    write_files(
        tmp_path,
        {"site/sitecustomize.py": older, "suite.yaml": "targets: {llvm: , onnxruntime: {jobs: 1}, npu: {provider: X}}"},
    )
    for number in range(6):
        make_case(tmp_path / f"suite/{number}")
    with dask_workers(scheduler, full={}, older={"PYTHONPATH": str(tmp_path / "site")}):
        report = harness.run(tmp_path / "suite", config=tmp_path / "suite.yaml", scheduler=scheduler)
    assert {(r.status, r.worker) for r in report.results if r.target == "llvm"} == {("passed", "full")}
    assert [r.status for r in report.results if r.target == "onnxruntime"] == ["passed"] * 6
    absent = [(r.status, r.message.partition(":")[0]) for r in report.results if r.target == "npu"]
    assert absent == [("skipped", "npu is not available on any Dask worker")] * 6
    assert any("has onnxruntime 0.1" in warning for warning in report.warnings)


@pytest.mark.slow
def test_workers_that_do_not_see_the_suite_say_so(tmp_path, scheduler):
    """/proc/self/cwd is another folder for each process."""
    make_case(tmp_path / "only_here")
    with dask_workers(scheduler, a={}):
        done = run_script("/proc/self/cwd/only_here", "--target=onnxruntime", "--scheduler", scheduler, cwd=tmp_path)
    assert counts(done.stdout)["blocked"] == 1
    assert "shared file system" in done.stdout


def test_a_worker_of_another_release_gets_no_jobs():
    assert (
        _capabilities(RunRequirements("run", [], [], version="0.1.0")).fault
        == f"it has model-harness {VERSION}, not 0.1.0"
    )
