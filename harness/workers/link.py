"""The worker's side: its main loop, and the link through which a task reports to the parent."""

import os
import pickle
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from harness.errors import Failed
from harness.results import Place, Stage
from harness.workers.channel import Channel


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


@dataclass(frozen=True)
class Partial:
    """From the worker: what the function has found so far, in case it never returns."""

    value: Any


@dataclass(frozen=True)
class Done:
    """From the worker: the function has returned."""

    value: Any
    retire: bool


@dataclass
class TaskProgress:
    """How far a task has come, by which the parent places a crash or a hang."""

    stage: Stage = Stage.LOAD
    place: Place = field(default_factory=Place)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    counted_until: float | None = None  # on the monotonic clock, which all processes share

    def count_time(self) -> dict[str, float]:
        """Adds the time since the last count to the current stage, and returns the seconds of each stage."""
        if self.counted_until is not None:
            now, stage = time.monotonic(), self.stage.value
            self.seconds[stage] = round(self.seconds.get(stage, 0) + now - self.counted_until, 6)
            self.counted_until = now
        return self.seconds


class ProgressFile:
    """Where a worker leaves the time at which its task entered its first stage, and then its latest progress.

    The parent reads it only when a task is overdue or lost. A message for each stage would wake it each time.
    """

    _START = struct.Struct("d")

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def write(self, progress: TaskProgress, is_first: bool) -> None:
        """Replaces the progress. On a full disk it is lost, which costs only the place of a crash."""
        # Plain values, since classes take several times as long to pickle.
        record = str(progress.stage), vars(progress.place), progress.seconds, progress.counted_until
        with suppress(OSError):
            os.pwrite(self.descriptor, pickle.dumps(record), self._START.size)
            if is_first:
                os.pwrite(self.descriptor, self._START.pack(time.monotonic()), 0)

    def started(self, since: float) -> float | None:
        """Returns when the task that was handed over at `since` entered its first stage, if it has."""
        (started,) = self._START.unpack(os.pread(self.descriptor, self._START.size, 0).ljust(self._START.size, b"\0"))
        return started if started >= since else None

    def read(self, since: float) -> TaskProgress:
        """Returns the progress of that task, whose worker must be idle or dead."""
        if self.started(since) is None:
            return TaskProgress()
        data = os.pread(self.descriptor, os.fstat(self.descriptor).st_size, self._START.size)
        stage, place, seconds, counted_until = pickle.loads(data)
        return TaskProgress(Stage(stage), Place(**place), seconds, counted_until)

    def close(self) -> None:
        """Closes the file, which has no name and so disappears."""
        os.close(self.descriptor)


class Link:
    """A running task's connection to the parent."""

    def __init__(self, channel: Channel, progress_file: ProgressFile, call: Call) -> None:
        self._channel, self._progress_file, self._cores = channel, progress_file, call.cores
        self.owner, self.timeout = call.owner, call.timeout
        self.cleanup = ExitStack()  # unwound when the task returns
        self.progress = TaskProgress()
        self.retire = False  # set when this process can no longer be trusted

    def enter(self, stage: Stage) -> None:
        """Begins a stage. The first starts the task's time limit, and all that a reference does counts as `load`."""
        progress = self.progress
        is_first = progress.counted_until is None
        progress.count_time()
        progress.stage = Stage.LOAD if progress.place.reference else stage
        progress.counted_until = time.monotonic()
        self._progress_file.write(progress, is_first)

    def move_to(self, place: Place, stage: Stage) -> None:
        """Begins a stage at another place in the case."""
        self.progress.place = place
        self.enter(stage)

    def report(self, partial: object) -> None:
        """Hands the parent a value that outlives a crash or a hang. Each replaces the last."""
        self._channel.send(Partial(partial))

    def spare_cores(self) -> int:
        """Returns this worker's share of the cores. It grows as other workers run out of jobs."""
        while self._channel.poll():
            self._cores = self._channel.recv()
        return self._cores


def main(channel: Channel, progress_descriptor: int) -> None:
    """Carries out the parent's calls, until the parent is gone."""
    os.set_inheritable(progress_descriptor, False)
    progress_file = ProgressFile(progress_descriptor)
    while True:
        try:
            call = channel.recv()
        except EOFError:
            return
        if isinstance(call, Call):  # else more cores, for a task that has just ended
            link = Link(channel, progress_file, call)
            try:
                with link.cleanup:
                    value = call.function(call.argument, link)
            except Failed as error:  # as from a child process that dies in the cleanup
                value = error.failure.at(link.progress.place)
            channel.send(Done(value, link.retire))
