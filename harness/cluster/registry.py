"""Which Dask workers there are, and what each can run."""

import time
from typing import Any

from harness.cluster import worker
from harness.cluster.worker import Capabilities
from harness.engines.targets import Target
from harness.errors import listing
from harness.jobs.job import Job

WORKER_WAIT_SECONDS = 30


class WorkerRegistry:
    """Registers each worker for one run, also one that joins late."""

    def __init__(self, client: Any, run_id: str, jobs: list[Job]) -> None:
        self._client, self._run_id = client, run_id
        self._targets = {t.name: t for job in jobs for t in (job.target, job.baseline_target) if t}
        self._folders = sorted({job.case.folder for job in jobs})
        self._seen: dict[str, Capabilities] = {}  # by address
        self._present: set[str] = set()
        self._last_change = time.monotonic()

    def refresh(self) -> None:
        """Registers the workers that have joined, and notes those that have left."""
        try:
            present = set(self._client.nthreads()) if self._client.status == "running" else set()
            if new := sorted(present - self._seen.keys()):
                request = worker.RunRequirements(self._run_id, list(self._targets.values()), self._folders)
                answers = self._client.run(worker.register, request, workers=new, on_error="return")
                for address, answer in answers.items():
                    broken = isinstance(answer, BaseException)
                    self._seen[address] = Capabilities(f"it cannot run model-harness: {answer!r}") if broken else answer
        except OSError:
            present = set()
        if present & self._seen.keys() != self._present:
            self._present, self._last_change = present & self._seen.keys(), time.monotonic()

    def needs_of(self, job: Job) -> list[Target]:
        """Returns the targets that a worker must have to take the job: its baseline too, if any worker has both."""
        both = [job.target, job.baseline_target] if job.baseline_target else []
        return (
            both if both and any(_has_all(capabilities, both) for capabilities in self._seen.values()) else [job.target]
        )

    def why_unschedulable(self, targets: list[Target]) -> tuple[str, bool] | None:
        """Says why no worker runs these targets, and whether the first is simply absent. None while one yet may."""
        present = [self._seen[address] for address in sorted(self._present)]
        if any(_has_all(capabilities, targets) for capabilities in present):
            return None
        was_able = any(_has_all(capabilities, targets) for capabilities in self._seen.values())
        if time.monotonic() - self._last_change < WORKER_WAIT_SECONDS and (was_able or not present):
            return None
        if not present:
            return "the cluster has no workers", False
        answers = (capabilities.of(target.name) for capabilities in present for target in targets)
        reasons = listing(dict.fromkeys(answer.detail for answer in answers if not answer.available))
        # Only a target that sound workers never had counts as absent.
        is_absent = not was_able and any(not capabilities.fault for capabilities in present)
        names = " with ".join(target.name for target in targets)
        return f"{names} is not available on any Dask worker: {reasons}", is_absent

    @property
    def warnings(self) -> list[str]:
        warnings = [f"Dask worker {address} gets no jobs: {a.fault}" for address, a in self._seen.items() if a.fault]
        for name in self._targets:
            versions = {address: a.of(name).detail for address, a in self._seen.items() if a.of(name).available}
            if len(set(versions.values())) > 1:
                each = listing(f"{address} has {version}" for address, version in versions.items())
                warnings.append(f"the workers differ on {name}: {each}")
        return warnings


def _has_all(capabilities: Capabilities, targets: list[Target]) -> bool:
    return all(capabilities.of(target.name).available for target in targets)
