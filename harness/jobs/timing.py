"""Measures the latency and the memory of a case that has passed, inside a worker."""

from dataclasses import replace

from harness.cases.case import DEFAULT_TOLERANCE
from harness.cases.inputs import Feed
from harness.cases.loading import LoadedDataSet
from harness.comparison.compare import Expected, compare
from harness.comparison.latency import confirmed, is_over, measure
from harness.comparison.memory import leaks_more, takes_more
from harness.comparison.tolerance import Criteria
from harness.engines.builds.hosted import memory_on
from harness.engines.failures import failure_of
from harness.engines.protocol import Timer
from harness.engines.targets import Target
from harness.errors import Failed, HarnessError
from harness.jobs.job import Timing
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.reference import counterpart, other_feed
from harness.jobs.session import Session, failure_in_worker
from harness.results import Failure, FailureKind, Latency, Memory, Original, Place, Stage
from harness.tensors.signature import Tensors


def with_benchmark(measured: Measurement, opened: OpenCase, timing: Timing, data_set: LoadedDataSet) -> Measurement:
    """Adds the latency and the memory, and a failure if it is past `max_slowdown`. A stream's last step is measured."""
    job = opened.job

    def timer_on(target: Target, place: Place) -> Timer:
        return _timer(Session(target, opened.model, opened.link), data_set.feed, list(data_set.binding.outputs), place)

    def time_new_copies() -> Latency:
        baseline = timer_on(timing.baseline, Place(reference=timing.baseline.name)) if timing.baseline else None
        timer = timer_on(job.target, data_set.place)
        return measure(timer, baseline, job.target.threads, timing.max_slowdown or timing.settles_at, timing.seconds)

    latency = confirmed(time_new_copies, timing.max_slowdown)
    measured = replace(measured, latency=latency, memory=_memory(opened, timing.baseline, data_set))
    if timing.max_slowdown and is_over(latency, timing.max_slowdown):
        detail = f"takes {latency.comparison}; --max-slowdown is {timing.max_slowdown:g}"
        return job.failed_measurement(Failure(FailureKind.SLOWER, detail), Stage.RUN, measured)
    if not timing.times_the_original or job.case.has_one_model:
        return measured
    opened.link.report(measured)  # the pass and its latency stand, even if the original crashes
    try:
        return replace(measured, original=_original(opened, timing, data_set, timer_on(job.target, data_set.place)))
    except Exception as error:
        if not (place := opened.link.progress.place).reference:
            raise
        return job.failed_measurement(failure_in_worker(error, job.target, opened.link).at(place), Stage.RUN, measured)


def _memory(opened: OpenCase, baseline: Target | None, data_set: LoadedDataSet) -> Memory | None:
    """Measures the target's memory, and the baseline's. A second measurement has to confirm that it is worse."""
    target = opened.job.target
    if target.settings.remote_device:
        return None
    inputs, outputs = _last_step(opened.session, data_set.feed, list(data_set.binding.outputs), data_set.place)

    def on(side: Target, place: Place) -> Memory | None:
        opened.link.move_to(place, Stage.RUN)
        try:
            return memory_on(side, opened.model, inputs, outputs, opened.session)
        except HarnessError as error:
            if not (failure := failure_of(error, side.kind)).blocks:
                raise
            # As when a device serves only one process.
            opened.session.warn(f"the memory on {side.name} was not measured: {failure.text}")
            return None

    on_the_baseline = Place(reference=baseline.name if baseline else None)
    theirs = on(baseline, on_the_baseline) if baseline and not baseline.settings.remote_device else None
    ours = on(target, data_set.place)
    if not (ours and theirs and baseline):
        return ours
    if takes_more(ours.peak, [theirs.peak]) or leaks_more(ours.growth, theirs.growth):
        theirs_again, ours_again = on(baseline, on_the_baseline) or theirs, on(target, data_set.place) or ours
        ours = Memory(min(ours.peak, ours_again.peak), min(ours.growth, ours_again.growth))
        theirs = Memory(max(theirs.peak, theirs_again.peak), max(theirs.growth, theirs_again.growth))
    return replace(ours, baseline_peak=theirs.peak, baseline_growth=theirs.growth)


def _original(opened: OpenCase, timing: Timing, data_set: LoadedDataSet, own: Timer) -> Original:
    """Times the model that the case is compared against: on the target, or on the reference if only that takes it."""
    job, model, original = opened.job, opened.model, opened.reference_model
    assert job.reference
    reference = replace(job.reference, threads=job.target.threads)
    target = job.target if job.target.takes(original.files.format) else reference
    place = Place(reference=f"{original.files.path.name} on {target.name}")
    opened.link.move_to(place, Stage.LOAD)
    names = {name: counterpart(name, model, original) for name in data_set.binding.outputs}
    feed, outputs = other_feed(opened, opened.data_set_at(data_set.place), data_set, names), list(names.values())
    session = Session(target, original, opened.link)
    *_, got = session.steps(feed, outputs, place)
    *_, expected = Session(job.reference, original, opened.link).steps(feed, outputs, place)
    for ours, name in names.items():  # a wrong result has no latency
        mask = data_set.mask_for(ours, feed.steps - 1, got[name])
        if failure := compare(name, got[name], Expected(expected[name]), Criteria(DEFAULT_TOLERANCE), mask).failure:
            raise Failed(failure)
    latency = measure(own, _timer(session, feed, outputs, place), job.target.threads, seconds=timing.seconds)
    return Original(original.files.path.name, target.name, original.file_bytes, model.file_bytes, latency)


def _last_step(session: Session, feed: Feed, outputs: list[str], place: Place) -> tuple[Tensors, list[str]]:
    """Runs the feed once. Returns the inputs of its last step, and the outputs that a step has to give."""
    outputs = list(dict.fromkeys([*outputs, *feed.state]))
    before: Tensors = {}
    for step, results in enumerate(session.steps(feed, outputs, place), 1):
        before = results if step < feed.steps else before
    return feed.inputs_at(feed.steps - 1, before), outputs


def _timer(session: Session, feed: Feed, outputs: list[str], place: Place) -> Timer:
    """Returns the timer for the last step of a feed."""
    timer = session.timer(*_last_step(session, feed, outputs, place))

    def timer_in_its_place(runs: int) -> list[float]:
        session.link.move_to(place, Stage.RUN)  # so that a crash is put down to the right side
        return timer(runs)

    return timer_in_its_place
