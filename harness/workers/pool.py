"""Long-lived local workers. A crash or a hang costs the task that caused it, and nothing else."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, Self

from harness.results import Failure, FailureKind
from harness.support.files import temporary_folder
from harness.support.machine import usable_cores
from harness.workers.link import Call, Done, Owner, Partial, Progress
from harness.workers.process import WorkerProcess
from harness.workers.tasks import Argument, Finished, Task, TaskQueue, Value

# A task's own limit starts at its first stage. Before that, its worker is importing the engine.
STARTUP_SECONDS = 120.0


@dataclass
class _Running:
    """A task that a worker has in hand."""

    task: Task[Any, Any]
    cores: int
    deadline: float
    progress: Progress = field(default_factory=Progress)
    stage_started: float | None = None
    partial: Any = None


class Pool:
    """Starts workers as they are needed, each for one owner, and shares the cores among those that are busy."""

    def __init__(self, workers: int | None = None, cores: int | None = None) -> None:
        self._cores = cores or usable_cores()
        self._size = workers or self._cores
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(temporary_folder())
        self._idle: list[WorkerProcess] = []
        self._busy: dict[WorkerProcess, _Running] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        workers = [*self._idle, *self._busy]
        self._idle, self._busy = [], {}
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.close()
        self._cleanup.close()

    def replace_workers(self, owners: Collection[Owner]) -> None:
        """Ends their idle workers, so that their next tasks run in new processes."""
        self._keep_idle([worker for worker in self._idle if worker.owner not in owners])

    def call(self, task: Task[Argument, Value]) -> Finished[Argument, Value]:
        (finished,) = self.run([task])
        return finished

    def run(
        self, tasks: Iterable[Task[Argument, Value]] | TaskQueue[Argument, Value]
    ) -> Iterator[Finished[Argument, Value]]:
        """Yields each task as it ends. A caller that passes a queue may add to it meanwhile."""
        queue = tasks if isinstance(tasks, TaskQueue) else TaskQueue(tasks)
        self.dispatch(queue)
        while self._busy:
            for finished in self._wait():
                queue.finish(finished.task)
                yield finished
                self.dispatch(queue)

    def dispatch(self, queue: TaskQueue[Any, Any]) -> None:
        """Gives waiting tasks to the free workers. `run` does so too, but only once its caller is done with a task."""
        self._keep_idle([worker for worker in self._idle if worker.alive])
        starting = []
        while len(self._busy) < self._size and (task := queue.take(_owners(self._idle), _owners(self._busy))):
            worker = self._worker_for(task.owner, queue.served)
            self._busy[worker] = _Running(task, 0, time.monotonic() + max(STARTUP_SECONDS, task.timeout))
            starting.append(worker)
        share = max(1, self._cores // max(1, self._size if queue else len(self._busy)))
        for worker, running in self._busy.items():
            if worker in starting:
                task = running.task
                worker.send(Call(task.function, task.argument, task.owner, share, task.timeout))
            elif running.cores != share:
                worker.send(share)
            running.cores = share

    def _worker_for(self, owner: Owner, served: set[Owner]) -> WorkerProcess:
        """Gives an idle worker of that owner's, or a new one."""
        if worker := next((worker for worker in reversed(self._idle) if worker.owner == owner), None):
            self._idle.remove(worker)
            return worker
        # Those that are done give their memory back. One for each owner of an earlier call is kept for a later one.
        self._keep_idle(list({worker.owner: worker for worker in self._idle if worker.owner not in served}.values()))
        return WorkerProcess(owner, str(self.scratch))

    def _keep_idle(self, kept: list[WorkerProcess]) -> None:
        """Ends the other idle workers."""
        ended, self._idle = [worker for worker in self._idle if worker not in kept], kept
        for worker in ended:
            worker.close()

    def _wait(self) -> list[Finished[Any, Any]]:
        sources: list[Any] = [worker.connection for worker in self._busy]
        sources += [worker.output for worker in self._busy if worker.output_open]
        patience = min(running.deadline for running in self._busy.values()) - time.monotonic()
        ready: list[Any] = wait(sources, min(max(patience, 0), 1))
        ended = []
        for worker, running in list(self._busy.items()):
            if worker.output in ready:
                worker.drain_output()
            if worker.connection in ready:
                ended.append(self._receive(worker, running))
            elif not worker.alive:  # a child of the worker holds its connection open
                ended.append(self._lose(worker, worker.cause_of_death()))
            elif time.monotonic() > running.deadline:
                started = running.stage_started is not None
                cause = f"timed out after {running.task.timeout:g} s" if started else "timed out starting the engine"
                ended.append(self._lose(worker, Failure(FailureKind.TIMEOUT, cause)))
        return [finished for finished in ended if finished]

    def _receive(self, worker: WorkerProcess, running: _Running) -> Finished[Any, Any] | None:
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            return self._lose(worker, worker.cause_of_death())
        if isinstance(message, Partial):
            running.partial = message.value
            return None
        if not isinstance(message, Done):
            if running.stage_started is None:
                running.deadline = time.monotonic() + running.task.timeout
            running.progress, running.stage_started = message, time.monotonic()
            return None
        finished = Finished(running.task, message.value, running.progress, worker.take_log(), running.partial)
        del self._busy[worker]
        if message.retire:
            worker.close()
        else:
            self._idle.append(worker)
        return finished

    def _lose(self, worker: WorkerProcess, cause: Failure) -> Finished[Any, Any]:
        log = worker.take_log()
        worker.close()
        running = self._busy.pop(worker)
        progress = running.progress
        lost = time.monotonic() - (running.stage_started or time.monotonic())
        progress.seconds[progress.stage.value] = round(progress.seconds.get(progress.stage, 0) + max(lost, 0), 6)
        return Finished(running.task, cause.at(progress.place), progress, log, running.partial)


def _owners(workers: Iterable[WorkerProcess]) -> list[Owner]:
    return [worker.owner for worker in workers]
