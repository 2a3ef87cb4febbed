"""The parent's side of a job: the task that it becomes, and the measurement that comes of that task."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from harness.engines.failures import unless_a_disk_is_full
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.started import owner_for, start_early, task_on
from harness.results import BLOCKING, Failure, FailureKind, Stage
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Finished, Task, TaskQueue

# So that a model which hangs on every data set does not take the whole limit for each.
_MOST_TIMEOUTS = 2
_MOST_RESTARTS = 8  # after each, the others are run again from the first
_FOLDER_CHECK_SECONDS = 120  # seconds; it may run a model that hangs
_POSSIBLE_FOLDER_FAULTS = set(FailureKind) - {*BLOCKING, FailureKind.SLOWER}

_Failed = tuple[Job, Measurement]


def measure_all(pool: Pool, jobs: Iterable[Job]) -> Iterator[tuple[Job, Measurement]]:
    """Runs the jobs, and yields each as it ends.

    One that must run every data set is resumed after an error. One that has failed has its folder checked for
    mistakes, in a task of its own, since the first may have crashed.
    """
    queue: TaskQueue[Any, Any] = TaskQueue(map(task_for, jobs))
    partial: dict[Task[Job, Measurement], Measurement] = {}
    for finished in pool.run(queue):
        if finished.task.function is _check_folder:
            yield finished.task.argument[0], _after_folder_check(finished)
            continue
        job, latest = finished.task.argument, measurement_of(finished, pool)
        earlier = partial.pop(finished.task, None)
        measured = earlier.continued_by(latest) if earlier else latest
        if rest := _rest_of(job, latest):
            timeouts = sum(failure.kind is FailureKind.TIMEOUT for failure in measured.failures)
            if timeouts < _MOST_TIMEOUTS and _can_leave_out(rest.cut_short_by):
                partial[task := task_for(rest)] = measured
                queue.put_first(task)
                continue
            later = "samples" if rest.cut_short_by else "data sets"
            message = f"{measured.message}; the later {later} did not run, so nothing can excuse this"
            measured = replace(measured, message=message, is_incomplete=True)
        if folder_check := _folder_check_for(job, measured):
            queue.put_first(folder_check)
        else:
            pool.dispatch(queue)  # so that no worker waits while this result is judged and shown
            yield job, measured


def task_for(job: Job) -> Task[Job, Measurement]:
    """Makes the task that measures a job in one of its target's workers."""
    return task_on(job.target, _measure, job, job.timeout)


def measurement_of(finished: Finished[Job, Measurement], pool: Pool) -> Measurement:
    """Returns the measurement of a finished task, also of one that crashed or hung."""
    job, measured, progress = finished.task.argument, finished.value, finished.progress
    if isinstance(measured, Failure):
        measured = replace(job.failed_measurement(measured, progress.stage, finished.partial), seconds=progress.seconds)
    # A process that crashes on a full disk says so only in its log.
    if measured.failures and measured.failures[0].kind is FailureKind.CRASH:
        crash, *earlier = measured.failures
        if (failure := unless_a_disk_is_full(crash, pool.scratch, finished.log)) is not crash:
            measured = job.failed_measurement(failure, progress.stage, replace(measured, failures=earlier))
    return replace(measured, log=finished.log)


def _folder_check_for(job: Job, measured: Measurement) -> Task[_Failed, Measurement] | None:
    """Makes the task that looks for a fault of the folder, if the engine or the reference has failed the case."""
    if (
        job.timing
        or job.is_baseline
        or not any(failure.kind in _POSSIBLE_FOLDER_FAULTS for failure in measured.failures)
    ):
        return None
    return Task(_check_folder, (job, measured), min(job.timeout, _FOLDER_CHECK_SECONDS), owner=owner_for(job.target))


def _after_folder_check(finished: Finished[_Failed, Measurement]) -> Measurement:
    """Returns what the folder check found. One that crashed or hung counts for what it had found by then."""
    if isinstance(finished.value, Failure):
        return finished.partial or finished.task.argument[1]
    return finished.value


def _rest_of(job: Job, measured: Measurement) -> Job | None:
    """Makes the job for the data sets after the one in which the engine failed, if they have to run.

    Samples are judged together, so all are run again, except for the one that ended the job.
    """
    error = next((failure for failure in measured.failures if failure.tensor is None), None)
    if not job.runs_every_data_set or job.timing or not error or (measured.samples and measured.samples.is_finished):
        return None
    if error.sample is not None and not error.blocks:
        return replace(job, first_data_set=len(job.case.data_sets) - 1, cut_short_by=(*job.cut_short_by, error))
    if measured.stage in (None, Stage.LOAD):
        return None
    names = [data_set.name for data_set in job.case.data_sets]
    following = names.index(error.data_set, job.first_data_set) + 1
    return replace(job, first_data_set=following) if following < len(names) else None


def _can_leave_out(failures: Sequence[Failure]) -> bool:
    """Says whether the samples can run again without these. Not so if one had earlier steps or repeats to check."""
    return len(failures) <= _MOST_RESTARTS and all(failure.is_in_the_first_run for failure in failures)


def _measure(job: Job, link: Link) -> Measurement:
    for target in job.targets:
        start_early(target, link)
    # Imported by the worker alone, which spares the parent numpy and onnx.
    from harness.jobs.measuring import measure_job

    measured = measure_job(job, link)
    if measured.failures or measured.samples:
        link.report(measured)  # the engine may yet crash as its programs are freed
    return measured


def _check_folder(failed: _Failed, link: Link) -> Measurement:
    from harness.jobs.folder_faults import check_folder

    return check_folder(*failed, link)
