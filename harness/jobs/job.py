"""One case on one target: what the parent sends to a worker."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.cases.case import Case
from harness.comparison.tolerance import Policy
from harness.engines.cache import Cache
from harness.engines.targets import Target
from harness.jobs.measurement import Measurement
from harness.results import Failure, FailureKind, Key, Place, Stage


@dataclass(frozen=True)
class Timing:
    """How to time a case once it has passed."""

    seconds: float  # the most that one measurement may sample for
    baseline: Target | None = None
    max_slowdown: float | None = None
    settles_at: float | None = None  # without `max_slowdown`: sampling goes on until the ratio is clearly off this
    times_the_original: bool = False  # too, if the case is compared against another model


@dataclass(frozen=True)
class FailingBaseline:
    """A baseline that got outputs of the case wrong, and may have to run again to be compared with the target."""

    job: "Job"
    digests: frozenset[str]  # see `Measurement.digests`


@dataclass(frozen=True)
class Job:
    """All that a worker needs to measure one case on one target."""

    case: Case
    target: Target
    policy: Policy
    timeout: float
    reference: Target | None = None
    repeat: int = 1
    pad_tensors: bool = False
    timing: Timing | None = None
    case_chose_the_reference: bool = False  # and not a flag or the suite file
    # A failure may be excused, so the data sets after an error or a crash have to run too.
    runs_every_data_set: bool = False
    first_data_set: int = 0  # where a job that was cut short resumes
    cut_short_by: tuple[Failure, ...] = ()  # the failures that cut it short before; their samples are left out
    baseline: FailingBaseline | None = None
    # Where a target and its baseline save their outputs to be compared. See `saved_outputs.py`.
    outputs_folder: Path | None = None
    is_baseline: bool = False

    def with_cache(self, cache: Cache | None) -> "Job":
        """Gives the job with this compile cache on every target that it runs on."""

        def cached(target: Target | None) -> Target | None:
            return target and replace(target, cache=cache)

        return replace(
            self,
            target=replace(self.target, cache=cache),
            reference=cached(self.reference),
            timing=self.timing and replace(self.timing, baseline=cached(self.timing.baseline)),
            baseline=self.baseline and replace(self.baseline, job=self.baseline.job.with_cache(cache)),
        )

    @property
    def targets(self) -> list[Target]:
        """All that it runs on."""
        return list(filter(None, [self.target, self.reference, self.timing.baseline if self.timing else None]))

    @property
    def baseline_target(self) -> Target | None:
        """The baseline that it is timed against or compared with, and that has to run on the same machine."""
        if self.timing:
            return self.timing.baseline
        return self.baseline.job.target if self.baseline else None

    @property
    def has_only_accuracy(self) -> bool:
        """Whether `relative_accuracy` is named alone, and so replaces the default tolerance of the samples' classes."""
        case, samples = self.case, self.case.samples
        named = case.criteria or case.settings_for(self.target.name, self.target.base_name).criteria
        return bool(samples and samples.relative_accuracy and not (samples.share or named or self.policy.override))

    @property
    def key(self) -> Key:
        return self.case.id, self.target.name

    @property
    def name(self) -> str:
        return f"{self.case.folder} on {self.target.name}"

    def message_prefix(self, place: Place) -> str:
        """Returns the words that open a message about this place, as in "step 3: "."""
        parts = []
        if place.reference:
            parts.append(f"the reference, {place.reference}")
        if place.sample is not None:
            parts.append(f"sample {place.sample}")
        elif place.data_set and len(self.case.data_sets) > 1:
            parts.append(place.data_set)
        if place.repeat:
            parts.append(f"run {place.repeat} of {self.repeat}")
        if place.step is not None:
            parts.append(f"step {place.step}")
        return "".join(f"{part}: " for part in parts)

    def failed_measurement(self, failure: Failure, stage: Stage, partial: Measurement | None = None) -> Measurement:
        """Makes the measurement of a job that an error, a crash or a hang cut short, from what it had found."""
        measured = partial or Measurement(*self.key)
        message, at = self.message_prefix(failure) + failure.text, Stage.LOAD if failure.blocks else stage
        if failure.blocks and not measured.identity:  # the engine has not started
            failure = replace(failure, in_setup=True)
        is_absent = failure.kind is FailureKind.UNAVAILABLE and not failure.reference
        if is_absent:
            message = f"{self.target.name} is not available: {failure.text}"
        elif failure.blocks and not failure.reference and failure.sample is None:  # such a message names its own file
            message = failure.text
        elif failure.kind in (FailureKind.CRASH, FailureKind.TIMEOUT) and not failure.reference:
            message += f" at {stage}"
        if any(earlier.tensor is None for earlier in measured.failures):
            message += f" | before that: {measured.message}"
        elif first := next((output for output in measured.outputs if not output.passed), None):
            message += f" | before that: {first.message}"
        return replace(
            measured,
            stage=None if is_absent else at,
            message=message,
            # The stage tells an absent target from one that started, and then refused this model.
            failures=[replace(failure, stage=stage if is_absent else at), *measured.failures],
            is_optional=not self.target.required,
        )
