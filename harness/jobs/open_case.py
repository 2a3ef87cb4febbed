"""A job's case, opened inside a worker: its model, its tensors and a session on its target."""

from dataclasses import replace
from functools import cached_property, partial

from harness.cases.case import Case, DataSet
from harness.cases.loading import LoadedDataSet, load_inputs, with_expected_files
from harness.cases.masks import Mask
from harness.cases.samples import SampleFiles
from harness.jobs.job import Job
from harness.jobs.parsed_text import cached_parse
from harness.jobs.session import Session
from harness.models.formats import open_model
from harness.models.model import Model
from harness.results import Place
from harness.tensors.signature import Signature
from harness.workers.link import Link


class OpenCase:
    """Opens the model at once, and all else when it is first needed. Its methods raise BadInput."""

    def __init__(self, job: Job, link: Link) -> None:
        self.job, self.link = job, link
        self.model = open_model(job.case.files)
        self._parsed_text = partial(cached_parse, job.target.cache) if job.target.cache else None

    @cached_property
    def reference_model(self) -> Model:
        """The model that a live reference runs: another one if the config names it, and else the case's own."""
        reference = self.job.case.reference
        return open_model(reference.model) if reference and reference.model else self.model

    @cached_property
    def session(self) -> Session:
        """The model on the job's target."""
        return Session(self.job.target, self.model, self.link)

    @property
    def signatures(self) -> list[Signature]:
        """The signatures of the case's model and of the model that its reference runs."""
        return [self.model.signature, self.reference_model.signature]

    def data_set_at(self, place: Place) -> DataSet:
        """Returns the data set of a place, or else the first. Of samples, it is the place's one or the first."""
        data_sets = self.job.case.data_sets
        data_set = next((each for each in data_sets if each.name == place.data_set), data_sets[0])
        if not data_set.samples:
            return data_set
        files = SampleFiles(data_set.samples.path)
        return data_set.of_sample(files.one(place.sample or files.names[0]))

    def load_inputs(self, data_set: DataSet, masks: dict[str, Mask] | None = None) -> LoadedDataSet:
        """Reads a data set's inputs, without those that only the reference's model has."""
        case, data_set = config_for(self.model, self.reference_model, self.job.case, data_set)
        return load_inputs(case, data_set, self.model, self.job.pad_tensors, self._parsed_text, masks)

    def load_from_files(self, data_set: DataSet, masks: dict[str, Mask] | None = None) -> LoadedDataSet:
        """Reads a data set's inputs and its expected files."""
        case, pad = self.job.case, self.job.pad_tensors
        loaded = load_inputs(case, data_set, self.model, pad, self._parsed_text, masks)
        return with_expected_files(case, loaded, self.model, pad)


def config_for(model: Model, other: Model, case: Case, data_set: DataSet) -> tuple[Case, DataSet]:
    """Gives the config as one of two models sees it: without the inputs and the state that only the other has."""
    foreign = other.signature.inputs.keys() - model.signature.inputs.keys() - model.signature.weights.keys()
    inputs = {name: spec for name, spec in data_set.inputs.items() if name not in foreign}
    if case.stream:
        state = {output: fed for output, fed in case.stream.state.items() if fed not in foreign}
        case = replace(case, stream=replace(case.stream, state=state))
    return case, replace(data_set, inputs=inputs)
