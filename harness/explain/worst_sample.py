"""Narrows a case with samples to the one sample that is to be explained."""

from dataclasses import dataclass, replace

from harness.cases.case import TensorSpec
from harness.comparison.rules import TopK
from harness.comparison.tolerance import Criteria
from harness.explain.probes import Prober
from harness.explain.references import references_for
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.results import FailureKind, Place, Result, Status
from harness.suite.verdict import decide

# The failures that only the samples together can have, since a share or an accuracy allows for some wrong ones.
_OF_THE_SET = (FailureKind.MISMATCH, FailureKind.LOST_ACCURACY)


@dataclass(frozen=True)
class WorstSample:
    """A job and a result in which one sample is the case's only data set."""

    name: str
    job: Job
    result: Result
    models_differ: bool  # the samples fail on the reference engine too


def is_about_samples(job: Job, result: Result) -> bool:
    """Says whether the case's first failure is one of a sample, or if it passes, whether it has samples."""
    if result.failures:
        return result.status is Status.FAILED and result.failures[0].sample is not None
    return bool(job.case.samples and result.samples)


def worst_sample(opened: OpenCase, result: Result, prober: Prober) -> WorstSample:
    """Takes the sample of the first failure, or else the one with the largest error.

    Where the engine is at fault, it takes one that the reference engine gets right.
    """
    job, failure = opened.job, next(iter(result.failures), None)
    worst = result.samples.worst if result.samples else []
    names, models_differ = [failure.sample] if failure and failure.sample is not None else worst, False
    # A live reference that runs the case's own model gets every sample right.
    if failure and failure.kind in _OF_THE_SET and not (job.reference and job.case.has_one_model):
        reference = references_for(job, is_other_model=not job.case.has_one_model)[0]
        (there,) = prober.measure(f"the samples on {reference.name}", replace(job, target=reference, repeat=1))
        models_differ = decide(there).status is Status.FAILED and not job.case.has_one_model
        wrong_there = there.wrong_samples.union(label.sample for label in there.wrong_labels)
        wrong_here = [*names, *worst, *(failure.samples if failure.kind is FailureKind.MISMATCH else ())]
        if not models_differ:
            names = [name for name in wrong_here if name not in wrong_there] or names

    data_set = opened.data_set_at(Place(data_set=job.case.data_set_of_samples.name, sample=names[0]))
    narrowed = replace(job, case=replace(job.case, data_sets=[data_set]), runs_every_data_set=False)
    if failure and failure.kind is FailureKind.LOST_ACCURACY and failure.tensor:
        # One sample has no accuracy. It is wrong in that it has changed its class.
        spec = replace(data_set.outputs.get(failure.tensor, TensorSpec()), criteria=Criteria(None, (TopK(1),)))
        data_set.outputs = {failure.tensor: spec}
    if not failure or failure.tensor is None:
        return WorstSample(names[0], narrowed, result, models_differ)
    (alone,) = prober.judge(f"sample {names[0]} on {job.target.name}", narrowed)
    return WorstSample(names[0], narrowed, alone, models_differ)
