"""Calls to be made in isolated workers, and the order in which workers take them."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from harness.results import Failure
from harness.workers.link import Link, Owner, TaskProgress

Argument = TypeVar("Argument")
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Task(Generic[Argument, Value]):
    """`function(argument, link)`, to be called in a worker. The argument and the value are pickled."""

    function: Callable[[Argument, Link], Value]
    argument: Argument
    timeout: float
    device: tuple[str, int] | None = None  # a device, and how many tasks it takes at once
    owner: Owner = Owner()


@dataclass(frozen=True)
class Finished(Generic[Argument, Value]):
    """A task with its value or, if its worker crashed or hung, with that failure."""

    task: Task[Argument, Value]
    value: Value | Failure
    progress: TaskProgress = field(default_factory=TaskProgress)  # beside a failure: how far the task came
    log: str = ""
    partial: Value | None = None  # beside a failure: the last value that the task reported


class TaskQueue(Generic[Argument, Value]):
    """Keeps each owner's tasks in the order given, except that a task whose device is busy lets later ones pass."""

    def __init__(self, tasks: Iterable[Task[Argument, Value]]) -> None:
        self._waiting: defaultdict[Owner, deque[Task[Argument, Value]]] = defaultdict(deque)
        self._on_device: Counter[str] = Counter()
        self.served: set[Owner] = set()  # the owners of the tasks that have finished
        for task in tasks:
            self._waiting[task.owner].append(task)

    def __bool__(self) -> bool:
        return any(self._waiting.values())

    def put_first(self, task: Task[Argument, Value]) -> None:
        """Adds a task ahead of its owner's others."""
        self._waiting[task.owner].appendleft(task)

    def put_last(self, task: Task[Argument, Value]) -> None:
        """Adds a task after its owner's others."""
        self._waiting[task.owner].append(task)

    def take(self, idle: Collection[Owner] = (), busy: Sequence[Owner] = ()) -> Task[Argument, Value] | None:
        """Takes a task for one of the idle workers or, failing that, one whose owner has the fewest busy ones."""
        owners = sorted(self._waiting, key=lambda owner: (owner not in idle, busy.count(owner)))
        tasks = (task for owner in owners for task in self._waiting[owner])
        task = next((t for t in tasks if not t.device or self._on_device[t.device[0]] < t.device[1]), None)
        if task:
            self._waiting[task.owner].remove(task)
        if task and task.device:
            self._on_device[task.device[0]] += 1
        return task

    def finish(self, task: Task[Argument, Value]) -> None:
        """Frees the device of a task that has ended."""
        self.served.add(task.owner)
        if task.device:
            self._on_device[task.device[0]] -= 1
