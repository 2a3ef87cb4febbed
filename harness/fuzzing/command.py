"""A run of `fuzz`, from its options to its report."""

import math
import random
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.config.options import Options
from harness.engines.builds.environments import interpreter_for
from harness.errors import Failed, UsageError, suggestion
from harness.fuzzing.campaign import Campaign, Finding, Plan
from harness.fuzzing.examples import save_examples
from harness.fuzzing.filing import add_condition
from harness.fuzzing.generation import Order
from harness.fuzzing.references import REFERENCE
from harness.fuzzing.report import FuzzReport
from harness.fuzzing.survey import OLDEST_OPSET, Surveyed, survey
from harness.fuzzing.tester import Setup
from harness.models.onnx import FORMAT
from harness.reports.progress import Observer
from harness.reports.text import counted
from harness.results import Failure, Fault
from harness.suite.planning import Planner
from harness.support.files import check_writable, draft_folder
from harness.support.machine import usable_cores
from harness.workers.pool import Pool
from harness.workers.tasks import Task

DEFAULT_TIMEOUT = 20.0  # a trial takes a fraction of a second


@dataclass(frozen=True)
class Request:
    """What `fuzz` is asked to do, beside the options that it shares with a run."""

    out: Path
    operators: list[str]  # none: all
    seconds: float | None
    cases: int | None
    seed: int


def fuzz(request: Request, options: Options, report: FuzzReport, observer: Observer) -> None:
    """Looks for faults, and writes a case for each. `report` has what was found, also after an error or Ctrl-C."""
    setup = _setup(options, observer)
    deadline = time.monotonic() + (request.seconds or math.inf)
    check_writable(request.out / "case")
    device = setup.target.shared_device
    with ExitStack() as cleanup:
        request.out.mkdir(parents=True, exist_ok=True)
        scratch = cleanup.enter_context(draft_folder(request.out / "case")).absolute()
        pool = cleanup.enter_context(Pool(min(options.jobs or usable_cores(), device[1] if device else 1 << 16)))
        examples = pool.scratch / "examples"
        sizes, engines = _prepare(pool, setup, examples)
        sizes = _shuffled(_chosen(request.operators, sizes), request.seed)
        if setup.baseline and engines[0].identity.is_same_as(engines[1].identity):
            cause = f"{setup.target.name} is the same code as the baseline, with the same settings"
            report.warnings.append(f"{cause}, so nothing is excused")
            setup = replace(setup, baseline=None)
        report.target, report.baseline = setup.target.name, setup.baseline.name if setup.baseline else None
        report.required = list(sizes) if request.operators else []
        report.opsets = _opsets(engines, report)

        order = Order((request.seed,), (), False, report.opsets, examples)
        plan = Plan(setup, order, sizes, request.cases or math.inf, deadline, request.out, scratch)
        announced: list[Finding] = []

        def announce(finding: Finding) -> None:
            announced.append(finding)
            observer.say(
                f"{'found' if finding.is_new else 'found again'}: {finding.folder}: {finding.condition.summary}"
            )

        def show_progress() -> None:
            observer.advanced(
                f"{counted(campaign.outcomes.total(), 'case')} tried, {counted(len(announced), 'finding')}"
            )

        campaign = Campaign(plan, announce)
        try:
            campaign.run(pool, show_progress)
        finally:
            observer.ended()
            report.take(campaign)
            for finding in report.findings:
                if finding.is_new and finding.folder:
                    add_condition(finding.folder, str(finding.condition))


def _prepare(pool: Pool, setup: Setup, examples: Path) -> tuple[dict[str, int], list[Surveyed]]:
    """Saves the examples while the engines start. Returns what `save_examples` and `survey` do. Raises Failed."""
    tasks: list[Task[Any, Any]] = [Task(save_examples, examples, math.inf), Task(survey, setup, math.inf)]
    values: dict[Task[Any, Any], Any] = {}
    for finished in pool.run(tasks):
        if isinstance(finished.value, Failure):
            raise Failed(finished.value)
        values[finished.task] = finished.value
    return values[tasks[0]], values[tasks[1]]


def _opsets(engines: list[Surveyed], report: FuzzReport) -> tuple[int, ...]:
    """Returns the opsets that all engines take, and reports those that are left out."""
    target, baseline = engines[0], engines[-1]
    oldest = min(engines, key=lambda engine: engine.newest_opset)
    baseline_breaks_down = len(engines) > 1 and baseline.breakdown
    if target.newest_opset < baseline.newest_opset:
        report.faults.append(Fault(f"the baseline runs opsets up to {baseline.newest_opset}, but {target.refusal}"))
    elif target.breakdown and not baseline_breaks_down:
        report.faults.append(Fault(target.breakdown))
    elif oldest.refusal:
        report.warnings.append(f"no opset over {oldest.newest_opset} was tried, since {oldest.refusal}")
    return tuple(range(OLDEST_OPSET, oldest.newest_opset + 1))


def _setup(options: Options, observer: Observer) -> Setup:
    """Checks the targets, and installs their builds. Raises UsageError."""
    target, *others = options.targets or [options.target_named("llvm")]
    if others:
        raise UsageError("name one target with --target")
    if target.name == options.baseline:
        raise UsageError(f"{target.name} cannot be both the baseline and a target")
    is_as_written = target.kind == REFERENCE.kind and target.settings == REFERENCE.settings
    if (is_as_written or target.engine == "onnx-reference") and not target.build:
        raise UsageError(f"{target.name} is one of the two references, so it could never differ from them")
    # No two trials share a model, and they would push the user's own out of the compile cache.
    planner = Planner(replace(options, no_cache=True))
    baseline = planner.prepared(options.target_named(options.baseline)) if options.baseline else None
    for each in filter(None, [target, baseline]):
        if not each.takes(FORMAT):
            raise UsageError(f"{each.name} does not take ONNX models")
        if each.build:
            interpreter_for(each, observer.say)
    if baseline and baseline.settings.only_compiles and not target.settings.only_compiles:
        raise UsageError(f"the baseline has to run the cases, and {baseline.name} only builds")
    has_timeout = "timeout" in options.given or options.timeout != Options.timeout
    timeout = options.timeout if has_timeout else DEFAULT_TIMEOUT
    return Setup(planner.prepared(replace(target, required=True)), baseline, timeout, options.repeat)


def _chosen(operators: list[str], sizes: dict[str, int]) -> dict[str, int]:
    spellings = {name.lower(): name for name in sizes}
    operators = [spellings.get(name.lower(), name) for name in operators]
    for name in operators:
        if name not in sizes:
            raise UsageError(
                f"ONNX has no node test of {name!r} on plain tensors to start from; {suggestion(name, sizes)}"
            )
    return {name: size for name, size in sizes.items() if name in operators or not operators}


def _shuffled(sizes: dict[str, int], seed: int) -> dict[str, int]:
    """Puts the operators in the seed's own order, since a short run gets only to the first of them."""
    return dict(random.Random(seed).sample(sorted(sizes.items()), len(sizes)))
