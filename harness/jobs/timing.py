"""Times a case that has passed, inside a worker."""

from dataclasses import replace

from harness.cases.loading import LoadedDataSet
from harness.comparison.latency import MIN_REPORTED_RATIO, is_over, is_under, measure
from harness.engines.protocol import Timer
from harness.engines.targets import Target
from harness.jobs.job import Job, Timing
from harness.jobs.measurement import Measurement
from harness.jobs.session import Session
from harness.models.model import Model
from harness.results import Failure, FailureKind, Latency, Place, Stage
from harness.tensors.signature import Tensors
from harness.workers.link import Link


def with_latency(
    measured: Measurement, job: Job, timing: Timing, model: Model, data_set: LoadedDataSet, link: Link
) -> Measurement:
    """Adds the latency, and a failure if it is past `max_slowdown`. In a stream it is the last step that is timed."""

    def timer_on(target: Target, place: Place) -> Timer:
        session, feed = Session(target, model, link), data_set.feed
        outputs = list(dict.fromkeys([*data_set.expected, *feed.state]))
        before: Tensors = {}
        for step, results in enumerate(session.steps(feed, outputs, place), 1):
            before = results if step < feed.steps else before
        inputs = feed.inputs_at(feed.steps - 1, before)
        timer = session.timer(inputs, outputs)

        def timer_in_its_place(runs: int) -> list[float]:
            link.move_to(place, Stage.RUN)  # so that a crash is put down to the right side
            return timer(runs)

        return timer_in_its_place

    def time_new_copies() -> Latency:
        baseline = timer_on(timing.baseline, Place(reference=timing.baseline.name)) if timing.baseline else None
        timer = timer_on(job.target, Place(data_set=data_set.name))
        return measure(timer, baseline, job.target.threads, timing.max_slowdown, timing.seconds)

    latency = time_new_copies()
    # One copy of a program can be slower than another for as long as it lives, so new copies must confirm a difference.
    if is_over(latency, min(MIN_REPORTED_RATIO, timing.max_slowdown or MIN_REPORTED_RATIO)):
        latency = min(latency, time_new_copies(), key=lambda each: each.ratio or 1)
    elif is_under(latency, MIN_REPORTED_RATIO):
        latency = max(latency, time_new_copies(), key=lambda each: each.ratio or 1)
    measured = replace(measured, latency=latency)
    if not (timing.max_slowdown and is_over(latency, timing.max_slowdown)):
        return measured
    detail = f"takes {latency.comparison}; --max-slowdown is {timing.max_slowdown:g}"
    return job.failed_measurement(Failure(FailureKind.SLOWER, detail), Stage.RUN, measured)
