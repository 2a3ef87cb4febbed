"""Calls to be made in isolated workers, and the order in which workers take them."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from harness.results import Failure
from harness.workers.link import Link, Progress

Argument = TypeVar("Argument")
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Task(Generic[Argument, Value]):
    """`function(argument, link)`, to be called in a worker. The argument and the value are pickled."""

    function: Callable[[Argument, Link], Value]
    argument: Argument
    timeout: float
    device: tuple[str, int] | None = None  # a device, and how many tasks it takes at once


@dataclass(frozen=True)
class Finished(Generic[Argument, Value]):
    """A task with its value or, if its worker crashed or hung, with that failure."""

    task: Task[Argument, Value]
    value: Value | Failure
    progress: Progress = field(default_factory=Progress)
    log: str = ""
    partial: Value | None = None  # beside a failure: the last value that the task reported


class TaskQueue(Generic[Argument, Value]):
    """Keeps the order given, except that a task whose device is busy lets later ones pass."""

    def __init__(self, tasks: Iterable[Task[Argument, Value]]) -> None:
        self._waiting = deque(tasks)
        self._on_device: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put_first(self, task: Task[Argument, Value]) -> None:
        self._waiting.appendleft(task)

    def take(self) -> Task[Argument, Value] | None:
        task = next((t for t in self._waiting if not t.device or self._on_device[t.device[0]] < t.device[1]), None)
        if task:
            self._waiting.remove(task)
        if task and task.device:
            self._on_device[task.device[0]] += 1
        return task

    def finish(self, task: Task[Argument, Value]) -> None:
        if task.device:
            self._on_device[task.device[0]] -= 1
