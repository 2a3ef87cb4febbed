"""Random values for a trial's tensors and attributes. Those that make no valid model are weeded out later."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from harness.fuzzing.examples import Examples
from harness.fuzzing.trial import DTYPES, Node
from harness.tensors.signature import Array, DType

T = TypeVar("T")
Random = np.random.Generator
EXTREME = 50  # values of this size or more count as extreme; the usual ones are well under it
_FLOATS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, -0.5, -2.0)
_SIGNED = ("alpha", "beta", "bias", "max", "min", "value")
_INTEGERS = (0, 0, 1, 1, 2, 2, 3, 4, -1, -2)
_NAMED_CHOICE = re.compile(r"""[`"'](\w+)[`"']|\b([A-Z_]{5,})\b""")
COUNTS_FROM_THE_BACK = re.compile(r"negative|\[-r", re.IGNORECASE)


def pick(rng: Random, choices: Sequence[T]) -> T:
    """Returns one of the choices, as it is."""
    return choices[int(rng.integers(len(choices)))]


def has_extremes(array: Array) -> bool:
    """Says whether any finite value is far larger than the usual ones."""
    return bool(((np.abs(array.astype(float)) >= EXTREME) & np.isfinite(array)).any())


def data(rng: Random, dims: Sequence[int], dtype: DType, positive: bool = False) -> Array:
    """Draws ordinary values: spread over both signs, or else few and round, which gives ties and halves."""
    if dtype.kind == "b":
        return np.asarray(rng.random(dims) < 0.5)
    if dtype.kind != "f":
        size = pick(rng, (3, 9, 9, 40))
        return np.asarray(rng.integers(1 if positive else 0 if dtype.kind == "u" else -size, size, dims), dtype)
    values = rng.integers(-6, 7, dims) / 2 if rng.random() < 0.3 else rng.normal(0, pick(rng, (0.4, 1, 3)), dims)
    return np.asarray(np.abs(values) + 0.25 if positive else values, dtype)


def with_special_values(rng: Random, array: Array) -> Array:
    """Puts extremes, zeros, NaN or infinities into some of the elements."""
    choices: list[list[Any]]
    if array.dtype.kind == "f":
        huge = 6e4 if array.dtype == np.float16 else 1e20
        choices = [[np.nan], [np.inf], [-np.inf], [np.inf, -np.inf], [100, -100], [huge, -huge], [1 / huge], [0]]
    else:
        limits = np.iinfo(np.uint8 if array.dtype.kind == "b" else array.dtype)
        choices = [[limits.max], [limits.min], [limits.max // 2, limits.max // 2 - 1], [100], [0]]
    special = rng.choice(np.array(pick(rng, choices)).astype(array.dtype), array.shape)
    return np.where(rng.random(array.shape) < pick(rng, (0.2, 0.5, 1)), special, array)


def numbers(rng: Random, node: Node, name: str, old: Array | None, dtype: DType, rank: int) -> Array:
    """Draws the numbers of an attribute or an input that configures the node, whose data has this rank."""
    if "ax" in name or name == "perm":
        declared: Any = {**node.schema.attributes, **{each.name: each for each in node.schema.inputs}}[name]
        count = rank if name == "perm" else rng.integers(rank + 1) if old is None or rng.random() < 0.3 else old.size
        axes = rng.permutation(max(rank, count, 1))[:count]
        # Before opset 11, most operators took no negative axis.
        if name != "perm" and COUNTS_FROM_THE_BACK.search(declared.description):
            axes -= rank * (rng.random(axes.shape) < 0.4)
        return np.asarray(axes.reshape(()) if old is not None and not old.ndim else axes, dtype)
    choices = _FLOATS if dtype.kind == "f" else _INTEGERS
    if old is None:
        dims = pick(rng, [(), (max(rank - 2, 1),), (2 * max(rank - 2, 1),), (rank,), (2 * rank,)])
        return np.asarray(rng.choice(np.abs(choices), dims), dtype)
    new = rng.choice(choices, old.shape)
    # Those that stand out are more often free: the pads of the batch and the channels have to stay 0.
    is_free = (
        old != old.flat[0] if old.size and rng.random() < 0.4 else rng.random(old.shape) < 0.5 + 0.5 / max(old.size, 1)
    )
    return np.where(is_free, new if rng.random() < 0.4 else np.abs(new), old).astype(dtype)


def attribute(rng: Random, node: Node, name: str, rank: int, examples: Examples) -> Any:
    """Draws a value for an attribute, from its schema and from what the examples have. None leaves it out."""
    declared, default = node.schema.attributes[name], node.default_of(name)
    seen = _seen(node.operator, name, examples) + ([] if default is None else [default])
    old, kind = node.attributes.get(name, default), AttributeProto.AttributeType.Name(int(declared.type))  # type: ignore[call-overload]
    if kind == "STRING":
        return pick(rng, choices_for(node, name, examples) or [None])
    if kind == "TENSOR":
        return numpy_helper.from_array(data(rng, old.dims if old else [1], pick(rng, DTYPES)))
    if kind == "INT" and "axis" not in name:
        return pick(rng, _integers_for(name, declared.description, seen))
    if kind in ("INT", "FLOAT"):
        old = old or 0
    if kind not in ("INT", "INTS", "FLOAT", "FLOATS") or (seen and rng.random() < 0.2):
        return pick(rng, seen or [None])
    dtype = np.dtype(np.float32 if "FLOAT" in kind else np.int64)
    drawn = numbers(rng, node, name, None if old is None else np.asarray(old), dtype, rank)
    # Nothing says what a negative epsilon, threshold or scale would mean.
    is_size = kind == "FLOAT" and name not in _SIGNED and min(seen, default=0) >= 0
    return (np.abs(drawn) if is_size else drawn).tolist()


def _integers_for(name: str, description: str, seen: list[int]) -> Sequence[int | None]:
    """Returns what an integer attribute may be. The references also take a 2 for a switch, and a negative count."""
    if names_a_dtype(name):
        return [helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES]
    if name.endswith("mode"):
        return seen or [None]
    is_a_number = name.endswith(("size", "height", "width")) or re.search(r"number of|^p value|< 0", description)
    if set(seen) <= {0, 1} and not is_a_number:
        return [0, 1]
    may_be_negative = re.search(r"negative|< 0", description, re.IGNORECASE)
    return [*seen, *seen, 1, 2, 3, 4, -1 if may_be_negative else 1]


def names_a_dtype(attribute: str) -> bool:
    """Says whether an attribute's number stands for a dtype."""
    return attribute == "to" or attribute.endswith(("dtype", "_type", "precision"))


def choices_for(node: Node, name: str, examples: Examples) -> list[str]:
    """Returns the values of a text attribute that this version of the operator describes, in a fixed order."""
    schema = node.schema
    text, seen = schema.attributes[name].description, set(_seen(node.operator, name, examples))
    named = {quoted or capitals for quoted, capitals in _NAMED_CHOICE.findall(text)}
    named -= {*schema.attributes, *(each.name for each in schema.inputs)}
    named |= {value for value in seen if re.search(rf"\b{re.escape(value)}\b", text)}
    return sorted((named or seen) | ({node.default_of(name)} - {None}))


def _seen(operator: str, name: str, examples: Examples) -> list[Any]:
    nodes = (example.nodes[0] for example in examples[operator])
    return [node.attributes[name] for node in nodes if name in node.attributes]
