"""Calls uv, with the package index that the user's uv or pip is set to."""

import configparser
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.engines.builds.build import BuildFailed
from harness.engines.builds.uv_settings import index_settings, without_resolver_variables

_UV_FOR_PIP_INDEXES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
}
_UV_FOR_PIP_CONNECTIONS = {"trusted-host": "UV_INSECURE_HOST", "cert": "SSL_CERT_FILE"}
_PIP_TRUE, _PIP_FALSE = ("y", "yes", "t", "true", "on", "1"), ("n", "no", "f", "false", "off", "0")
# What `uv --show-settings` prints, on one line. The credentials of a URL come before its host, or in its query.
_SHOWN_INDEXES = re.compile(
    r"IndexLocations \{ (?P<indexes>.*?) flat_index: (?P<links>.*?) no_index: (?P<none>true|false),"
)
_SHOWN_INDEX = re.compile(r"(host: .*?) query: .*? explicit: (true|false), default: (true|false),")
_SHOWN_DEFAULT_STRATEGY = "index_strategy: FirstIndex"
_UNKNOWN_FORM = "model-harness cannot tell which index this release of uv is set to; install an earlier uv"
_REMOTE_URL = re.compile(r"(?<=://)[^/\s]\S*")
_MESSAGE_CHARACTERS = 700


class OnlyYanked(BuildFailed):
    """The index has answered, and the releases that meet the requirements are yanked."""


class Installer:
    """Runs uv with its own index settings or, where those name none, with pip's. Raises BuildFailed, in uv's words.

    `sources` tells one choice of indexes from another, whatever their user names and passwords. It is not for messages.
    """

    def __init__(self) -> None:
        self._variables = without_resolver_variables(os.environ) | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
        self._index_options: list[str] = []
        self._settings: str | None = None  # takes the place of the user's files
        indexes, links = _sources_in(self._show_settings().stdout)
        self._settings = index_settings(self._show_settings("--verbose").stderr)
        shown = self._show_settings().stdout
        if _sources_in(shown) != (indexes, links):
            raise BuildFailed(_UNKNOWN_FORM)
        if not indexes:
            self._follow_pip(_pip_settings(), may_set_strategy=_SHOWN_DEFAULT_STRATEGY in shown)
            indexes, links = _sources_in(self._show_settings().stdout)
        self.sources = indexes + links

    def venv(self, *arguments: str | Path) -> None:
        """Runs `uv venv`."""
        self._uv(["--quiet", "venv", *arguments], self._variables)

    def pip(self, command: str, *arguments: str | Path, stdin: str = "") -> None:
        """Runs a command of `uv pip`."""
        self._uv(["--quiet", "pip", command, *self._index_options, *arguments], self._variables, stdin)

    def latest_version(self, package: str, specifier: str, python: Path | None) -> str:
        """Returns the latest version within the specifier that has a wheel for that Python, or for ours."""
        options = ["--no-deps", "--no-header", "--no-annotate", "--only-binary", package, "--prerelease", "allow"]
        with tempfile.NamedTemporaryFile("r") as pinned:
            files = ["--python", str(python or sys.executable), "--output-file", pinned.name, "-"]
            self.pip("compile", *options, "--upgrade", *files, stdin=package + specifier)
            return Path(pinned.name).read_text().partition("==")[2].strip()

    def _show_settings(self, *options: str) -> subprocess.CompletedProcess[str]:
        """Asks uv what it makes of its files and variables. It connects to nothing, and so needs no certificates."""
        variables = {n: v for n, v in self._variables.items() if not n.startswith(("SSL_CERT_", "RUST_LOG"))}
        return self._uv([*options, "pip", "install", *self._index_options, "--show-settings", "anything"], variables)

    def _uv(
        self, arguments: list[str | Path], variables: dict[str, str], stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        from uv import find_uv_bin

        # The settings may hold passwords, so their file has no name under which it could be left behind.
        with tempfile.TemporaryFile(buffering=0) as settings:
            if self._settings is not None:
                os.pwrite(settings.fileno(), self._settings.encode(), 0)
                variables = variables | {"UV_CONFIG_FILE": f"/dev/fd/{settings.fileno()}"}
            done = subprocess.run(
                [find_uv_bin(), *arguments],
                input=stdin,
                env=variables,
                pass_fds=[settings.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
            )
        if done.returncode:
            message = _REMOTE_URL.sub(_without_credentials, " ".join(done.stderr.split()))
            is_yanked = re.search(r"\b(was|were) yanked\b", message)
            raise (OnlyYanked if is_yanked else BuildFailed)(message[:_MESSAGE_CHARACTERS])
        return done

    def _follow_pip(self, settings: dict[str, str], may_set_strategy: bool) -> None:
        """Applies pip's index settings to uv. URLs go in variables, since any user can read a command line."""
        if _parse_no_index(settings.get("no-index", "no")):
            self._index_options = ["--no-index"]
            settings = {key: value for key, value in settings.items() if not key.endswith("index-url")}
        for key, variable in _UV_FOR_PIP_INDEXES.items():
            if key in settings:
                places = [os.path.expanduser(place) for place in settings[key].split()]  # noqa: PTH111
                given = filter(None, [self._variables.get(variable), *places])  # uv may have find-links of its own
                self._variables[variable] = ("," if key == "find-links" else " ").join(given)
        for key, variable in _UV_FOR_PIP_CONNECTIONS.items():
            if key in settings:
                self._variables.setdefault(variable, " ".join(settings[key].split()))
        if may_set_strategy:
            # pip takes the best version from any index, where uv would keep to the first that has the package.
            self._variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")


def _without_credentials(url: re.Match[str]) -> str:
    """Keeps the host and the path of a URL. A password may hold any character, and a query may hold a token."""
    place, _, query = url[0].partition("?")
    return "***" if "@" in query else place.rpartition("@")[2]


def _sources_in(shown: str) -> tuple[list[str], list[str]]:
    """Reads the indexes, in order, and the find-links from the output of `uv --show-settings`."""
    if not (locations := _SHOWN_INDEXES.search(" ".join(shown.split()))):
        raise BuildFailed(_UNKNOWN_FORM)
    no_index = ["no index"] if locations["none"] == "true" else []
    return _urls_in(locations["indexes"]) + no_index, _urls_in(locations["links"])


def _urls_in(listed: str) -> list[str]:
    found = _SHOWN_INDEX.findall(listed)
    if len(found) != listed.count(" scheme: "):
        raise BuildFailed(_UNKNOWN_FORM)
    # An explicit index serves only the packages that a project assigns to it.
    return [url for url, explicit, default in found if explicit == "false" or default == "true"]


def _pip_settings() -> dict[str, str]:
    """Reads what `pip install` goes by: its variables, then [install], then [global]. An empty value is unset."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_config_files():
        config = configparser.RawConfigParser(strict=False)
        try:
            config.read(path, "utf-8")
        except (configparser.Error, UnicodeError):  # the error would quote a line, which may hold a password
            raise BuildFailed(f"pip's configuration cannot be read: {path} is no INI file in UTF-8") from None
        for name in sections.keys() & config.sections():
            sections[name] |= {_pip_key(key): value for key, value in config.items(name)}
    variables = {_pip_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {key: value for each in (*sections.values(), variables) for key, value in each.items() if value}


def _pip_config_files() -> list[Path]:
    """Lists the system's file, the user's, this environment's and the named one. A later file wins."""
    from platformdirs import site_config_dir, user_config_path

    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    folders = [*map(Path, site_config_dir("pip", multipath=True).split(os.pathsep)), Path("/etc")]
    if not (named and Path(named).exists()):
        folders += [Path("~/.pip").expanduser(), user_config_path("pip")]
    return [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))] + ([Path(named)] if named else [])


def _pip_key(spelled: str) -> str:
    key = spelled.lower().replace("_", "-").removeprefix("--")
    return "index-url" if key == "pypi-url" else key


def _parse_no_index(no_index: str) -> bool:
    if no_index.lower() not in (*_PIP_TRUE, *_PIP_FALSE):
        raise BuildFailed(f"pip's no-index is set to {no_index!r}, which is neither yes nor no")
    return no_index.lower() in _PIP_TRUE
