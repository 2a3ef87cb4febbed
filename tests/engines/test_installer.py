"""Which index a release comes from."""

import functools
import http.server
import threading

import pytest
from helpers.folders import write_files
from helpers.indexes import make_index, release, without_settings

from harness.bisection.releases import releases_between
from harness.engines.builds.build import BuildFailed
from harness.engines.builds.environments import interpreter_for
from harness.engines.builds.installer import Installer
from harness.engines.builds.uv_settings import index_settings

NAMES = ("first", "second")


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Takes variables and files, in which {first} and {second} stand for the URLs of two indexes."""
    without_settings(tmp_path, monkeypatch)
    urls = {name: (tmp_path / name).as_uri() for name in NAMES}

    def apply(settings):
        for name, value in settings.items():
            if value is None:
                monkeypatch.delenv(name)
            elif name.isupper():
                monkeypatch.setenv(name, value.format(root=tmp_path, **urls))
            else:
                write_files(tmp_path, {name: value.format(**urls)})

    return apply


def indexes_in_use(root):
    sources = " ".join(Installer().sources)
    return [name for name in NAMES if str(root / name) in sources] + ["no index"] * ("no index" in sources)


def origin(version="1.20.0"):
    return next(interpreter_for(release(version)).parents[1].rglob("onnxruntime.origin")).read_text()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"project/pyproject.toml": '[tool.uv]\nindex-url = "{first}"'}, "first"),
        ({"project/inner/pyproject.toml": '[tool.uv.pip]\nextra-index-url = ["{first}"]'}, "first"),
        ({"project/uv.toml": '[[index]]\nurl = "{first}"\ndefault = true'}, "first"),
        ({"project/uv.toml": 'index = [{{\n  url = "{first}",  # TOML 1.1\n}}]'}, "first"),
        ({"system/uv/uv.toml": "no-index = true"}, "no index"),
        ({"UV_EXTRA_INDEX_URL": "{first}"}, "first"),
        ({"UV_CONFIG_FILE": "{root}/named.toml", "named.toml": 'index-url = "{first}"'}, "first"),
        ({"UV_CONFIG_FILE": "{root}/named.toml", "named.toml": ""}, "second"),
        ({"UV_NO_CONFIG": "1", "project/uv.toml": 'index-url = "{first}"'}, "second"),
        ({"UV_INDEX_URL": ""}, "second"),
        ({"project/inner/uv.toml": '# no index\nindex-strategy = "unsafe-first-match"'}, "second"),
        ({"project/uv.toml": '[[index]]\nname = "own"\nurl = "{first}"\nexplicit = true'}, "second"),
    ],
)
def test_pips_index_applies_only_where_uv_names_none(tmp_path, configure, settings, expected):
    configure({"PIP_INDEX_URL": "{second}"} | settings)
    assert indexes_in_use(tmp_path) == [expected]


@pytest.mark.parametrize("links", [{"UV_FIND_LINKS": "{first}"}, {"user/uv/uv.toml": 'find-links = ["{first}"]'}])
def test_uvs_find_links_is_no_index_and_leaves_pips_settings_in_force(tmp_path, configure, links):
    configure(links | {"PIP_INDEX_URL": "{second}"})
    assert indexes_in_use(tmp_path) == ["first", "second"]
    configure({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "{second}"})
    assert indexes_in_use(tmp_path) == ["first", "second", "no index"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["first"]),
        ({"PIP_INDEX_URL": ""}, ["first"]),
        ({"PIP_PYPI_URL": "{second}"}, ["second"]),
        ({"user/pip/pip.conf": "[global]\nindex_url = {second}"}, ["second"]),
        ({"user/pip/pip.conf": "[download]\nindex-url = {second}"}, ["first"]),
        ({"system/pip/pip.conf": "[install]\nindex-url = {second}"}, ["second"]),
        ({"PIP_CONFIG_FILE": "{root}/named", "named": "[global]\nfind-links = {second}"}, ["second"]),
        ({"user/pip/pip.conf": "[install]\nno-index = On"}, ["no index"]),
        ({"user/pip/pip.conf": "[install]\nno-index = y", "PIP_NO_INDEX": "off"}, ["first"]),
    ],
)
def test_pips_settings_count_in_pips_order(tmp_path, configure, settings, expected):
    configure({"PIP_CONFIG_FILE": None, "home/.pip/pip.conf": "[global]\nindex-url = {first}"} | settings)
    assert indexes_in_use(tmp_path) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"PIP_NO_INDEX": "perhaps"},
        {"PIP_CONFIG_FILE": "{root}/named", "named": "index-url = http://me:secret@localhost/simple"},
        {"project/uv.toml": "index-url = http://me:secret@localhost/simple"},
        {"PIP_INDEX_URL": "http://me:secret/secret@localhost/simple"},
        {"PIP_INDEX_URL": "http://me:secret?secret@localhost/simple"},
        {"project/uv.toml": "index-url = http://localhost/simple?token=secret"},
        {"project/uv.toml": "index-url = http://localhost/simple?token=secret@secret"},
    ],
)
def test_settings_that_cannot_be_read_block_and_show_no_password(configure, settings):
    configure(settings)
    with pytest.raises(BuildFailed) as raised:
        interpreter_for(release())
    assert "secret" not in str(raised.value)


def test_a_file_of_uvs_that_cannot_be_read_is_named(tmp_path):
    write_files(tmp_path, {"uv.toml": "no TOML"})
    for path in (tmp_path / "uv.toml", tmp_path / "gone.toml"):
        with pytest.raises(BuildFailed, match=str(path)):
            index_settings(f"Found user configuration in: `{path}`")


def test_a_relative_cache_dir_counts_from_the_working_directory(tmp_path, configure):
    configure({"UV_CACHE_DIR": None, "user/uv/uv.toml": 'cache-dir = "relative"'})
    Installer().venv(tmp_path / "venv")
    assert list(tmp_path.rglob("relative")) == [tmp_path / "project/inner/relative"]


def test_a_new_password_is_no_new_index(configure):
    def sources(url):
        configure({"PIP_INDEX_URL": url})
        return Installer().sources

    assert sources("http://a:b@localhost/one") == sources("http://c:d@localhost/one") != sources("http://localhost/two")


@pytest.mark.slow
def test_an_environment_stands_only_for_the_index_that_it_came_from(tmp_path, configure):
    for name in NAMES:
        make_index(tmp_path / name)
    configure({"PIP_INDEX_URL": "{second}"})
    assert origin() == "second"
    configure({"project/pyproject.toml": '[tool.uv]\nindex-url = "{first}"'})
    assert origin() == "first"


@pytest.mark.slow
def test_pips_no_index_holds_for_installing_and_for_bisect(tmp_path, configure):
    make_index(tmp_path / "first", ["1.20.0", "1.22.0", "1.23.0"])
    make_index(tmp_path / "second", ["1.20.0", "1.21.0", "1.23.0"])
    configure({"PIP_INDEX_URL": "{second}", "PIP_FIND_LINKS": "{root}/first/links"})
    configure({"project/uv.toml": "[pip]\ngenerate-hashes = true\nemit-index-url = true"})
    assert releases_between("onnxruntime", "1.20.0", "1.23.0") == ["1.21.0", "1.22.0"]
    configure({"PIP_NO_INDEX": "1"})
    assert (releases_between("onnxruntime", "1.20.0", "1.23.0"), origin()) == (["1.22.0"], "first")
    with pytest.raises(BuildFailed):
        origin("1.21.0")


def test_the_indexes_of_all_of_uvs_files_count_in_uvs_order(tmp_path, configure):
    configure({"project/uv.toml": '[[index]]\nurl = "../second"', "user/uv/uv.toml": 'index = [{{url = "{first}"}}]'})
    second, first = Installer().sources
    assert f'"{tmp_path}/second"' in second
    assert f'"{tmp_path}/first"' in first


def test_an_index_is_never_dropped_if_uvs_log_changes(configure, monkeypatch):
    configure({"project/uv.toml": 'index-url = "{first}"'})
    monkeypatch.setattr("harness.engines.builds.installer.index_settings", lambda log: "")
    with pytest.raises(BuildFailed, match="cannot tell which index"):
        Installer()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("earliest", "latest", "expected"),
    [
        ("1.20.0rc0", "1.22", "1.20.0rc1 1.20.0 1.20.0.post1 1.21.0"),
        ("1.20", "1.21.0rc2", "1.20.0.post1 1.21.0.dev1 1.21.0rc1"),
        ("1.20.0.post1", "1.21.0", ""),
        ("1.19.0", "1.21.1", "1.20.0 1.20.0.post1 1.21.0"),
        ("1.21.1", "1.22.0", ""),
    ],
)
def test_any_release_may_be_an_end(tmp_path, configure, earliest, latest, expected):
    versions = "1.19.0 1.20.0rc0 1.20.0rc1 1.20.0 1.20.0.post1 1.21.0.dev1 1.21.0rc1 1.21.0rc2 1.21.0 1.21.1 1.22.0"
    configure({"UV_DEFAULT_INDEX": make_index(tmp_path / "first", versions.split(), yanked=["1.19.0", "1.21.1"])})
    assert releases_between("onnxruntime", earliest, latest) == expected.split()


def test_an_index_without_the_package_is_an_error_and_no_empty_list(tmp_path, configure):
    configure({"UV_DEFAULT_INDEX": make_index(tmp_path / "first", [])})
    with pytest.raises(BuildFailed):
        releases_between("onnxruntime", "1.20.0", "1.23.0")


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 403, 404])
@pytest.mark.parametrize("yanked", [[], ["1.20.0"]])
def test_an_index_that_fails_once_part_way_is_an_error_and_no_short_list(tmp_path, configure, status, yanked):
    make_index(tmp_path / "first", ["1.20.0", "1.21.0", "1.22.0", "1.23.0"], yanked)
    pages = []

    class FailsOnce(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/onnxruntime/":
                pages.append(self.path)
                if len(pages) == 2:
                    return self.send_error(status)
            return super().do_GET()

    handler = functools.partial(FailsOnce, directory=tmp_path / "first")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        configure({"UV_OFFLINE": None, "UV_NO_CACHE": "1", "NO_PROXY": "127.0.0.1", "UV_DEFAULT_INDEX": url})
        try:
            with pytest.raises(BuildFailed):
                releases_between("onnxruntime", "1.20.0", "1.23.0")
            assert releases_between("onnxruntime", "1.20.0", "1.23.0") == ["1.21.0", "1.22.0"]
        finally:
            server.shutdown()


RESOLVER = """resolution = "lowest"
prerelease = "disallow"
exclude-newer = "2001-01-01"
constraint-dependencies = ["onnxruntime<1.21"]
override-dependencies = ["onnxruntime==1.20.0"]
exclude-dependencies = ["onnxruntime"]
no-build = true
index = [{{url = "{first}", default = true}}]
pip = {{python-version = "3.8", no-emit-package = ["onnxruntime"], require-hashes = true, target = "elsewhere"}}
"""
PROJECT = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=4"\n[tool.uv]\n'


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"project/pyproject.toml": PROJECT + RESOLVER + 'sources.onnxruntime.path = "fork"'},
        {"user/uv/uv.toml": RESOLVER},
        {"UV_CONFIG_FILE": "{root}/named.toml", "named.toml": RESOLVER},
        {"UV_DEFAULT_INDEX": "{first}", "UV_RESOLUTION": "lowest", "UV_EXCLUDE_NEWER": "2001-01-01"}
        | {"UV_OVERRIDE": "{root}/pins", "UV_CONSTRAINT": "{root}/pins", "pins": "onnxruntime==1.20.0"}
        | {"UV_REQUIRE_HASHES": "1", "UV_PYTHON": "3.8", "UV_NO_BUILD": "1", "UV_NO_BINARY": "1"},
    ],
)
def test_resolver_settings_change_neither_the_list_nor_what_is_installed(tmp_path, configure, settings):
    make_index(tmp_path / "first", ["1.20.0", "1.21.0", "1.22.0", "1.23.0"])
    configure(settings)
    assert releases_between("onnxruntime", "1.20.0", "1.23.0") == ["1.21.0", "1.22.0"]
    assert any(interpreter_for(release("1.22.0")).parents[1].rglob("onnxruntime-1.22.0.dist-info"))
