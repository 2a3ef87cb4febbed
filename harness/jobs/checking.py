"""Compares a job's outputs as they come, and gathers what is wrong with them."""

from dataclasses import replace

from harness.cases.loading import LoadedSet
from harness.comparison.compare import badness, compare
from harness.comparison.mismatch import content_digest, sketch_of
from harness.comparison.sketch import Sketch
from harness.comparison.symptoms import combined
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.saved_outputs import WrongOutput, save_baselines_output, save_wrong_output
from harness.results import Failure, FailureKind, OutputResult, Place, Stage
from harness.support.digests import digest_of
from harness.tensors.signature import Array, Tensors

_MESSAGES_SHOWN = 3

_Output = tuple[str | None, str]  # a data set, and an output's name
_Fault = tuple[str | None, str, FailureKind]  # the same, with one way of being wrong


class OutputChecker:
    """Checks every output at every step, also after one has gone wrong."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.sketches: dict[_Output, Sketch] = {}
        self.misshapen: set[str] = set()  # the outputs that have had a wrong shape in this run
        # Each output where it was first wrong, or else where it was least accurate.
        self._outputs: dict[_Output, OutputResult] = {}
        self._digests: dict[_Output, str] = {}
        # Each fault where it first showed, so that a NaN cannot hide behind an earlier mismatch.
        self._messages: dict[_Fault, str] = {}
        self._failures: dict[_Fault, Failure] = {}
        self._in_this_run: dict[_Fault, Failure] = {}

    def start_run(self) -> None:
        """Begins a data set, or a repeat of one."""
        self.misshapen, self._in_this_run = set(), {}

    def check_step(self, data_set: LoadedSet, step: int, outputs: Tensors, place: Place) -> bool:
        """Compares the outputs of one step, and returns whether they are all right."""
        verdicts = [self._check(name, outputs[name], data_set, step, place) for name in data_set.expected]
        return all(verdicts)

    def added_to(self, measured: Measurement) -> Measurement:
        """The measurement, with the outputs so far and their failures."""
        messages = list(self._messages.values())
        if len(messages) > _MESSAGES_SHOWN:
            messages[_MESSAGES_SHOWN:] = [f"and {len(messages) - _MESSAGES_SHOWN} more"]
        return replace(
            measured,
            stage=Stage.COMPARE if self._failures else None,
            message=" | ".join(messages),
            failures=list(self._failures.values()),
            outputs=list(self._outputs.values()),
            digests=frozenset(self._digests.values()),
        )

    def _check(self, name: str, actual: Array, data_set: LoadedSet, step: int, place: Place) -> bool:
        job, key = self._job, (place.data_set, name)
        if job.outputs_folder and job.is_baseline:
            save_baselines_output(job.outputs_folder, name, place, actual)
        criteria = job.policy.criteria_for(data_set.binding.outputs[name].spec.criteria)
        expected, mask, output = None, None, None
        # After a wrong shape, it is not known where in a file this step starts.
        if name not in self.misshapen:
            expected, mask = data_set.expected[name].at_step(step, actual), data_set.mask_for(name, step, actual)
            output = replace(compare(name, actual, expected, criteria, mask), data_set=place.data_set, step=place.step)
        is_right = output is not None and output.passed
        if not is_right:
            self._digests[key] = digest_of(self._digests.get(key, key), step, content_digest(actual))
            if key not in self.sketches:
                self.sketches[key] = sketch_of(actual)
            if job.outputs_folder and not job.is_baseline:
                wrong = WrongOutput(name, place, job.opening(place), actual, expected, criteria, mask)
                save_wrong_output(job.outputs_folder, wrong)
        if output:
            self._keep(output, place)
        return is_right

    def _keep(self, output: OutputResult, place: Place) -> None:
        key = place.data_set, output.name
        if output.failure:
            output.failure = replace(output.failure.at(place), stage=Stage.COMPARE)
            output.message = self._job.opening(place) + output.message
            self._add_failure((*key, output.failure.kind), output.failure, output.message)
        kept = self._outputs.setdefault(key, output)
        if kept.passed:
            self._outputs[key] = max(kept, output, key=badness)

    def _add_failure(self, fault: _Fault, failure: Failure, message: str) -> None:
        """Wrong elements add up over the steps of a run. Over repeats, the worst run counts."""
        if failure.kind is FailureKind.WRONG_SHAPE:
            self.misshapen.add(fault[1])
        self._messages.setdefault(fault, message)
        earlier_steps = self._in_this_run.get(fault)
        self._in_this_run[fault] = run = combined(earlier_steps, failure) if earlier_steps else failure
        first = self._failures.get(fault, run)
        most = max(first.elements or 0, run.elements or 0) or None
        self._failures[fault] = replace(combined(first, run), elements=most)
