"""Writes a target as a suite file would define it."""

from dataclasses import asdict
from typing import Any

from harness.engines.registry import installed_target
from harness.engines.targets import Target
from harness.support.yaml_writing import as_text, on_one_line, yaml_text


def suite_file_for(*targets: Target, **options: Any) -> str:
    """Returns the text of a suite file with these options, which defines the targets."""
    return yaml_text({"targets": {as_text(target.name): on_one_line(_keys_of(target)) for target in targets}} | options)


def _keys_of(target: Target) -> dict[str, Any]:
    """Returns the keys that define a target, without those that have their default."""
    like = installed_target(target.name.partition("@")[0])
    is_built_in = like is not None and like.kind == target.kind
    usual = asdict(like.settings if like and is_built_in else target.kind.settings())
    keys: dict[str, Any] = {} if is_built_in else {"engine": target.engine}
    keys |= {key: value for key, value in asdict(target.settings).items() if value != usual[key]}
    if "rpc" in keys:
        keys["rpc"] = {key: value for key, value in keys["rpc"].items() if value}
    if build := target.build:
        python = str(build.python) if build.python else None
        given = {"version": build.version, "python": python, "packages": build.packages, "env": dict(build.env)}
        keys |= {key: value for key, value in given.items() if value}
    if target.tolerance:
        keys |= target.tolerance.as_keys()
    return keys
