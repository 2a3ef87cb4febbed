"""Expected tensors from a live reference: another target, another model, or both."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from harness.cases.case import DataSet, TensorSpec
from harness.cases.inputs import Feed
from harness.cases.keys import configured_keys, reference_keys
from harness.cases.loading import LoadedDataSet, load_inputs
from harness.cases.masks import Mask
from harness.comparison.compare import Expected, has_no_finite_value
from harness.engines.targets import Target
from harness.errors import BadInput, listing
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase, config_for
from harness.jobs.session import Session
from harness.jobs.started import identity_of
from harness.models.model import Model
from harness.results import Place, Stage
from harness.tensors.containers import map_tensors, tensors_in
from harness.tensors.precision import is_halved
from harness.tensors.signature import Array, DType
from harness.tensors.tables import reordered
from harness.workers.link import Link


class _ReferenceOutput:
    """What the reference gave for one output, at each step."""

    def __init__(self, name: str, steps: list[Array], declared: DType | None) -> None:
        """`declared` is the dtype that the case's own model gives the output."""
        self._steps, self._declared = steps, declared
        self.first = steps[0]
        self.size = sum(step.size for step in steps)
        self.warnings: list[str] = []
        if all(map(has_no_finite_value, steps)):
            self.warnings.append(f"the reference gives no finite value for {name}, so this checks little")

    def at_step(self, step: int, actual: Array) -> Expected:
        values = self._steps[step]
        if not any(is_halved(self._declared, tensor.dtype) for tensor in tensors_in(values)):
            return Expected(values)
        # Rounding the reference's values to float16 would hide an overflow, so that is done only to name a wrong dtype.
        return (
            Expected(values, has_dtype=False)
            if all(tensor.dtype == self._declared for tensor in tensors_in(actual))
            else Expected(map_tensors(lambda tensor: tensor.astype(self._declared), values))
        )


def is_its_own_reference(job: Job, reference: Target, link: Link) -> bool:
    """Says whether the reference would run the same model on the same code as the target, and so always agree."""
    if not job.case.has_one_model or reference.engine != job.target.engine:
        return False
    link.move_to(Place(reference=reference.name), Stage.LOAD)
    identity = identity_of(reference, link)
    link.move_to(Place(), Stage.LOAD)
    return identity.is_same_as(identity_of(job.target, link))


class LiveReference:
    """Computes expected tensors. While it runs, the link's place names it, so that what goes wrong blocks the case."""

    def __init__(self, opened: OpenCase, target: Target) -> None:
        self._opened, self._target = opened, target

    @cached_property
    def _session(self) -> Session:
        return Session(self._target, self._opened.reference_model, self._opened.link)

    def load(self, data_set: DataSet, masks: dict[str, Mask] | None = None) -> LoadedDataSet:
        """Reads a data set's inputs, and runs the reference on them."""
        opened, reference = self._opened, self._target
        model, other, link = opened.model, opened.reference_model, opened.link
        loaded = opened.load_inputs(data_set, masks)
        names = {name: counterpart(name, model, other) for name in loaded.binding.outputs}
        feed = loaded.feed if other is model else other_feed(opened, data_set, loaded, names)
        before, place = link.progress.place, replace(loaded.place, reference=reference.name)
        link.move_to(place, Stage.LOAD)
        steps = list(self._session.steps(feed, list(names.values()), place))
        link.move_to(before, Stage.LOAD)
        for name, theirs in names.items():
            declared = None if other is model else model.dtype_of(name)
            configured = configured_keys(name, loaded.binding.outputs[name].spec, model)
            keys = reference_keys(name, model, theirs, other) or configured
            values = [reordered(step[theirs], keys, model.keys_of(name)) for step in steps]
            loaded.expected[name] = _ReferenceOutput(name, values, declared)
        loaded.binding.notes.append(f"expected tensors from {other.files.path.name} on {reference.name}")
        return loaded


def counterpart(name: str, model: Model, other: Model) -> str:
    """Returns the other model's name for one of this model's tensors. Raises BadInput."""
    theirs = other.signature
    if name in theirs.outputs:
        return name
    if list(model.signature.outputs) == [name] and len(theirs.outputs) == 1:
        return next(iter(theirs.outputs))
    if name in theirs.intermediates:
        return name
    raise BadInput(f"the reference has no tensor {name!r}; its outputs: {listing(theirs.outputs)}", other.files.path)


def feed_for(other: Model, feed: Feed) -> Feed:
    """Adapts the inputs to another model, which may call its only input otherwise, or take floats of another width.

    Raises BadInput for a value that its float16 cannot hold.
    """
    feed = feed.renamed(list(other.signature.inputs))
    for name, dtype in _other_widths(other, feed).items():
        feed = feed.mapped(partial(_converted, name=name, dtype=dtype, model=other), [name])
    return feed


def _other_widths(other: Model, feed: Feed) -> dict[str, DType]:
    """Finds the inputs that the other model takes as floats of another width, with its dtype for each."""
    signature = other.signature_feeding(feed.order)
    infos = signature.inputs | signature.weights
    dtypes = {name: infos[name].dtype for name in feed.order if name in infos}
    given = feed.given_at(0)
    return {name: dtype for name, dtype in dtypes.items() if dtype is not None and is_halved(given[name].dtype, dtype)}


def _converted(array: Array, name: str, dtype: DType, model: Model) -> Array:
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if (lost := np.isfinite(array) & ~np.isfinite(converted)).any():
        raise BadInput(f"takes {name} as {dtype.name}, which cannot hold {array[lost].flat[0]:g}", model.files.path)
    return converted


def other_feed(opened: OpenCase, data_set: DataSet, loaded: LoadedDataSet, names: dict[str, str]) -> Feed:
    """Gives the inputs for the reference's own model. `names` has its name for each of the case's outputs."""
    job, model, other, feed = opened.job, opened.model, opened.reference_model, loaded.feed
    ours, theirs = list(model.signature.inputs), list(other.signature.inputs)
    in_the_sample = data_set.sample.arrays.keys() - ours if data_set.sample else ()
    has_its_own = any(name in data_set.inputs or name in in_the_sample for name in theirs)
    if len(feed.order) == len(ours) == len(theirs) == 1 and not feed.state and not has_its_own:
        return feed_for(other, feed)
    if set(ours) == set(theirs) and _other_widths(other, feed):
        return feed_for(other, feed)
    case, data_set = config_for(other, model, job.case, data_set)
    case = replace(case, mask=None)
    data_set.outputs = dict.fromkeys(names.values(), TensorSpec())
    for_other = load_inputs(case, data_set, other, job.pad_tensors)
    loaded.other_files.extend(for_other.binding.paths)
    return for_other.feed
