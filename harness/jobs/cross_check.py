"""Runs jobs, and compares the wrong outputs of each with those of its baseline.

The outputs go through files in the pool's scratch folder, so no process holds more than a few copies of one output.
The two builds run one after the other, and so can share a device.
"""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from harness.jobs.dispatch import measure_all
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.started import owner_for
from harness.results import Failure, Stage
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Task

# The job compared each output once within its timeout. Here that is done against several runs of the baseline.
_TIMEOUT_FACTOR = 10

# Stray memory often holds the same value twice, so two runs of a baseline are too few to show that it varies.
_MOST_RERUNS = 6


@dataclass
class _Unconfirmed:
    """A measurement whose wrong outputs have not yet been seen to agree with the baseline's."""

    job: Job
    baseline: Job
    measured: Measurement


def run_jobs(pool: Pool, jobs: Iterable[Job]) -> Iterator[Measurement]:
    """Yields each measurement once it is complete."""
    jobs = [replace(job, outputs_folder=pool.scratch / uuid.uuid4().hex) if job.baseline else job for job in jobs]
    unconfirmed: dict[Path, _Unconfirmed] = {}
    for job, measured in measure_all(pool, jobs):
        if not (job.baseline and job.outputs_folder and measured.has_wrong_outputs):
            yield measured
        elif measured.digests and measured.digests <= job.baseline.digests:  # wrong in the very same bits
            yield _after_removing_outputs(job.outputs_folder, replace(measured, new_error=None))
        else:
            baseline = replace(job.baseline.job, outputs_folder=job.outputs_folder, is_baseline=True)
            unconfirmed[job.outputs_folder] = _Unconfirmed(job, baseline, measured)
    for rerun in range(1, _MOST_RERUNS + 1):
        if not unconfirmed:
            return
        if rerun > 1:
            # Stray memory may hold the same values for as long as a process lives.
            pool.replace_workers({owner_for(each.baseline.target) for each in unconfirmed.values()})
        _compare_with_another_run(pool, unconfirmed)
        for folder, each in list(unconfirmed.items()):
            if each.measured.new_error is None or rerun == _MOST_RERUNS:
                yield _after_removing_outputs(folder, unconfirmed.pop(folder).measured)


def _compare_with_another_run(pool: Pool, unconfirmed: dict[Path, _Unconfirmed]) -> None:
    """Runs each baseline once more, and notes in each measurement what the baseline has still not shared."""
    reruns = {job.outputs_folder: rerun for job, rerun in measure_all(pool, (d.baseline for d in unconfirmed.values()))}
    tasks = [
        Task(_first_new_error, folder, _TIMEOUT_FACTOR * each.job.timeout, owner=owner_for(each.baseline.target))
        for folder, each in unconfirmed.items()
    ]
    for finished in pool.run(tasks):
        each, rerun, error = unconfirmed[finished.task.argument], reruns[finished.task.argument], finished.value
        if isinstance(error, Failure):
            error = f"its outputs could not be compared with the baseline's: {error.text}"
        elif error and any(failure.blocks for failure in rerun.failures):
            error = f"the baseline could not be run again: {rerun.message}"
        each.measured = replace(each.measured, new_error=error)


def _after_removing_outputs(folder: Path, measured: Measurement) -> Measurement:
    shutil.rmtree(folder, ignore_errors=True)
    return measured


def _first_new_error(folder: Path, link: Link) -> str | None:
    """Compares the saved outputs. It runs in a worker, which spares the parent numpy and the memory."""
    from harness.jobs.saved_outputs import first_new_error

    link.enter(Stage.COMPARE)
    return first_new_error(folder, link)
