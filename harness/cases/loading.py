"""Reads a case's tensors into memory, for a model that has been opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from harness.cases.binding import Binding, bind, state_of
from harness.cases.case import Case, DataSet
from harness.cases.expected import ExpectedFile
from harness.cases.inputs import Feed, read_feed
from harness.cases.masks import Mask, masks_for
from harness.comparison.compare import Expected
from harness.errors import BadInput
from harness.models.model import Model
from harness.results import Place
from harness.tensors.dims import format_dims
from harness.tensors.signature import Array, TextStore, stores_shape_and_dtype


class ExpectedSource(Protocol):
    """Gives what one output should be: a file, or a live reference."""

    warnings: list[str]

    @property
    def first(self) -> Array:
        """Its values as they are stored, which outside a stream are all that is expected."""

    @property
    def size(self) -> int:
        """The count of its values, over all steps."""

    def at_step(self, step: int, actual: Array) -> Expected:
        """Returns the expected tensor of a step, given what the engine made of it."""


@dataclass(frozen=True)
class LoadedDataSet:
    """One data set, ready to run."""

    binding: Binding
    feed: Feed
    expected: dict[str, ExpectedSource] = field(default_factory=dict)
    other_files: list[Path] = field(default_factory=list)  # inputs that only the reference's model has
    masks: dict[str, Mask] = field(default_factory=dict)  # by output

    def mask_for(self, output: str, step: int, actual: Array) -> Array | None:
        """Returns the values that mask an output at this step, if any do."""
        if not (mask := self.masks.get(output)):
            return None
        values = self.feed.given_at(step)[mask.name]
        return values if mask.must_fit or actual.shape[: values.ndim] == values.shape else None

    @property
    def name(self) -> str | None:
        return self.binding.data_set.name

    @property
    def place(self) -> Place:
        sample = self.binding.data_set.sample
        return Place(data_set=self.name, sample=sample.name if sample else None)

    @property
    def notes(self) -> list[str]:
        return self.binding.notes + self.feed.notes

    @property
    def warnings(self) -> list[str]:
        return self.feed.warnings + [warning for source in self.expected.values() for warning in source.warnings]


def load_inputs(
    case: Case,
    data_set: DataSet,
    model: Model,
    pad: bool = False,
    store: TextStore | None = None,
    masks: dict[str, Mask] | None = None,
) -> LoadedDataSet:
    """Reads a data set's inputs, and leaves its expected tensors to the caller. Raises BadInput.

    `masks` are those of another sample with the same dims, which spares following the graph again.
    """
    binding = bind(case, data_set, model.signature, store)
    signature = model.signature_feeding(binding.inputs)
    binding.notes += model.notes_on_feeding(binding.inputs)
    stream = case.stream and replace(case.stream, state=state_of(case, signature))
    feed = read_feed(binding, signature, stream, pad)
    return LoadedDataSet(binding, feed, masks=masks_for(case, binding, model, feed) if masks is None else masks)


def with_expected_files(case: Case, loaded: LoadedDataSet, model: Model, pad: bool) -> LoadedDataSet:
    """Returns a data set with its expected files read. Raises BadInput."""
    steps, clamp = case.stream.steps if case.stream else None, loaded.binding.data_set.clamp
    outputs = loaded.binding.outputs.items()
    return replace(
        loaded, expected={name: ExpectedFile(name, bound, model, steps, pad, clamp) for name, bound in outputs}
    )


def refuse_a_case_that_checks_nothing(data_sets: Sequence[LoadedDataSet], has_a_reference: bool) -> None:
    """Checks that some output has a value, or a recorded shape, to be compared with. Raises BadInput."""
    if any(source.size for each in data_sets for source in each.expected.values()):
        return
    if any(bound.records_a_shape for each in data_sets for bound in each.binding.outputs.values()):
        return
    first = data_sets[0]
    given = first.feed.given_at(0)
    empty = [name for name in first.binding.inputs if name not in first.feed.state.values() and not given[name].size]
    texts = [
        name
        for name in empty
        if not (stores_shape_and_dtype(path := first.binding.inputs[name].path) and path.exists())
    ]
    if has_a_reference and not texts:
        return  # the inputs are meant as they are, and the reference gives the shapes
    name, bound = next(iter(first.binding.outputs.items()))
    if empty:
        remedy = f"input {empty[0]!r} has dims {format_dims(given[empty[0]].shape)}, so give it real dims and values"
    else:
        remedy = "restore or `record` it"
    meant = f"if {name} is meant to be empty, give it `dims` in config.yaml"
    if has_a_reference:
        raise BadInput(f"every output is empty, so the case would check nothing; {remedy}; {meant}")
    raise BadInput(f"is empty, so the case would check nothing; {remedy}; {meant}", bound.path)
