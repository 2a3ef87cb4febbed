"""The worker's side: its main loop, and the link through which a task reports to the parent."""

import gc
import os
import pickle
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from harness.errors import Failed
from harness.results import Failure, Place, Stage
from harness.workers.channel import Channel

_LARGEST_RECORD = 1 << 16
ADVANCE_SECONDS = 0.25  # the least time between two `Advanced` messages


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


class Started:
    """From the worker: the task has entered its first stage, and its time limit begins."""


@dataclass(frozen=True)
class Advanced:
    """From the worker: the task has come to another of its many parts, and its time limit begins again."""

    text: str


@dataclass(frozen=True)
class Partial:
    """From the worker: what the function has found so far, in case it never returns."""

    value: Any


@dataclass(frozen=True)
class Done:
    """From the worker: the function has returned."""

    value: Any
    retire: bool
    progress: "TaskProgress | None"  # beside a value that is a `Failure`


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


class ProgressMailbox:
    """Holds a worker's latest progress, for the parent to read if the worker dies. A message would wake it each time.

    It is a pair of datagram sockets that both processes have, so it needs no room on a disk.
    """

    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self._sender, self._receiver = sender, receiver
        self._is_empty = True
        self.descriptors = sender.fileno(), receiver.fileno()

    def put(self, progress: TaskProgress) -> None:
        """Adds a record, and only then drops the one before it, so that there is one whenever the worker dies."""
        # Plain values, since classes take several times as long to pickle.
        record = str(progress.stage), vars(progress.place), progress.seconds, progress.counted_until
        self._sender.send(pickle.dumps(record))
        if not self._is_empty:
            self._receiver.recv(_LARGEST_RECORD)
        self._is_empty = False

    def latest(self) -> TaskProgress:
        """Returns the last record of a worker that has died."""
        progress = TaskProgress()
        with suppress(BlockingIOError):
            while record := self._receiver.recv(_LARGEST_RECORD, socket.MSG_DONTWAIT):
                stage, place, seconds, counted_until = pickle.loads(record)
                progress = TaskProgress(Stage(stage), Place(**place), seconds, counted_until)
        return progress

    def close(self) -> None:
        """Closes this process's sockets."""
        self._sender.close()
        self._receiver.close()


class Link:
    """A running task's connection to the parent."""

    def __init__(self, channel: Channel, mailbox: ProgressMailbox, call: Call) -> None:
        self._channel, self._mailbox, self._cores = channel, mailbox, call.cores
        self.owner, self.timeout = call.owner, call.timeout
        self.cleanup = ExitStack()  # unwound when the task returns
        self.progress = TaskProgress()
        self.retire = False  # set when this process can no longer be trusted
        self._advanced_at = time.monotonic()

    def enter(self, stage: Stage) -> None:
        """Begins a stage. The first starts the task's time limit, and all that a reference does counts as `load`."""
        progress = self.progress
        is_first = progress.counted_until is None
        progress.count_time()
        progress.stage = Stage.LOAD if progress.place.reference else stage
        progress.counted_until = time.monotonic()
        self._mailbox.put(progress)
        if is_first:
            self._channel.send(Started())

    def move_to(self, place: Place, stage: Stage) -> None:
        """Begins a stage at another place in the case."""
        self.progress.place = place
        self.enter(stage)

    def advance(self, text: str) -> None:
        """Gives the part that follows, such as one sample, the whole time limit. `text` says how far the task is."""
        if (now := time.monotonic()) - self._advanced_at >= ADVANCE_SECONDS:
            self._advanced_at = now
            self._channel.send(Advanced(text))
            gc.collect(1)  # a worker seldom does so by itself, and each part leaves some garbage

    def report(self, partial: object) -> None:
        """Hands the parent a value that outlives a crash or a hang. Each replaces the last."""
        self._channel.send(Partial(partial))

    def spare_cores(self) -> int:
        """Returns this worker's share of the cores. It grows as other workers run out of jobs."""
        while self._channel.poll():
            self._cores = self._channel.recv()
        return self._cores


def main(channel: Channel, *descriptors: int) -> None:
    """Carries out the parent's calls, until the parent is gone."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    mailbox = ProgressMailbox(*(socket.socket(fileno=descriptor) for descriptor in descriptors))
    while True:
        try:
            call = channel.recv()
        except EOFError:
            return
        if isinstance(call, Call):  # else more cores, for a task that has just ended
            link = Link(channel, mailbox, call)
            try:
                with link.cleanup:
                    value = call.function(call.argument, link)
            except Failed as error:  # as from a child process that dies in the cleanup
                value = error.failure.at(link.progress.place)
            channel.send(Done(value, link.retire, link.progress if isinstance(value, Failure) else None))
