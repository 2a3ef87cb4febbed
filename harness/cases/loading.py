"""Reads a case's tensors into memory, for a model that has been opened."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from harness.cases.binding import Binding, bind, state_of
from harness.cases.case import Case, DataSet
from harness.cases.expected import ExpectedFile
from harness.cases.inputs import Feed, read_feed
from harness.comparison.compare import Expected
from harness.models.model import Model
from harness.tensors.signature import Array, TextStore


class ExpectedSource(Protocol):
    """Gives what one output should be: a file, or a live reference."""

    warnings: list[str]

    def at_step(self, step: int, actual: Array) -> Expected: ...


@dataclass(frozen=True)
class LoadedSet:
    """One data set, ready to run."""

    binding: Binding
    feed: Feed
    expected: dict[str, ExpectedSource] = field(default_factory=dict)
    other_files: list[Path] = field(default_factory=list)  # inputs that only the reference's model has

    masks: dict[str, tuple[str, bool]] = field(default_factory=dict)  # by output: an input, and whether it must fit

    def mask_for(self, output: str, step: int, actual: Array) -> Array | None:
        if output not in self.masks:
            return None
        name, must_fit = self.masks[output]
        mask = self.feed.given_at(step)[name]
        return mask if must_fit or actual.shape[: mask.ndim] == mask.shape else None

    @property
    def name(self) -> str | None:
        return self.binding.data_set.name

    @property
    def notes(self) -> list[str]:
        return self.binding.notes + self.feed.notes

    @property
    def warnings(self) -> list[str]:
        return self.feed.warnings + [warning for source in self.expected.values() for warning in source.warnings]


def load_inputs(
    case: Case, data_set: DataSet, model: Model, pad: bool = False, store: TextStore | None = None
) -> LoadedSet:
    binding = bind(case, data_set, model.signature, store)
    signature = model.signature_feeding(binding.inputs)
    binding.notes += model.notes_on_feeding(binding.inputs)
    stream = case.stream and replace(case.stream, state=state_of(case, signature))
    masks = {
        name: (signature.aliases.get(mask, mask), bool(bound.spec.mask) or len(binding.outputs) == 1)
        for name, bound in binding.outputs.items()
        if (mask := bound.spec.mask or case.mask)
    }
    return LoadedSet(binding, read_feed(binding, signature, stream, pad), masks=masks)


def load_from_files(
    case: Case, data_set: DataSet, model: Model, pad: bool, store: TextStore | None = None
) -> LoadedSet:
    loaded = load_inputs(case, data_set, model, pad, store)
    steps = case.stream.steps if case.stream else None
    for name, bound in loaded.binding.outputs.items():
        loaded.expected[name] = ExpectedFile(name, bound, model, steps, pad, data_set.clamp)
    return loaded
