"""Follows a classifier's answers over the samples, and applies `relative_accuracy`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from harness.cases.case import TRUE_LABEL
from harness.cases.loading import LoadedDataSet
from harness.comparison.classes import AccuracyCounter, LabelRange, checked_labels, outputs_with_classes, predicted
from harness.comparison.rules import TopK
from harness.errors import BadInput, listing, suggestion
from harness.jobs.job import Job
from harness.jobs.measurement import WrongLabel
from harness.models.model import Model
from harness.results import MOST_NAMED, ClassChange, Failure, FailureKind, SampleResults
from harness.tensors.signature import Array, Tensors, describe, is_text


class ClassTally:
    """Compares each sample's classes with the expected ones and, if it has one, with its label.

    Without labels, it follows the outputs that are held to `top_k`. `label_range` is None for those cases.
    """

    def __init__(self, job: Job, model: Model, label_range: LabelRange | None) -> None:
        assert job.case.samples
        self._job, self._samples, self._label_range = job, job.case.samples, label_range
        self._signature = model.signature
        self._keys = {name: info.keys for name, info in model.signature.outputs.items()}
        self._outputs: list[str] | None = None
        self._counters: dict[str, AccuracyCounter] = {}
        self._changes: dict[str, ClassChange] = {}
        self._wrong_labels: dict[str, list[WrongLabel]] = {}  # by output

    def outputs_of(self, loaded: LoadedDataSet) -> list[str]:
        """Names the outputs that give classes. The first sample settles that. Raises BadInput."""
        if self._outputs is None:
            self._outputs = [] if self._job.case.stream else self._choose_outputs(loaded)
        return self._outputs

    def _choose_outputs(self, loaded: LoadedDataSet) -> list[str]:
        named = [self._signature.output_aliases.get(name, name) for name in self._samples.class_outputs]
        if unknown := [name for name in named if name not in loaded.expected]:
            raise BadInput(f"class_output: {unknown[0]!r} is not checked; {suggestion(unknown[0], loaded.expected)}")
        expected = {name: loaded.expected[name].first for name in named or loaded.expected}
        if self._label_range is None:
            return named or [name for name in expected if self._has_top_k(name, loaded)]
        labels = _labels_of(loaded)
        for name in named:  # each has to fit
            outputs_with_classes({name: expected[name]}, labels, self._label_range, self._keys)
        return named or outputs_with_classes(expected, labels, self._label_range, self._keys)

    def _has_top_k(self, name: str, loaded: LoadedDataSet) -> bool:
        criteria = self._job.policy.criteria_for(loaded.binding.outputs[name].spec.criteria)
        return any(isinstance(rule, TopK) for rule in criteria.rules)

    def add(self, sample: str, loaded: LoadedDataSet, runs: Sequence[Tensors]) -> tuple[bool, bool]:
        """Counts a sample's worst run. Says whether it has lost its label, and whether it has changed its class."""
        labels = None if self._label_range is None else _labels_of(loaded)
        has_lost = False
        for name in self.outputs_of(loaded):
            tensor, count = loaded.expected[name].first, None if labels is None else labels.size
            if (expected := predicted(tensor, count, self._keys.get(name))) is None:
                if labels is None:
                    continue
                raise BadInput(f"{TRUE_LABEL} has {count} classes, but {name} is {describe(tensor)}")
            kept = _unmasked(expected.size, loaded.mask_for(name, 0, tensor))
            answers = [self._classes_of(name, run[name], expected, count)[kept] for run in runs]
            expected, right = expected[kept], None if labels is None else self._as_classes(name, labels[kept], tensor)
            got = min(answers, key=lambda each: (right is not None and (each == right).sum(), (each == expected).sum()))
            self._note_change(sample, got, expected, right)
            if right is not None:
                self._counters.setdefault(name, AccuracyCounter(name)).add(got, expected, right)
                has_lost |= bool(((expected == right) & (got != right)).any())
                wrong = [WrongLabel(sample, None if count == 1 else place) for place in kept[got != right].tolist()]
                self._wrong_labels.setdefault(name, []).extend(wrong)
        return has_lost, sample in self._changes

    def _classes_of(self, name: str, actual: Array, expected: Array, labels: int | None) -> Array:
        """An output of the wrong shape has failed already, and gives no class."""
        got = predicted(actual, labels, self._keys.get(name))
        return got if got is not None and got.size == expected.size else np.full(expected.size, "none")

    def _as_classes(self, name: str, labels: Array, expected: Array) -> Array:
        has_scores = expected.size > labels.size and not self._keys.get(name)
        if has_scores and not is_text(labels.dtype) and labels.size and labels.min() < 0:
            raise BadInput(f"{TRUE_LABEL} is {labels.min()}, but the classes of {name} count from 0")
        classes, keys = labels.astype(str), list(map(str, self._keys.get(name) or ()))
        if keys and (unknown := set(classes.tolist()).difference(keys)):
            raise BadInput(f"{TRUE_LABEL} is {min(unknown)!r}, but the classes of {name} are: {listing(keys)}")
        return classes

    def _note_change(self, sample: str, got: Array, expected: Array, labels: Array | None) -> None:
        if sample not in self._changes and (differs := got != expected).any():
            first = int(differs.argmax())
            label = None if labels is None else str(labels[first])
            self._changes[sample] = ClassChange(sample, str(expected[first]), str(got[first]), label)

    @property
    def wrong_labels(self) -> frozenset[WrongLabel]:
        """The labels that the target misses, if the case is held to its labels."""
        labels = (label for labels in self._wrong_labels.values() for label in labels)
        return frozenset(labels if self._samples.relative_accuracy else ())

    @property
    def changed(self) -> frozenset[str]:
        return frozenset(self._changes)

    def why_no_better_than_chance(self) -> str | None:
        """Says so if the labels cannot tell a working classifier from a broken one."""
        cause = next(filter(None, (counter.why_no_better_than_chance() for counter in self._counters.values())), None)
        return cause and f"{cause}; check the labels and their order, the inputs' preprocessing, and `class_output`"

    def failures(self, worst_first: Sequence[str]) -> list[Failure]:
        """Returns a failure for each output that has lost too much accuracy."""
        failures, bound = [], self._samples.relative_accuracy
        for name, counter in self._counters.items():
            if bound and not counter.meets(bound):
                ratio, wrong = counter.right / counter.expected_right, self._wrong_labels[name]
                detail = (
                    f"right on {counter.right:,} of {counter.labels.total():,} labels, and the expected tensors on "
                    f"{counter.expected_right:,}; that is under relative_accuracy {bound:g}"
                )
                failure = Failure(
                    FailureKind.LOST_ACCURACY, detail, name, elements=counter.lost, samples=tuple(map(str, wrong))
                )
                worst = _first_among(worst_first, self._changes.keys() & {label.sample for label in wrong})
                failures.append(replace(failure, sample=worst, off_by={"relative_accuracy": 1 - ratio}))
        return failures

    def added_to(self, results: SampleResults, worst_first: Sequence[str]) -> SampleResults:
        """Returns the results with the accuracy of the worst output, and with the samples that changed class."""
        if not self._outputs:
            return results
        accuracies = [each.result(self._samples.relative_accuracy) for each in self._counters.values() if each.labels]
        changes = [self._changes[name] for name in worst_first if name in self._changes]
        worst = min(accuracies, key=lambda accuracy: accuracy.relative or 0, default=None)
        return replace(results, accuracy=worst, changed=len(changes), changes=changes[:MOST_NAMED])


def _unmasked(count: int, mask: Array | None) -> Array:
    """Returns the places, among this many classes, that a mask over the output's first axes leaves."""
    if mask is None or not mask.size:
        return np.arange(count)
    if mask.size > count:  # it also has the axis of the scores
        return np.flatnonzero(mask.reshape(count, -1).any(-1))
    return np.flatnonzero(np.repeat(mask.reshape(-1), count // mask.size))


def _labels_of(loaded: LoadedDataSet) -> Array:
    sample = loaded.binding.data_set.sample
    assert sample
    return checked_labels(sample.arrays[TRUE_LABEL])


def _first_among(names: Sequence[str], wanted: Collection[str]) -> str:
    return next(name for name in names if name in wanted)
