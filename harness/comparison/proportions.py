"""Confidence intervals for counts of samples, at 95%."""

import math
from fractions import Fraction

_Z = 1.959964


def fewest_for(share: float, count: int) -> int:
    """Returns the least whole number that is at least this share of the count. 0.07 of 100 is 7, unlike in floats."""
    return math.ceil(Fraction(repr(share)) * count)


def share_interval(hits: int, count: int) -> tuple[float, float]:
    """Returns the Wilson score interval of a share."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return (middle - half if hits else 0.0), (middle + half if hits < count else 1.0)


def ratio_interval(right_before: int, lost: int, gained: int, count: int) -> tuple[float, float]:
    """Returns an interval for one accuracy over another, where both are measured on the same samples.

    Only the samples on which the two differ carry information. The Wilson intervals of their two shares are combined
    as in Newcombe's square-and-add method, and the earlier accuracy is taken as exact.
    """
    (least_lost, most_lost), (least_gained, most_gained) = share_interval(lost, count), share_interval(gained, count)
    lost_share, gained_share, before = lost / count, gained / count, right_before / count
    down = math.hypot(most_lost - lost_share, gained_share - least_gained)
    up = math.hypot(lost_share - least_lost, most_gained - gained_share)
    change = gained_share - lost_share
    return max(1 + (change - down) / before, 0.0), min(1 + (change + up) / before, 1 / before)


def beats_chance(right: int, by_chance: int, count: int) -> bool:
    """Says whether a classifier is clearly right more often than a guess is.

    It is if its confidence interval says so or, since few samples give a wide one, if it makes half as many mistakes.
    """
    halves_the_mistakes = 2 * (count - right) <= count - by_chance
    return right > by_chance and (halves_the_mistakes or share_interval(right, count)[0] > by_chance / count)
