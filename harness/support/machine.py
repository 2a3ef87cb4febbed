"""Facts about this machine."""

import contextlib
import functools
import math
import os
import platform
import subprocess
from pathlib import Path

_FEWEST_FREE_FILES = 64


def usable_cores() -> int:
    """Counts the cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@functools.cache
def _cpu_facts() -> dict[str, str]:
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first_core.splitlines())}


def cpu_features() -> str:
    """Returns the CPU's feature flags."""
    return _cpu_facts().get("flags") or _cpu_facts().get("Features") or platform.processor()


def loaded_libraries() -> list[Path]:
    """Lists the shared libraries in this process, where the system says."""
    with contextlib.suppress(OSError):
        mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        return sorted(Path(path) for path in mapped if ".so" in path)
    return []


def is_nearly_full(folder: Path, least_bytes: int) -> bool:
    """Says whether the folder's disk has fewer free bytes than that, or hardly any free inodes."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # A file system with no limit on files gives 0 for their number.
    return disk.f_bavail * disk.f_frsize < least_bytes or bool(disk.f_files and disk.f_favail < _FEWEST_FREE_FILES)


def folders_in(search_path: str | None) -> list[Path]:
    """Splits a variable such as PATH into its folders."""
    return [Path(entry) for entry in (search_path or "").split(os.pathsep) if entry]


def describe_machine() -> dict[str, str]:
    """Describes this machine for a report."""
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": _cpu_facts().get("model name") or platform.machine(),
        "cores": str(usable_cores()),
    }


def place_in_git(folder: Path) -> tuple[str, str | None]:
    """Returns the folder's path in its repository, or else its name, and the commit checked out."""
    command = ["git", "-C", str(folder), "rev-parse", "HEAD", "--show-prefix"]
    try:
        printed = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return folder.resolve().name, None
    commit, prefix = os.fsdecode(printed).split("\n")[:2]
    return prefix.rstrip("/") or ".", commit
