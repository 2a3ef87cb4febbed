"""Real servers on loopback, for as long as a test needs them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(module, *arguments, **environment):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **quiet) as server:
        try:
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def dask_scheduler():
    port = free_port()
    with serving("distributed.cli.dask_scheduler", "--port", port, *_ON_LOOPBACK):
        wait_until(lambda: listens(port))
        yield f"tcp://127.0.0.1:{port}"


@contextlib.contextmanager
def dask_workers(scheduler, **environments):
    """One worker for each keyword, with those variables."""
    import distributed

    command = ["distributed.cli.dask_worker", scheduler, "--nthreads", 1, "--no-nanny", *_ON_LOOPBACK]
    with distributed.Client(scheduler, set_as_default=False) as client, contextlib.ExitStack() as stack:
        wait_until(lambda: not client.nthreads())
        started = {
            name: stack.enter_context(serving(*command, "--name", name, **env)) for name, env in environments.items()
        }
        client.wait_for_workers(len(started), 60)
        yield started
