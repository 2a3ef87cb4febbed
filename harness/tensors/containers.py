"""ONNX's sequences and optionals, held in arrays so that they travel wherever tensors do.

A sequence is an array of one axis whose items are arrays. An optional is its value, or NOTHING.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.errors import Unsupported
from harness.tensors.signature import Array, Tensors

_SEQUENCE = np.dtype([("sequence", object)])
NOTHING = np.empty(0, [("nothing", object)])


def is_container(array: Array) -> bool:
    """Says whether an array holds a sequence or an empty optional."""
    return array.dtype.names is not None


def sequence_of(items: Sequence[Array]) -> Array:
    """Makes a sequence of these tensors."""
    sequence = np.empty(len(items), _SEQUENCE)
    for position, item in enumerate(items):
        sequence["sequence"][position] = item
    return sequence


def items_of(container: Array) -> list[Array]:
    """Returns the tensors of a sequence, and none for an empty optional."""
    return list(container["sequence"]) if container.dtype == _SEQUENCE else []


def tensors_in(*arrays: Array) -> list[Array]:
    """Returns the plain tensors among these arrays, and those inside the containers, at any depth."""
    return [tensor for array in arrays for tensor in (tensors_in(*items_of(array)) if is_container(array) else [array])]


def map_tensors(change: Callable[[Array], Array], array: Array) -> Array:
    """Applies a function to a tensor, or to each tensor inside a container."""
    if array.dtype == _SEQUENCE:
        return sequence_of([map_tensors(change, item) for item in items_of(array)])
    return array if is_container(array) else change(array)


def copies_of(tensors: Tensors) -> Tensors:
    """Copies each tensor, and the items of a sequence too."""
    return {name: copy.deepcopy(array) if is_container(array) else array.copy() for name, array in tensors.items()}


def kind_of(array: Array) -> str:
    """Names an array's kind for a message. Two containers can be compared item by item only where these are equal."""
    if array.dtype == _SEQUENCE:
        return f"a sequence of {len(array)}"
    return "an empty optional" if is_container(array) else "a tensor"


def from_python(value: Any) -> Array:
    """Takes a value as onnxruntime and ONNX spell it: an array, a list of them, or None."""
    if value is None:
        return NOTHING
    if isinstance(value, dict):
        raise Unsupported("a map can be compared only in the sequence that a ZipMap gives")
    if isinstance(value, list):
        return sequence_of([from_python(item) for item in value])
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def to_python(array: Array) -> Any:
    """Undoes `from_python`."""
    if not is_container(array):
        return array
    return [to_python(item) for item in items_of(array)] if array.dtype == _SEQUENCE else None
