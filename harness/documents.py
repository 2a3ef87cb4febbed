"""YAML and JSON files to validated settings, with errors that give the file and line."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import pydantic
import yaml

from harness import limits
from harness.errors import BadInput, suggestion
from harness.files import read_text
from harness.tolerance import Tolerance

# The base loader leaves every scalar as text, so that `on` and `007` stay names. The schema makes the numbers.
_LOADER = yaml.CBaseLoader
_NULLS = ("", "~", "null", "Null", "NULL")

Location = tuple[str | int, ...]


class Settings(pydantic.BaseModel):
    """A mapping in which an unknown key is an error, and so is a single setting left without a value."""

    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return {} if given is None else given
        known = {info.alias or name: info.default for name, info in cls.model_fields.items()}
        for key in given if cls.model_config["extra"] == "forbid" else ():
            if key not in known:
                raise KeyFault(key, f"unknown key {key!r}; {suggestion(key, known)}")
            if given[key] is None and known[key] not in ({}, [], ""):
                raise KeyFault(key, f"{key} has no value; give one, or remove the key")
        return {key: value for key, value in given.items() if value is not None}


class KeyFault(ValueError):
    """A fault that a validator pins on one key of its mapping."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class ToleranceSettings(Settings):
    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None

    @pydantic.model_validator(mode="after")
    def _usable(self) -> Self:
        try:
            self.rule("")
        except ValueError as error:
            key = next(key for key in ("tolerance", "rtol", "atol") if getattr(self, key) is not None)
            raise KeyFault(key, str(error)) from None
        return self

    def rule(self, source: str) -> Tolerance | None:
        return Tolerance.given(source, self.tolerance, self.rtol, self.atol)


def typed(value: Any) -> Any:
    """Numbers and booleans for the YAML scalars that look like them, where no schema says what to expect."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | Path) else given


def as_mapping(given: Any) -> Any:
    """Lets a list of names stand for a mapping with no settings."""
    names = _as_list(given)
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return {name: {} for name in names}
    return given


OneOrMore = Annotated[list[str], pydantic.BeforeValidator(_as_list)]
SettingsT = TypeVar("SettingsT", bound=pydantic.BaseModel)


@dataclass
class Document:
    path: Path | None
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def fault(self, location: Location, cause: str) -> BadInput:
        prefixes = (location[:length] for length in range(len(location), -1, -1))
        return BadInput(cause, self.path, next((self.lines[p] for p in prefixes if p in self.lines), None))

    def parse(self, schema: type[SettingsT]) -> SettingsT:
        try:
            return schema.model_validate(self.data)
        except pydantic.ValidationError as errors:
            error = errors.errors()[0]
        location, raised = error["loc"], error.get("ctx", {}).get("error")
        if raised:
            cause = str(raised)
        elif error["type"] == "missing":
            cause = "this key is required"
        else:
            wanted = "should be `key: value` pairs" if error["type"] in ("model_type", "dict_type") else error["msg"]
            cause = f"{wanted.removeprefix('Input ')}, not {error['input']!r:.60}"
        if location:
            cause = f"{'.'.join(map(str, location))}: {cause}"
        raise self.fault((*location, raised.key) if isinstance(raised, KeyFault) else location, cause)


def read_yaml(path: Path, size_limit: int = limits.CONFIG_BYTES) -> Document:
    text = read_text(path, size_limit)
    document = Document(path)
    try:
        _check_depth(text, path)
        root = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        near = "".join(text.splitlines()[max(line - 2, 0) : line]) if line else ""
        hint = "; use plain spaces, not tabs or no-break spaces" if "\t" in near or "\xa0" in near else ""
        raise BadInput(f"not valid YAML: {error.problem}{hint}", path, line) from None
    except yaml.YAMLError as error:
        raise BadInput(f"not valid YAML: {str(error).splitlines()[0]}", path) from None
    if root is not None:
        document.data = _Builder(document, max(limits.CONFIG_VALUES, len(text))).build(root, ())
    return document


def _check_depth(text: str, path: Path) -> None:
    """The composer recurses in C, so depth is counted on the flat event stream first."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.CONFIG_DEPTH:
            raise BadInput(
                f"nested deeper than the limit of {limits.CONFIG_DEPTH}",
                path,
                event.start_mark.line + 1 if event.start_mark else None,
            )


@dataclass
class _Builder:
    document: Document
    budget: int

    def build(self, node: yaml.Node, location: Location) -> Any:
        self.document.lines.setdefault(location, node.start_mark.line + 1)
        self.budget -= 1
        if self.budget < 0 or len(location) > limits.CONFIG_DEPTH:
            raise self.document.fault(location, f"aliases expand past the limit of {limits.CONFIG_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*location, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, location)

    def _mapping(self, node: yaml.Node, location: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput("a key must be plain text", self.document.path, line)
            if key.value in mapping:
                raise BadInput(f"{key.value!r} is given twice", self.document.path, line)
            self.document.lines[(*location, key.value)] = line
            mapping[key.value] = self.build(value, (*location, key.value))
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self.document.fault((*location, "<<"), "`<<` merges mappings only")
            mapping = defaults | mapping
        return mapping
