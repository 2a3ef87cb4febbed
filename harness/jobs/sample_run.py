"""Runs a case's samples inside a worker. Each is a data set, and only one is in memory at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from harness.cases.case import TRUE_LABEL, StoredSample
from harness.cases.loading import LoadedDataSet
from harness.cases.masks import Mask
from harness.cases.sample_binding import unused_arrays
from harness.cases.samples import SampleFiles
from harness.comparison.classes import LabelRange, checked_labels
from harness.comparison.compare import has_no_finite_value
from harness.comparison.mismatch import content_digest
from harness.errors import BadInput, listing
from harness.jobs.checking import OutputChecker, joined_messages
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.reference import LiveReference
from harness.jobs.sample_classes import ClassTally
from harness.jobs.sample_tally import SampleTally
from harness.jobs.saved_outputs import OutputSaver
from harness.jobs.session import failure_in_worker
from harness.results import COMPILE_STAGES, Failure, FailureKind, OutputResult, Place, SampleResults, Stage
from harness.support import limits
from harness.support.digests import digest_of

_MOST_WARNINGS = 5  # each may be of one sample
_LARGEST_FLOAT_SETTING = 2 * limits.TENSOR_RANK  # in elements, as for the region of a Resize


class SampleRun:
    """The samples of one job. Those of equal dims run together, so that each program is compiled once."""

    def __init__(self, opened: OpenCase, reference: LiveReference | None, only: list[str] | None = None) -> None:
        """Goes through the samples' dims and labels. Raises BadInput."""
        data_set = opened.job.case.data_set_of_samples
        assert data_set.samples
        self._opened, self._job, self._link, self._reference = opened, opened.job, opened.link, reference
        self._data_set, self._rules = data_set, data_set.samples
        self._files = SampleFiles(self._rules.path, only)
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.dtypes: dict[str, str] = {}
        self._masks: dict[str, Mask] | None = None  # of the group in hand
        self._is_finished = self._expects_a_number = self._has_unused_arrays = False
        self._groups, label_range = self._survey()
        self._classes = ClassTally(self._job, opened.model, label_range)
        self._tally = SampleTally(self._files.names, None if self._job.has_only_accuracy else self._rules.share or 1)

    def _survey(self) -> tuple[list[list[str]], LabelRange | None]:
        """Returns the samples by their inputs' dims, and the range of their labels, if they have any."""
        signature = self._opened.model.signature
        groups: defaultdict[object, list[str]] = defaultdict(list)
        label_range, unlabelled = LabelRange(), []
        for outline in self._files.outlines({*signature.inputs, *signature.input_aliases, *self._data_set.inputs}):
            self._link.advance(f"{self._job.case.id}: listing its samples")
            groups[outline.dims].append(outline.name)
            if outline.label is None:
                unlabelled.append(outline.name)
                continue
            try:
                label_range.add(checked_labels(outline.label))
            except ValueError as error:
                raise BadInput(f"sample {outline.name}: {error}", self._files.file_of(outline.name)) from None
        has_labels = len(unlabelled) < len(self._files.names)
        if has_labels and self._job.case.stream:
            raise BadInput(f"a stream has no one class, so its samples take no {TRUE_LABEL}", self._files.path)
        if unlabelled and (has_labels or self._rules.relative_accuracy):
            needs = "as other samples do" if has_labels else "which relative_accuracy needs"
            raise BadInput(f"has no array {TRUE_LABEL}, {needs}", self._files.file_of(unlabelled[0]))
        return list(groups.values()), label_range if has_labels else None

    def run(self) -> None:
        """Runs and checks every sample, or on a target that only compiles, prepares it. Raises what ends the job."""
        on_record = {failure.sample: failure for failure in self._job.cut_short_by}
        not_compiling: dict[object, Failure] = {}  # by what the compiler is given
        for sample in self._each_sample():
            failure = on_record.get(sample.name) or _known_not_to_compile(sample, not_compiling)
            if not failure:
                failure = self._run(sample)
            elif sample.name in on_record:
                self._tally.leave_out(sample.name)
            else:
                self._tally.add(sample.name, Measurement(*self._job.key, failures=[failure]))
            if failure and failure.stage in COMPILE_STAGES and failure.is_in_the_first_run:
                not_compiling[_dims_of(sample) if failure.operators else _dims_and_settings_of(sample)] = failure
        self._link.move_to(Place(data_set=self._data_set.name), Stage.COMPARE)
        self._is_finished = True

    def _each_sample(self) -> Iterator[StoredSample]:
        """Yields the samples, those of equal dims together. The link's place and its time limit follow along."""
        job, done, count = self._job, 0, len(self._files.names)
        for names in self._groups:
            self._masks, samples = None, self._files.read(names)
            for name in names:
                self._link.advance(f"{job.case.id} on {job.target.name}: {done:,} of {count:,} samples")
                self._link.move_to(Place(data_set=self._data_set.name, sample=name), Stage.LOAD)
                done += 1
                yield next(samples)

    def _run(self, sample: StoredSample) -> Failure | None:
        """Checks and counts a sample. Returns the engine's error, if the job goes on after it."""
        job, session = self._job, self._opened.session
        if job.target.settings.only_compiles:
            # Most samples share a program, but an engine may compile the values of an input in.
            loaded = self._opened.load_inputs(self._data_set.of_sample(sample), self._masks)
            self._masks, inputs = loaded.masks, loaded.feed.inputs_at(0, {})
            if error := self._error_of(partial(session.prepare, inputs, list(loaded.binding.outputs))):
                self._tally.add(sample.name, Measurement(*job.key, failures=[error]))
            return error
        loaded = self._load(sample)
        with_classes = self._classes.outputs_of(loaded)
        unbounded = [name for name in with_classes if job.has_only_accuracy and not _has_bounds(name, loaded)]
        checker = OutputChecker(job, unbounded)
        error = self._error_of(partial(checker.run, session, loaded))
        # After an error, the steps and the repeats before it still count.
        checked = checker.added_to(Measurement(*job.key))
        checked = replace(checked, failures=[error, *checked.failures]) if error else checked
        lost_its_label, changed = (
            self._classes.add(sample.name, loaded, checker.runs) if checker.runs else (False, False)
        )
        self._tally.add(sample.name, checked, lost_its_label, changed)
        self.dtypes |= checker.dtypes
        return error

    def _error_of(self, call_the_engine: Callable[[], object]) -> Failure | None:
        """Returns an error that may be excused, as the other samples then have to run too. Raises any other."""
        job, link = self._job, self._link
        try:
            call_the_engine()
        except (Exception, SystemExit) as error:
            failure = failure_in_worker(error, job.target, link).at(link.progress.place)
            if failure.blocks or failure.kind is FailureKind.CRASH or link.retire or not job.runs_every_data_set:
                raise
            self._opened.session.forget_programs()
            return replace(failure, detail=job.case.shorten(failure.detail), stage=link.progress.stage)
        return None

    def _load(self, sample: StoredSample) -> LoadedDataSet:
        load = self._reference.load if self._reference else self._opened.load_from_files
        loaded = load(self._data_set.of_sample(sample), self._masks)
        self._masks = loaded.masks
        self._expects_a_number |= not all(has_no_finite_value(each.first) for each in loaded.expected.values())
        self.notes |= dict.fromkeys(loaded.notes)
        warnings = loaded.warnings[: max(_MOST_WARNINGS - len(self.warnings), 0)]
        unused = unused_arrays(sample, loaded.binding.inputs | loaded.binding.outputs, self._opened.signatures)
        if unused and not self._has_unused_arrays:
            self._has_unused_arrays = True
            warnings.append(f"not checked, though the samples have these arrays: {listing(unused)}")
        self.warnings |= dict.fromkeys(warnings)
        return loaded

    def why_they_prove_nothing(self) -> str | None:
        """Says so if they expect no number, or if the verdict would rest on labels that the expected tensors miss."""
        if not (self._expects_a_number or self._tally.wrong):
            return "every expected value of every sample is NaN or infinite, so the case would check nothing"
        cause = self._classes.why_no_better_than_chance()
        if cause and not self._rules.relative_accuracy:
            self.warnings[cause] = None
        return cause if self._rules.relative_accuracy and not self._tally.not_run else None

    @property
    def differing(self) -> frozenset[str]:
        """The samples that miss the case's rules, or have another class than their expected tensors."""
        return self._classes.changed.union(self._tally.wrong)

    def added_to(self, measured: Measurement) -> Measurement:
        """Returns the measurement with what the samples have shown so far."""
        job, tally, worst_first = self._job, self._tally, self._tally.worst_first()
        results = self._classes.added_to(tally.results(self._is_finished), worst_first)
        found, lost = tally.failures(), self._classes.failures(worst_first) if self._is_finished else []
        lost = [replace(failure, data_set=self._data_set.name, stage=Stage.COMPARE) for failure in lost]
        wrong = [failure for failure in found if failure.tensor] + lost
        outputs = [self._with_accuracy(output, lost) for output in tally.outputs(wrong)]
        digests = tally.digests | {digest_of(failure.tensor, failure.samples) for failure in lost}
        if job.outputs_folder and not job.is_baseline:
            OutputSaver(job.outputs_folder).finish_samples(self._is_finished and tally.meets_the_share)
        messages = [measured.message, *map(partial(self._message, results), wrong)]
        measured = replace(
            measured,
            stage=Stage.COMPARE if wrong else measured.stage,
            message=joined_messages(list(filter(None, messages))),
            failures=measured.failures + wrong,
            outputs=measured.outputs + outputs,
            digests=measured.digests | digests if wrong else measured.digests,
            samples=results,
            wrong_samples=frozenset(tally.wrong),
            wrong_labels=self._classes.wrong_labels,
        )
        for error in (failure for failure in reversed(found) if not failure.tensor):
            measured = job.failed_measurement(error, error.stage or Stage.RUN, measured)
        # The samples that did run may be too few to show that the labels are wrong, but they cannot excuse anything.
        if tally.not_run and self._rules.relative_accuracy and (cause := self._classes.why_no_better_than_chance()):
            return replace(
                measured, message=f"{measured.message}; nothing can excuse this, as {cause}", is_incomplete=True
            )
        return measured

    def _with_accuracy(self, output: OutputResult, lost: list[Failure]) -> OutputResult:
        """Marks an output that has lost too much accuracy as wrong."""
        failure = next((failure for failure in lost if failure.tensor == output.name), None)
        if not (failure and output.passed):
            return output
        return replace(output, passed=False, failure=replace(failure, samples=()), message=failure.text)

    def _message(self, results: SampleResults, failure: Failure) -> str:
        if failure.kind is FailureKind.LOST_ACCURACY:
            return failure.text
        opening = f"{len(failure.samples):,} of {results.count:,} samples"
        if failure.kind is FailureKind.MISMATCH and self._rules.share:
            opening += f", more than share {self._rules.share:g} allows"
        return f"{opening}; the worst is {self._job.message_prefix(failure)}{failure.text}"


def _known_not_to_compile(sample: StoredSample, failures: dict[object, Failure]) -> Failure | None:
    """Returns the failure of an earlier sample that gave the compiler the same."""
    if not failures:  # which spares the digest
        return None
    return failures.get(_dims_of(sample)) or failures.get(_dims_and_settings_of(sample))


def _dims_of(sample: StoredSample) -> object:
    return tuple((name, array.shape) for name, array in sample.arrays.items())


def _dims_and_settings_of(sample: StoredSample) -> object:
    """Returns a digest of all that a compiler may be given: the dims, and each array but the large ones of floats."""
    arrays = [array for name, array in sample.arrays.items() if name != TRUE_LABEL]
    settings = [array for array in arrays if array.dtype.kind != "f" or array.size <= _LARGEST_FLOAT_SETTING]
    return digest_of(_dims_of(sample), *map(content_digest, settings))


def _has_bounds(output: str, loaded: LoadedDataSet) -> bool:
    return loaded.binding.outputs[output].spec.criteria is not None
