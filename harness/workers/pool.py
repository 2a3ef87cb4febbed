"""Long-lived local workers. A crash or a hang costs the task that caused it, and nothing else."""

import atexit
import functools
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

from harness.errors import Failed
from harness.results import Failure, FailureKind
from harness.support.files import temporary_folder
from harness.support.machine import usable_cores
from harness.workers.link import ADVANCE_SECONDS, Advanced, Call, Owner, Partial, Started, TaskProgress
from harness.workers.tasks import Argument, Finished, Task, TaskQueue, Value
from harness.workers.worker import Worker

# A task's own limit starts at its first stage. Before that, its worker is importing the engine.
STARTUP_SECONDS = 120.0


@dataclass
class _Running:
    """A task that a worker has in hand."""

    task: Task[Any, Any]
    deadline: float
    has_started: bool = False
    cores: int = 0
    partial: Any = None


class Pool(AbstractContextManager["Pool"]):
    """Starts workers as they are needed, each for one owner, and shares the cores among those that are busy."""

    def __init__(
        self, workers: int | None = None, cores: int | None = None, on_partial: Callable[[Any], None] | None = None
    ) -> None:
        self._on_partial = on_partial  # is called with each value that a task reports, as it arrives
        self.on_advance: Callable[[str], None] = lambda text: None  # is told how far a task of many parts is
        self._cores = cores or usable_cores()
        self._size = workers or self._cores
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(temporary_folder())
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Running] = {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every worker, and removes the scratch folder."""
        workers = [*self._idle, *self._busy]
        self._idle, self._busy = [], {}
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.close()
        self._cleanup.close()

    def replace_workers(self, owners: Collection[Owner]) -> None:
        """Ends their idle workers, so that their next tasks run in new processes."""
        self._end_idle_except([worker for worker in self._idle if worker.owner not in owners])

    def call(self, task: Task[Argument, Value]) -> Finished[Argument, Value]:
        """Runs one task, and waits for it."""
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
        self._end_idle_except([worker for worker in self._idle if worker.alive])
        starting = []
        while len(self._busy) < self._size and (task := queue.take(_owners(self._idle), _owners(self._busy))):
            worker = self._worker_for(task.owner, queue.served)
            self._busy[worker] = _Running(task, time.monotonic() + max(STARTUP_SECONDS, task.timeout))
            starting.append(worker)
        share = max(1, self._cores // max(1, self._size if queue else len(self._busy)))
        for worker, running in self._busy.items():
            if worker in starting:
                task = running.task
                worker.send(Call(task.function, task.argument, task.owner, share, task.timeout))
            elif running.cores != share:
                worker.send(share)
            running.cores = share

    def _worker_for(self, owner: Owner, served: set[Owner]) -> Worker:
        """Gives an idle worker of that owner's, or a new one."""
        if worker := next((worker for worker in reversed(self._idle) if worker.owner == owner), None):
            self._idle.remove(worker)
            return worker
        # The workers of finished owners end, to free their memory. Any other owner keeps one, for a later call.
        one_each = {worker.owner: worker for worker in self._idle if worker.owner not in served}
        self._end_idle_except(list(one_each.values()))
        return Worker(owner, self.scratch)

    def _end_idle_except(self, kept: list[Worker]) -> None:
        ended, self._idle = [worker for worker in self._idle if worker not in kept], kept
        for worker in ended:
            worker.close()

    def _wait(self) -> list[Finished[Any, Any]]:
        """Waits for news from the busy workers, and returns the tasks that have ended."""
        sources: list[Any] = [worker.channel for worker in self._busy]
        sources += [worker.output for worker in self._busy if worker.output_open]
        wait_seconds = min(running.deadline for running in self._busy.values()) - time.monotonic()
        ready: list[Any] = wait(sources, min(max(wait_seconds, 0), 1))
        ended = []
        for worker, running in list(self._busy.items()):
            if worker.output in ready:
                worker.drain_output()
            try:
                has_died = worker.channel not in ready and not worker.alive
                is_late = time.monotonic() > running.deadline
                # It may have spoken since the wait, while an earlier worker was being ended.
                if worker.channel in ready or ((has_died or is_late) and worker.channel.poll()):
                    ended.append(self._receive(worker, running))
                elif has_died:  # a child of the worker holds its channel open
                    raise worker.death()
                elif is_late:
                    cause = f"after {running.task.timeout:g} s" if running.has_started else "starting the engine"
                    raise Failed(Failure(FailureKind.TIMEOUT, f"timed out {cause}"))
            except Failed as error:
                ended.append(self._end_lost_worker(worker, error.failure))
        return [finished for finished in ended if finished]

    def _receive(self, worker: Worker, running: _Running) -> Finished[Any, Any] | None:
        message = worker.receive()
        if isinstance(message, Started):
            running.has_started, running.deadline = True, time.monotonic() + running.task.timeout
            return None
        if isinstance(message, Advanced):
            # The parts that begin before the next message is due get their whole limit too.
            running.deadline = time.monotonic() + running.task.timeout + ADVANCE_SECONDS
            self.on_advance(message.text)
            return None
        if isinstance(message, Partial):
            running.partial = message.value
            if self._on_partial:
                self._on_partial(message.value)
            return None
        progress = message.progress or TaskProgress()
        finished = Finished(running.task, message.value, progress, worker.take_log(), running.partial)
        del self._busy[worker]
        if message.retire:
            worker.close()
        else:
            self._idle.append(worker)
        return finished

    def _end_lost_worker(self, worker: Worker, cause: Failure) -> Finished[Any, Any]:
        """Ends a worker that has crashed or hung, and its task with it."""
        log, running = worker.take_log(), self._busy.pop(worker)
        worker.close()
        progress = worker.last_progress if running.has_started else TaskProgress()
        progress.count_time()
        return Finished(running.task, cause.at(progress.place), progress, log, running.partial)


def _owners(workers: Iterable[Worker]) -> list[Owner]:
    return [worker.owner for worker in workers]


@functools.cache
def pool_for_life(workers: int | None, cores: int | None = None) -> Pool:
    """Returns one pool for the life of this worker, so that each engine is imported once."""
    pool = Pool(workers, cores)
    atexit.register(pool.close)
    return pool
