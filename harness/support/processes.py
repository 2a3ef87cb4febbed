"""The state of a process in which an engine runs: its memory, its floating-point mode, and how it ended."""

import contextlib
import ctypes
import functools
import signal
import subprocess
from collections.abc import Iterator

from harness.results import Failure, FailureKind

_M_PERTURB = -6
_FENV_BYTES = 256  # more than any system's fenv_t
_libc = ctypes.CDLL(None)
_mallopt = getattr(_libc, "mallopt", lambda *_: 0)


@contextlib.contextmanager
def poisoned_memory() -> Iterator[None]:
    """Has glibc fill new memory with a pattern.

    Otherwise an output that an engine never writes could hold the right answer, left by an earlier run.
    """
    _mallopt(_M_PERTURB, 0xA5)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)


@contextlib.contextmanager
def engine_float_mode() -> Iterator[None]:
    """Keeps an engine's floating-point mode, such as flushing denormals to zero, for the engine's own calls.

    The mode belongs to the thread, and so would also hold while tensors are read and compared.
    """
    ours = _float_mode()
    _libc.fesetenv(_engines_mode())
    try:
        yield
    finally:
        _libc.fegetenv(_engines_mode())
        _libc.fesetenv(ours)


def _float_mode() -> "ctypes.Array[ctypes.c_char]":
    _libc.fegetenv(mode := ctypes.create_string_buffer(_FENV_BYTES))
    return mode


_engines_mode = functools.cache(_float_mode)


def cause_of_death(process: "subprocess.Popen[bytes]") -> Failure:
    """Says how a process ended that has stopped answering, and is about to be gone."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    code = process.returncode
    if code is None or code >= 0:
        return Failure(FailureKind.CRASH, f"the worker exited with status {code}")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    detail = "killed, most likely for lack of memory" if -code == signal.SIGKILL else signal.strsignal(-code)
    return Failure(FailureKind.CRASH, f"crashed with {name} ({detail})", signal=name)
