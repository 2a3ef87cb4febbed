"""What runs inside a Dask worker. Each job goes on to an isolated process, so no model can kill the worker."""

import asyncio
import contextlib
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.engines.cache import Cache
from harness.engines.targets import Target
from harness.jobs.cross_check import run_jobs
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.started import Availability, availability_of
from harness.version import VERSION
from harness.workers.pool import Pool

_UNLIMITED = 1 << 20


@dataclass(frozen=True)
class RunRequirements:
    """What a run needs of a worker."""

    run_id: str
    targets: list[Target]
    folders: list[Path]
    version: str = field(default_factory=lambda: VERSION)


@dataclass(frozen=True)
class Capabilities:
    """A worker's answer."""

    fault: str | None  # why it can run nothing
    targets: dict[str, Availability] = field(default_factory=dict)

    def of(self, target: str) -> Availability:
        """Says whether the worker can run this target."""
        return Availability(False, self.fault) if self.fault else self.targets[target]


@dataclass
class _RunOnWorker:
    """What a worker keeps until the run ends."""

    pools: dict[int, Pool] = field(default_factory=dict)  # one for each of Dask's threads
    caches: dict[Cache, bool] = field(default_factory=dict)  # whether each is usable here


_runs: dict[str, _RunOnWorker] = {}


def resource_for(run_id: str, target: Target) -> str:
    """Names the Dask resource that a worker announces if it can run this target."""
    return f"model-harness {run_id} {target.name}"


async def register(request: RunRequirements, dask_worker: Any) -> Capabilities:
    """Finds out which targets this worker can run, and tells Dask's scheduler."""
    # Off the event loop, which must keep sending heartbeats.
    capabilities = await asyncio.to_thread(_capabilities, request)
    able = [target for target in request.targets if capabilities.of(target.name).available]
    await dask_worker.set_resources(**{resource_for(request.run_id, target): _UNLIMITED for target in able})
    return capabilities


def _capabilities(request: RunRequirements) -> Capabilities:
    if request.version != VERSION:
        return Capabilities(f"it has model-harness {VERSION}, not {request.version}")
    if unseen := next((folder for folder in request.folders if not folder.is_dir()), None):
        return Capabilities(f"it does not see {unseen}; the suite must be at that path, on a shared file system")
    return Capabilities(None, availability_of(request.targets))


def run_job(run_id: str, job: Job) -> Measurement:
    """Measures one job in an isolated process, once its devices are free."""
    from distributed import Semaphore, get_worker

    worker, run = get_worker(), _runs.setdefault(run_id, _RunOnWorker())
    if threading.get_ident() not in run.pools:
        # Dask gives a worker a thread for each core that it may use.
        run.pools[threading.get_ident()] = Pool(workers=1, cores=1)
    cache = job.target.cache
    if cache and cache not in run.caches:
        run.caches[cache] = cache.problem() is None
    if cache and not run.caches[cache]:
        job = job.with_cache(None)
    # A GPU is each worker's own. Any other device is shared by all.
    devices = {
        (*target.shared_device, worker.address if target.on_local_gpu else "")
        for target in (job.target, job.baseline_target)
        if target and target.shared_device
    }
    with contextlib.ExitStack() as turns:
        for device, most, owner in sorted(devices):  # always in one order, so that no two jobs wait for each other
            turns.enter_context(Semaphore(most, f"{run_id} {device} {most} {owner}"))
        (measured,) = run_jobs(run.pools[threading.get_ident()], [job])
    return replace(measured, worker=str(worker.name))


def end_run(run_id: str) -> None:
    """Ends the processes of a run, and prunes its caches."""
    run = _runs.pop(run_id, _RunOnWorker())
    for pool in run.pools.values():
        pool.close()
    for cache in filter(run.caches.get, run.caches):
        cache.prune()
