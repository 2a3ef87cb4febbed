"""Drafts one case's new expected tensors, inside a worker. A worker can be killed, so it never writes into the case."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.authoring.case_files import Steps, write_steps
from harness.authoring.output_dims import config_with_dims
from harness.authoring.running import run_steps
from harness.authoring.weakness import weakness
from harness.cases.binding import Bound
from harness.cases.expected import ExpectedFile
from harness.cases.loading import LoadedSet, load_inputs
from harness.comparison.compare import badness, clamped, compare
from harness.errors import BadInput
from harness.jobs.folder_faults import input_fault_at_step, is_empty_file
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.jobs.session import failure_in_worker
from harness.jobs.started import engine_for
from harness.jobs.transposes import wrong_input_layout
from harness.models.model import Model
from harness.results import Accuracy, FailureKind, OutputResult, Stage
from harness.support.documents import Location
from harness.support.files import FileVersion, version_of
from harness.tensors.dims import StepDims
from harness.tensors.files import records_form
from harness.tensors.words import DECIMAL_COMMAS, has_decimal_commas
from harness.workers.link import Link

_NOT_COMPARED = "a file that cannot be compared is kept, so remove it to have it recorded anew"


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
    versions: dict[Path, FileVersion] = field(default_factory=dict)  # of its files, when they were read


def refresh_case(argument: tuple[Job, Path], link: Link) -> Recorded:
    """Compares the case's expected files with the reference's outputs, and drafts new ones in that folder."""
    job, folder = argument
    try:
        engine_for(job.target, link)
        link.enter(Stage.LOAD)
        return _Refresh(job, folder, link).of_every_data_set()
    except (Exception, SystemExit) as error:
        return Recorded(job.case.id, error=job.case.shorten(failure_in_worker(error, job.target, link).text))


class _Refresh:
    """One case in progress. Its methods raise BadInput where nothing of the case may be rewritten."""

    def __init__(self, job: Job, folder: Path, link: Link) -> None:
        self._job, self._folder, self._link = job, folder, link
        opened = OpenCase(job, link)
        self._model, self._session = opened.model, opened.session
        self._recorded = Recorded(job.case.id)
        self._new_dims: dict[Location, StepDims] = {}

    def of_every_data_set(self) -> Recorded:
        case, recorded = self._job.case, self._recorded
        self._folder.mkdir()
        inputs: set[Path] = set()
        for data_set in case.data_sets:
            loaded = load_inputs(case, data_set, self._model)
            inputs |= {bound.path for bound in loaded.binding.inputs.values()}
            self._refresh(loaded)
        if shared := [path for path in recorded.drafts if path in inputs]:
            raise BadInput("holds an input too, and is not overwritten; give the output a `file:`", shared[0])
        if self._new_dims:
            config = case.folder / "config.yaml"
            recorded.versions[config], recorded.drafts[config] = version_of(config), self._folder / config.name
            recorded.drafts[config].write_bytes(config_with_dims(config, self._new_dims))
        return recorded

    def _refresh(self, loaded: LoadedSet) -> None:
        binding, recorded = loaded.binding, self._recorded
        for name in binding.outputs:
            self._read_expected(name, loaded)
        wrong_steps: set[int] = set()
        for name, outputs in run_steps(self._session, loaded.feed, list(binding.outputs)).items():
            steps = [clamped(step, binding.data_set.clamp) for step in outputs]
            results = self._compare(name, loaded, steps)
            wrong = [step for step, result in enumerate(results) if not result.passed] if results else [0]
            file = self._job.case.shorten(str(binding.outputs[name].path))
            recorded.movements.append(Movement(file, _distance(results), bool(wrong)))
            if wrong:
                wrong_steps.add(wrong[0])
                self._draft(name, loaded, steps)
        if wrong_steps:
            self._refuse_wrong_inputs(loaded, wrong_steps)

    def _read_expected(self, name: str, loaded: LoadedSet) -> None:
        """Adds the output's file to `loaded`, unless it is missing. Text with no values may count as missing."""
        bound, model = loaded.binding.outputs[name], self._model
        self._recorded.versions.setdefault(bound.path, version_of(bound.path))
        if not bound.exists:
            return
        steps = loaded.feed.steps if self._job.case.stream else None
        try:
            loaded.expected[name] = ExpectedFile(name, bound, model, steps, False, loaded.binding.data_set.clamp)
        except BadInput as error:
            if not _is_blank_text(name, bound, model):
                raise BadInput(f"{error}; {_NOT_COMPARED}") from None

    def _compare(self, name: str, loaded: LoadedSet, steps: Steps) -> list[OutputResult]:
        """Gives a result for each step, or none if there is no file to compare."""
        if not (old := loaded.expected.get(name)):
            return []
        bound = loaded.binding.outputs[name]
        criteria = self._job.policy.criteria_for(bound.spec.criteria)
        results = [
            compare(name, array, old.at_step(step, array), criteria, loaded.mask_for(name, step, array))
            for step, array in enumerate(steps)
        ]
        is_misshapen = any(each.failure and each.failure.kind is FailureKind.WRONG_SHAPE for each in results)
        count = sum(step.size for step in steps)
        if is_misshapen and not records_form(bound.path) and has_decimal_commas(bound.path, count, steps[0].dtype):
            raise BadInput(f"holds more than the {count:,} values of {name}; {DECIMAL_COMMAS}", bound.path)
        return results

    def _draft(self, name: str, loaded: LoadedSet, steps: Steps) -> None:
        bound, recorded = loaded.binding.outputs[name], self._recorded
        if bound.path.suffix == ".npz":
            raise BadInput("holds the inputs too, and is not rewritten; save the data set as .pb files", bound.path)
        recorded.drafts[bound.path] = self._folder / f"{len(recorded.movements)}{bound.path.suffix}"
        write_steps(recorded.drafts[bound.path], steps, self._job.case.stream is not None, name)
        recorded.warnings += filter(None, [weakness(name, steps)])
        # An output's dims in config.yaml are part of what is expected, so they move with it.
        shapes = [step.shape for step in steps]
        if bound.spec.dims_keys and any(bound.spec.dims_at(n) not in (None, shape) for n, shape in enumerate(shapes)):
            self._new_dims[bound.spec.dims_keys] = shapes

    def _refuse_wrong_inputs(self, loaded: LoadedSet, steps: Collection[int]) -> None:
        """Where it is an input that is wrong, recording would destroy the right tensors."""
        fault = None
        with suppress(Exception):  # as in a run, what cannot be worked out is no fault of the folder
            fault = next(
                filter(None, (input_fault_at_step(loaded, n, self._model, self._link) for n in sorted(steps))), None
            )
        if fault:
            raise fault
        with_values = replace(loaded, expected={name: file for name, file in loaded.expected.items() if file.size})
        if with_values.expected and (cause := wrong_input_layout(self._job, with_values, self._session)):
            remedy = "correct the input or, if it is meant so, remove the expected files and record again"
            raise BadInput(f"{cause}; {remedy}")


def _distance(results: list[OutputResult]) -> str:
    if not results:
        return "new"
    if unmeasured := [result.failure for result in results if result.failure and result.relative_max_diff is None]:
        return unmeasured[0].detail
    accuracy = max(results, key=badness).accuracy or Accuracy(0)
    return str(accuracy) if accuracy.rule else f"{accuracy.value:.3g}"


def _is_blank_text(name: str, bound: Bound, model: Model) -> bool:
    with suppress(BadInput, OSError):
        return not records_form(bound.path) and is_empty_file(name, bound, model)
    return False
