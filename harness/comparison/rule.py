"""What a rule beside the tolerance has to provide."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from harness.errors import BadInput
from harness.tensors.signature import Array


@dataclass(frozen=True)
class Rule(ABC):
    """A key of `config.yaml` with its value. The constructor raises ValueError for a bound that would check nothing.

    The parent process reads configs, so a rule imports numpy inside its methods.
    """

    key: ClassVar[str]
    higher_is_better: ClassVar[bool] = False
    bound: float

    def __post_init__(self) -> None:  # noqa: B027
        """Checks the bound."""

    @abstractmethod
    def measure(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        """Gives the rule's own figure, and what is wrong, if anything.

        The tensors are float64 and have one shape, with at least one axis and one element. Only the elements where
        `kept` is true count. Raises BadInput where the rule would check nothing.
        """

    def wrong_elements(self, got: Array, expected: Array, kept: Array) -> Array:
        """Marks the elements that break the rule. A rule over the whole tensor blames them all."""
        return kept & (self.measure(got, expected, kept)[1] is not None)

    def error(self, figure: float) -> float:
        """Turns a figure into an error: 0 is perfect, and twice the error is twice as wrong."""
        if not self.higher_is_better:
            return figure
        if self.bound <= 1:  # a share or a correlation, which is perfect at 1
            return 1 - figure
        return self.bound / figure if figure > 0 else math.inf  # a figure with no ceiling, such as PSNR


class VectorRule(Rule):
    """A rule over the vectors along the last axis that is longer than 1."""

    higher_is_better = True

    def measure(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        return self.measure_vectors(*self._as_vectors(got, expected, kept))

    def wrong_elements(self, got: Array, expected: Array, kept: Array) -> Array:
        wrong = self.wrong_vectors(*self._as_vectors(got, expected, kept))
        return kept & wrong.reshape(wrong.shape + (1,) * (kept.ndim - wrong.ndim))

    @abstractmethod
    def measure_vectors(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        """The same as `measure`, with the vectors along the last axis."""

    @abstractmethod
    def wrong_vectors(self, got: Array, expected: Array, kept: Array) -> Array:
        """Marks the vectors that break the rule."""

    def _as_vectors(self, *tensors: Array) -> list[Array]:
        """Drops the trailing axes of 1, so that [1, 1000, 1, 1] is one vector of 1,000."""
        dims = list(tensors[0].shape)
        while len(dims) > 2 and dims[-1] == 1:
            dims.pop()
        if dims[-1] == 1:
            cause = f"{list(tensors[0].shape)} has one value for each item of its batch"
            raise BadInput(f"{self.key} would check nothing, as {cause}; give this output a tolerance in its place")
        return [tensor.reshape(dims) for tensor in tensors]
