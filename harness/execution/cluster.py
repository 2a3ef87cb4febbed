"""Runs jobs on a dask.distributed cluster. Dask places them, and runs again what a lost worker held."""

import contextlib
import logging
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

from harness.errors import Unavailable, UsageError, listing
from harness.execution import cluster_worker
from harness.execution.cluster_worker import Abilities
from harness.execution.job import Job, Outcome, outcome_of
from harness.execution.tasks import Finished, Task, TaskQueue
from harness.results import Result, Status
from harness.version import VERSION

CONNECT_SECONDS, WORKER_WAIT_SECONDS, POLL_SECONDS = 15, 30, 1
# Enough to keep every thread busy, and few enough that a worker that joins late still gets work.
JOBS_PER_THREAD = 8


def run_on_cluster(address: str, jobs: list[Job], warnings: list[str]) -> Generator[Finished, None, None]:
    try:
        import distributed
    except ImportError as error:
        raise UsageError(f"--scheduler: {Unavailable.missing(error, 'dask')}") from None
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            yield from _Cluster(client, jobs, warnings).run()
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be gone
                for run_id in {job.run_id for job in jobs} if client.status == "running" else ():
                    client.run(cluster_worker.end_run, run_id, on_error="ignore")


@dataclass
class _Submitted:
    task: Task
    workers: list[str]


class _Cluster:
    def __init__(self, client: Any, jobs: list[Job], warnings: list[str]) -> None:
        self._client, self._warnings = client, warnings
        self._targets = {job.target.name: job.target for job in jobs}
        self._folders = sorted({job.case.folder for job in jobs})
        # A GPU is each worker's own, so the worker limits the jobs on it. A remote device is shared by all.
        self._queue = TaskQueue(replace(j.task(), device=None) if j.target.on_local_gpu else j.task() for j in jobs)
        self._submitted: dict[Any, _Submitted] = {}
        self._threads: dict[str, int] = {}
        self._abilities: dict[str, Abilities | BaseException] = {}
        self._last_change = time.monotonic()

    def run(self) -> Iterator[Finished]:
        import distributed

        looked = 0.0
        while self._queue or self._submitted:
            if time.monotonic() - looked > POLL_SECONDS:
                self._look_at_workers()
                looked = time.monotonic()
                yield from self._rescue_stranded()
            if not self._threads and self._may_yet_join():
                time.sleep(POLL_SECONDS / 4)
                continue
            while len(self._submitted) < JOBS_PER_THREAD * max(sum(self._threads.values()), 1) and (
                task := self._queue.take(None)
            ):
                yield from self._submit(task)
            if self._submitted:
                with contextlib.suppress(TimeoutError, distributed.CancelledError):
                    distributed.wait(list(self._submitted), POLL_SECONDS, "FIRST_COMPLETED")
            for future in [future for future in self._submitted if future.done()]:
                yield from self._collect(future)

    def _may_yet_join(self) -> bool:
        return time.monotonic() - self._last_change < WORKER_WAIT_SECONDS

    def _look_at_workers(self) -> None:
        try:
            threads = self._client.nthreads() if self._client.status == "running" else {}
            new = [address for address in threads if address not in self._abilities]
            arguments = list(self._targets.values()), self._folders
            found = (
                self._client.run(cluster_worker.abilities, *arguments, workers=new, on_error="return") if new else {}
            )
        except OSError:
            threads, found = {}, {}
        self._abilities |= found
        threads = {address: count for address, count in threads.items() if address in self._abilities}
        if threads.keys() != self._threads.keys():
            self._threads, self._last_change = threads, time.monotonic()
        if found:
            self._warnings += [warning for warning in self._differences() if warning not in self._warnings]

    def _differences(self) -> Iterator[str]:
        for address in self._threads:
            if fault := self._fault_of(address):
                yield f"Dask worker {address} gets no jobs: {fault}"
        for name in self._targets:
            versions = {address: self._answer(address, name)[1] for address in self._able(name)}
            if len(set(versions.values())) > 1:
                each = listing(f"{address} has {version}" for address, version in versions.items())
                yield f"the workers differ on {name}: {each}"

    def _fault_of(self, address: str) -> str | None:
        abilities = self._abilities[address]
        if isinstance(abilities, BaseException):
            return f"it cannot run model-harness: {abilities!r}"
        if abilities.version != VERSION:
            return f"it has model-harness {abilities.version}, not {VERSION}"
        if abilities.unseen:
            return f"it does not see {abilities.unseen[0]}; the suite must be at that path, on a shared file system"
        return None

    def _answer(self, address: str, target: str) -> tuple[bool, str]:
        abilities, fault = self._abilities[address], self._fault_of(address)
        return abilities.targets[target] if isinstance(abilities, Abilities) and not fault else (False, fault or "")

    def _able(self, target: str) -> list[str]:
        return [address for address in self._threads if self._answer(address, target)[0]]

    def _submit(self, task: Task) -> Iterator[Finished]:
        job: Job = task.argument
        if workers := self._able(job.target.name):
            future = self._client.submit(cluster_worker.run_job, job, workers=workers, pure=False)
            self._submitted[future] = _Submitted(task, workers)
            return
        reasons = listing(dict.fromkeys(self._answer(address, job.target.name)[1] for address in self._threads))
        # Only a target that sound workers never had counts as absent.
        lacking = any(not self._fault_of(a) for a in self._threads) and not any(
            self._answer(a, job.target.name)[0] for a in self._abilities
        )
        status = Status.SKIPPED if lacking and not job.target.required else Status.BLOCKED
        cause = (
            f"{job.target.name} is not available on any Dask worker: {reasons}"
            if self._threads
            else "the cluster has no workers"
        )
        yield self._unrun(task, status, cause)

    def _rescue_stranded(self) -> Iterator[Finished]:
        """Dask waits for ever with a job whose workers are all gone."""
        for future, submitted in list(self._submitted.items()):
            replaced = self._able(submitted.task.argument.target.name) or not self._may_yet_join()
            if self._threads.keys().isdisjoint(submitted.workers) and replaced:
                del self._submitted[future]
                future.release()
                yield from self._submit(submitted.task)

    def _collect(self, future: Any) -> Iterator[Finished]:
        import distributed

        task = self._submitted[future].task
        try:
            finished, worker = future.result(POLL_SECONDS)
        except TimeoutError:  # the result went down with its worker, and is being computed again
            return
        except (Exception, distributed.CancelledError) as error:
            finished = self._unrun(task, Status.BLOCKED, f"the cluster could not run it: {error!r}")
        else:
            self._queue.finish(task)
            outcome = outcome_of(finished)
            outcome.result.worker = worker
            finished = Finished(task, outcome, log=finished.log)
        del self._submitted[future]
        yield finished

    def _unrun(self, task: Task, status: Status, message: str) -> Finished:
        self._queue.finish(task)
        return Finished(
            task, Outcome(Result(task.argument.case.id, task.argument.target.name, status, message=message))
        )
