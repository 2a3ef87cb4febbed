"""The child processes in which engines run: how they are set up, and how they ended."""

import contextlib
import ctypes
import faulthandler
import functools
import gc
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection

from harness.results import Failure, FailureKind

_PR_SET_PDEATHSIG, _M_PERTURB = 1, -6
_FENV_BYTES = 256  # more than any system's fenv_t
_libc = ctypes.CDLL(None)
_mallopt = getattr(_libc, "mallopt", lambda *_: 0)


def set_up_child(descriptor: int, parent: int) -> Connection:
    """Gives the connection to the parent."""
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        # A child that hangs in an engine would outlive a parent that was killed outright.
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        os.kill(parent, 0)
    except ProcessLookupError:
        sys.exit()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # Imports make many objects and no garbage; collecting among them takes a quarter of the start-up time.
    gc.set_threshold(200_000, 10, 10)
    return Connection(descriptor)


@contextlib.contextmanager
def scrambled_memory() -> Iterator[None]:
    """Has glibc fill new memory with a pattern.

    Otherwise an output that an engine never writes could hold the right answer, left by an earlier run.
    """
    _mallopt(_M_PERTURB, 0xA5)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)


@contextlib.contextmanager
def engines_float_mode() -> Iterator[None]:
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
    """For a process that has stopped answering, and is about to be gone."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    code = process.returncode
    if code is None or code >= 0:
        return Failure(FailureKind.CRASH, f"the worker exited with status {code}")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    detail = "killed, most likely for lack of memory" if -code == signal.SIGKILL else signal.strsignal(-code)
    return Failure(FailureKind.CRASH, f"crashed with {name} ({detail})", signal=name)
