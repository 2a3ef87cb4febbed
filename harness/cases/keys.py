"""Matches the keys of an expected table with those of the model's ZipMap. See `tensors/tables.py`."""

from collections.abc import Sequence
from pathlib import Path

from harness.cases.case import TensorSpec
from harness.errors import BadInput
from harness.models.model import Model
from harness.tensors.files import read_maps
from harness.tensors.signature import Array, Keys
from harness.tensors.tables import key_difference, table_of


class OtherKeys(BadInput):
    """The case expects other keys than the model has, so no engine could pass it."""


def as_in_config(keys: Sequence[int | str]) -> tuple[str, ...]:
    """Spells keys as a config does, in which a number is text too."""
    return tuple(map(str, keys))


def configured_keys(name: str, spec: TensorSpec, model: Model) -> Keys | None:
    """Returns the model's keys in the order of the output's `keys` setting, if it has one. Raises BadInput."""
    if spec.keys is None:
        return None
    if not (keys := model.keys_of(name)):
        raise spec.origin.fault(f"{name} does not come from a ZipMap, so its `keys` cannot be checked; remove them")
    by_text = dict(zip(as_in_config(keys), keys, strict=True))
    if difference := key_difference(list(by_text), spec.keys):
        cause = f"{name} has other keys in the model than in the config: it {difference}"
        remedy = "if that is meant, `record` the case or, with a live reference, correct its `keys`"
        raise OtherKeys(f"{cause}; {remedy}", spec.origin.file, spec.origin.line)
    return tuple(by_text[key] for key in spec.keys)


def table_in_file(name: str, path: Path, model: Model) -> Array | None:
    """Returns the table of an output's file, in the model's order, if that holds maps. Raises BadInput."""
    if not (keys := model.keys_of(name)) or (maps := read_maps(path)) is None:
        return None
    for row in maps:
        if difference := key_difference(keys, list(row)):
            cause = f"{name} has other keys in the model than in this file: it {difference}"
            raise OtherKeys(f"{cause}; if that is meant, `record` the case", path)
    return table_of(maps, keys)


def reference_keys(name: str, model: Model, their_name: str, other: Model) -> Keys | None:
    """Returns the keys that another model gives an output, if any. Raises BadInput where ours are not the same."""
    ours, theirs = model.keys_of(name), other.keys_of(their_name)
    if ours and theirs and (difference := key_difference(theirs, ours)):
        raise BadInput(f"gives {their_name} other keys than the case's model: it {difference}", other.files.path)
    return theirs
