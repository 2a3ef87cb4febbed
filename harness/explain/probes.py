"""Probes: runs of a part of a graph on one engine, each in an isolated worker."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from harness.cases.case import DataSet
from harness.comparison.compare import severity
from harness.comparison.symptoms import KnownFailure
from harness.comparison.tolerance import Criteria
from harness.engines.targets import Target
from harness.explain.finding import Undecided
from harness.explain.rounding import compare_arrays
from harness.jobs.dispatch import measurement_of, task_for
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.session import Session, failure_in_worker
from harness.jobs.started import task_on
from harness.jobs.transposes import wrong_input_axis_order, wrong_output_layout
from harness.models.graphs.cutting import Part
from harness.models.model import Model
from harness.results import Failure, FailureKind, Result, Stage
from harness.suite.verdict import decide
from harness.tensors.signature import Array, Tensors
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Argument, Finished, Task, Value


@dataclass(frozen=True)
class Probe:
    """A part of a graph, to be run on a target."""

    model: Model
    # In the order of the model's signature, which may have other names for them.
    inputs: list[Array]
    outputs: list[str]
    target: Target
    last_stage: Stage = Stage.RUN
    # For a flaky fault: each output is taken from the run in which it is furthest from `expected`.
    repeat: int = 1
    more_runs: int = 0  # beyond those, for as long as `seconds` last
    seconds: float = 10
    expected: Tensors = field(default_factory=dict)
    criteria: Mapping[str, Criteria] = field(default_factory=dict)  # by default, only rounding is allowed for

    @classmethod
    def of(cls, model: Model, part: Part, target: Target, last_stage: Stage = Stage.RUN) -> Self:
        """Makes the probe for a part of this model."""
        inputs = [part.inputs[name] for name in part.graph.input_names]
        return cls(model.of_part(part), inputs, part.outputs, target, last_stage)

    @property
    def arguments(self) -> tuple[Tensors, list[str]]:
        """Its inputs and the names of its outputs, as its model calls them."""
        signature = self.model.signature
        return dict(zip(signature.inputs, self.inputs, strict=True)), list(signature.outputs)[: len(self.outputs)]


@dataclass(frozen=True)
class ProbeResult:
    """A probe's outputs, or how and where it failed."""

    outputs: Tensors = field(default_factory=dict)
    failure: Failure | None = None
    stage: Stage | None = None
    passes: Sequence[str] = ()
    runs: int = 0
    wrong_runs: int = 0  # by the probe's `expected`

    @property
    def error(self) -> str | None:
        return self.failure.text if self.failure else None

    def fails_like(self, other: "ProbeResult") -> bool:
        """Says whether both have the same failure. A part may lack fewer operators than the whole."""
        if not (self.failure and other.failure):
            return False
        return not KnownFailure.of(other.stage, [other.failure]).difference(self.stage, [self.failure])


class Prober:
    """Sends probes and whole jobs to the workers, counts them, and stops after `seconds`."""

    def __init__(self, pool: Pool, timeout: float, seconds: float, say: Callable[[str], None]) -> None:
        self.count = 0
        self.runs_one_at_a_time = False  # a race shows only while the engine has the cores to itself
        self._pool, self._timeout, self._say = pool, timeout, say
        self._deadline = time.monotonic() + seconds

    def run(self, purpose: str, *probes: Probe) -> list[ProbeResult]:
        """Runs the probes in parallel. `purpose` is the progress line."""
        tasks = [task_on(probe.target, _run_probe, probe, self._timeout) for probe in probes]
        return [
            ProbeResult(failure=done.value, stage=done.progress.stage)
            if isinstance(done.value, Failure)
            else done.value
            for done in self._run(purpose, tasks)
        ]

    def judge(self, purpose: str, *jobs: Job) -> list[Result]:
        """Runs whole cases in parallel, and returns their verdicts."""
        return list(map(decide, self.measure(purpose, *jobs)))

    def measure(self, purpose: str, *jobs: Job) -> list[Measurement]:
        """Runs whole cases in parallel."""
        return [measurement_of(done, self._pool) for done in self._run(purpose, list(map(task_for, jobs)))]

    def wrong_layout(self, job: Job, data_set: DataSet) -> str | None:
        """Says which of the data set's files seems to be in which wrong layout, if one does."""
        found = self.call(f"the usual transposes on {job.target.name}", job.target, _find_wrong_layout, (job, data_set))
        return None if isinstance(found, Failure) else found

    def call(
        self, purpose: str, target: Target, function: Callable[[Argument, Link], Value], argument: Argument
    ) -> Value | Failure:
        """Calls a function in one of the target's workers."""
        return self._run(purpose, [task_on(target, function, argument, self._timeout)])[0].value

    def _run(self, purpose: str, tasks: list[Task[Argument, Value]]) -> list[Finished[Argument, Value]]:
        self.count += 1
        self._say(f"[{self.count}] {purpose}")
        limit = min(self._timeout, self._deadline - time.monotonic())
        tasks = [replace(task, timeout=limit) for task in tasks]
        batches = [[task] for task in tasks] if self.runs_one_at_a_time else [tasks]
        finished = {done.task: done for batch in batches for done in self._pool.run(batch)} if limit > 0 else {}
        timed_out = any(isinstance(f.value, Failure) and f.value.kind is FailureKind.TIMEOUT for f in finished.values())
        if not finished or (limit < self._timeout and timed_out):
            raise Undecided("the time for explaining ran out; see --explain-budget")
        return [finished[task] for task in tasks]


class _PastLastStage(Exception):
    """The probe's last stage has ended without an error."""


class _ProbeSession(Session):
    """A session that stops after the probe's last stage: a part that imports need not be compiled."""

    def __init__(self, probe: Probe, link: Link) -> None:
        super().__init__(probe.target, probe.model, link)
        self._last_stage = probe.last_stage

    def _enter(self, stage: Stage) -> None:
        if list(Stage).index(stage) > list(Stage).index(self._last_stage):
            raise _PastLastStage
        super()._enter(stage)


def _run_probe(probe: Probe, link: Link) -> ProbeResult:
    inputs, names = probe.arguments
    passes: Sequence[str] = ()
    try:
        session = _ProbeSession(probe, link)
        passes = tuple(session.prepare(inputs, names).passes)
        return replace(_worst_of_the_runs(probe, lambda: session.run(inputs, names)), passes=passes)
    except _PastLastStage:
        return ProbeResult(passes=passes)
    except Exception as error:
        failure = failure_in_worker(error, probe.target, link)
        return ProbeResult(failure=failure, stage=link.progress.stage, passes=passes)


def _worst_of_the_runs(probe: Probe, run: Callable[[], Tensors]) -> ProbeResult:
    worst: Tensors = {}
    severities: dict[str, tuple[bool, float]] = {}
    known = [name for name in probe.outputs if name in probe.expected]
    runs, wrong_runs, deadline = 0, 0, time.monotonic() + probe.seconds
    while runs < probe.repeat or (runs < probe.repeat + probe.more_runs and time.monotonic() < deadline):
        outputs = dict(zip(probe.outputs, run().values(), strict=True))
        compared = [
            compare_arrays(name, outputs[name], probe.expected[name], probe.criteria.get(name)) for name in known
        ]
        runs, wrong_runs = runs + 1, wrong_runs + any(not result.passed for result in compared)
        worst = outputs | worst
        for name, result in zip(known, compared, strict=True):
            if name not in severities or severity(result) > severities[name]:
                worst[name], severities[name] = outputs[name], severity(result)
    return ProbeResult(worst, runs=runs, wrong_runs=wrong_runs)


def _find_wrong_layout(argument: tuple[Job, DataSet], link: Link) -> str | None:
    job, data_set = argument
    with contextlib.suppress(Exception):  # the finding stands without it
        opened = OpenCase(job, link)
        loaded, session = opened.load_from_files(data_set), opened.session
        return wrong_input_axis_order(job, loaded, session) or wrong_output_layout(job, loaded, session)
    return None
