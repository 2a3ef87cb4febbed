"""Dims, as people type them."""

import math
import re
from collections.abc import Sequence
from typing import TypeVar

from harness.errors import listing
from harness.support import limits

# The dims at each step of a stream. The last entry holds for the steps that follow.
StepDims = list[tuple[int, ...]]

_Entry = TypeVar("_Entry")
_SEPARATOR = re.compile(r"\s*[xX×*]\s*")


def parse_dims(given: object) -> tuple[int, ...]:
    """Takes `1x3x8x8`, `scalar` or a list. Raises ValueError."""
    if isinstance(given, str):
        parts: Sequence[object] = [] if given.strip() in ("scalar", "[]") else _SEPARATOR.split(given.strip())
    else:
        parts = given if isinstance(given, list | tuple) else [given]
    if not all(re.fullmatch(r"[0-9]{1,18}", str(part)) for part in parts):
        raise ValueError(f"{given!r:.60} are not dims; write whole numbers that are not negative, as in 1x3x224x224")
    return checked_dims([int(str(part)) for part in parts])


def checked_dims(dims: Sequence[int]) -> tuple[int, ...]:
    """Returns the dims as a tuple. Raises ValueError if they are negative or past the limits."""
    if len(dims) > limits.TENSOR_RANK:
        raise ValueError(f"{len(dims)} dims are past the limit of {limits.TENSOR_RANK}")
    if min(dims, default=0) < 0:
        raise ValueError(f"dims {list(dims)} are negative")
    if math.prod(dim or 1 for dim in dims) > limits.TENSOR_ELEMENTS:
        raise ValueError(f"dims {format_dims(dims)} are past the limit of {limits.TENSOR_ELEMENTS:,} elements")
    return tuple(dims)


def without_final_repeats(steps: Sequence[_Entry]) -> list[_Entry]:
    """Shortens a list with an entry for each step to one whose last entry holds for the steps that follow."""
    end = len(steps)
    while end > 1 and steps[end - 2] == steps[end - 1]:
        end -= 1
    return list(steps[:end])


def count_over(dims: StepDims, steps: int) -> int:
    """Counts the values that a tensor has in all these steps together."""
    return sum(map(math.prod, dims[:steps])) + max(steps - len(dims), 0) * math.prod(dims[-1])


def format_dims(dims: Sequence[int | str]) -> str:
    """Writes dims as in 1x3x8x8, or as in [batch, 3] where a dim has a name that the x would run into."""
    if any(isinstance(dim, str) and dim != "?" for dim in dims):
        return f"[{', '.join(map(str, dims))}]"
    return "x".join(map(str, dims)) or "scalar"


def format_step_dims(dims: StepDims, steps: int) -> str:
    """Writes the dims of each step of a stream."""
    if len(dims) > 1:
        return f"{listing(map(format_dims, dims), 4)} over {steps} steps"
    return format_dims(dims[0]) + (f" at each of {steps} steps" if steps > 1 else "")


def what_would_fit(count: int, dims: StepDims, steps: int, declared: Sequence[int | str] | None) -> str:
    """Suggests dims or steps that this count of values would fit, to close a message. Empty if none does."""
    if len(dims) > 1:
        return ""
    size, fitting = math.prod(dims[0]), []
    if steps > 1 and count and size and count % size == 0:
        fitting.append(f"{count // size:,} steps")
    if count % steps == 0:
        fitting += [f"dims {format_dims(each)}" for each in _dims_that_fit(count // steps, dims[0], declared)]
    return f"; as it stands it would fit {' or '.join(fitting[:4])}" if fitting else ""


def _dims_that_fit(count: int, dims: Sequence[int], declared: Sequence[int | str] | None) -> list[tuple[int, ...]]:
    """Gives dims for this count of values that differ from `dims` in one axis, or are those that the model declares.

    Only the axes that the model leaves open are tried, if one of those will do.
    """
    if declared and len(declared) == len(dims):
        fixed = tuple(dim for dim in declared if isinstance(dim, int))
        if len(fixed) == len(dims) and math.prod(fixed) == count:
            return [fixed]
        open_axes = {axis for axis, dim in enumerate(declared) if isinstance(dim, str)}
    else:
        open_axes = set()
    fitting = {}
    for axis in range(len(dims)):
        others = math.prod([*dims[:axis], *dims[axis + 1 :]])
        if count and others and count % others == 0:
            fitting[axis] = (*dims[:axis], count // others, *dims[axis + 1 :])
    return [each for axis, each in fitting.items() if axis in open_axes] or list(fitting.values())
