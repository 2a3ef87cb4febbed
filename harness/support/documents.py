"""YAML and JSON files to validated settings, with errors that give the file and line."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml

from harness.errors import BadInput, suggestion
from harness.support import limits
from harness.support.files import read_text
from harness.support.settings import as_list, spec_of

# The base loader leaves every scalar as text, so that `on` and `007` stay names. The schema makes the numbers.
_LOADER = yaml.CBaseLoader
_NULLS = ("", "~", "null", "Null", "NULL")

# Keeps a setting such as `json` apart from pydantic's own attributes.
_DECLARED = "declared_"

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


def schema_of(settings: Iterable[Field[Any]], base: type[Settings] = Settings) -> type[Settings]:
    """Makes the schema that checks these fields of a dataclass. `given_values` reads what it parsed."""
    definitions: dict[str, Any] = {}
    for each in settings:
        declared = spec_of(each)
        annotation: Any = each.type
        if declared.nested:
            build = pydantic.AfterValidator(partial(_built, declared.nested))
            annotation = Annotated[schema_of(fields(declared.nested)), build]
        if declared.parse:
            annotation = Annotated[annotation, pydantic.BeforeValidator(declared.parse)]
        if declared.check:
            annotation = Annotated[annotation, pydantic.AfterValidator(partial(_checked, declared.check))]
        default = each.default if each.default_factory is MISSING else each.default_factory()
        info = pydantic.Field(... if default is MISSING else default, alias=declared.key or each.name)
        definitions[_DECLARED + each.name] = annotation, info
    return pydantic.create_model("SettingSpec", __base__=base, **definitions)


def given_values(parsed: Settings) -> dict[str, Any]:
    """Returns the values that the file sets, of the fields that `schema_of` was given."""
    names = (name for name in parsed.model_fields_set if name.startswith(_DECLARED))
    return {name.removeprefix(_DECLARED): getattr(parsed, name) for name in names}


def _built(kind: type, parsed: Settings) -> Any:
    return kind(**given_values(parsed))


def _checked(check: Callable[[Any], object], value: Any) -> Any:
    check(value)
    return value


OneOrMore = Annotated[list[str], pydantic.BeforeValidator(as_list)]
SettingsT = TypeVar("SettingsT", bound=pydantic.BaseModel)


@dataclass
class Document:
    """A file's content as plain lists, mappings and text, with the line of each."""

    path: Path | None
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def fault(self, location: Location, cause: str) -> BadInput:
        """Makes the error for this place in the file, with its line."""
        prefixes = (location[:length] for length in range(len(location), -1, -1))
        return BadInput(cause, self.path, next((self.lines[p] for p in prefixes if p in self.lines), None))

    def parse(self, schema: type[SettingsT]) -> SettingsT:
        """Validates the whole file against a schema. Raises BadInput."""
        return self.parse_part(schema, self.data, ())

    def parse_part(self, schema: type[SettingsT], data: Any, start: Location) -> SettingsT:
        """Validates the data that stands at `start` in the file. Raises BadInput."""
        try:
            return schema.model_validate(data)
        except pydantic.ValidationError as errors:
            error = errors.errors()[0]
        location, raised = (*start, *error["loc"]), error.get("ctx", {}).get("error")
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
    """Reads a YAML file, within the limits. Raises BadInput."""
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
    """Refuses deep nesting. The composer recurses in C, so depth is counted on the flat event stream first."""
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
    """Turns YAML's nodes into plain data, within a budget of values."""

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
