"""A worker's stand-in for an engine that runs in the process of another build."""

import contextlib
import os
import socket
import subprocess
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.engines.builds.build import BuildFailed
from harness.engines.builds.environments import interpreter_for, store_in
from harness.engines.builds.messages import Loaded, Reply, Request, receive, send
from harness.engines.cache import make_private
from harness.engines.protocol import Context, Program, Timer
from harness.engines.targets import Target
from harness.errors import Failed
from harness.models.model import Model
from harness.results import FailureKind, Stage
from harness.support.processes import cause_of_death
from harness.tensors.signature import Tensors

# Imports this package by its path, since the folder that it is in may also hold our own engines.
_BOOT = """import importlib.util, sys
if sys.version_info < (3, 11): sys.exit("it has Python %d.%d, and 3.11 or later is needed" % sys.version_info[:2])
spec = importlib.util.spec_from_file_location("harness", sys.argv[1])
sys.modules["harness"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["harness"])
from harness.engines.builds.host import main
main(int(sys.argv[2]), int(sys.argv[3]))"""
_PACKAGE_FILE = Path(__file__).parents[2] / "__init__.py"
# These would lead another Python to the engine that is installed here.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "TVM_HOME", "TVM_LIBRARY_PATH")


class HostedEngine:
    """Starts the host at once, and waits for it only when its answer is needed. After a crash it starts another."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._host()

    @property
    def version(self) -> str:
        return self._host().loaded(self._target).engine

    @property
    def origin(self) -> str:
        loaded = self._host().loaded(self._target)
        return f"{loaded.path} ({loaded.others})"

    @property
    def code(self) -> list[str]:
        return self._host().loaded(self._target).code

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        host = self._host()
        host.loaded(self._target)
        context.enter(Stage.IMPORT)
        context.at_end(host.end_job)
        host.forget_unused()
        ready = model.ready_for(inputs, outputs)
        number, program = host.call(
            context,
            "prepare",
            repr(self._target),
            ready,
            inputs,
            list(outputs),
            context.cache,
            context.timeout,
            context.growing,
        )

        def timer(given: Tensors) -> Timer:
            host.call(context, "make_timer", number, given)
            return partial(host.call, context, "time", number)

        program = replace(program, run=partial(host.call, context, "run", number), timer=timer)
        weakref.finalize(program, host.unused.append, number)
        return program

    def _host(self) -> "_HostProcess":
        """Targets that differ only in their settings share one."""
        key = self._target.engine, self._target.build
        if key not in _hosts or _hosts[key].is_lost:
            _hosts[key] = _HostProcess(self._target)
        return _hosts[key]


_hosts: dict[object, "_HostProcess"] = {}


class _HostProcess:
    """It shares the worker's log and process group, so that a timeout ends both."""

    def __init__(self, target: Target) -> None:
        self._starting: Target | None = target
        self._started: dict[str, Loaded | Exception] = {}
        self.unused: list[int] = []
        self.is_lost = False
        python = interpreter_for(target)
        ours, theirs = socket.socketpair()
        command = [str(python), "-u", "-c", _BOOT, str(_PACKAGE_FILE), str(theirs.fileno()), str(os.getpid())]
        try:
            with theirs:
                self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=variables_for(target))
        except OSError as error:
            raise BuildFailed(f"the build of {target.name} does not start: {python}: {error.strerror}") from None
        self._connection = Connection(ours.detach())
        self._send("start", repr(target), target)

    def loaded(self, target: Target) -> Loaded:
        """Starts the target's engine there, once. Raises a HarnessError."""
        if self._starting:
            first, self._starting = self._starting, None
            self._started[repr(first)] = self._start_of(first)
        if repr(target) not in self._started:
            self._send("start", repr(target), target)
            self._started[repr(target)] = self._start_of(target)
        if isinstance(started := self._started[repr(target)], Exception):
            raise started.with_traceback(None)
        return started

    def _start_of(self, target: Target) -> Loaded | Exception:
        try:
            loaded = self._answer(None)
            _check_what_was_loaded(target, loaded)
        except Failed as error:
            if error.failure.kind in (FailureKind.UNAVAILABLE, FailureKind.BAD_INPUT, FailureKind.HARNESS_FAULT):
                return error
            self.is_lost = self.is_lost and bool(self._started)  # if it never started, another would fare no better
            return BuildFailed(f"the build of {target.name} does not start: {error}")
        except BuildFailed as error:
            return error
        return loaded

    def call(self, context: Context | None, method: str, *arguments: object) -> Any:
        self._send(method, *arguments)
        return self._answer(context)

    def _send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # if it has died, that shows when its answer is read
            send(self._connection, Request(method, arguments))

    def forget_unused(self) -> None:
        if self.unused:
            self.call(None, "forget", [self.unused.pop() for _ in list(self.unused)])

    def end_job(self) -> None:
        if not self.is_lost:
            with contextlib.suppress(Failed):
                self.call(None, "end_job")

    def _answer(self, context: Context | None) -> Any:
        """Until its answer comes, the host may call the job's context."""
        try:
            while isinstance(message := receive(self._connection), Request):
                send(self._connection, Reply(getattr(context, message.method)(*message.arguments)))
        except (EOFError, OSError):
            self.is_lost = True
            raise Failed(cause_of_death(self._process)) from None
        except BaseException:
            # The host is in the middle of a call that will never be answered.
            self.is_lost = True
            self._process.kill()
            self._process.wait()
            raise
        if message.failure:
            raise Failed(message.failure)
        return message.value


def variables_for(target: Target) -> dict[str, str]:
    build = target.build
    assert build
    variables = {**os.environ, "PYTHONSAFEPATH": "1"}
    if build.version or build.python:
        variables = {name: value for name, value in variables.items() if name not in _NOT_INHERITED}
        # Bytecode goes to our own folder: a user's environment is never changed, and uv installs none.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        if make_private(store_in(build.home)):
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            variables["PYTHONPYCACHEPREFIX"] = str(store_in(build.home) / ".bytecode")
    return variables | dict(build.env)


def _check_what_was_loaded(target: Target, loaded: Loaded) -> None:
    """Python and TVM pass over a path that is wrong, and take whatever else they find."""
    assert target.build
    build, variables, fault = target.build, dict(target.build.env), None
    place = loaded.path.resolve() if loaded.path else Path("/")
    if build.version:
        from packaging.version import Version

        is_that_release = Version(Version(loaded.release or "0").public) == Version(Version(build.version).public)
        if not is_that_release or not place.is_relative_to(store_in(build.home).resolve()):
            fault = f"that is not the release {build.version} that was installed for it"
    for entry in map(Path, filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))):
        if not entry.exists():
            fault = f"its PYTHONPATH has {entry}, which does not exist"
        elif (
            target.kind.module
            and (entry / target.kind.module).is_dir()
            and place != (entry / target.kind.module).resolve()
        ):
            fault = f"its PYTHONPATH has another in {entry}"
    if (folders := variables.get("TVM_LIBRARY_PATH")) and loaded.libraries and target.engine == "tvm":
        parents = {parent for path in loaded.libraries if path.name.startswith("libtvm") for parent in path.parents}
        if parents.isdisjoint(Path(folder).resolve() for folder in folders.split(os.pathsep)):
            fault = f"none of its libraries came from its TVM_LIBRARY_PATH, {folders}"
    if fault:
        raise BuildFailed(f"{target.name} loaded {loaded.engine} from {loaded.path}, but {fault}")
