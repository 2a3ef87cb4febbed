"""Writes a new case into a draft folder, inside a worker."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.authoring.bounds import BoundChooser
from harness.authoring.case_files import CaseWriter, OutputBound, Steps
from harness.authoring.decoding import Decoder
from harness.authoring.inputs import InputMaker
from harness.authoring.randomness import with_seeded_draws
from harness.authoring.recipe import Drafted, InputRecipe, Recipe
from harness.authoring.running import DoesNotRun, OtherModel, Runner
from harness.authoring.seeding import SECOND_SET, CannotFail, Seeder, Trial, seeded_beside_given
from harness.authoring.values import SPREADS, Spread
from harness.cases.aliases import expanded_state, matching, without_aliases
from harness.cases.binding import bind, check_names
from harness.cases.case import Case, DataSet, Stream, TensorSpec
from harness.cases.inputs import Feed
from harness.errors import BadInput, UsageError, listing
from harness.jobs.session import failure_in_worker
from harness.jobs.started import engine_for
from harness.models import kernel
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import Stage
from harness.tensors.precision import FLOAT32_TOLERANCE
from harness.tensors.signature import Signature
from harness.workers.link import Link


def draft_case(argument: tuple[Recipe, Path], link: Link) -> Drafted:
    recipe, draft = argument
    try:
        return _Draft(recipe, draft, link).write()
    except (UsageError, BadInput, OSError) as error:
        return Drafted(error=str(error), wrong_call=True)
    except (DoesNotRun, CannotFail) as error:
        return Drafted(error=str(error))
    except (Exception, SystemExit) as error:
        cause = failure_in_worker(error, recipe.reference, link).text
        return Drafted(error=f"{recipe.reference.name} gave no expected tensors: {cause}")


class _Draft:
    """Runs the reference on made-up inputs, and writes the model, the tensors and the config."""

    def __init__(self, recipe: Recipe, folder: Path, link: Link) -> None:
        self._folder = folder
        self._engine = engine_for(recipe.reference, link).version
        link.enter(Stage.LOAD)
        self._model = open_model(recipe.model)
        recipe = _by_own_names(recipe, self._model.signature)
        self._own = Runner(self._model, recipe.reference, link)
        self._other = OtherModel(self._model, recipe, link) if recipe.against else None
        self._has_given_inputs = any(wish.file for wish in recipe.inputs.values())
        self._recipe = recipe = _as_its_case_has_it(recipe, self._model) if recipe.joins else recipe
        self._notes: list[str] = []
        self._maker: Decoder | InputMaker
        if recipe.decode:
            self._maker = Decoder(recipe, self._model, self._own.session)
            self._stream: Stream | None = self._maker.stream
        else:
            stream = self._stream = recipe.stream
            expanded = stream and replace(stream, state=expanded_state(stream.state, self._model.signature))
            self._check_names()
            self._maker = InputMaker(replace(recipe, stream=expanded), self._model)
            self._notes = self._maker.notes

    def write(self) -> Drafted:
        recipe, chooser = self._recipe, BoundChooser(self._recipe, self._own, self._other)
        seeder = Seeder(self._model, self._other or self._own, self._feed, chooser.bound_of, self._notes)
        feed = self._feed(SPREADS[0])
        trial, second = seeder.first_trial(feed, self._outputs_to_check(feed)), None
        if recipe.must_be_able_to_fail:
            trial, second = seeder.improved(trial, self._has_given_inputs, may_add=not recipe.joins)
        feed, expected, warnings = trial.feed, trial.expected, seeder.warnings(trial, second)
        if self._has_given_inputs and not recipe.decode:
            self._notes += seeded_beside_given(feed, [name for name, wish in recipe.inputs.items() if wish.file])
        heading = f"Expected tensors from {self._engine}. `model-harness record` refreshes them."
        if recipe.against:
            heading = "The expected tensors come from the other model, at each run."
        writer = CaseWriter(self._folder, heading, recipe.npy, self._stream)
        writer.state_inputs = list(feed.state.values())
        if recipe.joins:
            first = bind(recipe.joins, recipe.joins.data_sets[0], self._model.signature)
            specs = {name: bound.spec for name, bound in (first.inputs | first.outputs).items()}
            writer.named_files = [name for name, spec in specs.items() if spec.file or spec.fill is not None]
            self._write_tensors(writer, feed, {} if recipe.joins.reference else expected, {})
            settings = json.loads(json.dumps(writer.tensor_settings))
            return Drafted(self._notes, warnings, settings=settings)
        self._place_model(writer)
        if self._other:
            writer.setting("reference", self._placed(self._other.model, "against"))
        held_to, notes = chooser.for_the_case(trial)
        self._write_with_bounds(writer, feed, {name: [] for name in expected} if self._other else expected, held_to)
        if self._stream:
            writer.setting("stream", {"steps": self._stream.steps, "state": self._stream.state})
        if second:
            writer.data_set(SECOND_SET, self._write_second_set(second, writer))
        if second and self._other:
            notes += [f"in {SECOND_SET}, {note}" for note in chooser.for_the_case(second)[1]]
        writer.finish()
        return Drafted(self._notes + notes, warnings)

    def _write_second_set(self, trial: Trial, case: CaseWriter) -> CaseWriter:
        (folder := self._folder / SECOND_SET).mkdir(exist_ok=True)
        writer = CaseWriter(folder, SECOND_SET, self._recipe.npy, self._stream)
        writer.state_inputs = case.state_inputs
        writer.named_files = [n for each in case.tensor_settings.values() for n, own in each.items() if "file" in own]
        self._write_tensors(writer, trial.feed, {} if self._other else trial.expected, {})
        return writer

    def _outputs_to_check(self, feed: Feed) -> list[str]:
        recipe, all_outputs = self._recipe, list(self._model.signature.outputs)
        own = [name for name in all_outputs if name not in feed.state] or all_outputs
        listed = list(recipe.joins.data_sets[0].outputs) if recipe.joins else []
        names = listed or list(dict.fromkeys(own + recipe.extra_outputs))
        if both := [name for name in names if name in feed.order]:
            raise UsageError(f"{both[0]!r} is both an input and an output, so the two would share a file")
        return names

    def _check_names(self) -> None:
        extra = DataSet(self._folder, outputs=dict.fromkeys(self._recipe.extra_outputs, TensorSpec()))
        check_names(Case("", self._folder, stream=self._recipe.stream), extra, self._model.signature)

    def _feed(self, spread: Spread, another: bool = False) -> Feed:
        feed = self._maker.feed(spread, another)
        with self._own.blamed(feed):
            return with_seeded_draws(feed, self._model, self._own.session, [self._recipe.seed, another])

    def _place_model(self, writer: CaseWriter) -> None:
        files = self._recipe.model
        for key, path in self._placed(self._model, "").items():
            writer.setting(key, path)
        if files.control_flow:
            writer.setting("control_flow", True)
        if files.kernel and files.kernel.attributes:
            writer.setting("attributes", files.kernel.attributes)

    def _placed(self, model: Model, subfolder: str) -> dict[str, str]:
        """Copies or links a model's files, and gives the settings that name them."""
        recipe, files, settings = self._recipe, model.files, {}
        for key, path in (("model", files.path), ("weights", files.weights)):
            if path and recipe.link:
                # The file itself is not resolved: in a model hub's cache it links to a blob with no suffix.
                settings[key] = os.path.relpath(path.parent.resolve() / path.name, recipe.folder.resolve())
            elif path:
                settings[key] = str(
                    Path(subfolder, "model.py" if files.format == kernel.FORMAT else path.name.lstrip("."))
                )
                _copy(path, self._folder / settings[key])
        for name in [] if recipe.link else model.data_files:
            _copy(files.path.parent / name, self._folder / subfolder / name)
        return settings

    def _write_with_bounds(
        self, writer: CaseWriter, feed: Feed, outputs: dict[str, Steps], held_to: dict[str, OutputBound]
    ) -> None:
        """The least tolerance stands for the whole case, and an output names only what differs from it."""
        given = FLOAT32_TOLERANCE if self._recipe.tolerance is None else self._recipe.tolerance
        tolerance = min((bound["tolerance"] for bound in held_to.values() if "tolerance" in bound), default=given)
        own = {name: bound for name, bound in held_to.items() if bound != {"tolerance": tolerance}}
        self._write_tensors(writer, feed, outputs, own)
        if not all("cosine" in bound for bound in held_to.values()):
            writer.setting("tolerance", tolerance, "of max|got - expected| / max|expected|")

    def _write_tensors(
        self, writer: CaseWriter, feed: Feed, outputs: dict[str, Steps], rules: dict[str, OutputBound]
    ) -> None:
        recipe = self._recipe
        inputs: dict[str, Steps] = {}
        extras = {("outputs", name): rule for name, rule in rules.items()}
        empty = {
            name: feed.initial[name].shape
            for name in feed.state.values()
            if not recipe.inputs.get(name, InputRecipe()).file
        }
        for name in feed.order:
            if name not in empty:
                inputs[name] = (
                    list(map(np.asarray, feed.stepped[name])) if name in feed.stepped else [feed.initial[name]]
                )
            if recipe.model.kernel:
                extras["inputs", name] = {"dtype": feed.inputs_at(0, {})[name].dtype.name}
            if name in empty:
                # State that starts alike is listed once, by its pattern.
                patterns = [
                    p for p in (self._stream.state.values() if self._stream else ()) if "*" in p and matching(p, [name])
                ]
                is_alike = patterns and len({empty.get(each) for each in matching(patterns[0], feed.order)}) == 1
                inputs[key := patterns[0] if is_alike else name] = []
                extras["inputs", key] = {"dims": empty[name]} | extras.get(("inputs", name), {})
        writer.tensors(inputs, outputs, extras)


def _by_own_names(recipe: Recipe, signature: Signature) -> Recipe:
    """The flags, and the case that a data set joins, may call a tensor by an alias."""
    inputs = {signature.input_aliases.get(name, name): wish for name, wish in recipe.inputs.items()}
    if len(inputs) < len(recipe.inputs):
        raise UsageError(f"two of these are names of one input, so use only one: {listing(recipe.inputs)}")
    outputs = [signature.output_aliases.get(name, name) for name in recipe.extra_outputs]
    joins = recipe.joins and replace(
        recipe.joins, data_sets=[without_aliases(data_set, signature) for data_set in recipe.joins.data_sets]
    )
    return replace(recipe, inputs=inputs, extra_outputs=outputs, joins=joins)


def _as_its_case_has_it(recipe: Recipe, model: Model) -> Recipe:
    """A further data set feeds the weights that its case feeds, with the same values, and in the same dtypes."""
    assert recipe.joins
    case, inputs = recipe.joins, dict(recipe.inputs)
    if recipe.stream and not case.has_one_model:  # the other model may have state of its own
        state = expanded_state(recipe.stream.state, model.signature)
        state = {output: fed for output, fed in state.items() if fed in model.signature.inputs}
        case = replace(case, stream=replace(recipe.stream, state=state))
        recipe = replace(recipe, stream=case.stream, joins=case)
    for name, bound in bind(case, case.data_sets[0], model.signature).inputs.items():
        if name in model.signature.weights and name not in inputs:
            inputs[name] = InputRecipe(bound.spec.dims, file=bound.path)
        elif bound.spec.dtype:
            inputs[name] = replace(inputs.get(name, InputRecipe()), dtype=bound.spec.dtype)
    return replace(recipe, inputs=inputs)


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
