"""The main loop of a worker process."""

import ctypes
import faulthandler
import gc
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection

from harness.workers.link import Call, Done, Link

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        # A worker that hangs in an engine would outlive a parent that was killed outright.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # Imports make many objects and no garbage; collecting among them takes a quarter of the start-up time.
    gc.set_threshold(200_000, 10, 10)
    connection = Connection(descriptor)
    while True:
        try:
            call = connection.recv()
        except EOFError:
            return
        if isinstance(call, Call):  # else more cores, for a job that has just ended
            link = Link(connection, call)
            with link.cleanup:
                value = call.function(call.argument, link)
            connection.send(Done(value, link.retire))
