"""Calls uv, with the package index that the user's uv or pip is set to."""

import configparser
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.engines.builds.build import BuildFailed

_UV_FOR_PIP = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}
_MESSAGE_CHARACTERS = 700


def uv(*arguments: str | Path, given: str = "") -> str:
    """Its output. Raises BuildFailed, in its words."""
    from uv import find_uv_bin

    environment = _settings_of_pip() | os.environ | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    done = subprocess.run(
        [find_uv_bin(), "--quiet", *arguments],
        input=given,
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise BuildFailed(" ".join(done.stderr.split())[:_MESSAGE_CHARACTERS])
    return done.stdout


def releases_between(package: str, earliest: str, latest: str) -> list[str]:
    """Those strictly between the two that this Python can install, oldest first.

    uv lists no versions, so it is asked for the latest one under a bound, again and again.
    """
    from packaging.version import Version

    options = ("--no-deps", "--no-header", "--no-annotate", "--only-binary", package, "--python", sys.executable)
    releases: list[str] = []
    while True:
        # `<1.0.post1` admits 1.0, and the lower bound always leaves uv an answer, so that a failure is a real one.
        wanted = f"{package}>={earliest},<{releases[0] if releases else latest}"
        with tempfile.NamedTemporaryFile("r") as answer:
            uv("pip", "compile", *options, "--upgrade", "--output-file", answer.name, "-", given=wanted)
            version = Path(answer.name).read_text().partition("==")[2].strip()
        if Version(version) == Version(earliest):
            return releases
        releases.insert(0, version)


def _settings_of_pip() -> dict[str, str]:
    """pip's settings as uv's variables, unless uv has an index of its own."""
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
    uv_files = [Path("uv.toml"), config_home / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    has_variable = any(
        name in os.environ for name in ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_CONFIG_FILE")
    )
    if has_variable or any(path.is_file() and b"index" in path.read_bytes() for path in uv_files):
        return {}
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), Path("~/.pip/pip.conf").expanduser()]
    files += [config_home / "pip/pip.conf", Path(sys.prefix, "pip.conf"), Path(os.environ.get("PIP_CONFIG_FILE", ""))]
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read([] if os.environ.get("PIP_CONFIG_FILE") == os.devnull else files, "utf-8")
    except (configparser.Error, UnicodeError) as error:
        raise BuildFailed(f"pip's configuration cannot be read: {error}") from None
    given = {
        key.replace("_", "-"): value
        for name in ("global", "install")
        if name in config
        for key, value in config[name].items()
    }
    # pip takes the best version from any index, where uv would keep to the first that has the package.
    settings = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    for key, variable in _UV_FOR_PIP.items():
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or given.get(key):
            settings[variable] = ("," if key == "find-links" else " ").join(value.split())
    return settings
