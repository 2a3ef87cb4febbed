"""The parent's side of a job: the task that it becomes, and the outcome of that task."""

from dataclasses import replace

from harness.jobs.job import Job, Outcome
from harness.jobs.started import start_early
from harness.results import Failure
from harness.workers.link import Link
from harness.workers.tasks import Finished, Task


def task_for(job: Job) -> Task[Job, Outcome]:
    return Task(_judge, job, job.timeout, job.target.shared_device)


def outcome_of(finished: Finished[Job, Outcome]) -> Outcome:
    outcome, progress = finished.value, finished.progress
    if isinstance(outcome, Failure):
        result = finished.task.argument.ended_by(outcome, progress.stage)
        outcome = Outcome(replace(result, seconds=progress.seconds, engine=progress.engine, build=progress.build))
    return replace(outcome, result=replace(outcome.result, log=finished.log))


def _judge(job: Job, link: Link) -> Outcome:
    for target in job.targets:
        start_early(target)
    # Imported by the worker alone, which spares the parent numpy and onnx.
    from harness.jobs.judge import judge

    return judge(job, link)
