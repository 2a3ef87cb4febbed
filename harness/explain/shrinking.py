"""The smallest group of nodes that still fails."""

import bisect
import functools
from collections.abc import Callable, Iterable, Sequence

# Past this many, trying to drop each node costs more compiles than it is worth.
_MOST_TRIED_ONE_BY_ONE = 16

Group = tuple[int, ...]


def shrink(positions: Sequence[int], fails: Callable[[Group], bool], suspects: Iterable[int] = ()) -> Group:
    """`positions` is known to fail. Halving comes first, as all halves together cost about two whole compiles."""
    fails = functools.cache(fails)
    group = tuple(positions)
    if len(group) > 1 and (alone := next(((s,) for s in suspects if fails((s,))), None)):
        return alone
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
    group = group[bisect.bisect_left(range(len(group)), True, 1, key=lambda start: not fails(group[start:])) - 1 :]
    for position in group[1:-1] if len(group) <= _MOST_TRIED_ONE_BY_ONE else ():
        without = tuple(other for other in group if other != position)
        group = without if fails(without) else group
    return group
