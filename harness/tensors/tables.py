"""A sequence of maps, such as a classifier's ZipMap gives, as a table: a row for each map, and a column for each key.

The table is a plain tensor. Its keys are the model's, in `TensorInfo.keys`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.errors import EngineError, Unsupported, listing
from harness.tensors.containers import from_python, kind_of, sequence_of
from harness.tensors.signature import Array, Keys

# Carries the maps from an engine to its session, which may be in another process. It goes no further.
_MAPS = np.dtype([("maps", object)])


def from_engine(value: Any) -> Array:
    """Takes an engine's output as `from_python` does, or a list of dicts."""
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        return np.array([(dict(item),) for item in value], _MAPS)
    return from_python(value)


def as_output(name: str, value: Any, keys: Keys | None) -> Array:
    """Converts an engine's output to an array, which is a table if the model gives it keys. Raises a HarnessError."""
    array = from_engine(value)
    has_maps = array.dtype == _MAPS
    if keys is None:
        if has_maps:
            raise Unsupported(f"{name} is a sequence of maps, and no one ZipMap of the model says what its keys are")
        return array
    if not has_maps and kind_of(array) != kind_of(sequence_of([])):
        raise EngineError(f"the engine gave {name} as {kind_of(array)}, where the model has a sequence of maps")
    maps = list(array["maps"]) if has_maps else []
    for row in maps:
        if difference := key_difference(list(row), keys):
            raise EngineError(f"the engine gave {name} other keys than the model's: it {difference}")
    return table_of(maps, keys)


def table_of(maps: Sequence[Mapping[Any, Any]], keys: Keys) -> Array:
    """Makes the table of maps that all have these keys. A ZipMap's values are always float32."""
    return np.array([[row[key] for key in keys] for row in maps], np.float32).reshape(len(maps), len(keys))


def key_difference(given: Sequence[int | str], wanted: Sequence[int | str]) -> str | None:
    """Says which keys are extra or missing, as in "has 'c', and lacks 'b'". Their order does not count."""
    if (in_given := set(given)) == (in_wanted := set(wanted)):
        return None
    extra = [repr(key) for key in given if key not in in_wanted]
    missing = [repr(key) for key in wanted if key not in in_given]
    return ", and ".join(f"{verb} {listing(keys)}" for verb, keys in (("has", extra), ("lacks", missing)) if keys)


def reordered(table: Array, keys: Keys | None, wanted: Keys | None) -> Array:
    """Puts a table's columns, which have these keys, in the wanted order. The table may be flat, as text is.

    It stays as it is where one side has no keys, or where its size is wrong, which the comparison reports.
    """
    if not keys or not wanted or keys == wanted or table.size % len(keys):
        return table
    column_of = {key: column for column, key in enumerate(keys)}
    return table.reshape(-1, len(keys))[:, [column_of[key] for key in wanted]].reshape(table.shape)
