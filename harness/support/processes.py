"""How a process ended, as data."""

import contextlib
import signal
import subprocess

from harness.results import Failure, FailureKind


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
