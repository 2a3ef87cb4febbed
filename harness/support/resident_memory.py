"""Reads how much memory this process holds (its resident set). Only Linux says so exactly."""

import ctypes
import re
from pathlib import Path

# For a process that is measured: glibc then gives a large block back at once, whatever was allocated before.
VARIABLES = {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=65536"}
_PROCESS = Path("/proc/self")
_RESET_THE_PEAK = "5"
_SET_THP_DISABLE = 41
_libc = ctypes.CDLL(None)


def can_be_measured() -> bool:
    """Says whether the system has the figures, and lets the peak be reset."""
    try:
        reset_peak()
        resident_bytes()
    except OSError:
        return False
    return True


def resident_bytes() -> int:
    """Returns the size of the resident set, after malloc has given its free pages back."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
    return _figure("smaps_rollup", "Rss")  # the figure in `status` lags by some pages for each core


def peak_bytes() -> int:
    """Returns the largest resident set since `reset_peak`."""
    return _figure("status", "VmHWM")


def reset_peak() -> None:
    """Makes the present resident set the peak."""
    (_PROCESS / "clear_refs").write_text(_RESET_THE_PEAK)


def turn_huge_pages_off() -> None:
    """Turns transparent huge pages off, with which the resident set would move in steps of 2 MB."""
    _libc.prctl(_SET_THP_DISABLE, 1, 0, 0, 0)


def _figure(file: str, key: str) -> int:
    if not (found := re.search(rf"^{key}:\s+(\d+) kB".encode(), (_PROCESS / file).read_bytes(), re.MULTILINE)):
        raise OSError(f"{file} has no {key}")
    return 1024 * int(found[1])
