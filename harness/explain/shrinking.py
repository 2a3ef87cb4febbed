"""The smallest group of nodes that still fails."""

import bisect
import functools
from collections.abc import Callable, Iterable, Sequence

from harness.explain.finding import Group

LARGEST_GROUP = 24  # more nodes than this are no answer to the question of where a fault lies
# Past this many nodes, trying to drop each costs more compiles than it is worth.
_MOST_PIECES = 32


def shrink(positions: Sequence[int], fails: Callable[[Group], bool], suspects: Iterable[int] = ()) -> Group:
    """Returns the smallest part of `positions` that still fails (delta debugging). The whole is known to fail."""
    fails = functools.cache(fails)
    group = tuple(positions)
    if len(group) == 1:
        return group
    for suspect in suspects:
        if fails((suspect,)):
            return (suspect,)
    # Halving comes first, as all halves together cost about two whole compiles.
    while len(group) > 1:
        middle = len(group) // 2
        if not (half := next((part for part in (group[:middle], group[middle:]) if fails(part)), None)):
            break
        group = half
    if len(group) == 1:
        return group

    # The fault spans the middle: find the earliest end that fails, then the latest start.
    end = bisect.bisect_left(range(len(group)), True, len(group) // 2, key=lambda end: fails(group[:end]))
    group = group[:end]
    start = bisect.bisect_left(range(len(group)), True, 1, key=lambda start: not fails(group[start:])) - 1
    return thinned(group[start:], fails)


def thinned(group: Group, holds: Callable[[Group], bool]) -> Group:
    """Drops ever smaller pieces, for as long as what is left still holds."""
    size = max(len(group) // 4, 1)
    while size and len(group) <= _MOST_PIECES * size:
        for piece in [group[start : start + size] for start in range(0, len(group), size)]:
            without = tuple(position for position in group if position not in piece)
            if without and holds(without):
                group = without
        size //= 2
    return group
