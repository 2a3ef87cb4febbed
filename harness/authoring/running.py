"""Runs the model of a new case, and the one that it is to be compared with, on their references."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.authoring.case_files import Steps
from harness.authoring.drafting import Draft, DraftError
from harness.authoring.recipe import Recipe
from harness.cases.inputs import Feed
from harness.cases.keys import reference_keys
from harness.engines.targets import Target
from harness.errors import BadInput, UsageError, listing
from harness.jobs.folder_faults import input_fault
from harness.jobs.reference import counterpart, feed_for
from harness.jobs.session import Session, failure_in_worker
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import Place
from harness.tensors.precision import is_halved
from harness.tensors.signature import DType
from harness.tensors.tables import reordered
from harness.workers.link import Link


def run_steps(session: Session, feed: Feed, outputs: list[str]) -> dict[str, Steps]:
    """Runs every step of the feed, and returns the steps of each output."""
    steps = list(session.steps(feed, outputs, Place()))
    return {name: [step[name] for step in steps] for name in outputs}


class Runner:
    """One model on one engine. Whatever goes wrong, even a crash, is put down to that model."""

    def __init__(self, model: Model, target: Target, link: Link) -> None:
        self.model, self._target, self._link = model, target, link
        self._failing = f"{model.files.path} does not run on {target.name}"
        self.session = Session(target, model, link)

    def run(self, feed: Feed, outputs: list[str]) -> dict[str, Steps]:
        """Returns the steps of each output. Raises DraftError, or BadInput for inputs that the model cannot take."""
        with self.blaming_the_model(feed):
            return run_steps(self.session, feed, outputs)

    @contextmanager
    def blaming_the_model(self, feed: Feed) -> Iterator[None]:
        """Puts an error or a crash inside the block down to this model, or to its inputs."""
        self._link.report(Draft(error=self._failing))
        try:
            yield
        except (UsageError, BadInput):
            raise
        except (Exception, SystemExit) as error:
            cause = failure_in_worker(error, self._target, self._link).text
            fault = None
            with suppress(Exception):  # the engine's own words will do
                fault = input_fault(self.model, feed.given_at(0), {}, self._link)
            if fault:
                raise BadInput(str(fault), self.model.files.path) from None
            raise DraftError(f"{self._failing}: {cause}") from None


class OtherModel:
    """The model that gives a case its expected tensors at each run. It takes the names of the case's own."""

    def __init__(self, own: Model, recipe: Recipe, link: Link) -> None:
        assert recipe.against
        files, target = recipe.against
        link.report(Draft(error=f"{files.path} cannot be read"))
        self._own, self.model = own, open_model(files)
        self._runner = Runner(self.model, target, link)
        inputs = self.model.signature.inputs
        if set(inputs) != set(own.signature.inputs) and len(inputs) > 1:
            raise UsageError(f"{files.path} takes other inputs: {listing(inputs)}")
        our_names = own.signature.inputs if len(inputs) == 1 else inputs  # the name of an only input does not matter
        for ours, theirs in zip(our_names, inputs, strict=False):
            self._refuse_unlike(ours, own.signature.inputs[ours].dtype, inputs[theirs].dtype)

    def name_of(self, tensor: str) -> str:
        """Returns this model's name for a tensor of the case's own."""
        return counterpart(tensor, self._own, self.model)

    def run(self, feed: Feed, outputs: list[str]) -> dict[str, Steps]:
        """Returns the steps of each output, as `Runner.run` does."""
        for name in outputs:
            self._refuse_unlike(name, self._own.dtype_of(name), self.model.dtype_of(self.name_of(name)))
        theirs = self._runner.run(feed_for(self.model, feed), list(map(self.name_of, outputs)))
        return {name: self._in_our_order(name, theirs[self.name_of(name)]) for name in outputs}

    def _in_our_order(self, name: str, steps: Steps) -> Steps:
        """Matches the columns by key, where both models end in a ZipMap. Raises BadInput for other keys."""
        keys = reference_keys(name, self._own, self.name_of(name), self.model)
        return [reordered(step, keys, self._own.keys_of(name)) for step in steps]

    def _refuse_unlike(self, name: str, ours: DType | None, theirs: DType | None) -> None:
        """Raises UsageError for dtypes with which the case could never pass."""
        are_strict = self._own.signature.strict_dtypes and self.model.signature.strict_dtypes
        if are_strict and ours is not None and theirs is not None and ours != theirs and not is_halved(ours, theirs):
            files = self._own.files.path, self.model.files.path
            raise UsageError(
                f"{name} is {ours.name} in {files[0]}, but {theirs.name} in {files[1]}, so the two cannot be compared"
            )
