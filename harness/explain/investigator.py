"""Runs investigations in a worker, since reading and cutting a model can crash or run out of memory too.

That worker starts further workers for its probes.
"""

import contextlib
import functools
import math
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from harness.errors import Failed, HarnessError
from harness.explain.finding import Finding, Kind
from harness.jobs.dispatch import measure_all
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.results import Failure, FailureKind, Result, Stage
from harness.workers.link import Link
from harness.workers.pool import Pool, pool_for_life
from harness.workers.tasks import Task

# The probes stop themselves when the budget is spent. This is for an investigation that hangs between two.
_GRACE_SECONDS = 30
_SECONDS_TO_STOP = 2


class Investigator(AbstractContextManager["Investigator"]):
    """The parent's handle on the worker. `say` gets the worker's progress lines as they come."""

    def __init__(self, probe_workers: int | None, say: Callable[[str], None] = lambda text: None) -> None:
        self._probe_workers, self._say = probe_workers, say
        self._pool = Pool(1, on_partial=self._on_progress)
        self._process_id: int | None = None  # of the worker, while it has probes running
        self.scratch = self._pool.scratch

    def __exit__(self, *_: object) -> None:
        if self._process_id:
            _interrupt(self._process_id)
        self._pool.close()

    def measure(self, job: Job) -> Measurement:
        """Runs the case, in a worker that the probes can then reuse."""
        measured = self._pool.call(Task(_measure, (job, self._probe_workers), math.inf)).value
        self._process_id = None
        if isinstance(measured, Failure):
            raise Failed(measured)
        return measured

    def explain(self, job: Job, result: Result, seconds: float = math.inf, out: Path | None = None) -> Finding:
        """Finds the cause of a result, and writes its reproducers to `out`. Raises Failed for a file at fault."""
        task = Task(_explain, (job, result, self._probe_workers, seconds, out), seconds + _GRACE_SECONDS)
        finding = self._pool.call(task).value
        self._process_id = None
        if not isinstance(finding, Failure):
            return finding
        if finding.kind is FailureKind.BAD_INPUT:
            raise Failed(finding)
        return Finding(Kind.UNDECIDED, finding.text)

    def _on_progress(self, progress: tuple[int, str]) -> None:
        self._process_id, line = progress
        self._say(line)


def _interrupt(process_id: int) -> None:
    """Lets the worker end its probes and their subprocesses, which would outlive it if it were just killed."""
    deadline = time.monotonic() + _SECONDS_TO_STOP
    with contextlib.suppress(OSError):
        os.kill(process_id, signal.SIGINT)
        while not os.waitpid(process_id, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.01)


def _measure(argument: tuple[Job, int | None], link: Link) -> Measurement:
    job, probe_workers = argument
    _report(link, f"{'timing ' if job.timing else ''}the case on {job.target.name}")
    ((_, measured),) = measure_all(pool_for_life(probe_workers), [job])
    return measured


def _explain(argument: tuple[Job, Result, int | None, float, Path | None], link: Link) -> Finding:
    # Imported by the worker alone, which spares the parent numpy and onnx.
    from harness.explain.investigation import investigate
    from harness.explain.probes import Prober

    job, result, probe_workers, seconds, out = argument
    link.enter(Stage.LOAD)
    prober = Prober(pool_for_life(probe_workers), job.timeout, seconds, functools.partial(_report, link))
    try:
        return investigate(job, result, prober, link, out)
    except (HarnessError, OSError) as error:
        raise Failed(Failure(FailureKind.BAD_INPUT, str(error))) from None
    except Exception as error:
        return Finding(Kind.UNDECIDED, f"model-harness itself failed: {error!r}", traceback.format_exc().splitlines())


def _report(link: Link, line: str) -> None:
    link.report((os.getpid(), line))
