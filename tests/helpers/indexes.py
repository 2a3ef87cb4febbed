"""Package indexes in local folders, whose wheels hold nothing but the name of their index."""

import os
import zipfile

from helpers.folders import write_files

from harness.config.overrides import override, suite_options


def make_index(folder, versions=("1.20.0",), yanked=()):
    """Gives the URL of the index. The folder `links` in it has the same wheels, for find-links."""
    releases = [(name, "9.0") for name in ("numpy", "onnx", "ml_dtypes", "xxhash")]
    (folder / "links").mkdir(parents=True)
    for package, version in [*releases, *(("onnxruntime", version) for version in versions)]:
        file, info = f"{package}-{version}-py3-none-any.whl", f"{package}-{version}.dist-info"
        with zipfile.ZipFile(folder / "links" / file, "w") as wheel:
            wheel.writestr(f"{package}.origin", folder.name)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        (pages := folder / package.replace("_", "-")).mkdir(exist_ok=True)
        with (pages / "index.html").open("a") as page:
            page.write(f'<a href="../links/{file}"{" data-yanked" * (version in yanked)}>{file}</a>\n')
    return folder.as_uri()


def without_settings(folder, monkeypatch):
    """Works offline in `project/inner`, where uv and pip have none of this machine's settings."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "SSL_CERT_"))]:
        monkeypatch.delenv(name)
    places = {"HOME": "home", "XDG_CONFIG_HOME": "user", "XDG_CONFIG_DIRS": "system", "UV_CACHE_DIR": "uv"}
    for name, place in (places | {"MODEL_HARNESS_CACHE": "cache"}).items():
        monkeypatch.setenv(name, str(folder / place))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    write_files(folder, {"system/uv/uv.toml": "", "project/inner/.keep": ""})
    monkeypatch.chdir(folder / "project/inner")


def release(version="1.20.0"):
    return override(suite_options(None), [f"onnxruntime@{version}"]).targets[0]
