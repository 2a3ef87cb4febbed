"""Settings as plain dataclasses, each field with its own parser and check.

A dataclass made of these fields is the one declaration: `documents.schema_of` reads it for YAML files, and the command
line reads it for flags. This module imports nothing heavy, so an engine under another Python can use it too.
"""

import contextlib
import copy
import json
import math
import re
from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field
from pathlib import Path
from typing import Any

_YAML_NOT_FINITE = re.compile(r"\.(nan|NaN|NAN)|[-+]?\.(inf|Inf|INF)")


@dataclass(frozen=True)
class SettingSpec:
    """What a field says of itself, beside its type and default."""

    parse: Callable[[Any], Any] | None = None  # takes what YAML gave, before the type is checked
    check: Callable[[Any], object] | None = None  # raises ValueError
    nested: type | None = None  # a dataclass of further settings
    key: str | None = None  # in a file, where that differs from the field's name


def setting(default: Any = MISSING, declared: SettingSpec | None = None, **metadata: Any) -> Any:
    """Declares a field of a dataclass of settings, with its parser and check."""
    metadata["declared"] = declared or SettingSpec()
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def spec_of(setting: Field[Any]) -> SettingSpec:
    """Returns what `setting` declared for a field."""
    return setting.metadata.get("declared", SettingSpec())


def above_zero(value: float) -> None:
    """Checks that a number is finite and above 0. Raises ValueError."""
    if not (value > 0 and math.isfinite(value)):
        raise ValueError(f"must be a number above 0, not {value}")


def within(least: int, most: float = math.inf) -> SettingSpec:
    """Declares a setting that must lie in this range."""

    def check(value: int) -> None:
        if not least <= value <= most:
            bounds = f"from {least} to {most}" if math.isfinite(most) else f"{least} or more"
            raise ValueError(f"must be {bounds}, not {value}")

    return SettingSpec(check=check)


def typed(value: Any) -> Any:
    """Converts the YAML scalars that look like numbers and booleans, where no schema says what to expect."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, str) and _YAML_NOT_FINITE.fullmatch(value):
        return float(value.replace(".", ""))
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def as_list(given: Any) -> Any:
    """Lets one name stand for a list of one."""
    return [given] if isinstance(given, str | Path) else given


def as_mapping(given: Any) -> Any:
    """Lets a list of names stand for a mapping with no settings."""
    names = as_list(given)
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return {name: {} for name in names}
    return given


ABOVE_ZERO = SettingSpec(check=above_zero)
FREE_FORM = SettingSpec(parse=typed)
ONE_OR_MORE = SettingSpec(parse=as_list)
