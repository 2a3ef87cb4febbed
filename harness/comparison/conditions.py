"""Finds what tells failing cases from passing ones. `fuzz` and the reports of sweeps both ask here."""

import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from typing import Self, TypeVar

T = TypeVar("T", bound=Hashable)


def deciding(
    candidates: Sequence[T], failing: Sequence[Set[T]], passing: Sequence[Set[T]], least_gain: float = 0
) -> list[T]:
    """Returns the candidates that together hold for most failing cases and for few passing ones.

    Each case is the set of what holds for it. It adds the candidate with the greatest information gain (as in FOIL
    rule learning), for as long as that is over `least_gain`. Of two equal candidates it takes the earlier.
    """
    chosen: list[T] = []
    while failing and passing and candidates:
        gains = [gain(candidate, failing, passing) for candidate in candidates]
        if max(gains) <= least_gain:
            break
        chosen.append(best := candidates[gains.index(max(gains))])
        failing, passing = ([case for case in cases if best in case] for cases in (failing, passing))
    return chosen


def gain(candidate: T, failing: Sequence[Set[T]], passing: Sequence[Set[T]]) -> float:
    """Returns the information that a candidate gives about the failing cases, in nats."""
    bad, good = (sum(candidate in case for case in cases) for cases in (failing, passing))
    if not bad:
        return 0
    return bad * math.log(bad / (bad + good) * (len(failing) + len(passing)) / len(failing))


@dataclass(frozen=True)
class Counts:
    """How many cases fail with a condition, and how many without it."""

    failing_such: int = 0
    such: int = 0
    failing_others: int = 0
    others: int = 0

    @classmethod
    def of(cls, condition: Sequence[T], failing: Sequence[Set[T]], passing: Sequence[Set[T]]) -> Self:
        """Counts the cases for which all of the condition holds, and the others."""
        bad, good = (sum(all(each in case for each in condition) for case in cases) for cases in (failing, passing))
        return cls(bad, bad + good, len(failing) - bad, len(failing) + len(passing) - bad - good)

    def __str__(self) -> str:
        return f"{self.failing_such:,} of {self.such:,} such cases, {self.failing_others:,} of {self.others:,} others"
