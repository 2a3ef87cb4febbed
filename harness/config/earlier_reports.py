"""Finds the reports that a call would have replaced, had its options or its suite file been sound."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from harness.config.options import RENDERERS, RERUN_OPTIONS
from harness.errors import BadInput
from harness.support.files import opened, read_text

# How the JSON, JUnit, Markdown and HTML reports begin.
_OPENINGS = (
    r'\{"schema": 1, "summary": ',
    r'<\?xml version="1.0" encoding="UTF-8"\?>\n<testsuites name="',
    r"# [✅❌] .*\n\n(no results|\d.* in [\d.]+ s)",
    r"<!doctype html>\n(.*\n){1,5}.*default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'",
)


def earlier_reports(config: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives, by option, the named files that hold a report of ours. What is called the suite file may be any file."""
    named = _keys_in(config) if config and not any(map(given.get, RERUN_OPTIONS)) else {}
    named |= {name: value for name, value in given.items() if value is not None}
    paths = {name: named[name] for name in RENDERERS if isinstance(named.get(name), str | os.PathLike)}
    found = {name: Path(os.path.expanduser(path)) for name, path in paths.items()}  # noqa: PTH111
    return {name: path for name, path in found.items() if _is_a_report(path)}


def _keys_in(path: Path) -> dict[str, Any]:
    """Reads each line by itself as well, so that a mistake in one does not hide the others."""
    keys: dict[str, Any] = {}
    with suppress(BadInput):
        text = read_text(path)
        for part in (*(line for line in text.splitlines() if line.startswith(tuple(RENDERERS))), text):
            with suppress(yaml.YAMLError, RecursionError):
                keys |= data if isinstance(data := yaml.load(part, yaml.BaseLoader), dict) else {}
    return keys


def _is_a_report(path: Path) -> bool:
    with suppress(BadInput, ValueError), opened(path) as file:
        head = file.read(4096).decode(errors="replace")
        return any(re.match(opening, head) for opening in _OPENINGS)
    return False
