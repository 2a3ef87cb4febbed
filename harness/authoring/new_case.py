"""Writes a new case into a draft folder, inside a worker."""

import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.authoring.bounds import BoundChooser, has_a_rule
from harness.authoring.case_files import CaseWriter, OutputBound, Steps, TensorSettings
from harness.authoring.decoding import Decoder
from harness.authoring.drafting import Draft
from harness.authoring.inputs import InputMaker, with_seeded_draws
from harness.authoring.recipe import InputRecipe, Recipe
from harness.authoring.running import OtherModel, Runner
from harness.authoring.seeding import SECOND_SET, InputTrial, Seeder
from harness.authoring.values import SPREADS, Spread
from harness.cases.aliases import expanded_state, matching, without_aliases
from harness.cases.binding import bind, check_names
from harness.cases.case import Case, DataSet, Stream, TensorSpec
from harness.cases.inputs import Feed
from harness.cases.keys import as_in_config
from harness.errors import UsageError, listing
from harness.jobs.started import engine_for
from harness.models import kernel
from harness.models.formats import open_model
from harness.models.model import Model
from harness.tensors.precision import FLOAT32_TOLERANCE
from harness.tensors.signature import Keys, Signature
from harness.workers.link import Link


def draft_new_case(recipe: Recipe, folder: Path, link: Link) -> Draft:
    """Runs the reference on seeded inputs, and writes a case, or a further data set of one, into the folder."""
    return _NewCase(recipe, folder, link).write()


class _NewCase:
    """One case in progress."""

    def __init__(self, recipe: Recipe, folder: Path, link: Link) -> None:
        self._folder, self._link = folder, link
        self._model = open_model(recipe.model)
        recipe = _with_aliases_resolved(recipe, self._model.signature)
        self._own = Runner(self._model, recipe.reference, link)
        self._other = OtherModel(self._model, recipe, link) if recipe.against else None
        self._has_given_inputs = bool(recipe.inputs_from_files)
        self._recipe = recipe = _with_parents_inputs(recipe, self._model)
        self._stream = recipe.stream
        self._notes: list[str] = []
        self._maker: Decoder | InputMaker
        if recipe.decode:
            self._maker = Decoder(recipe, self._model, self._own.session)
            self._stream = self._maker.stream
        else:
            extra = DataSet(folder, outputs=dict.fromkeys(recipe.extra_outputs, TensorSpec()))
            check_names(Case("", folder, stream=recipe.stream), extra, self._model.signature)
            self._maker = InputMaker(recipe, self._model)
            self._notes = self._maker.notes

    def write(self) -> Draft:
        """Chooses the inputs, and writes the files."""
        recipe, chooser = self._recipe, BoundChooser(self._recipe, self._own, self._other)
        seeder = Seeder(self._model, self._other or self._own, self._feed, chooser.bound_of, self._notes)
        feed = self._feed(SPREADS[0])
        trial, second = seeder.first_trial(feed, self._outputs_to_check(feed)), None
        if recipe.must_be_able_to_fail:
            trial, second = seeder.improved(trial, self._has_given_inputs, may_extend_the_case=not recipe.parent)
        draft = Draft(warnings=seeder.warnings(trial, second))
        if self._has_given_inputs and not recipe.decode:
            self._note_seeded_inputs(trial.feed)
        if recipe.parent:
            first = bind(recipe.parent, recipe.parent.data_sets[0], self._model.signature)
            specs = {name: bound.spec for name, bound in (first.inputs | first.outputs).items()}
            with_file = [name for name, spec in specs.items() if spec.file or spec.fill is not None]
            draft.tensor_settings = self._write_data_set(self._folder, trial, with_file, bool(recipe.parent.reference))
        else:
            self._write_case(trial, second, chooser)
        return replace(draft, notes=self._notes)

    def _feed(self, spread: Spread, another: bool = False) -> Feed:
        feed = self._maker.feed(spread, another)
        with self._own.blaming_the_model(feed):
            return with_seeded_draws(feed, self._model, self._own.session, [self._recipe.seed, another])

    def _outputs_to_check(self, feed: Feed) -> list[str]:
        recipe, all_outputs = self._recipe, list(self._model.signature.outputs)
        own = [name for name in all_outputs if name not in feed.state] or all_outputs
        listed = list(recipe.parent.data_sets[0].outputs) if recipe.parent else []
        names = listed or list(dict.fromkeys(own + recipe.extra_outputs))
        if both := [name for name in names if name in feed.order]:
            raise UsageError(f"{both[0]!r} is both an input and an output, so the two would share a file")
        return names

    def _note_seeded_inputs(self, feed: Feed) -> None:
        """Names the inputs that were made up beside those that the user gave."""
        given = [*self._recipe.inputs_from_files, *feed.state.values()]
        first, seeded = feed.given_at(0), []
        for name in (name for name in feed.order if name not in given):
            if (first[name] == 0).all():
                seeded.append(f"{name} (all zeros)")
            else:
                seeded.append(f"{name} (all ones)" if (first[name] == 1).all() else name)
        if seeded:
            self._notes.append(f"{listing(seeded, 24)} had no --input, and got seeded values")

    def _write_case(self, trial: InputTrial, second: InputTrial | None, chooser: BoundChooser) -> None:
        writer = new_config(self._recipe, self._folder, self._model, self._other, self._link, self._stream)
        bounds, notes = chooser.choose(trial)
        self._notes += notes
        tolerance, own_bounds = shared_tolerance(self._recipe, bounds)
        outputs = {name: [] for name in trial.expected} if self._other else trial.expected
        settings = self._write_tensors(writer, trial.feed, outputs, own_bounds)
        writer.tolerance(tolerance)
        if self._stream:
            writer.setting("stream", {"steps": self._stream.steps, "state": self._stream.state})
        if second:
            with_file = [name for tensors in settings.values() for name, own in tensors.items() if "file" in own]
            folder = self._folder / SECOND_SET
            writer.data_set(SECOND_SET, self._write_data_set(folder, second, with_file, bool(self._other)))
            if self._other:
                self._notes += [f"in {SECOND_SET}, {note}" for note in chooser.choose(second)[1]]
        writer.finish()

    def _write_data_set(
        self, folder: Path, trial: InputTrial, with_file: list[str], has_live_reference: bool
    ) -> TensorSettings:
        folder.mkdir(exist_ok=True)
        writer = CaseWriter(folder, folder.name, self._recipe.npy, self._stream)
        outputs = {} if has_live_reference else trial.expected
        return self._write_tensors(writer, trial.feed, outputs, {}, with_file, is_data_set=True)

    def _write_tensors(
        self,
        writer: CaseWriter,
        feed: Feed,
        outputs: dict[str, Steps],
        bounds: dict[str, OutputBound],
        with_file: Collection[str] = (),
        is_data_set: bool = False,
    ) -> TensorSettings:
        recipe, state = self._recipe, list(feed.state.values())
        zero_state = {name: feed.initial[name].shape for name in state if name not in recipe.inputs_from_files}
        inputs: dict[str, Steps] = {}
        extras = {("outputs", name): bound for name, bound in bounds.items()}
        for name in feed.order:
            key, settings = name, dict[str, Any]()
            if name in zero_state:
                key = self._state_pattern(name, feed, zero_state) or name
                inputs[key], settings["dims"] = [], zero_state[name]
            elif name in feed.stepped:
                inputs[key] = list(feed.stepped[name])
            else:
                inputs[key] = [feed.initial[name]]
            if recipe.model.kernel:
                settings["dtype"] = feed.given_at(0)[name].dtype.name
            extras["inputs", key] = settings
        for name in outputs:
            if keys := self._keys_to_record(name, is_data_set):
                extras["outputs", name] = {**bounds.get(name, {}), "keys": keys}
        containers = {name: info.container for name, info in self._model.signature.inputs.items()}
        containers |= {name: self._model.container_of(name) for name in outputs}
        return writer.tensors(inputs, outputs, extras, state, with_file, containers)

    def _keys_to_record(self, name: str, is_data_set: bool) -> Keys | None:
        """Returns the keys of a table's columns, unless a data set inherits them."""
        keys, parent = keys_to_record(name, self._model, self._other), self._recipe.parent
        if not keys:
            return None
        if parent:
            return None if parent.data_sets[0].outputs.get(name, TensorSpec()).keys == as_in_config(keys) else keys
        return None if is_data_set else keys

    def _state_pattern(self, name: str, feed: Feed, zero_state: dict[str, tuple[int, ...]]) -> str | None:
        """Returns the stream's pattern for a state input, if all that it matches start alike and so share an entry."""
        assert self._stream
        for pattern in self._stream.state.values():
            if "*" in pattern and matching(pattern, [name]):
                dims = {zero_state.get(each) for each in matching(pattern, feed.order)}
                return pattern if len(dims) == 1 else None
        return None


def new_config(
    recipe: Recipe,
    folder: Path,
    model: Model,
    other: OtherModel | None,
    link: Link,
    stream: Stream | None = None,
    heading: str = "",
) -> CaseWriter:
    """Puts a new case's models in place, and starts its config with the settings that name them."""
    engine = engine_for(recipe.reference, link).version
    usual = f"Expected tensors from {engine}. `model-harness record` refreshes them."
    if other:
        usual = "The expected tensors come from the other model, at each run."
    writer, files = CaseWriter(folder, heading or usual, recipe.npy, stream), recipe.model
    for key, path in _place(model, recipe, folder, "").items():
        writer.setting(key, path)
    if files.control_flow:
        writer.setting("control_flow", True)
    if files.kernel and files.kernel.attributes:
        writer.setting("attributes", files.kernel.attributes)
    if other:
        writer.setting("reference", _place(other.model, recipe, folder, "against"))
    return writer


def keys_to_record(output: str, model: Model, other: OtherModel | None) -> Keys | None:
    """Returns the keys of a table's columns, unless the other model has its own to check them against."""
    return None if other and other.model.keys_of(other.name_of(output)) else model.keys_of(output)


def shared_tolerance(recipe: Recipe, bounds: dict[str, OutputBound]) -> tuple[float | None, dict[str, OutputBound]]:
    """Returns the least tolerance, which stands for the whole case, and the bounds that differ from it."""
    default = FLOAT32_TOLERANCE if recipe.tolerance is None else recipe.tolerance
    tolerance = min((bound["tolerance"] for bound in bounds.values() if "tolerance" in bound), default=default)
    own_bounds = {name: bound for name, bound in bounds.items() if bound != {"tolerance": tolerance}}
    return None if all(map(has_a_rule, bounds.values())) else tolerance, own_bounds


def _place(model: Model, recipe: Recipe, folder: Path, subfolder: str) -> dict[str, str]:
    """Copies or links a model's files, and returns the settings that name them."""
    files, settings = model.files, {}
    for key, path in (("model", files.path), ("weights", files.weights)):
        if path and recipe.link:
            # The file itself is not resolved: in a model hub's cache it links to a blob with no suffix.
            settings[key] = os.path.relpath(path.parent.resolve() / path.name, recipe.folder.resolve())
        elif path:
            name = "model.py" if files.format == kernel.FORMAT else path.name.lstrip(".")
            settings[key] = str(Path(subfolder, name))
            _copy(path, folder / settings[key])
    if not recipe.link:
        for name in model.data_files:
            _copy(files.path.parent / name, folder / subfolder / name)
    return settings


def _with_aliases_resolved(recipe: Recipe, signature: Signature) -> Recipe:
    """Returns the recipe with the model's own name for each tensor that the flags or the parent case call otherwise."""
    inputs = {signature.input_aliases.get(name, name): wanted for name, wanted in recipe.inputs.items()}
    if len(inputs) < len(recipe.inputs):
        raise UsageError(f"two of these are names of one input, so use only one: {listing(recipe.inputs)}")
    outputs = [signature.output_aliases.get(name, name) for name in recipe.extra_outputs]
    if parent := recipe.parent:
        parent = replace(parent, data_sets=[without_aliases(data_set, signature) for data_set in parent.data_sets])
    return replace(recipe, inputs=inputs, extra_outputs=outputs, parent=parent)


def _with_parents_inputs(recipe: Recipe, model: Model) -> Recipe:
    """Returns a data set's recipe with the dtypes of its parent case, and the weights that this feeds."""
    case, inputs = recipe.parent, dict(recipe.inputs)
    if not case:
        return recipe
    if recipe.stream and not case.has_one_model:  # the other model may have state of its own
        state = expanded_state(recipe.stream.state, model.signature)
        state = {output: fed for output, fed in state.items() if fed in model.signature.inputs}
        case = replace(case, stream=replace(recipe.stream, state=state))
        recipe = replace(recipe, stream=case.stream, parent=case)
    for name, bound in bind(case, case.data_sets[0], model.signature).inputs.items():
        if name in model.signature.weights and name not in inputs:
            inputs[name] = InputRecipe(bound.spec.dims, file=bound.path)
        elif bound.spec.dtype:
            inputs[name] = replace(inputs.get(name, InputRecipe()), dtype=bound.spec.dtype)
    return replace(recipe, inputs=inputs)


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
