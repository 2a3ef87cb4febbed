"""What a worker and its parent say to each other."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from harness.results import Place, Stage


@dataclass(frozen=True)
class Owner:
    """Whose tasks a worker takes. It never takes another's, so what one leaks or damages cannot reach the next."""

    name: str = ""
    variables: tuple[tuple[str, str], ...] = ()  # of the environment that its workers start with


@dataclass(frozen=True)
class Call:
    """From the parent: call this function."""

    function: Callable[[Any, "Link"], Any]  # sent by name, so it stands at the top level of its module
    argument: Any
    owner: Owner
    cores: int
    timeout: float


@dataclass
class Progress:
    """Sent at each stage, so that the parent can place a crash or a hang."""

    stage: Stage = Stage.LOAD
    place: Place = field(default_factory=Place)
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Partial:
    """From the worker: what the function has found so far, in case it never returns."""

    value: Any


@dataclass(frozen=True)
class Done:
    """From the worker: the function has returned."""

    value: Any
    retire: bool


class Link:
    """The worker's end, for the length of one call."""

    def __init__(self, connection: Connection, call: Call) -> None:
        self._connection, self._cores = connection, call.cores
        self.owner, self.timeout = call.owner, call.timeout
        self.cleanup = ExitStack()  # unwound when the call returns
        self._since: float | None = None
        self.progress = Progress()
        self.retire = False  # set when this process can no longer be trusted

    def enter(self, stage: Stage) -> None:
        self.tally()
        self.progress.stage = Stage.LOAD if self.progress.place.reference else stage
        self._since = time.perf_counter()
        self._connection.send(self.progress)

    def report(self, partial: object) -> None:
        """Hands the parent a value that outlives a crash or a hang. Each replaces the last."""
        self._connection.send(Partial(partial))

    def tally(self) -> dict[str, float]:
        seconds, now = self.progress.seconds, time.perf_counter()
        if self._since is not None:
            stage = self.progress.stage.value
            seconds[stage] = round(seconds.get(stage, 0) + now - self._since, 6)
            self._since = now
        return seconds

    def spare_cores(self) -> int:
        """This worker's share of the cores. It grows as other workers run out of jobs."""
        while self._connection.poll():
            self._cores = self._connection.recv()
        return self._cores
