"""Times a case that has passed, inside a worker."""

from dataclasses import replace

from harness.cases.loading import LoadedSet
from harness.comparison.latency import NOTICEABLE, is_over, is_under, joined, measure
from harness.engines.protocol import Timer
from harness.engines.targets import Target
from harness.jobs.job import Job, Timing
from harness.jobs.session import Session
from harness.models.model import Model
from harness.results import Failure, FailureKind, Latency, Place, Result, Stage, Status
from harness.tensors.signature import Tensors
from harness.workers.link import Link


def with_latency(result: Result, job: Job, timing: Timing, model: Model, data_set: LoadedSet, link: Link) -> Result:
    """In a stream it is the last step that is timed."""

    def timer_on(target: Target, place: Place) -> Timer:
        session, feed = Session(target, model, link, job.cache), data_set.feed
        outputs = list(dict.fromkeys([*data_set.expected, *feed.state]))
        before: Tensors = {}
        for step, results in enumerate(session.steps(feed, outputs, place), 1):
            before = results if step < feed.steps else before
        inputs = feed.inputs_at(feed.steps - 1, before)
        return session.prepare(inputs, outputs).timer_for(inputs)

    def measured() -> Latency:
        baseline = timer_on(timing.baseline, Place(reference=timing.baseline.name)) if timing.baseline else None
        timer = timer_on(job.target, Place())
        link.enter(Stage.RUN)
        return measure(timer, baseline, timing.threads)

    latency = measured()
    if is_over(latency, min(NOTICEABLE, timing.max_slowdown or NOTICEABLE)) or is_under(latency, 1 / NOTICEABLE):
        # One copy of a program can be slower than another for as long as it lives, so new copies must agree.
        latency = joined(latency, measured())
    if not (timing.max_slowdown and is_over(latency, timing.max_slowdown)):
        return replace(result, latency=latency)
    failure = Failure(FailureKind.SLOWER, f"takes {latency.comparison}; --max-slowdown is {timing.max_slowdown:g}")
    return replace(Result.not_run(job.key, Status.FAILED, failure, Stage.RUN), latency=latency)
