"""The process in which a build's engine runs. It needs the engine, numpy and onnx, and no other package."""

import itertools
import platform
import re
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.engines.builds.build import BuildFailed
from harness.engines.builds.messages import Loaded, Reply, Request, receive, send
from harness.engines.cache import Cache
from harness.engines.failures import failure_of, is_a_moved_api
from harness.engines.identity import loaded_code
from harness.engines.protocol import Engine, Program, Timer
from harness.engines.targets import Target
from harness.errors import Unavailable
from harness.models.model import Model
from harness.results import Failure, Stage
from harness.support.machine import loaded_libraries
from harness.support.processes import scrambled_memory, set_up_child
from harness.tensors.signature import Array, Tensors

Growing = Mapping[str, Sequence[int]]


def main(descriptor: int, parent: int) -> None:
    connection = set_up_child(descriptor, parent)
    host = Host(connection)
    with suppress(EOFError):
        while True:
            try:
                request = receive(connection)
                assert isinstance(request, Request)
                reply = Reply(getattr(host, request.method)(*request.arguments))
            except EOFError:
                raise
            except (Exception, SystemExit) as error:
                reply = Reply(failure=_missing_package(error, host.target) or failure_of(error, host.target.kind))
            send(connection, reply)


def _missing_package(error: BaseException, target: Target) -> Failure | None:
    """What the build lacks beside its engine says nothing about the engine, and so blocks the case."""
    cause = error.__context__ if isinstance(error, Unavailable) else error
    if not isinstance(cause, ImportError) or is_a_moved_api(cause, target.kind):
        return None
    package = (cause.name or "").partition(".")[0]
    if package == target.kind.module:
        return None
    remedy = f"install it there or, for a published release, give the target `packages: [{package or 'NAME'}]`"
    return BuildFailed(f"the build of {target.name} lacks something that it needs: {cause}; {remedy}").failure


class Host:
    """The methods that a worker can call. Programs and timers go by number."""

    target: Target

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._engines: dict[str, Engine] = {}
        self._numbers = itertools.count()
        self._programs: dict[int, Program] = {}
        self._timers: dict[int, Timer] = {}
        self._cleanup = ExitStack()

    def start(self, name: str, target: Target) -> Loaded:
        self.target = target
        engine = self._engines[name] = target.kind.start(target)
        import numpy as np
        import onnx

        release = None
        if target.build and target.build.version:
            # Its record's folder is `name-version.dist-info`. importlib.metadata takes long to import.
            name = re.sub(r"[-.]", "_", target.kind.package or "").lower()
            records = [
                path.stem.lower().partition("-") for path in Path(sysconfig.get_path("purelib")).glob("*.dist-info")
            ]
            release = next((version for package, _, version in records if package == name), None)
        spec = find_spec(target.kind.module or type(engine).__module__)
        file = spec and spec.origin
        others = f"Python {platform.python_version()}, numpy {np.__version__}, onnx {onnx.__version__}"
        code = loaded_code(target, engine)
        return Loaded(engine.version, release, Path(file).parent if file else None, loaded_libraries(), others, code)

    def prepare(
        self,
        name: str,
        model: Model,
        inputs: Tensors,
        outputs: Sequence[str],
        cache: Cache | None,
        timeout: float,
        growing: Growing,
    ) -> tuple[int, Program]:
        """Its number, and the program without its functions."""
        context = _Context(self._connection, self._cleanup, cache, timeout)
        context.growing = growing
        program = self._engines[name].prepare(model, inputs, outputs, context)
        self._programs[number := next(self._numbers)] = program
        return number, replace(program, run=_runs_in_the_host, bind=None, timer=None)

    def run(self, number: int, inputs: Tensors) -> list[Array]:
        with scrambled_memory():
            return list(self._programs[number].run(inputs))

    def make_timer(self, number: int, inputs: Tensors) -> None:
        self._timers[number] = self._programs[number].timer_for(inputs)

    def time(self, number: int, runs: int) -> list[float]:
        return self._timers[number](runs)

    def forget(self, numbers: list[int]) -> None:
        for number in numbers:
            self._programs.pop(number, None)
            self._timers.pop(number, None)

    def end_job(self) -> None:
        self.forget(list(self._programs))
        self._cleanup.close()


def _runs_in_the_host(inputs: Tensors) -> list[Array]:
    raise NotImplementedError


class _Context:
    """Hands an engine's calls on to the job's own context, in the worker."""

    def __init__(self, connection: Connection, cleanup: ExitStack, cache: Cache | None, timeout: float) -> None:
        self._connection, self._cleanup, self.cache, self.timeout = connection, cleanup, cache, timeout

        self.job: object = cleanup
        self.growing: Growing = {}

    def enter(self, stage: Stage) -> None:
        self._ask("enter", stage)

    def cores(self) -> int:
        return self._ask("cores")

    def warn(self, text: str) -> None:
        self._ask("warn", text)

    def at_end(self, callback: Callable[[], None]) -> None:
        self._cleanup.callback(callback)

    def _ask(self, method: str, *arguments: object) -> Any:
        send(self._connection, Request(method, arguments))
        reply = receive(self._connection)
        assert isinstance(reply, Reply)
        return reply.value
