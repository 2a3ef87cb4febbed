"""Reads all that a job needs, inside a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from harness.cases.binding import Binding, bind
from harness.cases.case import Case, DataSet, TensorSpec
from harness.cases.expected import ExpectedFile
from harness.cases.inputs import Feed, read_feed
from harness.compare import Expected, has_no_finite_value
from harness.errors import BadInput, listing
from harness.execution.job import Job
from harness.execution.link import Link
from harness.execution.session import Session, error_message
from harness.models.model import Model
from harness.models.opening import open_model
from harness.results import Stage
from harness.signature import Array, Signature


class ExpectedSource(Protocol):
    warnings: list[str]

    def at_step(self, step: int, actual: Array) -> Expected: ...


@dataclass
class LoadedSet:
    binding: Binding
    feed: Feed
    where: str  # opens a message about this data set
    expected: dict[str, ExpectedSource] = field(default_factory=dict)

    @property
    def name(self) -> str | None:
        return self.binding.data_set.name


@dataclass
class LoadedCase:
    model: Model
    data_sets: list[LoadedSet]


# The last case read, for its next target.
_latest: dict[object, LoadedCase] = {}


def load(job: Job, link: Link) -> LoadedCase:
    key = job.run_id, job.case.id
    if key not in _latest:
        _latest.clear()
        _latest[key] = _with_reference(job, link) if job.reference else _with_files(job)
    return _latest[key]


def load_inputs(case: Case, data_set: DataSet, signature: Signature, pad: bool = False) -> LoadedSet:
    binding = bind(case, data_set, signature)
    where = f"{data_set.name}: " if data_set.name and len(case.data_sets) > 1 else ""
    return LoadedSet(binding, read_feed(binding, signature, case.stream, pad), where)


def inputs_for_target(job: Job, data_set: DataSet, model: Model) -> LoadedSet:
    return _own_inputs(job, data_set, model, _reference_model(job.case, model))


def _reference_model(case: Case, model: Model) -> Model:
    return open_model(case.reference.model) if case.reference and case.reference.model else model


def _own_inputs(job: Job, data_set: DataSet, model: Model, other: Model) -> LoadedSet:
    return load_inputs(*_view(job.case, data_set, model.signature, other.signature), model.signature, job.pad_tensors)


def _with_files(job: Job) -> LoadedCase:
    case, model = job.case, open_model(job.case.files)
    data_sets = [load_inputs(case, data_set, model.signature, job.pad_tensors) for data_set in case.data_sets]
    steps = case.stream.steps if case.stream else None
    for loaded in data_sets:
        for name, bound in loaded.binding.outputs.items():
            loaded.expected[name] = ExpectedFile(name, bound, model.signature, steps, job.pad_tensors)
    return LoadedCase(model, data_sets)


class _Computed:
    def __init__(self, name: str, steps: list[Array]) -> None:
        self._steps = steps
        useless = all(map(has_no_finite_value, steps))
        self.warnings = [f"the reference gives no finite value for {name}, so this checks little"] * useless

    def at_step(self, step: int, actual: Array) -> Expected:
        return Expected(self._steps[step])


def _with_reference(job: Job, link: Link) -> LoadedCase:
    assert job.reference
    case, model = job.case, open_model(job.case.files)
    other = _reference_model(case, model)
    data_sets = []
    for data_set in case.data_sets:
        loaded = _own_inputs(job, data_set, model, other)
        names = {name: _counterpart(name, model, other) for name in loaded.binding.outputs}
        feed = loaded.feed if other is model else _other_feed(job, data_set, loaded.feed, model, other, names)
        where = f"the reference, {job.reference.name}: {loaded.where}"
        with _as_reference(link, where):
            session = Session(job.reference, other, link, job.cache)
            steps = list(session.steps(feed, list(names.values()), where))
        loaded.expected = {name: _Computed(name, [step[theirs] for step in steps]) for name, theirs in names.items()}
        loaded.binding.notes.append(f"expected tensors from {other.files.path.name} on {job.reference.name}")
        data_sets.append(loaded)
    return LoadedCase(model, data_sets)


@contextmanager
def _as_reference(link: Link, where: str) -> Iterator[None]:
    """What goes wrong in here blocks the case, as it says nothing about the target."""
    link.progress.in_reference, link.progress.where = True, where
    link.enter(Stage.LOAD)
    try:
        yield
    except Exception as error:
        raise BadInput(link.progress.where + error_message(error)) from None
    finally:
        link.progress.in_reference, link.progress.where = False, ""
        link.enter(Stage.LOAD)


def _view(case: Case, data_set: DataSet, own: Signature, other: Signature) -> tuple[Case, DataSet]:
    """The config without the inputs and the state that only the other model has."""
    foreign = other.inputs.keys() - own.inputs.keys() - own.weights.keys()
    inputs = {name: spec for name, spec in data_set.inputs.items() if name not in foreign}
    if case.stream:
        state = {output: fed for output, fed in case.stream.state.items() if fed not in foreign}
        case = replace(case, stream=replace(case.stream, state=state))
    return case, replace(data_set, inputs=inputs)


def _counterpart(name: str, model: Model, other: Model) -> str:
    theirs = other.signature
    if name in theirs.outputs:
        return name
    if list(model.signature.outputs) == [name] and len(theirs.outputs) == 1:
        return next(iter(theirs.outputs))
    if name in theirs.intermediates:
        return name
    raise BadInput(f"the reference has no tensor {name!r}; its outputs: {listing(theirs.outputs)}", other.files.path)


def _other_feed(job: Job, data_set: DataSet, feed: Feed, model: Model, other: Model, names: dict[str, str]) -> Feed:
    ours, theirs = list(model.signature.inputs), list(other.signature.inputs)
    if len(feed.order) == len(ours) == len(theirs) == 1 and not feed.state and theirs[0] not in data_set.inputs:
        stepped, initial = (dict(zip(theirs, part.values(), strict=False)) for part in (feed.stepped, feed.initial))
        return replace(feed, stepped=stepped, initial=initial, order=theirs)
    case, data_set = _view(job.case, data_set, other.signature, model.signature)
    data_set.outputs = dict.fromkeys(names.values(), TensorSpec())
    return load_inputs(case, data_set, other.signature, job.pad_tensors).feed
