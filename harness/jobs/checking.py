"""Compares a job's outputs as they come, and gathers what is wrong with them."""

from collections.abc import Callable, Collection
from dataclasses import replace

from harness.cases.loading import LoadedDataSet
from harness.comparison.compare import compare, severity
from harness.comparison.mismatch import content_digest, sketch_of
from harness.comparison.sketch import Sketch
from harness.comparison.symptoms import combined
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.saved_outputs import OutputSaver, WrongOutput
from harness.jobs.session import Session
from harness.results import Failure, FailureKind, OutputResult, Place, Stage
from harness.support.digests import digest_of
from harness.tensors.signature import Array, Tensors

_MESSAGES_SHOWN = 3

_Output = tuple[str | None, str]  # a data set, and an output's name
_FailureKey = tuple[str | None, str | None, FailureKind, str]  # a data set, a tensor, a kind, and any wrong shape


class OutputChecker:
    """Checks every output at every step, also after one has gone wrong."""

    def __init__(self, job: Job, unbounded: Collection[str] = ()) -> None:
        """The values of the `unbounded` outputs may be any finite ones, as only their accuracy counts."""
        self._job, self._unbounded = job, unbounded
        self._saver = OutputSaver(job.outputs_folder) if job.outputs_folder else None
        self.sketches: dict[_Output, Sketch] = {}
        self.runs: list[Tensors] = []  # of a sample: the last outputs of each repeat
        self.dtypes: dict[str, str] = {}  # of each output, as the engine gave it
        self._misshapen: set[str] = set()  # the outputs that have had a wrong shape in this run
        # Each output where it was first wrong, or else where it was least accurate.
        self._outputs: dict[_Output, OutputResult] = {}
        self._digests: dict[_Output, str] = {}
        # Each fault where it first showed, so that a NaN cannot hide behind an earlier mismatch.
        self._messages: dict[_FailureKey, str] = {}
        self._failures: dict[_FailureKey, Failure] = {}
        self._in_this_run: dict[_FailureKey, Failure] = {}

    def run(self, session: Session, data_set: LoadedDataSet, on_wrong: Callable[[], None] = lambda: None) -> None:
        """Runs a data set as often as the job asks, and checks it."""
        repeats = self._job.repeat
        for repeat in range(1, repeats + 1):
            place = replace(data_set.place, repeat=repeat if repeats > 1 else None)
            outputs = self._run_once(session, data_set, place, on_wrong)
            if place.sample is not None:
                self.runs.append(outputs)

    def _run_once(
        self, session: Session, data_set: LoadedDataSet, start: Place, on_wrong: Callable[[], None]
    ) -> Tensors:
        self._misshapen, self._in_this_run = set(), {}
        outputs: Tensors = {}
        for step, outputs in enumerate(session.steps(data_set.feed, list(data_set.expected), start)):
            session.link.enter(Stage.COMPARE)
            place = session.link.progress.place
            verdicts = [self._check(name, outputs[name], data_set, step, place) for name in data_set.expected]
            if not all(verdicts):
                on_wrong()
            if not self._misshapen.isdisjoint(data_set.feed.state):
                break  # it cannot be fed to the next step
        return outputs

    def added_to(self, measured: Measurement) -> Measurement:
        """Returns the measurement with the outputs so far, and their failures."""
        return replace(
            measured,
            stage=Stage.COMPARE if self._failures else None,
            message=joined_messages(list(self._messages.values())),
            failures=list(self._failures.values()),
            outputs=list(self._outputs.values()),
            digests=frozenset(self._digests.values()),
        )

    def _check(self, name: str, actual: Array, data_set: LoadedDataSet, step: int, place: Place) -> bool:
        job, key = self._job, (place.data_set, name)
        criteria = job.policy.criteria_for(data_set.binding.outputs[name].spec.criteria)
        expected, mask = data_set.expected[name].at_step(step, actual), data_set.mask_for(name, step, actual)
        output = compare(name, actual, expected, criteria, mask)
        if name in self._unbounded and (not output.failure or output.failure.kind is FailureKind.MISMATCH):
            output = _held_to_accuracy(output, job)
        output.data_set, output.sample, output.step = place.data_set, place.sample, place.step
        self.dtypes[name] = actual.dtype.name
        digest = "" if output.passed else content_digest(actual)
        if self._saver and job.is_baseline:
            self._saver.save_baseline_output(name, place, actual, digest)
        if output.failure:
            if self._saver and not job.is_baseline:
                is_mild = all(each.kind is FailureKind.MISMATCH for each in (output.failure, *output.more_failures))
                wrong = WrongOutput(name, place, job.message_prefix(place), actual, expected, criteria, mask, is_mild)
                self._saver.save_target_output(wrong, digest)
            self._digests[key] = digest_of(self._digests.get(key, key), step, digest)
            if key not in self.sketches:
                self.sketches[key] = sketch_of(actual)
            output.message = job.message_prefix(place) + output.message
            output.failure = self._add_failure(name, output.failure, place, output.message)
            for failure in output.more_failures:
                self._add_failure(name, failure, place, job.message_prefix(place) + failure.text)
        kept = self._outputs.setdefault(key, output)
        if kept.passed:
            self._outputs[key] = max(kept, output, key=severity)
        return output.passed

    def _add_failure(self, output: str, failure: Failure, place: Place, message: str) -> Failure:
        """Records it, and returns it with its place. Wrong elements add up over steps; of repeats, the worst counts."""
        failure = replace(failure.at(place), stage=Stage.COMPARE)
        fault = place.data_set, failure.tensor, failure.kind, failure.got
        if failure.kind is FailureKind.WRONG_SHAPE:
            self._misshapen.add(output)
        self._messages.setdefault(fault, message)
        earlier_steps = self._in_this_run.get(fault)
        self._in_this_run[fault] = run = combined(earlier_steps, failure) if earlier_steps else failure
        first = self._failures.get(fault, run)
        most = max(first.elements or 0, run.elements or 0) or None
        self._failures[fault] = replace(combined(first, run), elements=most)
        return failure


def joined_messages(messages: list[str]) -> str:
    """Joins the first few messages, and counts the others."""
    more = [f"and {len(messages) - _MESSAGES_SHOWN} more"] if len(messages) > _MESSAGES_SHOWN else []
    return " | ".join(messages[:_MESSAGES_SHOWN] + more)


def as_passing(output: OutputResult) -> OutputResult:
    """Returns the result of an output whose wrong values a rule over the samples allows. Its figures stay."""
    figures = [replace(figure, mismatch=None) for figure in output.figures]
    return replace(output, passed=True, message="", mismatch=None, failure=None, more_failures=[], figures=figures)


def _held_to_accuracy(output: OutputResult, job: Job) -> OutputResult:
    assert job.case.samples and job.case.samples.relative_accuracy
    bound = job.case.samples.relative_accuracy
    return replace(
        as_passing(output), rule="relative_accuracy", tolerance=bound, tolerance_source="config.yaml", atol=None
    )
