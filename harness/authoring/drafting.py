"""Writes a new case into a draft folder, inside a worker."""

import os
import shutil
from pathlib import Path

import numpy as np

from harness.authoring.case_files import FLOAT32_TOLERANCE, CaseWriter, Steps, tolerance_for
from harness.authoring.inputs import InputMaker
from harness.authoring.recipe import Drafted, Recipe
from harness.cases.binding import check_names
from harness.cases.case import Case, DataSet, TensorSpec
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, compare, has_no_finite_value
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.engines.failures import failure_of
from harness.errors import BadInput, UsageError
from harness.jobs.session import Session
from harness.jobs.started import engine_for
from harness.models import kernel
from harness.models.formats import open_model
from harness.results import Place, Stage
from harness.tensors.containers import is_container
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
        self._recipe, self._folder = recipe, folder
        self._engine = engine_for(recipe.reference).version
        link.enter(Stage.LOAD)
        self._model = open_model(recipe.model)
        self._session = Session(recipe.reference, self._model, link, recipe.cache)

    def write(self) -> Drafted:
        recipe, signature = self._recipe, self._model.signature
        extra = DataSet(self._folder, outputs=dict.fromkeys(recipe.extra_outputs, TensorSpec()))
        check_names(Case("", self._folder, stream=recipe.stream), extra, signature)
        states = recipe.stream.state if recipe.stream else {}
        own = [name for name in signature.outputs if name not in states] or list(signature.outputs)
        maker = InputMaker(recipe, self._model)
        feed = maker.feed()
        outputs = run_steps(self._session, feed, list(dict.fromkeys(own + recipe.extra_outputs)))
        if both := [name for name in outputs if name in feed.order]:
            raise UsageError(f"{both[0]!r} is both an input and an output, so the two would share a file")

        heading = f"Expected tensors from {self._engine}. `model-harness record` refreshes them."
        writer = CaseWriter(self._folder, heading, recipe.npy, recipe.stream)
        self._place_model(writer)
        self._write_tensors(writer, maker, feed, outputs)
        writer.finish()
        return Drafted(maker.notes, self._weaknesses(maker, feed, outputs))

    def _place_model(self, writer: CaseWriter) -> None:
        recipe, files = self._recipe, self._recipe.model
        for key, path in (("model", files.path), ("weights", files.weights)):
            if path and recipe.link:
                # The file itself is not resolved: in a model hub's cache it links to a blob with no suffix.
                writer.setting(key, os.path.relpath(path.parent.resolve() / path.name, recipe.folder.resolve()))
            elif path:
                name = "model.py" if files.format == kernel.FORMAT else path.name.lstrip(".")
                shutil.copyfile(path, self._folder / name)
                writer.setting(key, name)
        for name in [] if recipe.link else self._model.data_files:
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files.path.parent / name, self._folder / name)
        if files.control_flow:
            writer.setting("control_flow", True)
        if files.kernel and files.kernel.attributes:
            writer.setting("attributes", files.kernel.attributes)

    def _write_tensors(self, writer: CaseWriter, maker: InputMaker, feed: Feed, outputs: dict[str, Steps]) -> None:
        recipe = self._recipe
        inputs: dict[str, Steps] = {}
        extras: dict[tuple[str, str], dict[str, object]] = {}
        for name, info in maker.infos.items():
            starts_at_zero = name in feed.state.values() and not (name in recipe.inputs and recipe.inputs[name].file)
            steps = list(map(np.asarray, feed.stepped[name])) if name in feed.stepped else [feed.initial[name]]
            inputs[name] = [] if starts_at_zero else steps
            extras["inputs", name] = {"dims": info.dims}
            if recipe.model.kernel and info.dtype is not None:
                extras["inputs", name]["dtype"] = info.dtype.name

        suited = {name: bound for name, steps in outputs.items() if (bound := tolerance_for(steps[0].dtype))}
        tolerance = min(suited.values(), default=FLOAT32_TOLERANCE)
        if recipe.tolerance is None:
            extras |= {("outputs", name): {"tolerance": bound} for name, bound in suited.items() if bound != tolerance}
        writer.tensors(inputs, outputs, extras)
        if recipe.stream:
            writer.setting("stream", {"steps": recipe.stream.steps, "state": recipe.stream.state})
        writer.setting(
            "tolerance",
            tolerance if recipe.tolerance is None else recipe.tolerance,
            "of max|got - expected| / max|expected|",
        )

    def _weaknesses(self, maker: InputMaker, feed: Feed, outputs: dict[str, Steps]) -> list[str]:
        warnings = {name: weakness(name, steps) for name, steps in outputs.items()}
        for name, steps in run_steps(self._session, feed, list(outputs)).items():
            if not warnings[name] and not _close(steps, outputs[name], tolerances=1):
                warnings[name] = (
                    f"{name} differs between two runs of {self._recipe.reference.name} on the same inputs, so no "
                    "target can be expected to match it; seed or switch off what is random in the model"
                )
        try:
            others = run_steps(self._session, maker.feed(another=True), list(outputs))
        except Exception:  # made-up values may not suit a model whose own inputs were given
            others = {}
        for name, steps in others.items():
            if not warnings[name] and _close(steps, outputs[name], tolerances=10):
                warnings[name] = f"{name} is barely moved by another input, so it checks little"
        return list(filter(None, warnings.values()))


def _close(steps: Steps, expected: Steps, tolerances: int) -> bool:
    rule = Criteria(Tolerance(tolerances * (tolerance_for(steps[0].dtype) or 0)))
    return all(compare("", got, Expected(want), rule).passed for got, want in zip(steps, expected, strict=True))
