"""Drafts one case's new expected tensors, inside a worker. A worker can be killed, so it never writes into the case."""

import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.authoring.case_files import Steps, common_dims, write_steps
from harness.authoring.running import run_steps
from harness.authoring.weakness import weakness
from harness.cases.binding import Bound
from harness.cases.expected import ExpectedFile
from harness.cases.loading import LoadedSet, load_inputs
from harness.comparison.compare import Expected, badness, clamped, compare
from harness.errors import BadInput
from harness.jobs.job import Job
from harness.jobs.session import Session, failure_in_worker
from harness.jobs.started import engine_for
from harness.jobs.transposes import wrong_input_layout
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import Accuracy, Stage
from harness.support.files import read_bytes
from harness.workers.link import Link


@dataclass
class Movement:
    """How far one expected tensor is from what the reference gives now."""

    file: str
    distance: str
    outdated: bool


@dataclass
class Recorded:
    """What `record` found in one case."""

    case: str
    movements: list[Movement] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    drafts: dict[Path, Path] = field(default_factory=dict)  # each file to replace, with its new content


def refresh_case(argument: tuple[Job, bool], link: Link) -> Recorded:
    job, dry_run = argument
    recorded = Recorded(job.case.id)
    try:
        outdated = _measure(job, link, recorded)
        config = _config_with_new_dims(job, outdated)
        if not dry_run:
            recorded.drafts = _drafts(job, outdated, config)
    except (Exception, SystemExit) as error:
        return Recorded(job.case.id, error=job.case.shorten(failure_in_worker(error, job.target, link).text))
    return recorded


def _measure(job: Job, link: Link, recorded: Recorded) -> list[tuple[str, Bound, Steps]]:
    engine_for(job.target, link)
    link.enter(Stage.LOAD)
    model = open_model(job.case.files)
    session = Session(job.target, model, link, job.cache)
    outdated: list[tuple[str, Bound, Steps]] = []
    for data_set in job.case.data_sets:
        loaded = load_inputs(job.case, data_set, model)
        before = len(outdated)
        fed = {bound.path for bound in loaded.binding.inputs.values()}
        for name, steps in run_steps(session, loaded.feed, list(loaded.binding.outputs)).items():
            bound, steps = loaded.binding.outputs[name], [clamped(step, data_set.clamp) for step in steps]
            if bound.path in fed and bound.spec.member is None:
                raise BadInput("holds an input too, and is not overwritten; give the output a `file:`", bound.path)
            distance, is_outdated = _distance(job, name, loaded, steps, model)
            recorded.movements.append(Movement(job.case.shorten(str(bound.path)), distance, is_outdated))
            if is_outdated:
                outdated.append((name, bound, steps))
                recorded.warnings += filter(None, [weakness(name, steps)])
        if len(outdated) > before:
            _refuse_a_wrong_layout(job, loaded, model, session)
    return outdated


def _refuse_a_wrong_layout(job: Job, loaded: LoadedSet, model: Model, session: Session) -> None:
    """Raises BadInput where it is an input that is wrong, since recording would then destroy the right tensors."""
    steps, clamp = loaded.feed.steps if job.case.stream else None, loaded.binding.data_set.clamp
    for name, bound in loaded.binding.outputs.items():
        with suppress(BadInput):  # only the files that are there, and can be read, have a say
            if (file := ExpectedFile(name, bound, model, steps, False, clamp)).size:
                loaded.expected[name] = file
    try:
        cause = wrong_input_layout(job, loaded, session) if loaded.expected else None
    except BadInput:  # a file does not fit the output, and so says nothing about the inputs
        return
    if cause:
        raise BadInput(f"{cause}; correct the input or, if it is meant so, remove the expected files and record again")


def _distance(job: Job, name: str, loaded: LoadedSet, steps: Steps, model: Model) -> tuple[str, bool]:
    bound = loaded.binding.outputs[name]
    if not bound.exists:
        return "new", True
    rule = job.policy.criteria_for(bound.spec.criteria)
    try:
        old = ExpectedFile(name, bound, model, len(steps) if job.case.stream else None, False, None)
        results = [
            compare(name, array, old.at_step(step, array), rule, loaded.mask_for(name, step, array))
            for step, array in enumerate(steps)
        ]
    except BadInput as error:
        # A rule or a mask that would refuse the new values too is no fault of the file, which must then stay.
        for step, array in enumerate(steps):
            compare(name, array, Expected(array), rule, loaded.mask_for(name, step, array))
        return f"unreadable: {job.case.shorten(str(error))}", True
    outdated = not all(result.passed for result in results)
    if unmeasured := [r.failure for r in results if r.failure and r.relative_max_diff is None]:
        return unmeasured[0].detail, True
    accuracy = max(results, key=badness).accuracy or Accuracy(0)
    return str(accuracy) if accuracy.rule else f"{accuracy.value:.3g}", outdated


def _config_with_new_dims(job: Job, outdated: list[tuple[str, Bound, Steps]]) -> bytes | None:
    """An output's dims in config.yaml are part of what is expected, so they move with it."""
    lines = None
    for name, bound, steps in outdated:
        spec, dims = bound.spec, common_dims(steps)
        if spec.dims is None or list(spec.dims) == dims:
            continue
        lines = lines or read_bytes(job.case.folder / "config.yaml").splitlines(keepends=True)
        number = (spec.origin.line or 1) - 1
        pattern = re.compile(rb"dims: *\[[^\]]*\]")
        if dims is None or len(pattern.findall(lines[number])) != 1:
            raise spec.origin.fault(f"{name} is now {dims or 'growing'}; correct or remove its dims, then record again")
        lines[number] = pattern.sub(f"dims: {dims}".encode(), lines[number])
    return b"".join(lines) if lines else None


def _drafts(job: Job, outdated: list[tuple[str, Bound, Steps]], config: bytes | None) -> dict[Path, Path]:
    folder, drafts = Path(tempfile.mkdtemp()), {}
    for number, (name, bound, steps) in enumerate(outdated):
        if bound.path.suffix == ".npz":
            raise BadInput("holds the inputs too, and is not rewritten; save the data set as .pb files", bound.path)
        drafts[bound.path] = folder / f"{number}{bound.path.suffix}"
        write_steps(drafts[bound.path], steps, job.case.stream is not None, name)
    if config:
        drafts[job.case.folder / "config.yaml"] = folder / "config.yaml"
        (folder / "config.yaml").write_bytes(config)
    return drafts
