"""What a rule beside the tolerance has to provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from harness.tensors.signature import Array


@dataclass(frozen=True)
class Rule(ABC):
    """A key of `config.yaml` with its value. The constructor raises ValueError for a bound that would check nothing.

    The parent process reads configs, so a rule imports numpy inside `measure`.
    """

    key: ClassVar[str]
    bound: float

    def __post_init__(self) -> None:  # noqa: B027
        """Checks the bound."""

    @abstractmethod
    def measure(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        """The rule's own figure, and what is wrong, if anything.

        The tensors are float64 and have one shape, with at least one axis.
        Only the elements where `kept` is true count.
        """
