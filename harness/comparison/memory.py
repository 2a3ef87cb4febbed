"""Says whether a model leaks, or takes clearly more memory than it did."""

from collections.abc import Sequence

_MORE_FACTOR, _MORE_BYTES = 1.25, 5_000_000
_FASTER_LEAK_FACTOR = 3  # with few runs in a window, the figure of one leak can vary by half of that


def takes_more(peak: int, before: Sequence[int]) -> bool:
    """Returns whether a peak is a quarter, and 5 MB, over all the earlier ones."""
    return bool(before) and peak > max(_MORE_FACTOR * max(before), max(before) + _MORE_BYTES)


def leaks_more(growth: int, before: int) -> bool:
    """Returns whether memory grows with each inference where it did not, or several times as fast."""
    return growth > _FASTER_LEAK_FACTOR * before
