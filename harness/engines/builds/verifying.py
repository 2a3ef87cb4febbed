"""Checks that a host has loaded the build that its target names.

Python and the system's loader pass over a path that is wrong, and take whatever else they find.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from harness.engines.builds.build import Build, BuildFailed, LoadedBuild
from harness.engines.builds.environments import environments_folder
from harness.engines.targets import Target
from harness.support.machine import folders_in

_MODULES = ("*.py", "*.so", "*/__init__.py", "*.dist-info")  # some model may need them, though the start did not


def check_what_was_loaded(target: Target, loaded: LoadedBuild) -> None:
    """Checks that the host has loaded the target's build, and no other. Raises BuildFailed."""
    if target.build and (fault := next(_faults(target.build, target.kind.module, loaded), None)):
        raise BuildFailed(f"{target.name} loaded {loaded.engine} from {loaded.path}, but {fault}")


def _faults(build: Build, module: str | None, loaded: LoadedBuild) -> Iterator[str]:
    place = loaded.path.resolve() if loaded.path else Path("/")
    if build.version:
        from packaging.version import Version

        is_that_release = Version(Version(loaded.release or "0").public) == Version(Version(build.version).public)
        if not is_that_release or not place.is_relative_to(environments_folder(build.cache_folder).resolve()):
            yield f"that is not the release {build.version} that was installed for it"
    yield from _python_path_faults(build, module, place, {folder.resolve() for folder in loaded.import_folders})
    yield from _library_path_faults(folders_in(dict(build.env).get("LD_LIBRARY_PATH")))


def _library_path_faults(folders: list[Path]) -> Iterator[str]:
    """Finds useless folders among those that the target adds. Those from the shell may well be stale."""
    inherited = folders_in(os.environ.get("LD_LIBRARY_PATH"))
    added = [folder for folder in folders if folder not in inherited]
    yield from (f"its LD_LIBRARY_PATH has {folder}, which does not exist" for folder in added if not folder.exists())
    if added and not any(any(folder.glob("*.so*")) for folder in added):
        yield f"its LD_LIBRARY_PATH has {added[0]}, which holds no library"


def _python_path_faults(build: Build, module: str | None, place: Path, used: set[Path]) -> Iterator[str]:
    """Unless the engine came from its PYTHONPATH, each entry has to serve for something else."""
    entries = folders_in(dict(build.env).get("PYTHONPATH"))
    yield from (f"its PYTHONPATH has {entry}, which does not exist" for entry in entries if not entry.exists())
    holders = [entry for entry in entries if module and (entry / module).is_dir()]
    for entry in holders:
        if place != (entry / (module or "")).resolve():
            yield f"its PYTHONPATH has another in {entry}"
    for entry in [] if holders else entries:
        is_used = entry.resolve() in used
        if module and (package := _package_near(entry, module, is_used)):
            yield f"its PYTHONPATH has {entry}, and the package is {package}; name the folder that holds that"
        elif not is_used and not any(any(entry.glob(pattern)) for pattern in _MODULES):
            yield f"its PYTHONPATH has {entry}, which holds nothing to import"


def _package_near(entry: Path, module: str, is_used: bool) -> Path | None:
    """Finds the engine's package, if the entry is too high for it, too deep, or another folder of its checkout."""
    candidates = [*entry.glob(f"*/{module}"), *([entry] if entry.name == module else [])]
    if not is_used:
        candidates += [
            *entry.glob(f"*/python/{module}"),
            *(each / "python" / module for each in entry.resolve().parents),
        ]
    return next((folder for folder in candidates if (folder / "__init__.py").is_file()), None)
