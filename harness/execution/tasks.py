"""Calls to be made in isolated workers, and the order in which workers take them."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from harness.execution.link import Progress


@dataclass(frozen=True, eq=False)
class Task:
    function: str
    argument: Any
    timeout: float
    group: str = ""  # tasks of one group share what a worker has loaded
    device: tuple[str, int] | None = None  # a device, and how many tasks it takes at once


@dataclass
class Finished:
    task: Task
    value: Any = None
    death: str | None = None  # how the worker was lost, in which case there is no value
    timed_out: bool = False
    progress: Progress = field(default_factory=Progress)
    log: str = ""


class TaskQueue:
    """Keeps the order given, except that a worker stays with its group while other workers have other work."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._groups: dict[str, deque[Task]] = {}
        for task in tasks:
            self._groups.setdefault(task.group, deque()).append(task)
        self._on_device: Counter[str] = Counter()
        self._on_group: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._groups)

    def take(self, last_group: str | None) -> Task | None:
        task = self._ready_in([last_group] if last_group in self._groups else [])
        task = task or self._ready_in(group for group in self._groups if not self._on_group[group])
        task = task or self._ready_in(self._groups)
        if task:
            self._groups[task.group].remove(task)
            if not self._groups[task.group]:
                del self._groups[task.group]
            self._count(task, 1)
        return task

    def finish(self, task: Task) -> None:
        self._count(task, -1)

    def _ready_in(self, groups: Iterable[str]) -> Task | None:
        tasks = (task for group in groups for task in self._groups[group])
        return next((t for t in tasks if not t.device or self._on_device[t.device[0]] < t.device[1]), None)

    def _count(self, task: Task, change: int) -> None:
        self._on_group[task.group] += change
        if task.device:
            self._on_device[task.device[0]] += change
