"""Writes a new case into a draft folder, inside a worker."""

import contextlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.authoring.case_files import FLOAT32_TOLERANCE, CaseWriter, Steps, tolerance_for
from harness.authoring.decoding import Decoder
from harness.authoring.inputs import InputMaker
from harness.authoring.proposing import nudged_feed, proposed_rule, tolerance_for_noise
from harness.authoring.randomness import with_seeded_draws
from harness.authoring.recipe import Drafted, InputRecipe, Recipe
from harness.cases.binding import bind, check_names
from harness.cases.case import Case, DataSet, Stream, TensorSpec
from harness.cases.inputs import Feed
from harness.cases.patterns import expanded_state, matching
from harness.comparison.compare import Expected, compare, has_no_finite_value
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.engines.failures import failure_of
from harness.errors import BadInput, UsageError, listing
from harness.jobs.reference import counterpart
from harness.jobs.session import Session
from harness.jobs.started import engine_for
from harness.models import kernel
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import Place, Stage
from harness.tensors.containers import is_container
from harness.tensors.signature import Array
from harness.workers.link import Link


def draft_case(argument: tuple[Recipe, Path], link: Link) -> Drafted:
    recipe, draft = argument
    try:
        return _Draft(recipe, draft, link).write()
    except (UsageError, BadInput, OSError) as error:
        return Drafted(error=str(error), wrong_call=True)
    except (Exception, SystemExit) as error:
        return Drafted(
            error=f"{recipe.reference.name} gave no expected tensors: {failure_of(error, recipe.reference.kind).text}"
        )


def run_steps(session: Session, feed: Feed, outputs: list[str]) -> dict[str, Steps]:
    steps = list(session.steps(feed, outputs, Place()))
    return {name: [step[name] for step in steps] for name in outputs}


def weakness(name: str, steps: Steps) -> str | None:
    """Why an expected tensor would check little."""
    if is_container(steps[0]):
        return None
    values = np.concatenate([step.reshape(-1) for step in steps])
    if not values.size:
        return f"{name} is empty, so it checks little"
    if has_no_finite_value(values):
        return f"{name} is all NaN or infinite, so it checks little"
    return (
        f"{name} is constant ({values[0]}), so it checks little"
        if values.size > 1 and (values == values[0]).all()
        else None
    )


class _Draft:
    """Runs the reference on made-up inputs, and writes the model, the tensors and the config."""

    def __init__(self, recipe: Recipe, folder: Path, link: Link) -> None:
        self._folder, self._link = folder, link
        self._engine = engine_for(recipe.reference).version
        link.enter(Stage.LOAD)
        self._model = open_model(recipe.model)
        self._session = Session(recipe.reference, self._model, link, recipe.cache)
        self._recipe = recipe = _as_its_case_has_it(recipe, self._model) if recipe.joins else recipe
        self._notes: list[str] = []
        self._maker: Decoder | InputMaker
        if recipe.decode:
            self._maker = Decoder(recipe, self._model, self._session)
            self._stream: Stream | None = self._maker.stream
        else:
            stream = self._stream = recipe.stream
            expanded = stream and replace(stream, state=expanded_state(stream.state, self._model.signature))
            self._check_names()
            self._maker = InputMaker(replace(recipe, stream=expanded), self._model)
            self._notes = self._maker.notes

    def write(self) -> Drafted:
        recipe, feed = self._recipe, self._feed()
        own = [name for name in self._model.signature.outputs if name not in feed.state] or list(
            self._model.signature.outputs
        )
        listed = list(recipe.joins.data_sets[0].outputs) if recipe.joins else []
        outputs = run_steps(self._session, feed, listed or list(dict.fromkeys(own + recipe.extra_outputs)))
        if both := [name for name in outputs if name in feed.order]:
            raise UsageError(f"{both[0]!r} is both an input and an output, so the two would share a file")
        heading = f"Expected tensors from {self._engine}. `model-harness record` refreshes them."
        if recipe.against:
            heading = "The expected tensors come from the other model, at each run."
        writer = CaseWriter(self._folder, heading, recipe.npy, self._stream)
        writer.state_inputs = list(feed.state.values())
        if recipe.joins:
            first = recipe.joins.data_sets[0]
            writer.named_files = [n for n, s in (first.inputs | first.outputs).items() if s.file or s.fill is not None]
            self._write_tensors(writer, feed, {} if recipe.joins.reference else outputs, {})
            settings = json.loads(json.dumps(writer.tensor_settings))
            return Drafted(self._notes, self._weaknesses(feed, outputs), settings=settings)
        self._place_model(writer)
        if recipe.against:
            self._write_tensors(
                writer, feed, {name: [] for name in outputs}, self._rules_against(writer, list(outputs))
            )
        else:
            self._write_recorded(writer, feed, outputs)
        if self._stream:
            writer.setting("stream", {"steps": self._stream.steps, "state": self._stream.state})
        writer.finish()
        return Drafted(self._notes, self._weaknesses(feed, outputs))

    def _check_names(self) -> None:
        extra = DataSet(self._folder, outputs=dict.fromkeys(self._recipe.extra_outputs, TensorSpec()))
        check_names(Case("", self._folder, stream=self._recipe.stream), extra, self._model.signature)

    def _feed(self, another: bool = False) -> Feed:
        return with_seeded_draws(self._maker.feed(another), self._model, self._session, [self._recipe.seed, another])

    def _rules_against(self, writer: CaseWriter, names: list[str]) -> dict[str, dict[str, object]]:
        assert self._recipe.against
        files, target = self._recipe.against
        other = open_model(files)
        session = Session(target, other, self._link, self._recipe.cache)
        if set(other.signature.inputs) != set(self._model.signature.inputs) and len(other.signature.inputs) > 1:
            raise UsageError(f"{files.path.name} takes other inputs: {listing(other.signature.inputs)}")
        theirs = [counterpart(name, self._model, other) for name in names]
        pairs: dict[str, list[tuple[Array, Array]]] = {name: [] for name in names}
        for feed in (self._feed(another=True), self._feed()):
            ours = run_steps(self._session, feed, names)
            right = run_steps(session, feed.renamed(list(other.signature.inputs)), theirs)
            for name, their_name in zip(names, theirs, strict=True):
                pairs[name] += zip(ours[name], right[their_name], strict=True)
        writer.setting("reference", self._placed(other, "against"))
        proposals = {name: proposed_rule(name, pairs[name], feed.inputs_at(0, {})) for name in names}
        self._notes += [reason for _, reason in proposals.values()]
        return {name: rule for name, (rule, _) in proposals.items()}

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

    def _write_recorded(self, writer: CaseWriter, feed: Feed, outputs: dict[str, Steps]) -> None:
        suited = {name: bound for name, steps in outputs.items() if (bound := tolerance_for(steps[0].dtype))}
        if self._recipe.tolerance is None and self._recipe.model.kernel is None:
            suited |= self._wider_where_rounding_is_magnified(feed, outputs, suited)
        tolerance, given = min(suited.values(), default=FLOAT32_TOLERANCE), self._recipe.tolerance
        own: dict[str, dict[str, object]] = {
            n: {"tolerance": b} for n, b in suited.items() if b != tolerance and given is None
        }
        self._write_tensors(writer, feed, outputs, own)
        writer.setting("tolerance", tolerance if given is None else given, "of max|got - expected| / max|expected|")

    def _wider_where_rounding_is_magnified(
        self, feed: Feed, outputs: dict[str, Steps], usual: dict[str, float]
    ) -> dict[str, float]:
        """Only the reference is asked, so no target's disagreement can widen a tolerance."""
        wider = {}
        with contextlib.suppress(Exception):  # the nudged values may change a dim
            nudged = run_steps(self._session, nudged_feed(feed), list(usual))
            for name, bound in usual.items():
                if tolerance := tolerance_for_noise(nudged[name], outputs[name], bound):
                    wider[name] = tolerance
                    self._notes.append(
                        f"the model magnifies the rounding of its inputs, so {name} gets a tolerance of {tolerance:g}"
                    )
        return wider

    def _write_tensors(
        self, writer: CaseWriter, feed: Feed, outputs: dict[str, Steps], rules: dict[str, dict[str, object]]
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

    def _weaknesses(self, feed: Feed, outputs: dict[str, Steps]) -> list[str]:
        warnings = {name: weakness(name, steps) for name, steps in outputs.items()}
        for name, steps in run_steps(self._session, feed, list(outputs)).items():
            if not warnings[name] and not _close(steps, outputs[name], tolerances=1):
                warnings[name] = (
                    f"{name} differs between two runs of {self._recipe.reference.name} on the same inputs, so no "
                    "target can be expected to match it; seed or switch off what is random in the model"
                )
        try:
            others = run_steps(self._session, self._feed(another=True), list(outputs))
        except Exception:  # made-up values may not suit a model whose own inputs were given
            others = {}
        for name, steps in others.items():
            if not warnings[name] and _close(steps, outputs[name], tolerances=10):
                warnings[name] = f"{name} is barely moved by another input, so it checks little"
        return list(filter(None, warnings.values()))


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
