"""Runs one job to its verdict, inside a worker: open the model, load the tensors, run, compare."""

from dataclasses import dataclass, field, replace

from harness.cases.loading import LoadedSet, load_from_files
from harness.comparison.compare import compare
from harness.comparison.mismatch import sketch_of
from harness.comparison.sketch import Sketch
from harness.engines.failures import failure_of
from harness.jobs.job import Job, Outcome
from harness.jobs.reference import load_from_reference
from harness.jobs.session import Session
from harness.jobs.started import engine_for
from harness.models.formats import open_model
from harness.results import OutputResult, Place, Result, Stage, Status
from harness.workers.link import Link

_MESSAGES_SHOWN = 3


@dataclass
class _SoFar:
    """What a job has gathered. It goes into the result however the job ends."""

    data_sets: list[LoadedSet] = field(default_factory=list)
    session: Session | None = None
    outputs: list[OutputResult] = field(default_factory=list)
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
        # A fault on a GPU poisons its context for the rest of the process.
        link.retire = job.target.on_local_gpu and stage is Stage.RUN
    return Outcome(_completed(result, job, link, so_far), so_far.sketches)


def _run(job: Job, link: Link, so_far: _SoFar) -> Result:
    link.progress.engine = engine_for(job.target).version
    link.enter(Stage.LOAD)
    model = open_model(job.case.files)
    if job.reference:
        so_far.data_sets = load_from_reference(job, job.reference, model, link)
    else:
        so_far.data_sets = [load_from_files(job.case, each, model, job.pad_tensors) for each in job.case.data_sets]
    so_far.session = session = Session(job.target, model, link, job.cache)

    if job.target.settings.only_builds:
        for data_set in so_far.data_sets:
            link.progress.place = Place(data_set=data_set.name)
            session.prepare(data_set.feed.inputs_at(0, {}), list(data_set.expected))
        return Result(*job.key, Status.SKIPPED, message="built, not run", built_only=True)
    for data_set in so_far.data_sets:
        so_far.outputs += _check(job, data_set, session, link, so_far)
    return _verdict(job, so_far.outputs)


def _check(job: Job, data_set: LoadedSet, session: Session, link: Link, so_far: _SoFar) -> list[OutputResult]:
    """Each output at the first step that is wrong, or else at its least accurate one."""
    worst: dict[str, OutputResult] = {}
    for repeat in range(1, job.repeat + 1):
        start = Place(data_set=data_set.name, repeat=repeat if job.repeat > 1 else None)
        for step, actual in enumerate(session.steps(data_set.feed, list(data_set.expected), start)):
            link.enter(Stage.COMPARE)
            place = link.progress.place
            for name, source in data_set.expected.items():
                criteria = job.policy.criteria_for(data_set.binding.outputs[name].spec.criteria)
                output = compare(name, actual[name], source.at_step(step, actual[name]), criteria)
                output.data_set, output.step = place.data_set, place.step
                if output.failure:
                    output.failure, output.message = output.failure.at(place), job.opening(place) + output.message
                    so_far.sketches[data_set.name, name] = sketch_of(actual[name])
                worst[name] = max(worst.get(name, output), output, key=_badness)
            if not all(output.passed for output in worst.values()):
                return list(worst.values())
    return list(worst.values())


def _badness(output: OutputResult) -> tuple[bool, float]:
    return not output.passed, output.relative_max_diff or 0.0


def _verdict(job: Job, outputs: list[OutputResult]) -> Result:
    if outputs and all(output.passed for output in outputs):
        return Result(*job.key, Status.PASSED)
    wrong = [output for output in outputs if not output.passed]
    messages = [output.message for output in wrong[:_MESSAGES_SHOWN]]
    if len(wrong) > _MESSAGES_SHOWN:
        messages.append(f"and {len(wrong) - _MESSAGES_SHOWN} more")
    failures = [output.failure for output in wrong if output.failure]
    return Result(*job.key, Status.FAILED, Stage.COMPARE, " | ".join(messages), failures=failures)


def _completed(result: Result, job: Job, link: Link, so_far: _SoFar) -> Result:
    sources: list[LoadedSet | Session] = [*so_far.data_sets, *filter(None, [so_far.session])]
    warnings = job.case.warnings + [warning for source in sources for warning in source.warnings]
    return replace(
        result,
        seconds=dict.fromkeys(map(str, Stage), 0.0) | link.tally(),
        outputs=so_far.outputs,
        notes=list(dict.fromkeys(note for source in sources for note in source.notes)),
        warnings=list(dict.fromkeys(map(job.case.shorten, warnings))),
        engine=link.progress.engine,
        cache_hit=so_far.session.cache_hit if so_far.session else None,
    )
