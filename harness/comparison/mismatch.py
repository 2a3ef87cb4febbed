"""Small summaries of large tensors: where one is wrong, and whether two are alike."""

from dataclasses import replace

import numpy as np
import xxhash

from harness.comparison.differences import Differences, widened_for_rules
from harness.comparison.rule import Rule, VectorRule, index_of
from harness.comparison.sketch import Sketch
from harness.comparison.tolerance import Tolerance
from harness.results import Element, Mismatch
from harness.support.digests import digest_of
from harness.tensors.containers import is_container, items_of, kind_of
from harness.tensors.signature import Array, describe, is_text

WORST_ELEMENTS = 8
MAP_ROWS, MAP_COLUMNS = 32, 64
SKETCH_BLOCKS = 128
_HISTOGRAM_EDGES = np.array([np.finfo(float).smallest_subnormal, *(10.0**power for power in range(-8, 1))])


def describe_mismatch(
    actual: Array, expected: Array, differences: Differences, off: Array, tolerance: Tolerance | None
) -> Mismatch:
    """Shows where a tolerance or equality fails, and by how much. `off` marks the wrong elements, and is flat."""
    error, places = differences.error, np.flatnonzero(off)
    with np.errstate(over="ignore"):
        bins = np.searchsorted(_HISTOGRAM_EDGES, error / (differences.scale or 1), side="right")
    mismatch = _located(error, off, actual.shape)
    mismatch.worst = _elements(places[_largest(error[places])], actual, expected)
    mismatch.histogram = np.bincount(bins, minlength=len(_HISTOGRAM_EDGES) + 1).tolist()
    mismatch.histogram_off = np.bincount(bins[off], minlength=len(mismatch.histogram)).tolist()
    if tolerance:
        mismatch.passing_tolerance = differences.passing_bound(tolerance)
        mismatch.is_near = differences.is_near(tolerance)
    return mismatch


def describe_rule_mismatch(rule: Rule, errors: Array, actual: Array, expected: Array, kept: Array) -> Mismatch:
    """Shows where a rule fails. `errors` are those of `Rule.blame`."""
    flat = errors.reshape(-1)
    if not isinstance(rule, VectorRule):
        places = np.flatnonzero(kept)
        worst = _elements(places[_largest(flat[places])], actual, expected)
        return replace(_located(flat, flat > 0, actual.shape), worst=worst)
    number, length = int(flat.argmax()), actual.size // flat.size
    places = np.arange(number * length, (number + 1) * length)
    counted = kept.flat[places]
    got, want = widened_for_rules(actual.flat[places], expected.flat[places])
    weights = np.where(counted, rule.element_errors(got, want, counted), 0)
    # A short vector is shown whole.
    listed = counted if counted.sum() <= WORST_ELEMENTS or not weights.any() else weights > 0
    shown = places[listed][_largest(weights[listed])]
    if flat.size > 1:
        mismatch = _located(flat, flat > 0, errors.shape)
    else:  # a map of one vector would be one cell, so it is drawn along that vector
        along = _located(weights, weights > 0, actual.shape)
        mismatch = Mismatch(1, [], error_map=along.error_map, map_axes=along.map_axes)
    return replace(
        mismatch, worst=_elements(shown, actual, expected), vector=index_of(number, errors), vectors=flat.size
    )


def _largest(values: Array) -> Array:
    """Returns the positions of the few largest values, the largest first, without sorting them all."""
    count = min(WORST_ELEMENTS, values.size)
    places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]


def _elements(places: Array, actual: Array, expected: Array) -> list[Element]:
    return [Element(index_of(p, actual), value_text(actual.flat[p]), value_text(expected.flat[p])) for p in places]


def _located(error: Array, off: Array, shape: tuple[int, ...]) -> Mismatch:
    """Returns a mismatch with only its count, its map and its region."""
    wrong = off.reshape(shape)
    along = [np.flatnonzero(wrong.any(_other_axes(wrong, [axis]))) for axis in range(wrong.ndim)]
    axes = _map_axes(along, shape)
    slices = (str(at[0]) if at[0] == at[-1] else f"{at[0]}:{at[-1] + 1}" for at in along)
    region = f"[{', '.join(slices)}]" if off.any() else ""
    return Mismatch(int(off.sum()), [], error_map=_error_map(error, off, shape, axes), map_axes=axes, region=region)


def is_localised(mismatch: Mismatch, shape: list[int]) -> bool:
    """Returns whether the region says more than that the tensor is wrong, or than its one wrong element does."""
    return mismatch.off > 1 and mismatch.region != f"[{', '.join('0' if dim == 1 else f'0:{dim}' for dim in shape)}]"


def _other_axes(array: Array, axes: list[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(array.ndim) if axis not in axes)


def _map_axes(along: list[Array], shape: tuple[int, ...]) -> list[int]:
    """Chooses the two axes along which the fewest indices have errors; of equals, the last."""
    long_ones = [axis for axis, dim in enumerate(shape) if dim > 1]
    return sorted(sorted(long_ones, key=lambda axis: (len(along[axis]) / shape[axis], -axis))[:2])


def value_text(value: object) -> str:
    """Formats an element for a message. A string is quoted and truncated."""
    return f"{str(value)!r:.80}" if isinstance(value, str) else str(value)


def _error_map(error: Array, off: Array, shape: tuple[int, ...], axes: list[int]) -> list[str]:
    largest = error[off & np.isfinite(error)].max(initial=0) or 1
    levels = np.where(off, np.ceil(9 * (np.minimum(error, largest) / largest)).clip(1, 9), 0).astype(np.uint8)
    grid = np.atleast_2d(levels.reshape(shape).max(_other_axes(off.reshape(shape), axes)))
    for axis, most in enumerate((MAP_ROWS, MAP_COLUMNS)):
        grid = np.maximum.reduceat(grid, _block_starts(grid.shape[axis], most), axis)
    return ["".join(map(str, row)) for row in grid]


def _block_starts(length: int, most: int) -> Array:
    blocks = min(length, most)
    return np.arange(blocks) * length // max(blocks, 1)


def content_digest(values: Array) -> str:
    """Returns a digest that two outputs share only if they are bit-identical."""
    if is_container(values):
        return digest_of(kind_of(values), *map(content_digest, items_of(values)))
    content = values.tolist() if is_text(values.dtype) else np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return digest_of(describe(values), content)


def sketch_of(values: Array) -> Sketch:
    """Summarises a tensor, or each item of a container."""
    if is_container(values):
        items = [sketch_of(item) for item in items_of(values)]
        exact = repr([(item.shape, item.exact_digest) for item in items])
        return Sketch(values.shape, exact, tuple(block for item in items for block in item.blocks))
    if is_text(values.dtype) or values.dtype.kind == "c" or not values.size:
        return Sketch(values.shape, xxhash.xxh3_64_hexdigest(repr(values.tolist()).encode()), ())
    with np.errstate(all="ignore"):
        wide = values.reshape(-1).astype(np.float64)
        starts = _block_starts(wide.size, SKETCH_BLOCKS)
        special = ~np.isfinite(wide)
        kinds = np.nan_to_num(np.where(special, wide, 0), nan=1, posinf=2, neginf=3).astype(np.uint8)
        wide[special] = 0
        means = np.add.reduceat(wide, starts) / np.diff(starts, append=wide.size)
    blocks = np.concatenate([np.minimum.reduceat(wide, starts), np.maximum.reduceat(wide, starts), means])
    return Sketch(values.shape, xxhash.xxh3_64_hexdigest(kinds.tobytes()), tuple(blocks.tolist()))
