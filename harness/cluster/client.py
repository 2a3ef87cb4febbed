"""Submits the jobs to Dask, which places them, balances them, and runs again what a lost worker held.

Each worker announces a Dask resource for every target that it can run, and each job asks for its target's.
"""

import contextlib
import logging
import queue
import time
import uuid
from collections.abc import Generator, Iterator
from typing import Any

from harness.cluster import worker
from harness.cluster.roster import Roster
from harness.errors import Unavailable, UsageError
from harness.jobs.job import Job, Outcome
from harness.results import Failure, FailureKind, Result, Status

CONNECT_SECONDS, POLL_SECONDS = 15, 1


def run_on_cluster(
    address: str, jobs: list[Job], warnings: list[str], alone: bool = False
) -> Generator[Outcome, None, None]:
    """Yields each outcome as it comes, and adds to `warnings`. Raises UsageError."""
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
            roster = Roster(client, run_id, jobs)
            roster.refresh()
            for batch in [[job] for job in jobs] if alone else [jobs]:
                yield from _outcomes(client, run_id, roster, batch)
            warnings += [warning for warning in roster.warnings if warning not in warnings]
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be gone
                if client.status == "running":
                    client.run(worker.end_run, run_id, on_error="ignore")


def _outcomes(client: Any, run_id: str, roster: Roster, jobs: list[Job]) -> Iterator[Outcome]:
    looked = time.monotonic()
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pending = {}
    for position, job in enumerate(jobs):
        needs = {worker.resource_for(run_id, job.target): 1}
        future = client.submit(worker.run_job, run_id, job, resources=needs, priority=-position, pure=False)
        future.add_done_callback(ended.put)
        pending[future] = job
    while pending:
        with contextlib.suppress(queue.Empty):
            future = ended.get(timeout=POLL_SECONDS)
            if future in pending and (outcome := _collected(future, pending[future], ended)):
                del pending[future]
                yield outcome
        if time.monotonic() - looked > POLL_SECONDS:
            roster.refresh()
            looked = time.monotonic()
            # Dask would wait for ever with a job that no worker can take.
            hopeless = roster.hopeless_targets()
            for future, job in [(future, job) for future, job in pending.items() if job.target.name in hopeless]:
                del pending[future]
                future.release()
                status, cause = hopeless[job.target.name]
                yield Outcome(Result.not_run(job.key, status, Failure(FailureKind.UNAVAILABLE, cause)))


def _collected(future: Any, job: Job, ended: "queue.SimpleQueue[Any]") -> Outcome | None:
    import distributed

    try:
        return future.result(POLL_SECONDS)
    except TimeoutError:  # the result went down with its worker, and is being computed again
        future.add_done_callback(ended.put)
        return None
    except (Exception, distributed.CancelledError) as error:
        failure = Failure(FailureKind.UNAVAILABLE, f"the cluster could not run it: {error!r}")
        return Outcome(Result.not_run(job.key, Status.BLOCKED, failure))
