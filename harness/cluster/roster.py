"""Which Dask workers there are, and what each can run."""

import time
from typing import Any

from harness.cluster import worker
from harness.cluster.worker import Abilities
from harness.errors import listing
from harness.jobs.job import Job
from harness.results import Status

WORKER_WAIT_SECONDS = 30


class Roster:
    """Enrols each worker for one run, also one that joins late."""

    def __init__(self, client: Any, run_id: str, jobs: list[Job]) -> None:
        self._client, self._run_id = client, run_id
        self._targets = {job.target.name: job.target for job in jobs}
        self._folders = sorted({job.case.folder for job in jobs})
        self._ever: dict[str, Abilities] = {}  # by address
        self._present: set[str] = set()
        self._last_change = time.monotonic()

    def refresh(self) -> None:
        try:
            present = set(self._client.nthreads()) if self._client.status == "running" else set()
            if new := sorted(present - self._ever.keys()):
                request = worker.Request(self._run_id, list(self._targets.values()), self._folders)
                answers = self._client.run(worker.enrol, request, workers=new, on_error="return")
                for address, answer in answers.items():
                    broken = isinstance(answer, BaseException)
                    self._ever[address] = Abilities(f"it cannot run model-harness: {answer!r}") if broken else answer
        except OSError:
            present = set()
        if present & self._ever.keys() != self._present:
            self._present, self._last_change = present & self._ever.keys(), time.monotonic()

    def hopeless_targets(self) -> dict[str, tuple[Status, str]]:
        """The targets that no worker runs, and that none is likely to: the status of their jobs, and why."""
        may_yet_join = time.monotonic() - self._last_change < WORKER_WAIT_SECONDS
        present = [self._ever[address] for address in sorted(self._present)]
        hopeless = {}
        for name, target in self._targets.items():
            was_able = any(abilities.of(name).available for abilities in self._ever.values())
            if any(abilities.of(name).available for abilities in present):
                continue
            if may_yet_join and (was_able or not present):
                continue
            # Only a target that sound workers never had counts as absent.
            absent = not was_able and any(not abilities.fault for abilities in present)
            reasons = listing(dict.fromkeys(abilities.of(name).detail for abilities in present))
            cause = (
                f"{name} is not available on any Dask worker: {reasons}" if present else "the cluster has no workers"
            )
            hopeless[name] = (
                Status.SKIPPED if absent and not (target.required or target.build) else Status.BLOCKED,
                cause,
            )
        return hopeless

    @property
    def warnings(self) -> list[str]:
        warnings = [f"Dask worker {address} gets no jobs: {a.fault}" for address, a in self._ever.items() if a.fault]
        for name in self._targets:
            versions = {address: a.of(name).detail for address, a in self._ever.items() if a.of(name).available}
            if len(set(versions.values())) > 1:
                each = listing(f"{address} has {version}" for address, version in versions.items())
                warnings.append(f"the workers differ on {name}: {each}")
        return warnings
