"""One worker process, as the pool sees it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from harness.workers.link import Owner, ProgressMailbox, TaskProgress
from harness.workers.process import ChildProcess

LOG_BYTES = 16_000
# On a crash TVM prints the native stack, most of which is the interpreter's own.
_INTERPRETER_FRAME = re.compile(r'^  File "(\./)?(Python|Objects|Modules|Include)/.*\n', re.MULTILINE)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Worker(ChildProcess):
    """A child in a process group of its own, with its progress and the end of what it printed."""

    def __init__(self, owner: Owner, scratch: Path) -> None:
        self.owner = owner
        self.mailbox = ProgressMailbox(*socket.socketpair(type=socket.SOCK_DGRAM))
        environment = {
            # Huge pages, where the kernel offers them: page faults are half the time of loading weights.
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
            **os.environ,
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "TMPDIR": str(scratch),
            # For numpy, which would start a thread for each core in every worker.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            **dict(owner.variables),
        }
        super().__init__(
            "harness.workers.link",
            descriptors=self.mailbox.descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            # In a group of its own, Ctrl-C passes it by, and one signal ends it and its compilers.
            start_new_session=True,
        )
        assert self._process.stdout
        self.output = self._process.stdout
        self.output_open = True
        os.set_blocking(self.output.fileno(), False)
        self._log = b""
        self.last_progress = TaskProgress()  # known once it is closed

    def drain_output(self) -> None:
        """Reads what the worker has printed, so that it never blocks on a full pipe."""
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self.output.fileno(), 1 << 20)
            self.output_open = bool(chunk)
            self._log = (self._log + chunk)[-LOG_BYTES:]

    def take_log(self) -> str:
        """Returns the end of what the worker has printed since the last call."""
        if self.output_open:
            self.drain_output()
        log, self._log = self._log, b""
        return _INTERPRETER_FRAME.sub("", _COLOUR_CODE.sub("", log.decode(errors="replace"))).strip()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        super().close()
        self.last_progress = self.mailbox.latest()
        self.output.close()
        self.output_open = False
        self.mailbox.close()
