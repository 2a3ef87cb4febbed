"""Seeded input values that suit their use."""

import re
from collections.abc import Callable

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


def seeded_values(name: str, dims: tuple[int, ...], dtype: DType, usage: Usage, rng: np.random.Generator) -> Array:
    return np.asarray(_values(name, dims, dtype, usage, rng)).astype(dtype).reshape(dims)


def _values(name: str, dims: tuple[int, ...], dtype: DType, usage: Usage, rng: np.random.Generator) -> object:
    if is_text(dtype):
        return rng.choice(_WORDS, dims)
    if usage.shape_slot:
        operator, position = usage.shape_slot
        make = _SAFE_SHAPES.get(re.sub("^Reduce.*", "Reduce", operator))
        if make is None or (operator, position) in (("Resize", 1), ("Pad", 3)):
            raise UsageError(
                f"input {name!r} configures a {operator}, so it cannot be made up; give --input {name}=FILE"
            )
        return make(int(np.prod(dims)))
    if "mask" in name.lower():
        return np.ones(dims)
    if re.search("position_?ids?", name, re.IGNORECASE) and dims:
        return np.broadcast_to(np.arange(dims[-1]) % (usage.index_bound or dims[-1] or 1), dims)
    if usage.index_bound:
        return rng.integers(0, min(usage.index_bound, np.iinfo(dtype).max if dtype.kind in "iu" else 2**24), dims)
    if dtype.kind == "b":
        return rng.integers(0, 2, dims)
    if is_integer(dtype):
        quantized = dtype in (np.int8, np.uint8)
        least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if quantized else (0, 7)
        return rng.integers(1 if usage.positive else least, most, dims, endpoint=True)
    if re.search("scales?$|temperature", name, re.IGNORECASE):
        return rng.uniform(0.6, 1, dims).round(4)
    if usage.within_one:
        return rng.uniform(0.1 if usage.positive else -0.9, 0.9, dims).round(4)
    # Four decimals keep the files short and readable.
    return (rng.uniform(1, 2, dims) if usage.positive else rng.standard_normal(dims)).round(4)
