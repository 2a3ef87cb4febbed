"""Drafts one case's new expected tensors, inside a worker."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.authoring.case_files import Steps, write_steps
from harness.authoring.drafting import Draft, Movement
from harness.authoring.refreshing_samples import SampleRefresher
from harness.authoring.running import run_steps
from harness.authoring.weakness import weakness
from harness.authoring.wrong_inputs import refuse_wrong_inputs
from harness.cases.binding import BoundTensor
from harness.cases.case import TensorSpec
from harness.cases.expected import ExpectedFile
from harness.cases.keys import OtherKeys, configured_keys
from harness.cases.loading import LoadedDataSet
from harness.comparison.compare import clamped, compare, severity
from harness.errors import BadInput
from harness.jobs.folder_faults import is_empty_file
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.models.model import Model
from harness.results import Accuracy, FailureKind, OutputResult
from harness.support.documents import Location
from harness.support.files import read_bytes, version_of
from harness.support.yaml_writing import YamlSource, on_one_line, yaml_text
from harness.tensors.dims import StepDims, format_dims, without_final_repeats
from harness.tensors.files import write_maps
from harness.tensors.signature import Keys, stores_shape_and_dtype
from harness.tensors.tables import reordered
from harness.tensors.words import DECIMAL_COMMAS, has_decimal_commas
from harness.workers.link import Link

_NOT_COMPARED = "a file that cannot be compared is kept, so remove it to have it recorded anew"


def draft_expected_files(job: Job, folder: Path, link: Link) -> Draft:
    """Compares the case's expected files with the reference's outputs, and drafts new ones in that folder."""
    return _Refresher(job, folder, link).draft()


def updated_config(path: Path, new_dims: Mapping[Location, StepDims], new_keys: Mapping[Location, Keys]) -> bytes:
    """Returns the config with these `dims` and `keys` replaced, and every other byte as it is. Raises BadInput."""
    source = YamlSource(read_bytes(path).decode())
    for location, columns in new_keys.items():
        text = yaml_text(on_one_line(columns)).strip()
        if not (entry := source.find(location)):
            remedy = "set its `keys` to those, remove its expected files, and record again"
            raise BadInput(f"{location[-2]} now has the keys {text}; {remedy}", path)
        source.replace(entry, "keys", text)
    for keys, steps in new_dims.items():
        if not (entry := source.find(keys)):
            remedy = "remove its dims, or give it an entry with no anchor or comment in it, then record again"
            raise BadInput(f"{keys[-2]} is now {format_dims(steps[0])}; {remedy}", path)
        distinct = without_final_repeats(steps)
        if len(distinct) > 1:
            source.replace(entry, "step_dims", f"[{', '.join(map(format_dims, distinct))}]")
        else:
            is_spelled_with_x = isinstance(entry[1].value, str)
            source.replace(entry, "dims", format_dims(steps[0]) if is_spelled_with_x else str(list(steps[0])))
    return source.text().encode()


class _Refresher:
    """One case in progress. Its methods raise BadInput where nothing of the case may be rewritten."""

    def __init__(self, job: Job, folder: Path, link: Link) -> None:
        self._job, self._folder = job, folder
        # Nothing is recorded from a padded input, or after an error.
        self._opened = OpenCase(replace(job, pad_tensors=False, runs_every_data_set=False), link)
        self._draft = Draft()
        self._new_dims: dict[Location, StepDims] = {}
        self._new_keys: dict[Location, Keys] = {}

    def draft(self) -> Draft:
        """Goes through every data set, and returns the files to replace."""
        case, draft = self._job.case, self._draft
        self._folder.mkdir()
        inputs: set[Path] = set()
        for data_set in case.data_sets:
            if data_set.samples:
                SampleRefresher(self._opened, self._folder, draft, self._order_of).add_to_the_draft()
                continue
            loaded = self._opened.load_inputs(data_set)
            inputs |= {bound.path for bound in loaded.binding.inputs.values()}
            self._refresh(loaded)
        if shared := [path for path in draft.files if path in inputs]:
            raise BadInput("holds an input too, and is not overwritten; give the output a `file:`", shared[0])
        if self._new_dims or self._new_keys:
            config = case.folder / "config.yaml"
            draft.versions[config], draft.files[config] = version_of(config), self._folder / config.name
            draft.files[config].write_bytes(updated_config(config, self._new_dims, self._new_keys))
        return draft

    def _refresh(self, loaded: LoadedDataSet) -> None:
        binding = loaded.binding
        for name in binding.outputs:
            self._read_expected(name, loaded)
        wrong_steps: set[int] = set()
        for name, outputs in run_steps(self._opened.session, loaded.feed, list(binding.outputs)).items():
            steps = [clamped(step, binding.data_set.clamp) for step in outputs]
            results = self._compare(name, loaded, steps)
            wrong = [step for step, result in enumerate(results) if not result.passed] if results else [0]
            file = self._job.case.shorten(str(binding.outputs[name].path))
            self._draft.movements.append(Movement(file, _distance(results), bool(wrong)))
            if wrong:
                wrong_steps.add(wrong[0])
                self._write(name, loaded, steps)
        if wrong_steps:
            refuse_wrong_inputs(self._opened, loaded, wrong_steps)

    def _read_expected(self, name: str, loaded: LoadedDataSet) -> None:
        """Adds the output's file to `loaded`, unless it is missing. Text with no values may count as missing."""
        bound, model = loaded.binding.outputs[name], self._opened.model
        self._draft.versions.setdefault(bound.path, version_of(bound.path))
        if not bound.exists:
            return
        steps = loaded.feed.steps if self._job.case.stream else None
        try:
            loaded.expected[name] = ExpectedFile(name, bound, model, steps, False, loaded.binding.data_set.clamp)
        except OtherKeys:
            return  # the model's classes have changed, so the file is outdated
        except BadInput as error:
            if not _is_blank_text(name, bound, model):
                raise BadInput(f"{error}; {_NOT_COMPARED}") from None

    def _compare(self, name: str, loaded: LoadedDataSet, steps: Steps) -> list[OutputResult]:
        """Returns a result for each step, or none if there is no file to compare."""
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
        if (
            is_misshapen
            and not stores_shape_and_dtype(bound.path)
            and has_decimal_commas(bound.path, count, steps[0].dtype)
        ):
            raise BadInput(f"holds more than the {count:,} values of {name}; {DECIMAL_COMMAS}", bound.path)
        return results

    def _write(self, name: str, loaded: LoadedDataSet, steps: Steps) -> None:
        bound, draft = loaded.binding.outputs[name], self._draft
        if bound.path.suffix == ".npz":
            raise BadInput("holds the inputs too, and is not rewritten; save the data set as .pb files", bound.path)
        draft.files[bound.path] = self._folder / f"{len(draft.movements)}{bound.path.suffix}"
        self._write_file(draft.files[bound.path], name, bound, steps)
        if warning := weakness(name, steps):
            draft.warnings.append(warning)
        # An output's dims in config.yaml are part of what is expected, so they move with it.
        shapes = [step.shape for step in steps]
        if bound.spec.dims_location and any(
            bound.spec.dims_at(n) not in (None, shape) for n, shape in enumerate(shapes)
        ):
            self._new_dims[bound.spec.dims_location] = shapes

    def _order_of(self, name: str, spec: TensorSpec) -> Keys | None:
        """Returns the order of a table's columns in its files."""
        try:
            return configured_keys(name, spec, self._opened.model)
        except OtherKeys:  # the keys are part of what is expected, so they move with it
            keys = self._opened.model.keys_of(name)
            assert keys and spec.keys_location
            self._new_keys[spec.keys_location] = keys
            return keys

    def _write_file(self, path: Path, name: str, bound: BoundTensor, steps: Steps) -> None:
        """Writes an output. A table goes into a `.pb` file as maps, and elsewhere in the order of its `keys`."""
        model, is_stream = self._opened.model, self._job.case.stream is not None
        container, keys = model.container_of(name), model.keys_of(name)
        if container and path.suffix != ".pb":
            raise BadInput(f"{name} is no tensor, so it needs a .pb file; name one with `file:`", bound.path)
        order = self._order_of(name, bound.spec)
        if keys and path.suffix == ".pb" and not is_stream:
            write_maps(path, steps[0], keys, name)
        else:
            write_steps(path, [reordered(step, keys, order) for step in steps], is_stream, name, container)


def _distance(results: list[OutputResult]) -> str:
    if not results:
        return "new"
    if unmeasured := [result.failure for result in results if result.failure and result.relative_max_diff is None]:
        return unmeasured[0].detail
    accuracy = max(results, key=severity).accuracy or Accuracy(0)
    return str(accuracy) if accuracy.rule else f"{accuracy.value:.3g}"


def _is_blank_text(name: str, bound: BoundTensor, model: Model) -> bool:
    with suppress(BadInput, OSError):
        return not stores_shape_and_dtype(bound.path) and is_empty_file(name, bound, model)
    return False
