"""The parent's side of a job: the task that it becomes, and the measurement that comes of that task."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.started import start_early
from harness.results import Failure, FailureKind, Stage
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Finished, Task

# So that a model which hangs on every data set does not take the whole limit for each.
_MOST_TIMEOUTS = 2


def measure_all(pool: Pool, jobs: Iterable[Job]) -> Iterator[tuple[Job, Measurement]]:
    """Runs the jobs, and yields each as it ends. One that must run every data set is taken up again after an error."""
    waiting: dict[Task[Job, Measurement], Measurement | None] = dict.fromkeys(map(task_for, jobs))
    while waiting:
        running, waiting = waiting, {}
        for finished in pool.run(running):
            job, latest = finished.task.argument, measurement_of(finished)
            earlier = running.pop(finished.task)
            measured = earlier.continued_by(latest) if earlier else latest
            timeouts = sum(failure.kind is FailureKind.TIMEOUT for failure in measured.failures)
            if not (rest := _rest_of(job, latest)):
                yield job, measured
            elif timeouts < _MOST_TIMEOUTS:
                waiting[task_for(rest)] = measured
            else:
                message = f"{measured.message}; the later data sets did not run, so nothing can excuse this"
                yield job, replace(measured, message=message, is_incomplete=True)


def task_for(job: Job) -> Task[Job, Measurement]:
    return Task(_measure, job, job.timeout, job.target.shared_device)


def measurement_of(finished: Finished[Job, Measurement]) -> Measurement:
    measured, progress = finished.value, finished.progress
    if isinstance(measured, Failure):
        measured = finished.task.argument.ended_by(measured, progress.stage, finished.partial)
        measured = replace(measured, seconds=progress.seconds)
    return replace(measured, log=finished.log)


def _rest_of(job: Job, measured: Measurement) -> Job | None:
    """The job for the data sets after the one in which the engine failed, if they have to run."""
    error = next((failure for failure in measured.failures if failure.tensor is None), None)
    if not job.runs_every_data_set or job.timing or not error or measured.stage in (None, Stage.LOAD):
        return None
    names = [data_set.name for data_set in job.case.data_sets]
    following = names.index(error.data_set, job.first_data_set) + 1
    return replace(job, first_data_set=following) if following < len(names) else None


def _measure(job: Job, link: Link) -> Measurement:
    for target in job.targets:
        start_early(target)
    # Imported by the worker alone, which spares the parent numpy and onnx.
    from harness.jobs.measuring import measure_job

    return measure_job(job, link)
