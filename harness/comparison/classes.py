"""Reads a classifier's answers from its outputs, and counts how many are right."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from harness.comparison.differences import widened
from harness.comparison.proportions import beats_chance, fewest_for, ratio_interval
from harness.errors import BadInput, listing
from harness.results import TopOne
from harness.tensors.containers import is_container
from harness.tensors.signature import Array, Keys, Tensors, describe, is_integer, is_text


def checked_labels(labels: Array) -> Array:
    """Returns a sample's labels as a vector of whole numbers or strings. Raises ValueError."""
    labels = labels.reshape(-1)
    if not labels.size:
        raise ValueError("true_label is empty")
    if is_text(labels.dtype):
        return labels
    numbers = widened(labels)
    if labels.dtype.kind == "c" or not ((np.abs(numbers) < 2**53) & (numbers == np.floor(numbers))).all():
        raise ValueError(f"true_label is {labels[0]}, which is no class; it takes whole numbers or strings")
    return labels.astype(np.int64)


@dataclass
class LabelRange:
    """The least and the largest of the labels that are numbers, and of 0."""

    least: int = 0
    largest: int = 0

    def add(self, labels: Array) -> None:
        """Takes in one sample's labels."""
        if not is_text(labels.dtype):
            self.least, self.largest = min(self.least, int(labels.min())), max(self.largest, int(labels.max()))


def count_of_scores(output: Array) -> int | None:
    """Returns the length of an output's vectors of scores, or None if it has none. Wide integers are indices."""
    is_exact = output.dtype.kind in "bc" or (is_integer(output.dtype) and output.itemsize >= 4)
    if is_container(output) or is_text(output.dtype) or is_exact or not output.size:
        return None
    return next((dim for dim in reversed(output.shape) if dim > 1), None)


def _holds_classes(output: Array, labels: int) -> bool:
    is_discrete = is_text(output.dtype) or is_integer(output.dtype) or output.dtype.kind == "b"
    return is_discrete and output.size == labels


def predicted(output: Array, labels: int | None, keys: Keys | None) -> Array | None:
    """Returns the class that an output gives for each of this many labels, as strings, or None if it does not fit.

    Of equal scores the first wins, as in `argmax`.
    """
    if labels and _holds_classes(output, labels):
        return (output.astype(np.int64) if output.dtype.kind == "b" else output).reshape(-1).astype(str)
    if not (width := count_of_scores(output)) or (labels and output.size != labels * width):
        return None
    best = widened(output).reshape(-1, width).argmax(-1)
    return (np.array(keys)[best] if keys and len(keys) == width else best).astype(str)


def outputs_with_classes(
    expected: Tensors, labels: Array, span: LabelRange, keys: Mapping[str, Keys | None]
) -> list[str]:
    """Names the outputs that one sample's labels are for. `span` is that of all the samples. Raises BadInput.

    They are the outputs that hold a class, and of the scores that cover every label, the narrowest. So an embedding
    is not taken for the logits beside it.
    """
    fitting = [name for name, output in expected.items() if predicted(output, labels.size, None) is not None]
    direct = [name for name in fitting if keys.get(name) or _holds_classes(expected[name], labels.size)]
    widths = {name: expected[name].size // labels.size for name in fitting if name not in direct}
    # A negative label is a class of the model's own if it has such, and may otherwise stand at a masked place.
    are_indices = not is_text(labels.dtype) and not (direct and span.least < 0)
    covering = {name: width for name, width in widths.items() if are_indices and width > span.largest}
    if found := direct + [name for name, width in covering.items() if width == min(covering.values())]:
        return found
    if not widths:
        shapes = listing(f"{name} is {describe(output)}" for name, output in expected.items())
        raise BadInput(
            f"no output has a class, or a score for each class, to go with {labels.size} true_label: {shapes}"
        )
    name = max(widths, key=widths.__getitem__)
    label = repr(labels[0]) if is_text(labels.dtype) else span.largest
    raise BadInput(f"a true_label is {label}, but the classes of {name} are the numbers 0 to {widths[name] - 1}")


@dataclass
class AccuracyCounter:
    """Counts one output's right answers on the labels, beside those of its expected tensors."""

    output: str
    labels: Counter[str] = field(default_factory=Counter)
    expected_right: int = 0
    lost: int = 0  # right as expected, and wrong on the target
    gained: int = 0

    def add(self, got: Array, expected: Array, labels: Array) -> None:
        """Counts the classes of one sample."""
        ours, theirs = got == labels, expected == labels
        self.labels.update(labels.tolist())
        self.expected_right += int(theirs.sum())
        self.lost += int((theirs & ~ours).sum())
        self.gained += int((ours & ~theirs).sum())

    @property
    def right(self) -> int:
        return self.expected_right - self.lost + self.gained

    def meets(self, relative_accuracy: float) -> bool:
        """Says whether the target is right at least that share as often as the expected tensors are."""
        return self.right >= fewest_for(relative_accuracy, self.expected_right)

    def why_no_better_than_chance(self) -> str | None:
        """Says so if the expected tensors do no better than always giving the commonest class."""
        ((commonest, by_chance),), count = self.labels.most_common(1), self.labels.total()
        if beats_chance(self.expected_right, by_chance, count):
            return None
        return (
            f"the expected {self.output} is right on {self.expected_right:,} of {count:,} labels, which is no better "
            f"than chance: always answering {commonest} is right on {by_chance:,}"
        )

    def result(self, bound: float | None) -> TopOne:
        """Returns the two accuracies."""
        count, before = self.labels.total(), self.expected_right
        relative = self.right / before if before else None
        interval = ratio_interval(before, self.lost, self.gained, count) if before else None
        return TopOne(self.output, count, self.right / count, before / count, relative, interval, bound)
