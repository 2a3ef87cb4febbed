"""Describes a trial in statements such as "`mode` is cubic", from which a fault's condition is put together."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from harness.fuzzing.trial import Node, Trial, dtypes_of
from harness.fuzzing.values import has_extremes, names_a_dtype
from harness.fuzzing.variation import of_one_type
from harness.tensors.signature import Array


class Fact(NamedTuple):
    """A statement about a node."""

    operator: str
    subject: str
    claim: str
    is_unusual: bool = False  # shrinking takes it away, unless the fault needs it
    aspect: str = ""  # shared by the facts that say one thing in more or less detail
    detail: int = 0

    @classmethod
    def of_having(cls, operator: str) -> "Fact":
        """Returns the fact that holds for every trial with this operator."""
        return cls(operator, "it", "is used")

    def is_implied_by(self, other: "Fact") -> bool:
        """Says whether another fact of the same trial says this and more, as "is int8" does of "is an integer"."""
        return self[:2] == other[:2] and self.aspect == other.aspect != "" and self.detail < other.detail

    @property
    def is_choice(self) -> bool:
        """Whether it names an unusual value of a text attribute, such as a mode."""
        return self.is_unusual and (self.aspect, self.detail) == ("value", 2)

    @property
    def is_special(self) -> bool:
        """Whether it is about NaN, an infinity or an empty tensor."""
        return self.claim in _SPECIAL.values()


_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
GIVEN, SET, ASKED_FOR = "is given", "is set", "is asked for"
FORM = "form"  # the aspect of the facts about shapes and old opsets
_SPECIAL = {"empty": "is empty", "nan": "has NaN", "inf": "has an infinity"}
_Statement = tuple[Any, ...]  # the fields of a fact, after its operator


def facts_of(trial: Trial) -> frozenset[Fact]:
    """Returns all that can be said of a trial whose values have been computed."""
    facts = set()
    for node in trial.nodes:
        statements = [*_about_attributes(node), *_about_inputs(node, trial), *_about_the_node(node, trial)]
        facts |= {Fact(node.operator, *statement) for statement in statements} | {Fact.of_having(node.operator)}
    return frozenset(facts)


def features_of(facts: frozenset[Fact]) -> list[object]:
    """Returns what makes a trial unlike others: its facts, and each pair of the unusual ones."""
    return [
        *facts,
        *itertools.combinations(sorted(fact for fact in facts if fact.is_unusual and fact.aspect != FORM), 2),
    ]


def _about_attributes(node: Node) -> Iterator[_Statement]:
    for name, declared in node.schema.attributes.items():
        subject, value = f"`{name}`", node.attributes.get(name)
        if value is None:
            yield subject, "is absent", False
            continue
        is_default = value == node.default_of(name)
        if is_default:
            yield subject, "is given as its default", True
        else:
            yield subject, SET, not (declared.required or isinstance(value, str)), "value"
        if isinstance(value, str):
            yield subject, f"is {value}", not (is_default or declared.required), "value", 2
        elif isinstance(value, onnx.TensorProto):
            yield subject, f"is {_dtype_name(value.data_type)}", False, "value", 2
        elif names_a_dtype(name):
            yield subject, f"is {_dtype_name(value)}", False, "value", 2
        elif np.array(value).dtype.kind in "if":
            yield from ((subject, claim, False, "value", detail) for claim, detail in _about_numbers(np.array(value)))


def _about_numbers(numbers: Array) -> Iterator[tuple[str, int]]:
    """Yields each claim with its detail."""
    if numbers.size <= 1:
        yield f"is {numbers.item():g}" if numbers.size else "is an empty list", 2
    if (numbers < 0).any():
        yield "has a negative value" if numbers.ndim else "is negative", 1
    if numbers.size > 1:
        checks = {"has several values": True, "has unequal values": (numbers != numbers.flat[0]).any()}
        checks |= {"has a 0": (numbers == 0).any(), "has a value over 1": (numbers > 1).any()}
        yield from ((claim, 1) for claim, holds in checks.items() if holds)


def _about_inputs(node: Node, trial: Trial) -> Iterator[_Statement]:
    values, data = trial.values, []
    present = {declared.name for _, _, declared in node.given_inputs()}
    for declared in node.schema.inputs:
        if declared.option == _OPTIONAL:
            yield (
                f"`{declared.name}`",
                GIVEN if declared.name in present else "is absent",
                declared.name in present,
            )
    for position, name, declared in node.given_inputs():
        subject, array = f"`{declared.name}`", values[name]
        if name in trial.given:
            is_constant = name in trial.constants
            yield subject, "is constant" if is_constant else "is fed", is_constant != node.is_setting(position)
        if of_one_type(node, name)[0] == name and len(allowed := dtypes_of(declared)) > 1:
            for claim, is_unusual, detail in _about_a_dtype(array.dtype, plain_dtype(allowed)):
                yield subject, claim, is_unusual and name in trial.given, "dtype", detail
        if node.is_setting(position):
            yield from ((subject, claim, False, "value", detail) for claim, detail in _about_numbers(array))
            continue
        data.append(array)
        is_first = len(data) == 1
        yield (subject, f"has rank {array.ndim}", False) if array.ndim else (subject, "is a scalar", is_first, FORM)
        if array.ndim > 2:
            yield subject, "has a rank over 2", is_first, FORM
        if max(array.shape, default=0) > 8:
            yield subject, "has a dim over 8", True, FORM
        checks = {"has a dim of 1": 1 in array.shape, "has a rank under 4": array.ndim < 4}
        checks |= {"has a negative value": bool((array < 0).any()), "has a 0": bool((array == 0).any())}
        checks["has ties"] = len(np.unique(array)) < array.size
        yield from ((subject, claim, False) for claim, holds in checks.items() if holds)
    if len({array.shape for array in data}) > 1:
        yield "the inputs", "differ in shape", True, FORM
    if len({array.ndim for array in data}) > 1:
        yield "the inputs", "differ in rank", False
    if any(map(has_extremes, data)):
        yield "an input", "has extreme values", True


def _about_a_dtype(dtype: np.dtype, plain: np.dtype) -> Iterator[tuple[str, bool, int]]:
    """All integers count as one unusual dtype, since a fault seldom depends on their width."""
    is_integer = dtype.kind in "iu"
    yield f"is {dtype}", dtype != plain and not is_integer, 3
    if dtype != plain:
        yield f"is not {plain}", plain.kind != "f", 0
    if is_integer and plain.kind == "f":
        yield "is an integer", True, 1
    if is_integer:
        yield "is unsigned" if dtype.kind == "u" else "is signed", False, 2


def _about_the_node(node: Node, trial: Trial) -> Iterator[_Statement]:
    inputs = [name for position, name, _ in node.given_inputs() if not node.is_setting(position)]
    yield from (
        ("an input", claim, True) for claim in _special_claims([trial.given[n] for n in inputs if n in trial.given])
    )
    if not _special_claims([trial.values[name] for name in inputs]):
        results = [trial.computed[name] for name in node.outputs if name]
        yield from (("the result", claim, True) for claim in _special_claims(results))
    for declared, name in zip(node.schema.outputs, node.outputs, strict=False):
        if name and declared.option == _OPTIONAL:
            yield f"`{declared.name}`", ASKED_FOR, True
    for version in (versions := _versions(node.operator)):
        if node.opset < version:
            yield "the opset", f"is under {version}", version == versions[-1], FORM, -version
        else:
            yield "the opset", f"is {version} or more", False
    for other in trial.nodes:
        if set(other.outputs) & set(node.inputs) - {""}:
            yield "an input", f"comes from {other.operator}", False


def _special_claims(arrays: list[Array]) -> list[str]:
    checks: dict[str, Any] = {"empty": lambda array: np.bool_(not array.size), "nan": np.isnan, "inf": np.isinf}
    return [_SPECIAL[kind] for kind, check in checks.items() if any(check(array).any() for array in arrays)]


def plain_dtype(allowed: list[np.dtype]) -> np.dtype:
    """Returns the dtype that exporters use most, among those that an input may have."""
    return next((dtype for dtype in (np.dtype(np.float32), np.dtype(np.int64)) if dtype in allowed), allowed[0])


def _dtype_name(number: int) -> str:
    return onnx.TensorProto.DataType.Name(number).lower()


@functools.cache
def _versions(operator: str) -> list[int]:
    """Returns the opsets in which an operator changed."""
    return sorted(s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == operator)[1:]
