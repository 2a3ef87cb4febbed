"""Dims, as people type them."""

import math
import re
from collections.abc import Sequence

from harness.support import limits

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
    if len(dims) > limits.TENSOR_RANK:
        raise ValueError(f"{len(dims)} dims are past the limit of {limits.TENSOR_RANK}")
    if min(dims, default=0) < 0:
        raise ValueError(f"dims {list(dims)} are negative")
    if math.prod(dim or 1 for dim in dims) > limits.TENSOR_ELEMENTS:
        raise ValueError(f"dims {format_dims(dims)} are past the limit of {limits.TENSOR_ELEMENTS:,} elements")
    return tuple(dims)


def format_dims(dims: Sequence[int | str]) -> str:
    return "x".join(map(str, dims)) or "scalar"
