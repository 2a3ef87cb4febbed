"""Runs jobs, and compares the wrong outputs of each with those of its baseline.

The outputs go through files in the pool's scratch folder, so no process holds more than a few copies of one output.
The two builds run one after the other, and so can share a device.
"""

import shutil
import uuid
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from harness.jobs.dispatch import measure_all
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.results import Failure, Stage
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Task

# The job compared each output once within its timeout. Here that is done against several runs of the baseline.
_TIMEOUTS = 10

_Doubtful = dict[Path, tuple[Job, Measurement]]  # by the folder of their outputs


def run_jobs(pool: Pool, jobs: Iterable[Job]) -> Iterator[Measurement]:
    """Yields each measurement once it is complete."""
    jobs = [replace(job, outputs_folder=pool.scratch / uuid.uuid4().hex) if job.baseline else job for job in jobs]
    doubtful: _Doubtful = {}
    for job, measured in measure_all(pool, jobs):
        if not (job.baseline and job.outputs_folder and measured.has_wrong_outputs):
            yield measured
        elif measured.digests and measured.digests <= job.baseline.digests:  # wrong in the very same bits
            yield _settled(job.outputs_folder, measured, None)
        else:
            doubtful[job.outputs_folder] = job, measured
    if doubtful := (yield from _compare_with_another_run(pool, doubtful)):
        # Stray memory may hold the same values for as long as a process lives.
        pool.replace_workers()
        doubtful = yield from _compare_with_another_run(pool, doubtful)
    for folder, (_, measured) in doubtful.items():
        yield _settled(folder, measured, measured.new_error)


def _compare_with_another_run(pool: Pool, doubtful: _Doubtful) -> Generator[Measurement, None, _Doubtful]:
    """Runs each baseline once more. Yields the measurements that it is seen to share, and returns the others."""
    baselines = [
        replace(job.baseline.job, outputs_folder=folder, is_baseline=True)
        for folder, (job, _) in doubtful.items()
        if job.baseline
    ]
    reruns = {job.outputs_folder: rerun for job, rerun in measure_all(pool, baselines)}
    left: _Doubtful = {}
    tasks = [Task(_first_new_error, folder, _TIMEOUTS * job.timeout) for folder, (job, _) in doubtful.items()]
    for finished in pool.run(tasks):
        folder, error = finished.task.argument, finished.value
        job, measured = doubtful[folder]
        if error is None:
            yield _settled(folder, measured, None)
            continue
        if isinstance(error, Failure):
            error = f"its outputs could not be compared with the baseline's: {error.text}"
        elif any(failure.blocks for failure in reruns[folder].failures):
            error = f"the baseline could not be run again: {reruns[folder].message}"
        left[folder] = job, replace(measured, new_error=error)
    return left


def _settled(folder: Path, measured: Measurement, new_error: str | None) -> Measurement:
    shutil.rmtree(folder, ignore_errors=True)
    return replace(measured, new_error=new_error)


def _first_new_error(folder: Path, link: Link) -> str | None:
    """In a worker, which spares the parent numpy and the memory."""
    from harness.jobs.saved_outputs import first_new_error

    link.enter(Stage.COMPARE)
    return first_new_error(folder)
