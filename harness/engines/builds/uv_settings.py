"""Picks, from the user's settings for uv, those that say where packages come from and how to reach them.

The others were meant for the user's own project. An override or a cut-off date would hide releases, or swap them.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.engines.builds.build import BuildFailed

_PATH_KEYS = ("index", "index-url", "extra-index-url", "find-links", "cert")
_INDEX_KEYS = (
    *_PATH_KEYS,
    *("no-index", "index-strategy", "torch-backend", "keyring-provider", "offline", "preview", "preview-features"),
    *("native-tls", "system-certs", "allow-insecure-host", "http-proxy", "https-proxy", "no-proxy"),
    *("cache-dir", "no-cache", "link-mode", "concurrent-downloads", "no-build", "only-binary"),
)
_RESOLVER_VARIABLES = re.compile(
    "UV_(RESOLUTION|PRERELEASE|FORK_STRATEGY|EXCLUDE|CONSTRAINT|OVERRIDE|NO_BINARY|REQUIRE_HASHES|SYSTEM_PYTHON)"
)
# What `uv --verbose` logs for each file that it reads.
_FILE_READ = re.compile(
    r"(?:Found (workspace|user|system) configuration (?:at|in:)|Using configuration file:) `?(.*?)`?$", re.MULTILINE
)
_PRECEDENCE = ("", "workspace", "user", "system")


def without_resolver_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Drops the environment variables that would change which version uv picks."""
    return {name: value for name, value in variables.items() if not _RESOLVER_VARIABLES.match(name)}


def index_settings(log: str) -> str:
    """Merges the index settings of all the files that uv's log names, and returns them as one uv.toml."""
    merged: dict[str, Any] = {}
    for _, name in sorted(_FILE_READ.findall(log), key=lambda found: _PRECEDENCE.index(found[0])):
        path = Path(name).absolute()
        settings = _read(path)
        for prefix, table in (("", settings), ("pip.", settings.get("pip", {}))):
            for key in table.keys() & _INDEX_KEYS:
                value = _absolute(table[key], path.parent) if key in _PATH_KEYS else table[key]
                # As in uv, lists add up, and otherwise the first file wins.
                if isinstance(value, list) and isinstance(merged.get(prefix + key), list):
                    merged[prefix + key] += value
                merged.setdefault(prefix + key, value)
    return "".join(f"{key} = {_toml(value)}\n" for key, value in merged.items())


def _read(path: Path) -> dict[str, Any]:
    import tomli

    try:
        settings = tomli.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError):  # the error may quote a password
        raise BuildFailed(f"uv's configuration cannot be read: {path} is no readable TOML file in UTF-8") from None
    return settings.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else settings


def _absolute(place: Any, folder: Path) -> Any:
    """Makes a path absolute, since it was relative to its own file. An index also loses its cut-off dates."""
    if isinstance(place, list):
        return [_absolute(each, folder) for each in place]
    if isinstance(place, dict):
        index = {key: value for key, value in place.items() if not key.startswith("exclude-newer")}
        return index | {"url": _absolute(place["url"], folder)}
    return place if re.match(r"[a-zA-Z][\w+.-]*:", place) else str(folder / place)


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
