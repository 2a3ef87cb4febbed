"""What a case's samples showed. Its size does not grow with their count."""

from dataclasses import dataclass, field

from harness.results.outputs import Accuracy

MOST_NAMED = 10  # samples, in each list


@dataclass(slots=True)
class TopOne:
    """Top-1 accuracy on `true_label`: the target's, and that of the expected tensors."""

    output: str
    labels: int  # more than the samples, where a sample is a batch
    target: float
    expected: float
    relative: float | None  # the first over the second, unless that is 0
    interval: tuple[float, float] | None  # of `relative`, with 95% confidence
    bound: float | None = None  # `relative_accuracy`


@dataclass(slots=True)
class ClassChange:
    """A sample whose top class is not that of its expected tensor."""

    sample: str
    expected: str
    got: str
    true_label: str | None = None


@dataclass(slots=True)
class SampleError:
    """The worst of a run of neighbouring samples."""

    sample: str
    diff: float | None  # its relative max diff, if that is a number
    is_wrong: bool


@dataclass(slots=True)
class SampleResults:
    """The figures over all the samples of a case."""

    count: int
    passed: int  # those that meet the case's rules
    worst: list[str]  # the worst first; only wrong ones, if there are any
    interval: tuple[float, float]  # of passed / count, with 95% confidence
    least_share: float | None = 1.0  # `share`; None where `relative_accuracy` is the only rule
    is_finished: bool = True  # not so where an error kept the later samples from running
    not_run: int = 0  # those with an error, a crash or a hang
    accuracy: TopOne | None = None
    changed: int | None = None  # how many changed their class, if an output has classes
    changes: list[ClassChange] = field(default_factory=list)  # the worst of those
    broken: int | None = None  # how many are wrong here and right on the baseline
    broken_names: list[str] = field(default_factory=list)
    errors: list[SampleError] = field(default_factory=list)  # over the samples, in their order

    @property
    def share(self) -> float:
        return self.passed / self.count

    @property
    def figure(self) -> tuple[Accuracy, float] | None:
        """The figure that reports and the history follow, with its bound. None where every sample has to pass."""
        if not self.is_finished or self.not_run:
            return None
        if self.accuracy and self.accuracy.bound and (relative := self.accuracy.relative) is not None:
            return Accuracy(relative, "relative_accuracy", max(1 - relative, 0)), self.accuracy.bound
        if self.least_share and self.least_share < 1:
            return Accuracy(self.share, "share", 1 - self.share), self.least_share
        return None
