"""Starts a child process, talks to it, and says how it died. Workers and the hosts of other builds are both such."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.errors import Failed
from harness.support.processes import cause_of_death
from harness.workers.channel import Channel

_PR_SET_PDEATHSIG = 1
_OUR_FOLDER = Path(__file__).parents[2]
# Each package is imported by its path, since its folder may also hold engines that the child must not see.
_BOOT = """import sys
if sys.version_info < (3, 11): sys.exit("it has Python %d.%d, and 3.11 or later is needed" % sys.version_info[:2])
sys.path[:] = {search_path!r} or sys.path
import importlib.machinery, importlib.util
for name, folder in {packages!r}.items():
    spec = importlib.machinery.PathFinder.find_spec(name, [folder])
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if spec.has_location: spec.loader.exec_module(module)
    else: module.__path__ = list(module.__path__)  # a namespace package would look for itself again, and elsewhere
from harness.workers.process import set_up_child
channel = set_up_child({socket}, {parent})
importlib.import_module({module!r}).main(channel, *{descriptors!r})"""


class ChildProcess:
    """A Python process that runs `main(channel, *descriptors)` of a module of ours.

    With `python`, it is another environment's, which needs none of our packages. It then sees only that environment,
    the harness, and `packages`, each of which is given with the folder that holds it. Raises OSError.
    """

    def __init__(
        self,
        module: str,
        python: Path | None = None,
        packages: Mapping[str, Path] = {},
        descriptors: Sequence[int] = (),
        **popen_arguments: Any,
    ) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours.detach())
        boot = _BOOT.format(
            search_path=[] if python else list(map(str, sys.path)),
            packages={name: str(folder) for name, folder in {"harness": _OUR_FOLDER, **packages}.items()},
            socket=theirs.fileno(),
            parent=os.getpid(),
            module=module,
            descriptors=list(descriptors),
        )
        with theirs:
            command = [python or sys.executable, "-u", "-c", boot]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno(), *descriptors], **popen_arguments)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        """Sends a message. If the child has died, that shows in `receive`."""
        with contextlib.suppress(OSError):
            self.channel.send(message)

    def receive(self) -> Any:
        """Waits for the child's next message. Raises Failed, with the cause, if it has died."""
        try:
            return self.channel.recv()
        except (EOFError, OSError):
            raise self.death() from None

    def death(self) -> Failed:
        """Returns the error that says how the child died."""
        return Failed(cause_of_death(self._process))

    def kill(self) -> None:
        """Kills the child, without waiting for it."""
        self._process.kill()

    def close(self) -> None:
        """Kills the child, waits until it is gone, and closes the channel."""
        self.kill()
        self._process.wait()
        self.channel.close()


def set_up_child(descriptor: int, parent: int) -> Channel:
    """Prepares the child's own process, and returns its channel to the parent."""
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        # A child that hangs in an engine would outlive a parent that was killed outright.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        os.kill(parent, 0)
    except ProcessLookupError:
        sys.exit()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # Imports make many objects and no garbage; collecting among them takes a quarter of the start-up time.
    gc.set_threshold(200_000, 10, 10)
    return Channel(descriptor)
