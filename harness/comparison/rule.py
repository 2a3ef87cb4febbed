"""What a rule beside the tolerance has to provide."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, SupportsIndex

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
        """Returns the rule's own figure, and what is wrong, if anything.

        The tensors are float64 and have one shape, with at least one axis and one element. Only the elements where
        `kept` is true count. Raises BadInput where the rule would check nothing.
        """

    def wrong_elements(self, got: Array, expected: Array, kept: Array) -> Array:
        """Marks the elements that break the rule. A rule over the whole tensor blames them all."""
        return kept & (self.measure(got, expected, kept)[1] is not None)

    def blame(self, got: Array, expected: Array, kept: Array) -> tuple[Array, Array]:
        """Returns the wrong elements of a rule that fails, and the error of each element or of each vector."""
        return self.wrong_elements(got, expected, kept), self.element_errors(got, expected, kept)

    def element_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        """Weighs each element's part in a failure. Reports show the heaviest. A vector rule is given one vector."""
        import numpy as np

        return np.abs(np.subtract(got, expected, where=kept & np.isfinite(expected), out=np.zeros_like(got)))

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
        return self.blame(got, expected, kept)[0]

    def blame(self, got: Array, expected: Array, kept: Array) -> tuple[Array, Array]:
        errors = self.vector_errors(*self._as_vectors(got, expected, kept))
        return kept & (errors > 0).reshape(errors.shape + (1,) * (kept.ndim - errors.ndim)), errors

    @abstractmethod
    def measure_vectors(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        """Does what `measure` does, with the vectors along the last axis."""

    @abstractmethod
    def vector_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        """Returns 0 for a vector that satisfies the rule, and for the others more, the worse they are."""

    def _as_vectors(self, *tensors: Array) -> list[Array]:
        """Drops the trailing axes of 1, so that [1, 1000, 1, 1] is one vector of 1,000."""
        dims = list(tensors[0].shape)
        while len(dims) > 2 and dims[-1] == 1:
            dims.pop()
        if dims[-1] == 1:
            cause = f"{list(tensors[0].shape)} has one value for each item of its batch"
            raise BadInput(f"{self.key} would check nothing, as {cause}; give this output a tolerance in its place")
        return [tensor.reshape(dims) for tensor in tensors]


def index_of(flat_position: SupportsIndex, tensor: Array) -> list[int]:
    """Converts a position in the flattened tensor to an index along each axis."""
    import numpy as np

    return [int(index) for index in np.unravel_index(int(flat_position), tensor.shape)]
