"""Seeded input values that suit their use."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from harness.authoring.usage import Usage
from harness.errors import UsageError
from harness.tensors.signature import Array, DType, is_integer, is_text

_WORDS = np.array(["alpha", "Bravo", "charlie", "Delta", "echo", "foxtrot"], object)
# Values that are valid in a shape slot whatever the data is, by their count.
_SAFE_SHAPES: dict[str, Callable[[int], list[int]]] = {
    **dict.fromkeys(("Expand", "TopK", "Resize", "Trilu"), lambda count: [1] * count),
    **dict.fromkeys(("ConstantOfShape", "Tile"), lambda count: [2] * count),
    **dict.fromkeys(("CumSum", "Reduce", "Unsqueeze"), lambda count: list(range(count))),
    "Pad": lambda count: [1] * count,
    "Reshape": lambda count: [1] * (count - 1) + [-1],
}
_TOKEN_TYPES = re.compile(r"token_?type", re.IGNORECASE)
_COUNTS_BY_NAME = re.compile(r"(^|[^a-z])(ids?|idx|index|indices|labels?|len|lens|lengths?|pos|tokens?)($|[^a-z])")
_LARGEST_INTEGER = 7


@dataclass(frozen=True)
class Spread:
    """How large seeded values are, and which signs they take."""

    scale: float = 1
    sign: int = 0  # 1 or -1 for values of that sign alone

    def __str__(self) -> str:
        signs = {0: [], 1: ["positive"], -1: ["negative"]}[self.sign]
        return " and ".join(signs + ([f"{self.scale:g} times the usual size"] if self.scale != 1 else []))

    def floats(self, dims: tuple[int, ...], positive: bool, rng: np.random.Generator) -> Array:
        """Draws floats of this spread or, with `positive`, of this size and well above zero."""
        if positive:
            drawn = rng.uniform(1, 2, dims)
        else:
            drawn = self.sign * rng.uniform(0, 1, dims) if self.sign else rng.standard_normal(dims)
        # Four decimals keep the files short and readable.
        return np.round(drawn * self.scale, 4 - round(math.log10(self.scale)))


POSITIVE = Spread(1, 1)
# The usual one first. The others are for a model on which that gives blank or saturated outputs.
SPREADS = (
    *(Spread(), POSITIVE, Spread(0.1), Spread(10), Spread(255, 1), Spread(0.01), Spread(100)),
    *(Spread(0.001), Spread(1000), Spread(1e-5), Spread(1, -1), Spread(255, -1)),
)


def seeded_values(
    name: str, dims: tuple[int, ...], dtype: DType, usage: Usage, spread: Spread, rng: np.random.Generator
) -> Array:
    """Draws values that suit an input's name and usage."""
    return np.asarray(_values(name, dims, dtype, usage, spread, rng)).astype(dtype).reshape(dims)


def _values(
    name: str, dims: tuple[int, ...], dtype: DType, usage: Usage, spread: Spread, rng: np.random.Generator
) -> object:
    if is_text(dtype):
        return rng.choice(_WORDS, dims)
    if usage.shape_slot:
        operator, position = usage.shape_slot
        make = _SAFE_SHAPES.get(re.sub("^Reduce.*", "Reduce", operator))
        if make is None or (operator, position) in (("Resize", 1), ("Pad", 3)):
            remedy = f"give --input {name}=FILE"
            raise UsageError(f"input {name!r} configures a {operator}, so it cannot be made up; {remedy}")
        return make(math.prod(dims))
    if "mask" in name.lower():
        return np.ones(dims)
    if _TOKEN_TYPES.search(name):
        return np.zeros(dims)
    if re.search("position_?ids?", name, re.IGNORECASE) and dims:
        return np.broadcast_to(np.arange(dims[-1]) % (usage.index_bound or dims[-1] or 1), dims)
    if usage.index_bound:
        return rng.integers(0, min(usage.index_bound, np.iinfo(dtype).max if dtype.kind in "iu" else 2**24), dims)
    if dtype.kind == "b":
        return rng.integers(0, 2, dims)
    if is_integer(dtype):
        return _integers(name, dims, dtype, usage, spread, rng)
    if re.search("scales?$|temperature", name, re.IGNORECASE):
        return rng.uniform(0.6, 1, dims).round(4)
    if usage.within_one:
        return rng.uniform(0.1 if usage.positive or usage.is_divisor else -0.9, 0.9, dims).round(4)
    return spread.floats(dims, usage.positive or usage.is_divisor, rng)


def _integers(
    name: str, dims: tuple[int, ...], dtype: DType, usage: Usage, spread: Spread, rng: np.random.Generator
) -> Array:
    """Draws integers, with each sign at least once where the dtype and the usage allow both."""
    bounds = ml_dtypes.iinfo(dtype)
    may_count = usage.may_count or _COUNTS_BY_NAME.search(name.lower())
    size = _LARGEST_INTEGER if may_count else max(round(_LARGEST_INTEGER * spread.scale), 2)
    if dtype in (np.int8, np.uint8) and spread == SPREADS[0]:  # these hold quantized values
        size = 2**bounds.bits
    least, most = max(-size, bounds.min), min(size, bounds.max)
    if usage.positive or may_count or spread.sign > 0:
        least = int(usage.positive)
    elif spread.sign < 0 and least < 0:
        most = 0
    values = np.asarray(rng.integers(least, most, math.prod(dims), endpoint=True))
    if least < 0 < most and values.size > 1 and not values.min() < 0 < values.max():
        values[rng.choice(values.size, 2, replace=False)] = rng.integers(least, 0), rng.integers(0, most) + 1
    if usage.is_divisor:  # dividing the least integer by -1 overflows
        values = np.where(values == 0, 1, np.where(values == -1, -2, values))
    return values
