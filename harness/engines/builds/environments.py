"""The environments of published releases, kept beside the compile cache.

One is made under a hidden name and appears by one rename, so neither a second run nor `kill -9` can leave half of one.
A process that uses one holds a shared lock on its folder until it ends, and `clear_environments` leaves that one alone.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness.engines.builds.build import Build, BuildFailed
from harness.engines.builds.installer import Installer
from harness.engines.cache import make_private
from harness.engines.targets import Target
from harness.support.files import locked, scratch_folder

# 0.7.0 is slow to import.
_ALWAYS = ("numpy", "onnx", "ml_dtypes!=0.7.0", "xxhash")
# A plug-in may depend on this package, which its host imports from here. The marker never holds.
_WITHOUT_THE_HARNESS = 'model-harness; python_version < "0"'
_DRAFT = ".draft-"
# Kept open, by device and inode, so that this process's shared locks last until it ends.
_lock_descriptors: dict[tuple[int, int], int] = {}


def environments_folder(cache_folder: Path) -> Path:
    """Returns the folder of the environments, in the cache folder."""
    return cache_folder / "environments"


def interpreter_for(target: Target, say: Callable[[str], None] = lambda text: None) -> Path:
    """Returns the Python of the target's build. Raises BuildFailed.

    A release's environment is made if it is not there yet, and stays locked until this process ends.
    """
    assert target.build
    base = target.build.interpreter or Path(sys.executable)
    try:
        if not os.access(base, os.X_OK):
            raise BuildFailed(f"there is no Python at {base}")
        return _environment_of_release(target, target.build, base, say) / "bin/python" if target.build.version else base
    except (BuildFailed, OSError) as error:
        raise BuildFailed(f"the build of {target.name} cannot be had: {error}") from None


def _environment_of_release(target: Target, build: Build, base: Path, say: Callable[[str], None]) -> Path:
    if problem := make_private(store := environments_folder(build.cache_folder)):
        raise BuildFailed(problem)
    package, installer = target.package, Installer()
    requirements = [f"{package}=={build.version}", *_ALWAYS, *_pins(target), *build.packages]
    # The same version may be another build on another index.
    digest = hashlib.sha256(repr([requirements, base.resolve(), installer.sources]).encode()).hexdigest()
    folder = store / f"{package}-{build.version}-{digest[:8]}"
    if not _lock_shared(folder):
        say(f"installing {package} {build.version} for {target.name}, once")
        _make(folder, base, requirements, installer)
        say(f"installed {package} {build.version}")
    return folder


def _pins(target: Target) -> list[str]:
    """Returns what a release needs and does not declare. A package that the user pins is left to the user."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    assert target.build and target.build.version
    own = {canonicalize_name(Requirement(each).name) for each in target.build.packages}
    needed = [pin for pin, before in target.kind.pins if not before or Version(target.build.version) < Version(before)]
    return [pin for pin in needed if canonicalize_name(Requirement(pin).name) not in own]


def _lock_shared(folder: Path) -> bool:
    """Takes a shared lock on an environment. Returns False if it is not there, or if its Python has been removed."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    status = os.fstat(descriptor)
    if _lock_descriptors.setdefault((status.st_dev, status.st_ino), descriptor) != descriptor:
        os.close(descriptor)
    try:
        is_in_place = os.path.samestat(status, folder.stat())
    except FileNotFoundError:
        return False
    # Otherwise it was cleared before the lock was had, and another run has made it anew.
    return (folder / "bin/python").exists() if is_in_place else _lock_shared(folder)


def _make(folder: Path, base: Path, requirements: list[str], installer: Installer) -> None:
    """Makes an environment, which is locked from before it appears."""
    with scratch_folder(folder.parent, _DRAFT) as scratch:
        draft = scratch / folder.name
        installer.venv("--no-project", "--relocatable", "--python", base, draft)
        (scratch / "overrides.txt").write_text(_WITHOUT_THE_HARNESS)
        installer.pip(
            "install", "--python", draft / "bin/python", "--override", scratch / "overrides.txt", "--", *requirements
        )
        _lock_shared(draft)
        with locked(folder.parent):
            if _lock_shared(folder):  # another run was first
                return
            if folder.exists():  # its Python has been removed
                folder.rename(scratch / ".broken")
            draft.rename(folder)


def environments_in(cache_folder: Path) -> dict[str, int]:
    """Returns the size of each environment in bytes, by its name."""
    sizes = {}
    for folder in sorted(environments_folder(cache_folder).glob("[!.]*/")):
        with contextlib.suppress(OSError):
            sizes[folder.name] = sum(
                os.lstat(f"{top}/{name}").st_size for top, _, names in os.walk(folder) for name in names
            )
    return sizes


def clear_environments(cache_folder: Path) -> list[str]:
    """Removes those that no process is using or making, and names the others."""
    if not (store := environments_folder(cache_folder)).is_dir():
        return []
    with scratch_folder(store, _DRAFT) as scratch, locked(store):
        left = {
            folder.name
            for folder in store.glob("[!.]*/")
            if not _move_unless_locked(folder, scratch / f".{folder.name}")
        }
        with contextlib.suppress(FileNotFoundError):  # a draft may go at any moment
            left |= {draft.name for draft in store.glob(f"{_DRAFT}*/[!.]*/")}
    if not left:  # Python can lose its bytecode at any time, but a run would have to wait for it again
        shutil.rmtree(store / ".bytecode", ignore_errors=True)
    return sorted(left)


def _move_unless_locked(folder: Path, destination: Path) -> bool:
    """Moves an environment, unless a process has a lock on it. Says whether it did."""
    with contextlib.suppress(BlockingIOError), locked(folder, wait=False):
        folder.rename(destination)
        return True
    return False
