import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers.folders import ENDLESS, PROJECT, counts, crashing_case, make_case, verdicts
from helpers.tasks import run_planned

from harness.results import Place, Stage
from harness.workers.pool import Pool
from harness.workers.tasks import Task, TaskQueue

pytestmark = pytest.mark.new_workers


def test_a_segfault_costs_one_result(tmp_path):
    crashing_case(tmp_path / "b")
    for name in "ac":
        make_case(tmp_path / name)
    results = verdicts(tmp_path, "llvm", jobs=1)
    assert [result.status for result in results.values()] == ["passed", "failed", "passed"]
    assert results["b"].stage == "run"
    assert "SIGSEGV" in results["b"].message
    assert [(failure.kind, failure.signal) for failure in results["b"].failures] == [("crash", "SIGSEGV")]
    assert results["b"].log
    assert not results["c"].log


def test_a_hang_costs_one_result(tmp_path):
    make_case(tmp_path / "a", ENDLESS, x="1", y="1")
    make_case(tmp_path / "b")
    results = verdicts(tmp_path, jobs=1, timeout=2)
    assert results["a"].message == "timed out after 2 s at run"
    assert results["b"].status == "passed"


@pytest.fixture
def hanging_run(tmp_path):
    """A run that has finished one case, and whose one worker is in another that never ends."""
    make_case(tmp_path / "suite/endless", ENDLESS, x="1", y="1")
    make_case(tmp_path / "suite/first", x="1 -2 3 4" + " " * 100_000)
    command = [sys.executable, PROJECT / "run_tests.py", "suite", "--target=onnxruntime", "--jobs=1", "--json=r.json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert "first" in run.stderr.readline()
            (worker,) = psutil.Process(run.pid).children()
            time.sleep(0.3)
            yield run, worker
        finally:
            run.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_still_reports(tmp_path, hanging_run, number):
    run, worker = hanging_run
    run.send_signal(number)
    stdout, stderr = run.communicate(timeout=60)
    assert run.returncode == 130
    assert "Traceback" not in stderr
    assert not worker.is_running()
    report = json.loads((tmp_path / "r.json").read_text())
    assert [result["status"] for result in report["results"]] == ["blocked", "passed"]
    assert counts(stdout) == report["summary"] == {"blocked": 1, "failed": 0, "passed": 1, "skipped": 0}


def test_a_worker_killed_for_memory_fails_its_case(hanging_run):
    run, worker = hanging_run
    worker.kill()
    stdout, _ = run.communicate(timeout=60)
    assert "SIGKILL" in stdout
    assert counts(stdout) == {"blocked": 0, "failed": 1, "passed": 1, "skipped": 0}


def test_workers_do_not_outlive_a_killed_parent(hanging_run):
    run, worker = hanging_run
    run.kill()
    _, alive = psutil.wait_procs([worker], 5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_the_parent_imports_no_engine(tmp_path):
    script = (
        "import sys, harness, harness.cli.main;"
        f"assert harness.run({str(make_case(tmp_path))!r}).ok;"
        "print(*{'tvm', 'onnxruntime', 'MNN', 'onnx', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_device_gets_no_more_tasks_than_it_takes():
    first, second, elsewhere = (Task(print, None, 1, device) for device in [("board", 1), ("board", 1), None])
    queue = TaskQueue([first, second, elsewhere])
    assert [queue.take(), queue.take(), queue.take()] == [first, elsewhere, None]
    queue.finish(first)
    assert queue.take() is second


@pytest.mark.parametrize(
    "trouble",
    ["shutil.rmtree(os.environ['TMPDIR'])", "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"],
    ids=["no temporary folder", "no file can grow"],
)
def test_a_crash_or_a_hang_is_placed_without_a_disk(trouble):
    start = (None, None, f"import os, resource, shutil; {trouble}")
    steps = [(Stage.RUN, Place(data_set="a", step=step), "pass") for step in range(500)]
    plans = [
        [start, *steps, (Stage.COMPARE, Place(data_set="b", step=7), "import os; os.abort()")],
        [(Stage.RUN, Place(reference="other"), "import time; time.sleep(60)")],
        [(None, None, "import time; time.sleep(1.2)"), *steps],  # a slow start does not count
        [(None, None, "import os; os.abort()")],  # in the worker that has the last task's progress
    ]
    with Pool(1) as pool:
        crashed, hung, slow, early = (pool.call(Task(run_planned, plan, timeout=1)) for plan in plans)
    assert (crashed.value.signal, crashed.progress.stage) == ("SIGABRT", "compare")
    assert (crashed.value.data_set, crashed.value.step) == ("b", 7)
    assert (hung.value.text, hung.value.reference, hung.progress.stage) == ("timed out after 1 s", "other", "load")
    assert slow.value == "done"
    assert (early.value.kind, early.value.data_set, early.progress.stage) == ("crash", None, "load")


@pytest.mark.slow
def test_a_task_that_ends_in_time_is_not_late_because_another_worker_is_slow_to_die():
    dies_slowly = [(Stage.RUN, Place(), "import os, time; time.sleep(0.5); link._channel.close(); time.sleep(4)")]
    ends_in_time = [(Stage.RUN, Place(), "import time; time.sleep(1.5)")]
    with Pool(2) as pool:
        list(pool.run([Task(run_planned, [], timeout=60) for _ in range(2)]))  # both workers have started
        first, second = pool.run([Task(run_planned, dies_slowly, 60), Task(run_planned, ends_in_time, 3.5)])
    assert (first.value.kind, second.value) == ("crash", "done")
