"""Finds the reports that a call would have replaced, had its options or its suite file been sound."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from harness.config.options import RENDERERS, RERUN_OPTIONS
from harness.errors import BadInput
from harness.support.files import opened, read_text

_OPENINGS = (
    b'{"schema": 1, "summary": ',
    b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="',
    "# ✅ ".encode(),
    "# ❌ ".encode(),
)
_IN_THE_PAGES_HEAD = b"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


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
        head = file.read(400)
        return head.startswith(_OPENINGS) or _IN_THE_PAGES_HEAD in head
    return False
