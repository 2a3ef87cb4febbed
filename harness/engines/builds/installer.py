"""Calls uv, with the package index that the user's uv or pip is set to."""

import configparser
import contextlib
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
    """uv with its own index settings or, where those name no index, with pip's. Raises BuildFailed, in uv's words.

    `sources` tells one choice of indexes from another, whatever their user names and passwords. It is not for messages.
    """

    def __init__(self) -> None:
        self._variables = without_resolver_variables(os.environ) | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
        self._index_options: list[str] = []
        self._settings: str | None = None  # takes the place of the user's files
        users_own = _sources_in(self._shown_settings())
        self._settings = index_settings(self._show_settings("--verbose").stderr)
        shown = self._shown_settings()
        if _sources_in(shown) != users_own:
            raise BuildFailed(_UNKNOWN_FORM)
        if not _indexes_in(shown):
            self._follow_pip(_settings_of_pip(), may_set_strategy=_SHOWN_DEFAULT_STRATEGY in shown)
            shown = self._shown_settings()
        self.sources = _sources_in(shown)

    def venv(self, *arguments: str | Path) -> None:
        self._uv(["--quiet", "venv", *arguments], self._variables)

    def pip(self, command: str, *arguments: str | Path, given: str = "") -> None:
        self._uv(["--quiet", "pip", command, *self._index_options, *arguments], self._variables, given)

    def _shown_settings(self) -> str:
        return " ".join(self._show_settings().stdout.split())

    def _show_settings(self, *options: str) -> subprocess.CompletedProcess[str]:
        """What uv makes of all its files and variables. It connects to nothing, and so needs no certificates."""
        variables = {n: v for n, v in self._variables.items() if not n.startswith(("SSL_CERT_", "RUST_LOG"))}
        return self._uv([*options, "pip", "install", *self._index_options, "--show-settings", "anything"], variables)

    def _uv(
        self, arguments: list[str | Path], variables: dict[str, str], given: str = ""
    ) -> subprocess.CompletedProcess[str]:
        from uv import find_uv_bin

        # The settings may hold passwords, so their file has no name under which it could be left behind.
        with tempfile.TemporaryFile(buffering=0) as settings:
            if self._settings is not None:
                os.pwrite(settings.fileno(), self._settings.encode(), 0)
                variables = variables | {"UV_CONFIG_FILE": f"/dev/fd/{settings.fileno()}"}
            done = subprocess.run(
                [find_uv_bin(), *arguments],
                input=given,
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
        """Passes URLs in variables, since any user can read a command line."""
        if _means_yes(settings.get("no-index", "no")):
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


def releases_between(package: str, earliest: str, latest: str, python: Path | None = None) -> list[str]:
    """Those strictly between the two that this Python can install, oldest first.

    Yanked releases are left out. So are pre-releases, except those of the same release as an end that is one.
    uv lists no versions, so it is asked for the latest one under a bound, again and again.
    """
    from packaging.version import Version

    installer, ends = Installer(), [Version(earliest), Version(latest)]
    options = ["--no-deps", "--no-header", "--no-annotate", "--only-binary", package, "--prerelease", "allow"]

    def newest(bounds: str) -> Version:
        with tempfile.NamedTemporaryFile("r") as answer:
            files = ["--python", str(python or sys.executable), "--output-file", answer.name, "-"]
            installer.pip("compile", *options, "--upgrade", *files, given=package + bounds)
            return Version(Path(answer.name).read_text().partition("==")[2].strip())

    releases: list[str] = []
    lower, upper = (Version(end.public) for end in ends)
    # uv fails alike for an empty range and for an index that refuses. So each range has an answer: the earlier end.
    with contextlib.suppress(OnlyYanked):
        while upper > lower:
            # Not `<`, which leaves out the pre-releases of its bound.
            version = newest(f">={lower},<={upper},!={upper}")
            if (upper := Version(version.public)) == lower:
                break
            base = Version(version.base_version)
            if not version.is_prerelease or any(e.is_prerelease and Version(e.base_version) == base for e in ends):
                releases.insert(0, str(version))
    return releases


def _without_credentials(url: re.Match[str]) -> str:
    """Leaves the host and the path of a URL. A password may hold any character, and a query may hold a token."""
    place, _, query = url[0].partition("?")
    return "***" if "@" in query else place.rpartition("@")[2]


def _sources_in(shown: str) -> list[str]:
    return _indexes_in(shown) + _places_in(shown, "links")


def _indexes_in(shown: str) -> list[str]:
    """The indexes that uv is set to, in order. A folder of find-links is none."""
    return _places_in(shown, "indexes") + (["no index"] if _locations_in(shown)["none"] == "true" else [])


def _places_in(shown: str, kind: str) -> list[str]:
    listed = _locations_in(shown)[kind]
    if len(places := _SHOWN_INDEX.findall(listed)) != listed.count(" scheme: "):
        raise BuildFailed(_UNKNOWN_FORM)
    # An explicit index serves only the packages that a project assigns to it.
    return [place for place, explicit, default in places if explicit == "false" or default == "true"]


def _locations_in(shown: str) -> re.Match[str]:
    if not (locations := _SHOWN_INDEXES.search(shown)):
        raise BuildFailed(_UNKNOWN_FORM)
    return locations


def _settings_of_pip() -> dict[str, str]:
    """What `pip install` would go by: its variables, then [install], then [global]. An empty value sets nothing."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _files_of_pip():
        config = configparser.RawConfigParser(strict=False)
        try:
            config.read(path, "utf-8")
        except (configparser.Error, UnicodeError):  # the error would quote a line, which may hold a password
            raise BuildFailed(f"pip's configuration cannot be read: {path} is no INI file in UTF-8") from None
        for name in sections.keys() & config.sections():
            sections[name] |= {_pip_key(key): value for key, value in config.items(name)}
    variables = {_pip_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {key: value for each in (*sections.values(), variables) for key, value in each.items() if value}


def _files_of_pip() -> list[Path]:
    """The system's, the user's, this environment's and the named one. A later file wins."""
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


def _means_yes(no_index: str) -> bool:
    if no_index.lower() not in (*_PIP_TRUE, *_PIP_FALSE):
        raise BuildFailed(f"pip's no-index is set to {no_index!r}, which is neither yes nor no")
    return no_index.lower() in _PIP_TRUE
