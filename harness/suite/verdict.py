"""Gives each result its status. No other code does. docs/comparison.md has the same order as a table."""

from dataclasses import fields, replace
from typing import Any

from harness.comparison.symptoms import KnownFailure
from harness.jobs.measurement import Measurement
from harness.reports.samples import broken_samples
from harness.results import COMPILE_STAGES, MOST_NAMED, BaselineResult, FailureKind, Result, Stage, Status
from harness.support.sorting import natural_order

_COPIED = {each.name for each in fields(Measurement)} & {each.name for each in fields(Result)}


def decide(measured: Measurement, known: KnownFailure | None = None, baseline: Measurement | None = None) -> Result:
    """Makes the result from what was measured, the known failure, and what the baseline made of the same case."""
    on_baseline = decide(baseline) if baseline else None
    measured = _with_broken_samples(measured, baseline) if baseline else measured
    kinds = {failure.kind for failure in measured.failures}

    def result(status: Status, **changes: Any) -> Result:
        facts = {name: getattr(measured, name) for name in _COPIED}
        return Result(
            status=status, baseline=_as_baseline_result(on_baseline) if on_baseline else None, **facts | changes
        )

    # The target was not tested.
    is_absent = kinds == {FailureKind.UNAVAILABLE} and not any(failure.reference for failure in measured.failures)
    if measured.is_skipped or (is_absent and measured.is_optional):
        return result(Status.SKIPPED)
    if any(failure.blocks for failure in measured.failures):
        return result(Status.BLOCKED)

    # It is right.
    if not measured.failures:
        if measured.has_wrong_outputs or not (measured.outputs or measured.built_only):
            return result(Status.BLOCKED, message="no output was found to be right")
        if known and rules_out_failure_at(measured.built_only, known.stage):
            message = f"known to fail at {known.stage}, but now passes; remove it from the known failures"
            return result(Status.XPASSED, message=message, known_failure=known.reason)
        return result(Status.SKIPPED if measured.built_only else Status.PASSED)

    # It is wrong, and only the baseline or the known failure can excuse that.
    if FailureKind.SLOWER in kinds or measured.is_incomplete:
        return result(Status.FAILED)
    if baseline and on_baseline and has_run(on_baseline):
        if not on_baseline.failures and rules_out_failure_at(on_baseline.built_only, measured.stage):
            return result(Status.FAILED)
        if on_baseline.failures and not is_same_code(measured, baseline):
            if difference := difference_from_baseline(measured, baseline):
                return result(Status.FAILED, message=f"{measured.message} (not as on the baseline: {difference})")
            return result(Status.XFAILED, known_failure=f"fails on the baseline, {baseline.target}, too")
    if not known:
        return result(Status.FAILED)
    if difference := known.difference(measured.stage, measured.failures):
        message = f"{measured.message} (not the known failure: {difference})"
        return result(Status.FAILED, message=message, known_failure=known.reason)
    return result(Status.XFAILED, known_failure=known.reason)


def rules_out_failure_at(built_only: bool, stage: Stage | None) -> bool:
    """Says whether a success rules out a failure at this stage. Compiling alone says nothing about running."""
    return not built_only or stage in COMPILE_STAGES


def has_run(result: Result) -> bool:
    """Says whether the result's engine started, and was given the model."""
    was_tested = result.status.is_right or result.status.is_wrong
    return result.built_only or (was_tested and result.stage is not Stage.LOAD)


def is_same_code(measured: Measurement, baseline: Measurement) -> bool:
    """Says whether the target and the baseline are one engine under two names."""
    return measured.identity is not None and measured.identity.is_same_as(baseline.identity)


def difference_from_baseline(measured: Measurement, baseline: Measurement) -> str | None:
    """Says what the target gets wrong that the baseline does not. Wrong values are compared element by element."""
    known = KnownFailure.of(baseline.stage, baseline.failures).with_any_values()
    return known.difference(measured.stage, measured.failures) or (
        measured.new_error if measured.has_wrong_outputs else None
    )


def _with_broken_samples(measured: Measurement, baseline: Measurement) -> Measurement:
    """Names the samples that are wrong on the target and right on the baseline, whether the case passes or not."""
    if not (measured.samples and baseline.samples and baseline.samples.is_finished):
        return measured
    broken = measured.samples_wrong_beyond(baseline)
    worst = [name for name in measured.samples.worst if name in broken]
    names = list(dict.fromkeys([*worst, *sorted(broken, key=natural_order)]))
    samples = replace(measured.samples, broken=len(names), broken_names=names[:MOST_NAMED])
    said = f" ({broken_samples(samples)})" if names and measured.failures else ""
    return replace(measured, samples=samples, message=measured.message + said)


def _as_baseline_result(result: Result) -> BaselineResult:
    return BaselineResult(
        result.target, result.status, result.stage, result.message, result.engine, result.relative_max_diff
    )
