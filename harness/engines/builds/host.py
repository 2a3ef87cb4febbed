"""The child process in which another build's engine runs, or a reference. It needs only the engine, numpy and onnx."""

import itertools
import platform
import sys
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.engines.builds.build import BuildFailed, LoadedBuild
from harness.engines.failures import failure_of, is_api_mismatch, is_out_of_memory
from harness.engines.identity import loaded_code
from harness.engines.protocol import Compile, Engine, Growing, Program, Timer
from harness.engines.registry import start_engine
from harness.engines.targets import Target
from harness.errors import Unavailable
from harness.models.model import Model
from harness.results import Failure, Memory
from harness.support.processes import poisoned_memory
from harness.tensors.signature import Array, Tensors
from harness.workers.channel import Channel


@dataclass(frozen=True)
class Request:
    """A call of one method on the other side: of the `Host`, or of the worker's `Context`."""

    method: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Reply:
    """What that method returned, or how it failed."""

    value: Any = None
    failure: Failure | None = None
    retire: bool = False  # the host is unfit for another job


def main(channel: Channel) -> None:
    """Answers the worker's requests, until the worker is gone."""
    host = Host(channel)
    while True:
        try:
            request = channel.recv()
            channel.send(Reply(getattr(host, request.method)(*request.arguments)))
        except EOFError:
            return
        except (Exception, SystemExit) as error:
            if not host.target:  # the target itself could not be read, as when its package is missing here
                raise
            failure = _missing_package(error, host.target) or failure_of(error, host.target.kind)
            channel.send(Reply(failure=failure, retire=is_out_of_memory(error)))


def _missing_package(error: BaseException, target: Target) -> Failure | None:
    """Returns a failure that blocks the case if the build lacks a package beside its engine."""
    cause = error.__context__ if isinstance(error, Unavailable) else error
    if not target.build or not isinstance(cause, ImportError) or is_api_mismatch(cause, target.kind):
        return None
    package = (cause.name or "").partition(".")[0]
    if package == target.kind.module:
        return None
    remedy = f"install it there or, for a published release, give the target `packages: [{package or 'NAME'}]`"
    return BuildFailed(f"the build of {target.name} lacks something that it needs: {cause}; {remedy}").failure


class Host:
    """The methods that a worker can call. Programs and timers go by number."""

    target: Target | None = None

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._engines: dict[str, Engine] = {}
        self._numbers = itertools.count()
        self._imported: dict[int, Compile] = {}
        self._programs: dict[int, Program] = {}
        self._timers: dict[int, Timer] = {}
        self._cleanup = ExitStack()

    def start(self, key: str, target: Target) -> LoadedBuild:
        """Starts the target's engine, which goes by `key` from then on, and says what was loaded."""
        self.target = target
        engine = self._engines[key] = target.kind.start(target) if target.build else start_engine(target)
        import numpy as np
        import onnx

        release = (
            _installed_release(target.package) if target.package and target.build and target.build.version else None
        )
        spec = find_spec(target.kind.module or type(engine).__module__)
        file = spec and spec.origin
        others = f"Python {platform.python_version()}, numpy {np.__version__}, onnx {onnx.__version__}"
        code = loaded_code(target, engine)
        return LoadedBuild(
            engine.version, release, Path(file).parent if file else None, _import_folders(), others, code
        )

    def prepare(
        self, key: str, model: Model, inputs: Tensors, outputs: Sequence[str], timeout: float, growing: Growing
    ) -> tuple[int, Program | None]:
        """Imports a model. Returns a number for it, and its program unless that is still to be compiled."""
        context = _RemoteContext(self._channel, self._cleanup, timeout, growing)
        imported, number = self._engines[key].prepare(model, inputs, outputs, context), next(self._numbers)
        if isinstance(imported, Program):
            return number, self._keep(number, imported)
        self._imported[number] = imported
        return number, None

    def compile(self, number: int) -> Program:
        """Compiles a model that `prepare` has imported."""
        return self._keep(number, self._imported.pop(number)())

    def _keep(self, number: int, program: Program) -> Program:
        """Gives the program without its functions, which cannot be sent."""
        self._programs[number] = program
        return replace(program, run=_runs_in_the_host, bind=None, timer=None, profile=None)

    def run(self, number: int, inputs: Tensors) -> list[Array]:
        """Runs a program once."""
        # Not at the top: a build that lacks numpy has to get as far as saying so.
        from harness.tensors.tables import from_engine

        with poisoned_memory():
            return list(map(from_engine, self._programs[number].run(inputs)))

    def make_timer(self, number: int, inputs: Tensors) -> None:
        """Makes a program ready for `time`, on these inputs."""
        self._timers[number] = self._programs[number].timer_for(inputs)

    def time(self, number: int, runs: int) -> list[float]:
        """Returns the seconds of each of this many inferences."""
        return self._timers[number](runs)

    def profile(self, number: int) -> dict[str, float]:
        """Returns a program's profile, which is empty if it has none."""
        profile = self._programs[number].profile
        return dict(profile()) if profile else {}

    def memory(self, key: str, model: Model, inputs: Tensors, outputs: Sequence[str], timeout: float) -> Memory | None:
        """Measures the memory that a model takes here."""
        from harness.engines.memory import measure_memory

        def load(model: Model) -> Program:
            context = _RemoteContext(self._channel, self._cleanup, timeout, {})
            imported = self._engines[key].prepare(model, inputs, outputs, context)
            return imported if isinstance(imported, Program) else imported()

        try:
            return measure_memory(load, self.end_job, model, inputs)
        finally:
            self.end_job()

    def forget(self, numbers: list[int]) -> None:
        """Frees these programs."""
        for number in numbers:
            self._programs.pop(number, None)
            self._timers.pop(number, None)

    def end_job(self) -> None:
        """Frees all programs, and calls what the engine has left for the end of the job."""
        self.forget(list(self._programs))
        self._imported.clear()
        ended, self._cleanup = self._cleanup, ExitStack()
        ended.close()


def _installed_release(package: str) -> str | None:
    """Returns the version of a package in the environment's own folder, whatever else is on the search path."""
    from importlib.metadata import distributions

    return next((found.version for found in distributions(name=package, path=[sysconfig.get_path("purelib")])), None)


def _import_folders() -> list[Path]:
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    # Each dot in a name, and the `__init__` of a package, is one folder further from the entry.
    depths = {
        spec.origin: spec.name.count(".") + bool(spec.submodule_search_locations)
        for spec in specs
        if spec and spec.has_location
    }
    return list({parents[depth] for file, depth in depths.items() if depth < len(parents := Path(file).parents)})


def _runs_in_the_host(inputs: Tensors) -> list[Array]:
    raise NotImplementedError


class _RemoteContext:
    """Hands an engine's calls on to the job's own context, in the worker."""

    def __init__(self, channel: Channel, cleanup: ExitStack, timeout: float, growing: Growing) -> None:
        self._channel, self._cleanup = channel, cleanup
        self.timeout, self.growing = timeout, growing
        self.job: object = cleanup

    def cores(self) -> int:
        return self._ask("cores")

    def spare_cores(self) -> int:
        return self._ask("spare_cores")

    def warn(self, text: str) -> None:
        self._ask("warn", text)

    def at_end(self, callback: Callable[[], None]) -> None:
        self._cleanup.callback(callback)

    def _ask(self, method: str, *arguments: object) -> Any:
        self._channel.send(Request(method, arguments))
        return self._channel.recv().value
