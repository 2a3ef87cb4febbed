"""Writes a new case into a draft folder, inside a worker."""

import contextlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.authoring import bounds
from harness.authoring.bounds import Bound
from harness.authoring.case_files import CaseWriter, Steps
from harness.authoring.decoding import Decoder
from harness.authoring.inputs import InputMaker
from harness.authoring.randomness import with_seeded_draws
from harness.authoring.recipe import Drafted, InputRecipe, Recipe
from harness.authoring.running import DoesNotRun, OtherModel, Runner
from harness.authoring.seeding import Trial, best_trial, seeded_beside_given
from harness.authoring.values import SPREADS, Spread
from harness.authoring.weakness import before_a_final_softmax, weakness
from harness.cases.binding import bind, check_names
from harness.cases.case import Case, DataSet, Stream, TensorSpec
from harness.cases.inputs import Feed
from harness.cases.patterns import expanded_state, matching
from harness.comparison.compare import Expected, compare
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.engines.failures import failure_of
from harness.errors import BadInput, HarnessError, UsageError, listing
from harness.jobs.started import engine_for
from harness.models import kernel
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import Stage
from harness.tensors.precision import FLOAT32_TOLERANCE, tolerance_for
from harness.workers.link import Link


def draft_case(argument: tuple[Recipe, Path], link: Link) -> Drafted:
    recipe, draft = argument
    try:
        return _Draft(recipe, draft, link).write()
    except (UsageError, BadInput, OSError) as error:
        return Drafted(error=str(error), wrong_call=True)
    except (DoesNotRun, _CannotFail) as error:
        return Drafted(error=str(error))
    except (Exception, SystemExit) as error:
        return Drafted(
            error=f"{recipe.reference.name} gave no expected tensors: {failure_of(error, recipe.reference.kind).text}"
        )


class _CannotFail(HarnessError):
    """No seeded inputs give an output that is worth checking."""


class _Draft:
    """Runs the reference on made-up inputs, and writes the model, the tensors and the config."""

    def __init__(self, recipe: Recipe, folder: Path, link: Link) -> None:
        self._folder = folder
        self._engine = engine_for(recipe.reference).version
        link.enter(Stage.LOAD)
        self._model = open_model(recipe.model)
        self._own = Runner(self._model, recipe.reference, recipe, link)
        self._other = OtherModel(self._model, recipe, link) if recipe.against else None
        self._expected_from = self._other or self._own
        self._given = [name for name, wish in recipe.inputs.items() if wish.file]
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
        recipe, trial = self._recipe, self._trial()
        feed, expected = trial.feed, trial.expected
        if self._given and not recipe.decode:
            self._notes += seeded_beside_given(feed, [name for name, wish in recipe.inputs.items() if wish.file])
        heading = f"Expected tensors from {self._engine}. `model-harness record` refreshes them."
        if recipe.against:
            heading = "The expected tensors come from the other model, at each run."
        writer = CaseWriter(self._folder, heading, recipe.npy, self._stream)
        writer.state_inputs = list(feed.state.values())
        if recipe.joins:
            first = recipe.joins.data_sets[0]
            writer.named_files = [n for n, s in (first.inputs | first.outputs).items() if s.file or s.fill is not None]
            self._write_tensors(writer, feed, {} if recipe.joins.reference else expected, {})
            settings = json.loads(json.dumps(writer.tensor_settings))
            return Drafted(self._notes, self._weaknesses(trial), settings=settings)
        self._place_model(writer)
        if self._other:
            writer.setting("reference", self._placed(self._other.model, "against"))
        held_to = self._bounds_against(self._other, trial) if self._other else self._bounds(trial)
        if recipe.cosine and not any("cosine" in bound for bound in held_to.values()):
            raise UsageError("--cosine would check nothing, as no output is made of vectors of floats")
        self._write_with_bounds(writer, feed, {name: [] for name in expected} if self._other else expected, held_to)
        if self._stream:
            writer.setting("stream", {"steps": self._stream.steps, "state": self._stream.state})
        writer.finish()
        return Drafted(self._notes, self._weaknesses(trial))

    def _trial(self) -> Trial:
        """Settles the inputs, and the outputs to check. Raises _CannotFail."""
        recipe, signature, feed = self._recipe, self._model.signature, self._feed(SPREADS[0])
        own = [name for name in signature.outputs if name not in feed.state] or list(signature.outputs)
        listed = list(recipe.joins.data_sets[0].outputs) if recipe.joins else []
        names = listed or list(dict.fromkeys(own + recipe.extra_outputs))
        if both := [name for name in names if name in feed.order]:
            raise UsageError(f"{both[0]!r} is both an input and an output, so the two would share a file")
        first = Trial(SPREADS[0], feed, self._expected_from.run(feed, names))
        if not recipe.insists:
            return first
        trial = best_trial(first, self._feed, lambda feed: self._expected_from.run(feed, names))
        if trial.spread != first.spread:
            cause = f"the usual seeded inputs left {listing(first.weak_outputs)} blank or saturated"
            self._notes.append(f"{cause}, so they were drawn {trial.spread}")
        if not recipe.joins and (logits := self._logits(first)):
            trial = replace(trial, expected=self._expected_from.run(trial.feed, names + logits))
        if trial.cannot_fail:
            cause = f"{self._expected_from.model.files.path} gives only zeros or NaN on every kind of seeded input"
            remedy = "give real data with --input, or a tensor inside the model with --output"
            raise _CannotFail(f"{cause}, so the case would check nothing; {remedy}")
        return trial

    def _logits(self, trial: Trial) -> list[str]:
        """The tensors that go into a final softmax which hides most of what they hold."""
        found: dict[str, str] = {}
        for output in dict.fromkeys([*trial.weak_outputs, *self._barely_moved(trial)]):
            name = before_a_final_softmax(self._model, trial.feed.given_at(0), output)
            if name and name not in trial.expected and name in self._expected_from.model.signature.intermediates:
                found[name] = output
        self._notes += [
            f"{output} hides much of {name}, before its softmax, so that is checked too"
            for name, output in found.items()
        ]
        return list(found)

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

    def _bounds(self, trial: Trial) -> dict[str, Bound]:
        recipe, outputs = self._recipe, {name: steps[0] for name, steps in trial.expected.items()}
        chosen = {name: bounds.chosen_bound(array, recipe.tolerance, recipe.cosine) for name, array in outputs.items()}
        usual = {
            name: bounds.bound_for(array, self._model.precision_of(name))
            for name, array in outputs.items()
            if not chosen[name]
        }
        tolerances = {name: bound["tolerance"] for name, bound in usual.items() if bound}
        if tolerances and recipe.model.kernel is None:
            wider = self._wider_where_rounding_is_magnified(trial.feed, trial.expected, tolerances)
            usual |= {name: {"tolerance": tolerance} for name, tolerance in wider.items()}
        return chosen | usual

    def _bounds_against(self, other: OtherModel, trial: Trial) -> dict[str, Bound]:
        """Also notes how far apart the two models are. That figure has no say in the bound."""
        recipe, feed, held_to = self._recipe, trial.feed, {}
        for name, ours in self._own.run(feed, list(trial.expected)).items():
            theirs = trial.expected[name]
            precisions = self._model.precision_of(name), other.model.precision_of(other.name_of(name))
            bound, suited = bounds.bound_between(theirs[0], *precisions)
            if chosen := bounds.chosen_bound(theirs[0], recipe.tolerance, recipe.cosine):
                bound = chosen
            rule = " and ".join(f"{key} {value:g}" for key, value in bound.items()) or "equality"
            why = (
                "as was asked"
                if chosen
                else f"which suits {suited}; --tolerance or --cosine sets another"
                if bound
                else ""
            )
            if mask := "cosine" in bound and bounds.mask_for(theirs[0], feed.given_at(0)):
                bound["mask"] = mask
            masks = [feed.given_at(step)[mask] if mask else None for step in range(feed.steps)]
            self._notes.append(
                f"{name} {bounds.distance(ours, theirs, masks)}; it is held to {rule}, {why}".rstrip(", ")
            )
            held_to[name] = bound
        return held_to

    def _write_with_bounds(
        self, writer: CaseWriter, feed: Feed, outputs: dict[str, Steps], held_to: dict[str, Bound]
    ) -> None:
        """The least tolerance stands for the whole case, and an output names only what differs from it."""
        given = FLOAT32_TOLERANCE if self._recipe.tolerance is None else self._recipe.tolerance
        tolerance = min((bound["tolerance"] for bound in held_to.values() if "tolerance" in bound), default=given)
        own = {name: bound for name, bound in held_to.items() if bound != {"tolerance": tolerance}}
        self._write_tensors(writer, feed, outputs, own)
        if not all("cosine" in bound for bound in held_to.values()):
            writer.setting("tolerance", tolerance, "of max|got - expected| / max|expected|")

    def _wider_where_rounding_is_magnified(
        self, feed: Feed, outputs: dict[str, Steps], usual: dict[str, float]
    ) -> dict[str, float]:
        """Only the reference is asked, so no target's disagreement can widen a tolerance."""
        wider = {}
        with contextlib.suppress(Exception):  # the nudged values may change a dim
            nudged = self._own.run(bounds.nudged_feed(feed), list(usual))
            for name, bound in usual.items():
                if tolerance := bounds.tolerance_for_noise(nudged[name], outputs[name], bound):
                    wider[name] = tolerance
                    self._notes.append(
                        f"the model magnifies the rounding of its inputs, so {name} gets a tolerance of {tolerance:g}"
                    )
        return wider

    def _write_tensors(
        self, writer: CaseWriter, feed: Feed, outputs: dict[str, Steps], rules: dict[str, Bound]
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

    def _weaknesses(self, trial: Trial) -> list[str]:
        warnings = {name: weakness(name, steps) for name, steps in trial.expected.items()}
        for name, steps in self._expected_from.run(trial.feed, list(trial.expected)).items():
            if not warnings[name] and not _close(steps, trial.expected[name], tolerances=1):
                warnings[name] = (
                    f"{name} differs between two runs of {self._recipe.reference.name} on the same inputs, so no "
                    "target can be expected to match it; seed or switch off what is random in the model"
                )
        for name in self._barely_moved(trial):
            warnings[name] = warnings[name] or f"{name} is barely moved by another input, so it checks little"
        return list(filter(None, warnings.values()))

    def _barely_moved(self, trial: Trial) -> list[str]:
        try:
            others = self._expected_from.run(self._feed(trial.spread, another=True), list(trial.expected))
        except Exception:  # made-up values may not suit a model whose own inputs were given
            return []
        return [name for name, steps in others.items() if _close(steps, trial.expected[name], tolerances=10)]


def _as_its_case_has_it(recipe: Recipe, model: Model) -> Recipe:
    """A further data set feeds the weights that its case feeds, with the same values, and in the same dtypes."""
    assert recipe.joins
    inputs = dict(recipe.inputs)
    for name, bound in bind(recipe.joins, recipe.joins.data_sets[0], model.signature).inputs.items():
        if name in model.signature.weights and name not in inputs:
            inputs[name] = InputRecipe(bound.spec.dims, file=bound.path)
        elif bound.spec.dtype:
            inputs[name] = replace(inputs.get(name, InputRecipe()), dtype=bound.spec.dtype)
    return replace(recipe, inputs=inputs)


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def _close(steps: Steps, expected: Steps, tolerances: int) -> bool:
    rule = Criteria(Tolerance(tolerances * (tolerance_for(steps[0].dtype) or 0)))
    return all(compare("", got, Expected(want), rule).passed for got, want in zip(steps, expected, strict=True))
