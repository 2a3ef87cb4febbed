"""Submits the jobs to Dask, which places them, balances them, and runs again what a lost worker held.

Each worker announces a Dask resource for every target that it can run, and each job asks for its target's.
"""

import contextlib
import logging
import queue
import time
import uuid
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from harness.cluster import worker
from harness.cluster.registry import WorkerRegistry
from harness.errors import Unavailable, UsageError
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.results import Failure, FailureKind

CONNECT_SECONDS, POLL_SECONDS = 15, 1


def run_on_cluster(
    address: str, jobs: list[Job], warnings: list[str], alone: bool = False
) -> Generator[Measurement, None, None]:
    """Yields each measurement as it comes, and adds to `warnings`. Raises UsageError."""
    try:
        import distributed
    except ImportError as error:
        raise UsageError(f"--scheduler: {Unavailable.missing(error, 'dask')}") from None
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None
    run_id = uuid.uuid4().hex
    with client:
        try:
            registry = WorkerRegistry(client, run_id, jobs)
            registry.refresh()
            for batch in [[job] for job in jobs] if alone else [jobs]:
                yield from _measurements(client, run_id, registry, batch)
            warnings += [warning for warning in registry.warnings if warning not in warnings]
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be gone
                if client.status == "running":
                    client.run(worker.end_run, run_id, on_error="ignore")


def _measurements(client: Any, run_id: str, registry: WorkerRegistry, jobs: list[Job]) -> Iterator[Measurement]:
    looked = time.monotonic()
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pending, needed = {}, {job.key: registry.needs_of(job) for job in jobs}
    for position, job in enumerate(jobs):
        needs = {worker.resource_for(run_id, target): 1 for target in needed[job.key]}
        future = client.submit(worker.run_job, run_id, job, resources=needs, priority=-position, pure=False)
        future.add_done_callback(ended.put)
        pending[future] = job
    while pending:
        with contextlib.suppress(queue.Empty):
            future = ended.get(timeout=POLL_SECONDS)
            if future in pending and (measured := _collected(future, pending[future], ended)):
                del pending[future]
                yield measured
        if time.monotonic() - looked > POLL_SECONDS:
            registry.refresh()
            looked = time.monotonic()
            # Dask would wait for ever with a job that no worker can take.
            for future, job in list(pending.items()):
                if unschedulable := registry.why_unschedulable(needed[job.key]):
                    del pending[future]
                    future.release()
                    cause, is_absent = unschedulable
                    measured = Measurement.not_run(job.key, Failure(FailureKind.UNAVAILABLE, cause))
                    yield replace(measured, is_optional=is_absent and not (job.target.required or job.target.build))


def _collected(future: Any, job: Job, ended: "queue.SimpleQueue[Any]") -> Measurement | None:
    import distributed

    try:
        return future.result(POLL_SECONDS)
    except TimeoutError:  # the result went down with its worker, and is being computed again
        future.add_done_callback(ended.put)
        return None
    except (Exception, distributed.CancelledError) as error:
        failure = Failure(FailureKind.UNAVAILABLE, f"the cluster could not run it: {error!r}")
        return Measurement.not_run(job.key, failure)
