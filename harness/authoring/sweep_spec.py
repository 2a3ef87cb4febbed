"""A sweep's spec, and its expansion into one definition for each combination of parameters."""

import functools
import itertools
import math
import re
from pathlib import Path
from typing import Annotated, Any, Self

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BeforeValidator, Field, model_validator

from harness.authoring.case_files import legal_name
from harness.cases.config_yaml import DimsSetting
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput
from harness.support import limits
from harness.support.documents import Document, Location, OneOrMore, Settings, read_yaml
from harness.support.settings import typed


# A digest of the JSON tells whether a case has changed, so NaN and the infinities must differ there.
class SweepInput(Settings, ser_json_inf_nan="constants"):
    """One input of the operator, template or kernel."""

    dims: DimsSetting
    dtype: str | None = None
    values: Annotated[Any, BeforeValidator(typed)] = None
    range: tuple[float, float] | None = None
    when: bool = True
    constant: bool = False


class Definition(Settings, ser_json_inf_nan="constants"):
    """One case: the spec with its parameters filled in."""

    operator: str | None = None
    template: str | None = None
    kernel: str | None = None
    opset: int = 17
    dtype: str = "float32"
    inputs: dict[str, SweepInput] = {}
    outputs: OneOrMore = ["y"]
    attributes: Annotated[dict[str, Any], BeforeValidator(typed)] = {}
    reference: str | None = None
    tolerance: float | None = None
    seed: Annotated[int, Field(ge=0)] = 0

    @property
    def constants(self) -> list[str]:
        return [name for name, given in self.inputs.items() if given.when and given.constant]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if sum(map(bool, (self.operator, self.template, self.kernel))) != 1:
            raise ValueError("give exactly one of operator, template and kernel")
        if self.kernel and self.constants:
            raise ValueError(f"{self.constants[0]} cannot be constant, since a kernel takes only inputs")
        Tolerance.given("", self.tolerance)
        return self


class _Axes(Settings, extra="ignore"):
    """The parameters, and which of their combinations count."""

    vary: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(typed), Field(min_length=1)]
    where: str = "true"


class _Sandbox(ImmutableSandboxedEnvironment):
    """A spec is data: its expressions reach no Python, and cannot fill the memory."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, list | str | tuple) else abs(side) for side in (left, right)]
        repeats = isinstance(left, list | str | tuple) or isinstance(right, list | str | tuple)
        is_huge_power = operator == "**" and (sizes[1] > 64 or sizes[0] > 2**64)
        if is_huge_power or (repeats and math.prod(sizes) > limits.CONFIG_VALUES):
            raise OverflowError("the result is too large")
        return super().call_binop(context, operator, left, right)


_JINJA = _Sandbox(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
_compile_expression = functools.cache(_JINJA.compile_expression)
_compile_template = functools.cache(_JINJA.from_string)


def expand(path: Path) -> dict[str, Definition]:
    """Reads a spec, and returns the definition of each case by the name of its folder. Raises BadInput."""
    document = read_yaml(path)
    axes = document.parse(_Axes)
    if math.prod(map(len, axes.vary.values())) > limits.SWEEP_CASES:
        raise document.fault(("vary",), f"more combinations than the limit of {limits.SWEEP_CASES:,}")
    body = {key: value for key, value in document.data.items() if key not in ("vary", "where")}
    definitions: dict[str, Definition] = {}
    taken = set()
    for values in itertools.product(*axes.vary.values()):
        parameters = dict(zip(axes.vary, values, strict=True))
        if _rendered(f"{{{{ not not ({axes.where}) }}}}", ("where",), parameters, document):
            name = legal_name(",".join(f"{key}={_spelled(value)}" for key, value in parameters.items()), also="=,")
            if name.lower() in taken:
                raise document.fault(("vary",), f"two combinations would both be called {name}")
            taken.add(name.lower())
            rendered = Document(path, _rendered(body, (), parameters, document), document.lines)
            definitions[name] = rendered.parse(Definition)
    if not definitions:
        raise BadInput("`where` leaves no combination", path, document.lines.get(("where",)))
    return definitions


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "x".join(map(_spelled, value)) or "scalar"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _rendered(value: Any, location: Location, parameters: dict[str, Any], document: Document) -> Any:
    if isinstance(value, dict):
        return {key: _rendered(item, (*location, key), parameters, document) for key, item in value.items()}
    if isinstance(value, list):
        return [_rendered(item, (*location, index), parameters, document) for index, item in enumerate(value)]
    if not isinstance(value, str) or not re.search(r"\{[{%]", value):
        return value
    try:
        if whole := re.fullmatch(r"\{\{((?:(?!\}\}).)*)\}\}", value.strip(), re.DOTALL):
            result = _compile_expression(whole[1], undefined_to_none=False)(**parameters)
            bool(result)  # an undefined name raises only once it is used
            return result
        return _compile_template(value).render(parameters)
    except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
        raise document.fault(location, f"{error} (with {parameters})") from None
