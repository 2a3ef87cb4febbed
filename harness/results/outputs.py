"""How one output compares with what was expected of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from harness.results.failures import Failure


@dataclass(slots=True)
class Element:
    """Values are text, so that NaN, 64-bit integers and strings all survive JSON."""

    index: list[int]
    got: str
    expected: str


@dataclass(slots=True)
class Mismatch:
    """Where and how far a tensor is wrong."""

    off: int  # how many elements are wrong
    worst: list[Element]
    passing_tolerance: float | None = None
    # Counts of elements by error over max|expected|: equal, under 1e-8, under 1e-7, ... under 1, the rest.
    histogram: list[int] = field(default_factory=list)
    # The tensor along `map_axes`, shrunk. A cell is '0' if all in it is right, up to '9' for the worst.
    error_map: list[str] = field(default_factory=list)
    is_near: bool = False  # so near the tolerance that rounding is a likely cause
    histogram_off: list[int] = field(default_factory=list)  # of those counts, the elements that are wrong
    map_axes: list[int] = field(default_factory=list)  # the map's rows and columns, or its columns alone
    region: str = ""  # the smallest box with every error in it, as in [0, 0:64, 31, 0:32]
    vector: list[int] | None = None  # under a rule over vectors, the one that `worst` is from; `off` counts vectors
    vectors: int | None = None  # how many the output has; if only one, the map runs along it


@dataclass(slots=True)
class Figure:
    """What a rule other than the tolerance measured."""

    rule: str
    bound: float
    value: float | None
    error: float | None = None  # as the rule counts it: 0 at best
    mismatch: Mismatch | None = None  # if this rule fails


class Accuracy(NamedTuple):
    """How right an output is, in the figure of the rule that it is held to."""

    value: float
    rule: str | None = None  # None for the relative max diff
    rule_error: float | None = None

    @property
    def error(self) -> float:
        """0 at best, whatever the rule."""
        return self.value if self.rule_error is None else self.rule_error

    def __str__(self) -> str:
        if self.rule in ("top_k", "share", "relative_accuracy"):
            return f"{self.rule} {self.value:.1%}".replace(".0%", "%")
        return f"{self.rule} {self.value:.6g}" if self.rule else f"{self.value:.2g}"


@dataclass(slots=True)
class OutputResult:
    """One output of one data set, against what was expected of it."""

    name: str
    passed: bool
    rule: str  # relative_max_diff, elementwise or equal; with no tolerance, the first of `figures`
    tolerance: float  # rtol, under the elementwise rule
    tolerance_source: str
    atol: float | None = None
    relative_max_diff: float | None = None
    shape: list[int] = field(default_factory=list)
    data_set: str | None = None
    step: int | None = None
    message: str = ""
    mismatch: Mismatch | None = None  # if the tolerance fails; each other rule has its own, in `figures`
    failure: Failure | None = None
    figures: list[Figure] = field(default_factory=list)
    more_failures: list[Failure] = field(default_factory=list)  # of a sequence's other items, or behind a dtype
    suited_tolerance: float | None = None  # for a float32 output that passes only by its layout's default
    sample: str | None = None  # of a case's samples, only the worst has its result kept

    @property
    def accuracy(self) -> Accuracy | None:
        """The worst figure of its rules, or its relative max diff if it has none or if that is what fails."""
        measured = [Accuracy(each.value, each.rule, each.error) for each in self.figures if each.value is not None]
        if measured and not self.mismatch:
            return max(measured, key=lambda accuracy: accuracy.error)
        return None if self.relative_max_diff is None else Accuracy(self.relative_max_diff)
