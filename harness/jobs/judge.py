"""Runs one job to its verdict, inside a worker: open the model, load the tensors, run, compare."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases.loading import LoadedSet, load_from_files
from harness.cases.unread import unread_warnings
from harness.comparison.compare import badness, compare
from harness.comparison.mismatch import sketch_of
from harness.comparison.sketch import Sketch
from harness.engines.failures import failure_of
from harness.jobs.job import Job, Outcome
from harness.jobs.parsed_text import ParsedText
from harness.jobs.reference import load_from_reference
from harness.jobs.session import Session
from harness.jobs.started import engine_for
from harness.jobs.timing import with_latency
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import FailureKind, OutputResult, Place, Result, Stage, Status
from harness.tensors.signature import Array
from harness.workers.link import Link

_MESSAGES_SHOWN = 3


@dataclass
class _SoFar:
    """What a job has gathered. It goes into the result however the job ends."""

    data_sets: list[LoadedSet] = field(default_factory=list)
    session: Session | None = None
    unread: list[str] = field(default_factory=list)
    # By data set and name: each output where it was first wrong, or else where it was least accurate.
    outputs: dict[tuple[str | None, str], OutputResult] = field(default_factory=dict)
    # The first time that each went wrong in each way, so that a NaN cannot hide behind an earlier mismatch.
    wrong: dict[tuple[str | None, str, FailureKind], OutputResult] = field(default_factory=dict)
    sketches: dict[tuple[str | None, str], Sketch] = field(default_factory=dict)


def judge(job: Job, link: Link) -> Outcome:
    """The one place where a job's errors become data."""
    so_far = _SoFar()
    try:
        result = _run(job, link, so_far)
    except (Exception, SystemExit) as error:
        place, stage = link.progress.place, link.progress.stage
        failure = failure_of(error, (job.reference if job.reference and place.reference else job.target).kind)
        result = job.ended_by(replace(failure.at(place), detail=job.case.shorten(failure.detail)), stage)
        if first := next(iter(so_far.wrong.values()), None):
            result.message += f" | before that: {first.message}"
        # A fault on a GPU poisons its context for the rest of the process.
        link.retire = job.target.on_local_gpu and stage is Stage.RUN
    # With a live reference there is no file that could be stale.
    return Outcome(_completed(result, job, link, so_far), {} if job.reference else so_far.sketches)


def _run(job: Job, link: Link, so_far: _SoFar) -> Result:
    if job.timing:
        link.fixed_cores = job.timing.threads
    engine = engine_for(job.target)
    link.progress.engine, link.progress.build = engine.version, getattr(engine, "origin", "")
    link.enter(Stage.LOAD)
    model = open_model(job.case.files)
    if job.reference:
        so_far.data_sets = load_from_reference(job, job.reference, model, link)
    else:
        store = ParsedText(job.cache) if job.cache else None
        so_far.data_sets = [
            load_from_files(job.case, each, model, job.pad_tensors, store) for each in job.case.data_sets
        ]
    so_far.unread = unread_warnings(job.case, _files_of(model, so_far.data_sets))
    so_far.session = session = Session(job.target, model, link, job.cache)

    if job.target.settings.only_builds:
        for data_set in so_far.data_sets:
            link.progress.place = Place(data_set=data_set.name)
            session.prepare(data_set.feed.inputs_at(0, {}), list(data_set.expected))
        return Result(*job.key, Status.SKIPPED, message="built, not run", built_only=True)
    for data_set in so_far.data_sets:
        _check(job, data_set, session, link, so_far)
    result = _verdict(job, so_far)
    if job.timing and result.status is Status.PASSED:
        return with_latency(result, job, job.timing, model, so_far.data_sets[0], link)
    return result


def _files_of(model: Model, data_sets: list[LoadedSet]) -> list[Path]:
    tensors = [path for data_set in data_sets for path in (*data_set.binding.paths, *data_set.other_files)]
    return [*tensors, *(model.files.path.parent / name for name in model.data_files)]


def _check(job: Job, data_set: LoadedSet, session: Session, link: Link, so_far: _SoFar) -> None:
    wrong_before = len(so_far.wrong)
    for repeat in range(1, job.repeat + 1):
        start = Place(data_set=data_set.name, repeat=repeat if job.repeat > 1 else None)
        for step, actual in enumerate(session.steps(data_set.feed, list(data_set.expected), start)):
            link.enter(Stage.COMPARE)
            for name, source in data_set.expected.items():
                criteria = job.policy.criteria_for(data_set.binding.outputs[name].spec.criteria)
                expected, mask = source.at_step(step, actual[name]), data_set.mask_for(name, step, actual[name])
                output = compare(name, actual[name], expected, criteria, mask)
                _keep(job, output, actual[name], link.progress.place, so_far)
            # After a wrong shape, it is not known where in a file the next step starts.
            if any(kind is FailureKind.WRONG_SHAPE for _, _, kind in list(so_far.wrong)[wrong_before:]):
                return
        if len(so_far.wrong) > wrong_before:
            return


def _keep(job: Job, output: OutputResult, actual: Array, place: Place, so_far: _SoFar) -> None:
    key = place.data_set, output.name
    output.data_set, output.step = place.data_set, place.step
    if output.failure:
        output.failure, output.message = output.failure.at(place), job.opening(place) + output.message
        so_far.wrong.setdefault((*key, output.failure.kind), output)
        if key not in so_far.sketches:
            so_far.sketches[key] = sketch_of(actual)
    kept = so_far.outputs.setdefault(key, output)
    if kept.passed:
        so_far.outputs[key] = max(kept, output, key=badness)


def _verdict(job: Job, so_far: _SoFar) -> Result:
    if so_far.outputs and all(output.passed for output in so_far.outputs.values()):
        return Result(*job.key, Status.PASSED)
    wrong = list(so_far.wrong.values())
    messages = [output.message for output in wrong[:_MESSAGES_SHOWN]]
    if len(wrong) > _MESSAGES_SHOWN:
        messages.append(f"and {len(wrong) - _MESSAGES_SHOWN} more")
    return Result(*job.key, Status.FAILED, Stage.COMPARE, " | ".join(messages))


def _completed(result: Result, job: Job, link: Link, so_far: _SoFar) -> Result:
    sources: list[LoadedSet | Session] = [*so_far.data_sets, *filter(None, [so_far.session])]
    warnings = job.case.warnings + so_far.unread + [warning for source in sources for warning in source.warnings]
    return replace(
        result,
        seconds=dict.fromkeys(map(str, Stage), 0.0) | link.tally(),
        outputs=list(so_far.outputs.values()),
        failures=result.failures + [output.failure for output in so_far.wrong.values() if output.failure],
        notes=list(dict.fromkeys(note for source in sources for note in source.notes)),
        warnings=list(dict.fromkeys(map(job.case.shorten, warnings))),
        engine=link.progress.engine,
        build=link.progress.build,
        cache_hit=so_far.session.cache_hit if so_far.session else None,
    )
