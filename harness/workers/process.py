"""One worker process, as its parent sees it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection

from harness.results import Failure
from harness.support.processes import cause_of_death
from harness.workers.link import Owner

LOG_BYTES = 16_000
# On a crash TVM prints the native stack, most of which is the interpreter's own.
_INTERPRETER_FRAME = re.compile(r'^  File "(\./)?(Python|Objects|Modules|Include)/.*\n', re.MULTILINE)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from harness.workers.main import main; main(*map(int, sys.argv[1:3]))"


class WorkerProcess:
    """A child in a process group of its own, with a connection to it and the end of what it printed."""

    def __init__(self, owner: Owner, scratch: str) -> None:
        self.owner = owner
        ours, theirs = socket.socketpair()
        environment = {
            # Huge pages, where the kernel offers them: page faults are half the time of loading weights.
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
            **os.environ,
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "TMPDIR": scratch,
            # For numpy, which would start a thread for each core in every worker.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            **dict(owner.variables),
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=environment,
                # In a group of its own, Ctrl-C passes it by, and one signal ends it and its compilers.
                start_new_session=True,
            )
        assert self._process.stdout
        self.connection = Connection(ours.detach())
        self.output = self._process.stdout
        self.output_open = True
        os.set_blocking(self.output.fileno(), False)
        self._log = b""

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        # If it has died, that shows when its connection is read.
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def drain_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self.output.fileno(), 1 << 20)
            self.output_open = bool(chunk)
            self._log = (self._log + chunk)[-LOG_BYTES:]

    def take_log(self) -> str:
        if self.output_open:
            self.drain_output()
        log, self._log = self._log, b""
        return _INTERPRETER_FRAME.sub("", _COLOUR_CODE.sub("", log.decode(errors="replace"))).strip()

    def cause_of_death(self) -> Failure:
        return cause_of_death(self._process)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self.connection.close()
        self.output.close()
        self.output_open = False
