"""A worker's stand-in for an engine in a child process: that of another build, or of a reference."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from harness.engines.builds.build import Build, BuildFailed, LoadedBuild
from harness.engines.builds.environments import environments_folder, interpreter_for
from harness.engines.builds.host import Reply, Request
from harness.engines.builds.verifying import check_what_was_loaded
from harness.engines.cache import make_private
from harness.engines.protocol import Compile, Context, Program, Timer
from harness.engines.registry import variables_of
from harness.engines.targets import Target
from harness.errors import Failed
from harness.models.model import Model
from harness.results import FailureKind, Memory
from harness.support import resident_memory
from harness.tensors.signature import Tensors
from harness.workers.process import ChildProcess

# These would lead another Python to the engine that is installed here.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME")


class HostedEngine:
    """Starts the host at once, and waits for it only when its answer is needed. After a crash it starts another."""

    def __init__(self, target: Target, is_under_test: bool) -> None:
        self._target, self._is_under_test = target, is_under_test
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

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program | Compile:
        host = self._host()
        host.loaded(self._target)
        context.at_end(partial(self._end_job, host))
        host.forget_unused()
        ready = model.ready_for(inputs, outputs)
        arguments = self._target.key, ready, inputs, list(outputs), context.timeout, context.growing
        number, program = host.call(context, "prepare", *arguments)

        def timer(given: Tensors) -> Timer:
            host.call(context, "make_timer", number, given)
            return partial(host.call, context, "time", number)

        def stand_in(hosted: Program) -> Program:
            run, profile = (partial(host.call, context, method, number) for method in ("run", "profile"))
            ours = replace(hosted, run=run, timer=timer, profile=profile)
            weakref.finalize(ours, host.unused.append, number)
            return ours

        return stand_in(program) if program else lambda: stand_in(host.call(context, "compile", number))

    def _end_job(self, host: "_HostProcess") -> None:
        """Frees the job's programs. A crash in that fails the job, as in a worker, unless this is a reference."""
        try:
            if not host.is_lost:
                host.call(None, "end_job")
        except Failed:
            if self._is_under_test:
                raise

    def _host(self) -> "_HostProcess":
        return _host_of(self._target)


def memory_on(target: Target, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Memory | None:
    """Measures a model's memory in a host kept for this, as a worker has a used heap. Raises a HarnessError."""
    host = _host_of(target, resident_memory.VARIABLES)
    host.loaded(target)
    return host.call(
        context, "memory", target.key, model.ready_for(inputs, outputs), inputs, list(outputs), context.timeout
    )


_hosts: dict[tuple[str, ...], "_HostProcess"] = {}


def _host_of(target: Target, variables: Mapping[str, str] = {}) -> "_HostProcess":
    """Returns the target's host with these further variables, and starts one if need be."""
    key = target.process_key, *variables
    if key not in _hosts or _hosts[key].is_lost:
        _hosts[key] = _HostProcess(target, variables)
    return _hosts[key]


class _HostProcess(ChildProcess):
    """A running host. It shares the worker's log and process group, so that a timeout ends both."""

    def __init__(self, target: Target, variables: Mapping[str, str]) -> None:
        python = interpreter_for(target) if target.build else None
        packages = dict([target.kind.adapter]) if target.build and target.kind.adapter else {}
        try:
            super().__init__(
                "harness.engines.builds.host", python, packages, env={**variables_for(target), **variables}
            )
        except OSError as error:
            raise BuildFailed(f"the build of {target.name} does not start: {python}: {error.strerror}") from None
        self._starting: Target | None = target
        self._started: dict[str, LoadedBuild | Exception] = {}
        self.unused: list[int] = []  # the numbers of programs that the worker has dropped
        self.is_lost = False
        self.send(Request("start", (target.key, target)))

    def loaded(self, target: Target) -> LoadedBuild:
        """Starts the target's engine there, once. Raises a HarnessError."""
        if self._starting:
            first, self._starting = self._starting, None
            self._started[first.key] = self._start_of(first)
        if target.key not in self._started:
            self.send(Request("start", (target.key, target)))
            self._started[target.key] = self._start_of(target)
        if isinstance(started := self._started[target.key], Exception):
            raise started.with_traceback(None)
        return started

    def _start_of(self, target: Target) -> LoadedBuild | Exception:
        try:
            loaded = self._answer(None)
            check_what_was_loaded(target, loaded)
        except Failed as error:
            if error.failure.kind in (FailureKind.UNAVAILABLE, FailureKind.BAD_INPUT, FailureKind.HARNESS_FAULT):
                return error
            self.is_lost = self.is_lost and bool(self._started)  # if it never started, another would fare no better
            return BuildFailed(f"the build of {target.name} does not start: {error}")
        except BuildFailed as error:
            return error
        return loaded

    def call(self, context: Context | None, method: str, *arguments: object) -> Any:
        """Calls a method of the `Host`, and returns its value. Raises Failed."""
        self.send(Request(method, arguments))
        return self._answer(context)

    def forget_unused(self) -> None:
        """Has the host free the programs that the worker has dropped."""
        if self.unused:
            self.call(None, "forget", [self.unused.pop() for _ in list(self.unused)])

    def _answer(self, context: Context | None) -> Any:
        """Waits for the reply to a call. Meanwhile the host may call the job's context."""
        try:
            while isinstance(message := self.receive(), Request):
                self.send(Reply(getattr(context, message.method)(*message.arguments)))
        except BaseException:  # it has died, or is in the middle of a call that will never be answered
            self.close()
            raise
        if message.retire:
            self.close()
        if message.failure:
            raise Failed(message.failure)
        return message.value

    def close(self) -> None:
        self.is_lost = True
        super().close()


def variables_for(target: Target) -> dict[str, str]:
    """Returns the whole environment of a host that runs the target's engine."""
    build = target.build or Build()
    variables = {**os.environ, **variables_of(target), "PYTHONSAFEPATH": "1"}
    if build.version or build.python:
        dropped = (*_NOT_INHERITED, *target.kind.path_variables)
        variables = {name: value for name, value in variables.items() if name not in dropped}
        # Bytecode goes to our own folder: a user's environment is never changed, and uv installs none.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        if make_private(environments_folder(build.cache_folder)):
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            variables["PYTHONPYCACHEPREFIX"] = str(environments_folder(build.cache_folder) / ".bytecode")
    return variables | dict(build.env)
