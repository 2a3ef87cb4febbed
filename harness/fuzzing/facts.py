"""Describes a trial in statements such as "`mode` is cubic", from which a fault's condition is put together."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from harness.fuzzing.trial import Node, Trial, dtypes_of
from harness.fuzzing.values import has_extremes, names_a_dtype
from harness.tensors.signature import Array


class Fact(NamedTuple):
    """A statement about a node."""

    operator: str
    subject: str
    claim: str
    is_unusual: bool = False  # shrinking takes it away, unless the fault needs it
    aspect: str = ""  # shared by the facts that say one thing in more or less detail
    detail: int = 0  # the higher, the more it says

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
        return self.is_unusual and (self.aspect, self.detail) == ("value", _EXACT_VALUE)

    @property
    def is_special(self) -> bool:
        """Whether it is about NaN, an infinity or an empty tensor."""
        return self.claim in _SPECIAL.values()


_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
GIVEN, SET, ASKED_FOR = "is given", "is set", "is asked for"
SHAPE_OR_OPSET = "shape or opset"  # an aspect
_SPECIAL = {"empty": "is empty", "nan": "has NaN", "inf": "has an infinity"}
_KIND_OF_VALUE, _EXACT_VALUE = 1, 2  # details
_Say = Callable[..., Fact]  # makes a fact about one subject from the other fields


def facts_of(trial: Trial) -> frozenset[Fact]:
    """Returns all that can be said of a trial whose values have been computed."""
    facts = set()
    for node in trial.nodes:
        facts.add(Fact.of_having(node.operator))
        for name in node.schema.attributes:
            facts.update(_about_an_attribute(partial(Fact, node.operator, f"`{name}`"), node, name))
        facts.update(_about_each_input(node, trial), _about_the_data(node, trial), _about_the_node(node, trial))
    return frozenset(facts)


def features_of(facts: frozenset[Fact]) -> list[object]:
    """Returns what makes a trial unlike others: its facts, and each pair of the unusual ones."""
    unusual = sorted(fact for fact in facts if fact.is_unusual and fact.aspect != SHAPE_OR_OPSET)
    return [*facts, *itertools.combinations(unusual, 2)]


def _about_an_attribute(say: _Say, node: Node, name: str) -> Iterator[Fact]:
    value, is_required = node.attributes.get(name), node.schema.attributes[name].required
    if value is None:
        yield say("is absent")
        return
    is_default = value == node.default_of(name)
    if is_default:
        yield say("is given as its default", is_unusual=True)
    else:
        yield say(SET, is_unusual=not (is_required or isinstance(value, str)), aspect="value")
    exactly = partial(say, aspect="value", detail=_EXACT_VALUE)
    if isinstance(value, str):
        yield exactly(f"is {value}", is_unusual=not (is_default or is_required))
    elif isinstance(value, onnx.TensorProto):
        yield exactly(f"is {_dtype_name(value.data_type)}")
    elif names_a_dtype(name):
        yield exactly(f"is {_dtype_name(value)}")
    elif np.array(value).dtype.kind in "if":
        yield from _about_numbers(say, np.array(value))


def _about_numbers(say: _Say, numbers: Array) -> Iterator[Fact]:
    """Describes the value of an attribute or a setting."""
    if numbers.size <= 1:
        yield say(f"is {numbers.item():g}" if numbers.size else "is an empty list", aspect="value", detail=_EXACT_VALUE)
    checks = {"has a negative value" if numbers.ndim else "is negative": bool((numbers < 0).any())}
    if numbers.size > 1:
        checks |= {"has several values": True, "has unequal values": bool((numbers != numbers.flat[0]).any())}
        checks |= {"has a 0": bool((numbers == 0).any()), "has a value over 1": bool((numbers > 1).any())}
    yield from (say(claim, aspect="value", detail=_KIND_OF_VALUE) for claim, holds in checks.items() if holds)


def _about_each_input(node: Node, trial: Trial) -> Iterator[Fact]:
    given = {declared.name for _, _, declared in node.given_inputs()}
    for declared in node.schema.inputs:
        if declared.option == _OPTIONAL:
            is_given = declared.name in given
            yield Fact(node.operator, f"`{declared.name}`", GIVEN if is_given else "is absent", is_unusual=is_given)
    values, is_first = trial.values, True
    for position, name, declared in node.given_inputs():
        say = partial(Fact, node.operator, f"`{declared.name}`")
        if name in trial.given:
            is_constant = name in trial.constants
            yield say("is constant" if is_constant else "is fed", is_unusual=is_constant != node.is_setting(position))
        if node.of_one_type(name)[0] == name and len(allowed := dtypes_of(declared)) > 1:
            facts = _about_a_dtype(partial(say, aspect="dtype"), values[name].dtype, plain_dtype(allowed))
            # The dtype of what another node computes is not free to change.
            yield from (fact if name in trial.given else fact._replace(is_unusual=False) for fact in facts)
        if node.is_setting(position):
            yield from _about_numbers(say, values[name])
        else:
            yield from _about_a_tensor(say, values[name], is_first)
            is_first = False


def _about_a_dtype(say: _Say, dtype: np.dtype, plain: np.dtype) -> Iterator[Fact]:
    """Describes a dtype. All integers count as one unusual dtype, since a fault seldom depends on their width."""
    is_integer = dtype.kind in "iu"
    if dtype != plain:
        yield say(f"is not {plain}", is_unusual=plain.kind != "f", detail=0)
    if is_integer and plain.kind == "f":
        yield say("is an integer", is_unusual=True, detail=1)
    if is_integer:
        yield say("is unsigned" if dtype.kind == "u" else "is signed", detail=2)
    yield say(f"is {dtype}", is_unusual=dtype != plain and not is_integer, detail=3)


def _about_a_tensor(say: _Say, array: Array, is_first: bool) -> Iterator[Fact]:
    """Describes an input of data. Only the first has a rank that can be unusual, since the others' follow from it."""
    if array.ndim:
        yield say(f"has rank {array.ndim}")
    else:
        yield say("is a scalar", is_unusual=is_first, aspect=SHAPE_OR_OPSET)
    if array.ndim > 2:
        yield say("has a rank over 2", is_unusual=is_first, aspect=SHAPE_OR_OPSET)
    if max(array.shape, default=0) > 8:
        yield say("has a dim over 8", is_unusual=True, aspect=SHAPE_OR_OPSET)
    checks = {"has a dim of 1": 1 in array.shape, "has a rank under 4": array.ndim < 4}
    checks |= {"has a negative value": bool((array < 0).any()), "has a 0": bool((array == 0).any())}
    checks["has ties"] = len(np.unique(array)) < array.size
    yield from (say(claim) for claim, holds in checks.items() if holds)


def _about_the_data(node: Node, trial: Trial) -> Iterator[Fact]:
    """Describes the inputs of data as a whole, and the special values that the node makes of ordinary ones."""
    say, values = partial(Fact, node.operator), trial.values
    names = [name for position, name, _ in node.given_inputs() if not node.is_setting(position)]
    data = [values[name] for name in names]
    if len({array.shape for array in data}) > 1:
        yield say("the inputs", "differ in shape", is_unusual=True, aspect=SHAPE_OR_OPSET)
    if len({array.ndim for array in data}) > 1:
        yield say("the inputs", "differ in rank")
    if any(map(has_extremes, data)):
        yield say("an input", "has extreme values", is_unusual=True)
    for claim in _special_claims([values[name] for name in names if name in trial.given]):
        yield say("an input", claim, is_unusual=True)
    if not _special_claims(data):
        for claim in _special_claims([values[name] for name in node.outputs if name]):
            yield say("the result", claim, is_unusual=True)


def _about_the_node(node: Node, trial: Trial) -> Iterator[Fact]:
    say = partial(Fact, node.operator)
    for declared, name in zip(node.schema.outputs, node.outputs, strict=False):
        if name and declared.option == _OPTIONAL:
            yield say(f"`{declared.name}`", ASKED_FOR, is_unusual=True)
    for version in (versions := _versions(node.operator)):
        if node.opset < version:
            is_latest = version == versions[-1]
            yield say("the opset", f"is under {version}", is_unusual=is_latest, aspect=SHAPE_OR_OPSET, detail=-version)
        else:
            yield say("the opset", f"is {version} or more")
    for other in trial.nodes:
        if set(other.outputs) & set(node.inputs) - {""}:
            yield say("an input", f"comes from {other.operator}")


def _special_claims(arrays: list[Array]) -> list[str]:
    checks: dict[str, Any] = {"empty": lambda array: np.bool_(not array.size), "nan": np.isnan, "inf": np.isinf}
    return [_SPECIAL[kind] for kind, check in checks.items() if any(check(array).any() for array in arrays)]


def plain_dtype(allowed: list[np.dtype]) -> np.dtype:
    """Returns the dtype that exporters use most, among those that an input may have."""
    return next((dtype for dtype in (np.dtype(np.float32), np.dtype(np.int64)) if dtype in allowed), allowed[0])


def _dtype_name(number: int) -> str:
    return onnx.TensorProto.DataType.Name(number).lower()


@cache
def _versions(operator: str) -> list[int]:
    """Returns the opsets in which an operator changed."""
    return sorted(s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == operator)[1:]
