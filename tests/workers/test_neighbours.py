"""No verdict depends on what else runs: another target, a reference, the idle cores, the cache or the disk."""

import contextlib
import shutil
import threading

import pytest
from helpers.builds import suite_of
from helpers.folders import install_engine, make_case, report_of, write_files

from harness.support.machine import usable_cores
from harness.workers.link import Owner
from harness.workers.tasks import Task, TaskQueue

pytestmark = pytest.mark.new_workers

# It negates x, and then does what its option says. Each result gets the process and the threads as a warning.
MEDDLING = """
import os
import onnx.reference
from harness.engines.protocol import Program

runs = []

class Engine:
    version = "meddling 1"

    def __init__(self, target):
        self.deed = target.options.get("deed", "")

    def prepare(self, model, inputs, outputs, context):
        context.warn(f"{os.getpid()} {context.cores()}")
        with open(os.environ["THREADS_FILE"], "a") as file:
            print(context.cores(), file=file)
        return Program(lambda inputs: (runs.append(1), exec(self.deed), [-inputs["x"]])[2])
"""


@pytest.fixture
def meddling(tmp_path, monkeypatch):
    """Runs three cases, with `deed` as the option of the target `t`."""
    install_engine(tmp_path / "site", monkeypatch, "meddling", MEDDLING)
    monkeypatch.setenv("THREADS_FILE", str(tmp_path / "threads"))
    for name in "abc":
        make_case(tmp_path / "models" / name)

    def run(deed, *targets, more="", **options):
        write_files(tmp_path, {"s.yaml": f"targets:\n  t: {{engine: meddling, options: {{deed: '{deed}'}}{more}}}"})
        return report_of(tmp_path / "models", targets or ["t"], config=tmp_path / "s.yaml", **options).results

    return run


def test_what_a_target_damages_reaches_no_other_target_and_no_reference(meddling):
    damage = "onnx.reference.ReferenceEvaluator.run = None"
    assert {result.status for result in meddling(damage, "t", "onnx-reference")} == {"passed"}
    assert {result.status for result in meddling(damage, reference="onnx-reference")} == {"passed"}


@pytest.mark.parametrize(
    ("error", "more"),
    [
        ("MemoryError", ""),
        pytest.param('RuntimeError("std::bad_alloc")', "", marks=pytest.mark.slow),
        pytest.param("OSError(12, os.strerror(12))", ", env: {HOSTED: yes}", marks=pytest.mark.slow),
    ],
)
def test_a_process_that_has_run_out_of_memory_is_replaced(meddling, error, more):
    results = meddling(f"if len(runs) > 1: raise {error}", more=more)
    assert sorted(result.status for result in results) == ["failed", "passed", "passed"]
    assert len({result.warnings[0] for result in results}) == 2


@pytest.mark.slow
def test_threads_are_the_same_for_every_job_and_one_for_timing_and_references(meddling, tmp_path):
    def threads(*targets, **options):
        results = meddling("", *targets, **options)
        used = (tmp_path / "threads").read_text().split()
        (tmp_path / "threads").unlink()
        return {result.threads for result in results}, list(dict.fromkeys(map(int, used)))

    usual = min(2, usable_cores())
    assert threads(jobs=2) == ({usual}, [usual])
    assert threads(jobs=2, threads=5, benchmark=True) == ({5}, [5])
    assert threads(benchmark=True) == ({usual}, list(dict.fromkeys([usual, 1])))
    assert threads("onnxruntime", reference="t", threads=5) == ({5}, [1])


def test_flushing_denormals_holds_for_the_engine_and_for_nothing_else(tmp_path):
    graph, config = "g (float[2] x, float[2] s) => (float[2] y) { y = Mul (x, s) }", "tolerance: 1e-3"
    make_case(tmp_path / "models/read_as_zero", graph, config, x="1e-39 2e-39", s="1e38 1e38", y="0.1 0.2")
    make_case(tmp_path / "models/made_zero", graph, "rtol: 1e-3\natol: 0", x="1e-20 1", s="1e-19 1", y="1e-39 1")
    make_case(tmp_path / "models/live", graph, config + "\nreference: {target: onnxruntime}", x="1e-39 0", s="1e38 1")
    write_files(tmp_path, {"s.yaml": "targets: {ftz: {session: {session.set_denormal_as_zero: yes}}}"})
    results = report_of(tmp_path / "models", config=tmp_path / "s.yaml").results
    assert [(result.status, result.stage) for result in results] == [("failed", "compare")] * 3


def test_a_task_goes_to_an_idle_worker_of_its_owner_or_else_to_the_owner_with_the_fewest():
    a, b = Owner("a"), Owner("b")
    queue = TaskQueue(Task(print, None, 1, owner=owner) for owner in (a, a, a, b, b))
    assert [queue.take(idle, busy).owner for idle, busy in [([], []), ([], [a]), ([a], [a])]] == [a, b, a]


def test_each_target_starts_one_worker_however_their_jobs_alternate(meddling):
    results = meddling("", "t", "meddling")
    assert len({result.warnings[0] for result in results}) == len({(r.target, r.warnings[0]) for r in results}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_cases_pass_while_the_cache_is_removed_again_and_again(tmp_path, target):
    for size in range(1, 9):
        config = f"inputs: {{x: {{dims: [{size}]}}}}"
        make_case(tmp_path / f"models/{size}", config=config, x="1 " * size, y="-1 " * size)
    store, over, removals = tmp_path / "cache/compiled-models", threading.Event(), []

    def remove():
        """In turn all of it, and one file, as `rm -r` does on its way."""
        while not over.wait(0.003):
            with contextlib.suppress(OSError):
                for file in list(store.glob("draft-*/*"))[:1]:
                    removals.append(file)
                    shutil.rmtree(store) if len(removals) % 2 else file.unlink()

    (thread := threading.Thread(target=remove)).start()
    try:
        report = report_of(tmp_path / "models", [target], cache_dir=tmp_path / "cache")
    finally:
        over.set()
        thread.join()
    assert len(removals) > 2
    assert [r.message for r in report.results if r.status != "passed"] == []
    after = [report_of(tmp_path / "models", [target], cache_dir=tmp_path / "cache") for _ in range(2)]
    assert [(r.status, r.cache_hit) for r in after[1].results] == [("passed", True)] * 8


@pytest.mark.slow
def test_an_error_or_a_crash_on_a_full_disk_blocks_the_case(tmp_path):
    changes = {
        "error": "open('/dev/full', 'wb', 0).write(b'0')",
        "crash": "print('LLVM ERROR: IO failure on output stream:', os.strerror(28)); os.abort()",
        "other": "open('/no/such/file')",
    }
    results = report_of(make_case(tmp_path / "case"), config=suite_of(tmp_path, **changes)).results
    assert [result.status for result in results] == ["blocked", "blocked", "failed"]
    assert results[0].message.startswith("a disk is full")
