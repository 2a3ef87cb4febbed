"""Times a case that has passed, inside a worker."""

from dataclasses import replace

from harness.cases.inputs import Feed
from harness.cases.loading import LoadedDataSet
from harness.comparison.latency import MIN_REPORTED_RATIO, is_over, is_under, measure
from harness.engines.protocol import Timer
from harness.engines.targets import Target
from harness.jobs.job import Timing
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.reference import counterpart, other_feed
from harness.jobs.session import Session, failure_in_worker
from harness.results import Failure, FailureKind, Latency, Original, Place, Stage
from harness.tensors.signature import Tensors


def with_latency(measured: Measurement, opened: OpenCase, timing: Timing, data_set: LoadedDataSet) -> Measurement:
    """Adds the latency, and a failure if it is past `max_slowdown`. In a stream it is the last step that is timed."""
    job = opened.job

    def timer_on(target: Target, place: Place) -> Timer:
        return _timer(opened.session_of(opened.model, target), data_set.feed, list(data_set.binding.outputs), place)

    def time_new_copies() -> Latency:
        baseline = timer_on(timing.baseline, Place(reference=timing.baseline.name)) if timing.baseline else None
        timer = timer_on(job.target, data_set.place)
        return measure(timer, baseline, job.target.threads, timing.max_slowdown, timing.seconds)

    latency = time_new_copies()
    # One copy of a program can be slower than another for as long as it lives, so new copies must confirm a difference.
    if is_over(latency, min(MIN_REPORTED_RATIO, timing.max_slowdown or MIN_REPORTED_RATIO)):
        latency = min(latency, time_new_copies(), key=lambda each: each.ratio or 1)
    elif is_under(latency, MIN_REPORTED_RATIO):
        latency = max(latency, time_new_copies(), key=lambda each: each.ratio or 1)
    measured = replace(measured, latency=latency)
    if timing.times_the_original and not job.case.has_one_model:
        measured = _with_original(measured, opened, timing, data_set, timer_on(job.target, data_set.place))
    if not (timing.max_slowdown and is_over(latency, timing.max_slowdown)):
        return measured
    detail = f"takes {latency.comparison}; --max-slowdown is {timing.max_slowdown:g}"
    return job.failed_measurement(Failure(FailureKind.SLOWER, detail), Stage.RUN, measured)


def _with_original(
    measured: Measurement, opened: OpenCase, timing: Timing, data_set: LoadedDataSet, own: Timer
) -> Measurement:
    """Times the model that the case is compared against: on the target, or on the reference if only that takes it."""
    job, model, original = opened.job, opened.model, opened.reference_model
    assert job.reference
    target = (
        job.target if job.target.takes(original.files.format) else replace(job.reference, threads=job.target.threads)
    )
    names = {name: counterpart(name, model, original) for name in data_set.binding.outputs}
    feed = other_feed(opened, opened.data_set_at(data_set.place), data_set, names)
    name = original.files.path.name
    try:
        place = Place(reference=f"{name} on {target.name}")
        theirs = _timer(opened.session_of(original, target), feed, list(names.values()), place)
    except Exception as error:  # the case's own model has passed, and that stands
        cause = failure_in_worker(error, target, opened.link).text
        return replace(measured, warnings=[*measured.warnings, f"{name} was not timed on {target.name}: {cause}"])
    latency = measure(own, theirs, job.target.threads, seconds=timing.seconds)
    return replace(measured, original=Original(name, target.name, original.file_bytes, model.file_bytes, latency))


def _timer(session: Session, feed: Feed, outputs: list[str], place: Place) -> Timer:
    """Runs the feed once, and returns the timer for its last step."""
    outputs = list(dict.fromkeys([*outputs, *feed.state]))
    before: Tensors = {}
    for step, results in enumerate(session.steps(feed, outputs, place), 1):
        before = results if step < feed.steps else before
    timer = session.timer(feed.inputs_at(feed.steps - 1, before), outputs)

    def timer_in_its_place(runs: int) -> list[float]:
        session.link.move_to(place, Stage.RUN)  # so that a crash is put down to the right side
        return timer(runs)

    return timer_in_its_place
