"""What runs inside a Dask worker. Each job goes on to an isolated process, so no model can kill the worker."""

import asyncio
import contextlib
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cache import Cache
from harness.execution.job import Job
from harness.execution.pool import Pool
from harness.execution.probing import probe_targets
from harness.execution.tasks import Finished
from harness.targets import Target
from harness.version import VERSION


@dataclass(frozen=True)
class Abilities:
    version: str
    unseen: list[Path]
    targets: dict[str, tuple[bool, str]]  # whether each is available, and the engine's version or why not


@dataclass
class _RunState:
    pools: dict[int, Pool] = field(default_factory=dict)  # one for each of Dask's threads
    caches: dict[Cache, bool] = field(default_factory=dict)  # whether each is usable here
    gpus: dict[str, threading.Semaphore] = field(default_factory=dict)


_runs: dict[str, _RunState] = {}


async def abilities(targets: list[Target], folders: list[Path]) -> Abilities:
    def find_out() -> Abilities:
        return Abilities(VERSION, [folder for folder in folders if not folder.is_dir()], probe_targets(targets))

    # Off the event loop, which must keep sending heartbeats.
    return await asyncio.to_thread(find_out)


def run_job(job: Job) -> tuple[Finished, str]:
    from distributed import get_worker

    worker, run = get_worker(), _runs.setdefault(job.run_id, _RunState())
    if threading.get_ident() not in run.pools:
        # Dask gives a worker a thread for each core that it may use.
        run.pools[threading.get_ident()] = Pool(workers=1, cores=1)
    if job.cache and job.cache not in run.caches:
        run.caches[job.cache] = job.cache.problem() is None
    job = job if job.cache and run.caches[job.cache] else replace(job, cache=None)
    gpu = job.target.on_local_gpu and job.target.shared_device
    with run.gpus.setdefault(gpu[0], threading.Semaphore(gpu[1])) if gpu else contextlib.nullcontext():
        return run.pools[threading.get_ident()].call(job.task()), str(worker.name)


def end_run(run_id: str) -> None:
    run = _runs.pop(run_id, _RunState())
    for pool in run.pools.values():
        pool.close()
    for cache in filter(run.caches.get, run.caches):
        cache.prune()
