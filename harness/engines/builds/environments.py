"""The environments of published releases, kept beside the compile cache.

One is made under a hidden name and appears by one rename, so neither a second run nor `kill -9` can leave half of one.
"""

import contextlib
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness.engines.builds.build import BuildFailed
from harness.engines.builds.installer import Installer
from harness.engines.cache import make_private
from harness.engines.targets import Target
from harness.support.files import scratch_folder

# 0.7.0 is slow to import.
_ALWAYS = ("numpy", "onnx", "ml_dtypes!=0.7.0", "xxhash")


def store_in(home: Path) -> Path:
    return home / "environments"


def interpreter_for(target: Target, say: Callable[[str], None] = lambda text: None) -> Path:
    """Makes the environment of a release if it is not there yet. Raises BuildFailed."""
    build, package = target.build, target.package
    assert build
    base = build.interpreter or Path(sys.executable)
    if not os.access(base, os.X_OK):
        raise BuildFailed(f"the build of {target.name} cannot be had: there is no Python at {base}")
    if not build.version:
        return base
    if problem := make_private(store := store_in(build.home)):
        raise BuildFailed(f"the build of {target.name} cannot be had: {problem}")
    requirements = [f"{package}=={build.version}", *_ALWAYS, *_pins(target), *build.packages]
    try:
        installer = Installer()
        # The same version may be another build on another index.
        digest = hashlib.sha256(repr([requirements, base.resolve(), installer.sources]).encode()).hexdigest()
        folder = store / f"{package}-{build.version}-{digest[:8]}"
        if not (folder / "bin/python").exists():
            say(f"installing {package} {build.version} for {target.name}, once")
            _make(folder, base, requirements, installer)
            say(f"installed {package} {build.version}")
    except (BuildFailed, OSError) as error:
        raise BuildFailed(f"the build of {target.name} cannot be had: {error}") from None
    return folder / "bin/python"


def _pins(target: Target) -> list[str]:
    """What a release needs and does not declare. A package that the user pins is left to the user."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    assert target.build and target.build.version
    own = {canonicalize_name(Requirement(each).name) for each in target.build.packages}
    needed = [pin for pin, before in target.kind.pins if not before or Version(target.build.version) < Version(before)]
    return [pin for pin in needed if canonicalize_name(Requirement(pin).name) not in own]


def _make(folder: Path, base: Path, requirements: list[str], installer: Installer) -> None:
    with scratch_folder(folder.parent, ".draft-") as scratch:
        draft = scratch / "environment"
        installer.venv("--no-project", "--relocatable", "--python", base, draft)
        installer.pip("install", "--python", draft / "bin/python", "--", *requirements)
        if folder.exists() and not (folder / "bin/python").exists():  # its Python has been removed
            folder.rename(scratch / "broken")
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # else another run was first
                raise


def environments_in(home: Path) -> dict[str, int]:
    """The size of each in bytes, by its name."""
    sizes = {}
    for folder in sorted(store_in(home).glob("[!.]*/")):
        with contextlib.suppress(OSError):
            sizes[folder.name] = sum(
                os.lstat(f"{top}/{name}").st_size for top, _, names in os.walk(folder) for name in names
            )
    return sizes


def clear_environments(home: Path) -> None:
    if (store := store_in(home)).is_dir():
        with scratch_folder(store, ".draft-") as scratch:
            for folder in store.glob("[!.]*/"):
                folder.rename(scratch / folder.name)
        shutil.rmtree(store / ".bytecode", ignore_errors=True)
