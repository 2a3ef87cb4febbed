"""Decides what to try next, and turns failures into findings.

Results are taken in the order in which their tasks were made, and only they decide on the next tasks. So the trials
do not depend on the number of workers, or on which is done first.
"""

import itertools
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.errors import Failed
from harness.fuzzing.evidence import Condition, Evidence
from harness.fuzzing.facts import Fact, facts_of
from harness.fuzzing.fault_file import earlier_faults
from harness.fuzzing.faults import EngineFault, Outcome, Verdict
from harness.fuzzing.filing import Filed, Filing, file_fault
from harness.fuzzing.generation import Order
from harness.fuzzing.leads import Leads
from harness.fuzzing.schedule import GRAPHS, Schedule
from harness.fuzzing.shrinking import Suspect, shrunk
from harness.fuzzing.tester import Setup, Tried, try_batch
from harness.fuzzing.trial import Trial
from harness.results import Failure, Result
from harness.support.files import put_in_place
from harness.support.signals import signals_deferred
from harness.workers.pool import Pool
from harness.workers.tasks import Task, TaskQueue

_TASKS_UNDER_WAY = 16  # and so the most workers that can be busy
_MOST_WAITING = 3  # failures of one operator; more of them are most likely the same fault


@dataclass
class Finding:
    """A fault, with the case that shows it once that is written."""

    fault: EngineFault
    facts: frozenset[Fact]  # of its shrunk trial
    key: str  # of the trials that are evidence for it
    condition: Condition
    learned_from: int = 0  # trials
    folder: Path | None = None
    result: Result | None = None
    is_new: bool = True


@dataclass(frozen=True)
class Plan:
    """What a campaign is to try, and for how long."""

    setup: Setup
    first_order: Order  # with the seed, the opsets and the examples
    sizes: dict[str, int]  # by operator: how many attributes and inputs there are to vary
    cases: float
    deadline: float
    out: Path
    scratch: Path  # on the file system of `out`


class Campaign:
    """One run of `fuzz`. What it has found stays valid if it is interrupted."""

    def __init__(self, plan: Plan, on_finding: Callable[[Finding], None]) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.schedule = Schedule(plan.sizes, plan.cases)
        self.warnings: dict[object, str] = {}  # about failures that no case could be made of
        self._plan, self._on_finding = plan, on_finding
        self._earlier = earlier_faults(plan.out)
        self._evidence = Evidence()
        self._leads = Leads(plan.sizes)
        self._findings: list[Finding] = []
        self._under_way: deque[tuple[Task[Any, Any], Callable[[Any], None]]] = deque()
        self._queue: TaskQueue[Any, Any] = TaskQueue([])
        self._waiting: dict[str, list[Tried]] = defaultdict(list)  # failures to shrink, by the key of their trials
        self._shrinking: dict[str, Tried] = {}
        self._repeats: Counter[object] = Counter()  # how often shrinking only found a known fault again
        self._passed_over: Counter[object] = Counter()
        self._ordered = 0  # trials that are under way
        self._numbers = itertools.count()

    def run(self, pool: Pool, on_progress: Callable[[], None]) -> None:
        """Tries cases until the time or the count is used up, and then files what has failed. Raises Failed."""
        values: dict[Task[Any, Any], Any] = {}
        self._add_tasks()
        for finished in pool.run(self._queue):
            if isinstance(finished.value, Failure):
                raise Failed(replace(finished.value, detail=f"{finished.value.detail} {finished.log[-2000:]}".strip()))
            values[finished.task] = finished.value
            while self._under_way and self._under_way[0][0] in values:
                task, take = self._under_way.popleft()
                take(values.pop(task))
                self._add_tasks()
            on_progress()

    def findings(self) -> list[Finding]:
        """Returns those that have a case, with their conditions. The special ones come last."""
        filed = [finding for finding in self._findings if finding.folder]
        for finding in filed:
            self._learn(finding)
        by_harm = [Outcome.WRONG, Outcome.CRASH, Outcome.TIMEOUT, Outcome.ERROR]
        return sorted(filed, key=lambda f: (f.fault.is_special, by_harm.index(f.fault.verdict.outcome), f.folder))

    def unfinished(self) -> list[str]:
        """Names the failures that an interruption has left without a case."""
        tried = [*self._shrinking.values(), *itertools.chain(*self._waiting.values())]
        faults = [
            EngineFault(t.trial.operators, t.verdict, frozenset())
            for t in tried
            if t.trial and not self._is_explained(t.facts, t.verdict)
        ]
        conditions = [Condition(fault, ()) for fault in faults] + [f.condition for f in self._findings if not f.result]
        return list(dict.fromkeys(condition.summary for condition in conditions))

    def _start(self, function: Callable[..., Any], argument: object, take: Callable[[Any], None]) -> None:
        task = Task(function, argument, math.inf)  # each run inside it has its own time limit
        self._under_way.append((task, take))
        self._queue.put_last(task)

    def _add_tasks(self) -> None:
        while len(self._under_way) < _TASKS_UNDER_WAY and (self._start_shrinking() or self._start_a_batch()):
            pass

    def _start_a_batch(self) -> bool:
        plan = self._plan
        size = int(min(self.schedule.batch_size, plan.cases - self.outcomes.total() - self._ordered))
        if size < 1 or time.monotonic() > plan.deadline or (key := self.schedule.next()) is None:
            return False
        operators = self.schedule.for_graphs() if key == GRAPHS else (key,)
        avoid = tuple(self._settled_conditions(operators))
        order = replace(
            plan.first_order, operators=operators, is_graph=key == GRAPHS, avoid=avoid, seen=self._evidence.seen(key)
        )
        orders = [
            replace(order, seed=(*order.seed, next(self._numbers)), lead=self._leads.take(key)) for _ in range(size)
        ]
        self._ordered += size
        self._start(try_batch, (plan.setup, orders, plan.deadline), partial(self._take_batch, key, size))
        return True

    def _take_batch(self, key: str, size: int, batch: list[Tried]) -> None:
        self._ordered -= size
        if batch or time.monotonic() < self._plan.deadline:
            self.schedule.record(key, [tried.verdict.outcome for tried in batch])
        for tried in batch:
            self.outcomes[tried.verdict.outcome] += 1
            self._evidence.add(key, tried.facts, tried.verdict)
            waiting = self._waiting[key]
            if tried.trial and sum(other.verdict == tried.verdict for other in waiting) < _MOST_WAITING:
                waiting.append(tried)

    def _start_shrinking(self) -> bool:
        """Starts on a failure that no finding explains. Each operator has one at a time, as it may explain the next."""
        for key, waiting in self._waiting.items():
            while waiting and key not in self._shrinking:
                tried = waiting.pop(0)
                if tried.trial and self._is_worth_shrinking(key, tried):
                    plan, known = self._plan, [finding.fault for finding in self._findings]
                    order = plan.first_order
                    suspect = Suspect(
                        tried.trial, plan.setup, order.opsets[-1], order.examples, known, list(plan.sizes)
                    )
                    self._shrinking[key] = tried
                    self._start(shrunk, suspect, partial(self._take_shrunk, key, tried))
                    return True
        return False

    def _is_worth_shrinking(self, key: str, tried: Tried) -> bool:
        if self._is_explained(tried.facts, tried.verdict):
            return False
        # Each time that such a failure has turned out to be a known fault, twice as many are passed over.
        group = self._group_of(key, tried)
        self._passed_over[group] += 1
        return key == GRAPHS or self._passed_over[group] >= 2 ** self._repeats[group]

    def _group_of(self, key: str, tried: Tried) -> object:
        """Returns what failures that look alike share: the operator, the verdict and the known faults that fit."""
        return (
            key,
            tried.verdict,
            frozenset(f.fault for f in self._findings if f.key == key and f.fault.needs <= tried.facts),
        )

    def _is_explained(self, facts: frozenset[Fact], verdict: Verdict) -> bool:
        return any(
            each.fault.explains(facts, verdict)
            or (each.fault.verdict == verdict and each.condition.is_settled and each.condition.all_facts <= facts)
            for each in self._findings
        )

    def _take_shrunk(self, key: str, tried: Tried, result: tuple[Trial, EngineFault] | None) -> None:
        assert tried.trial
        del self._shrinking[key]
        self._passed_over[self._group_of(key, tried)] = 0
        if not result:
            unshrunk = Condition(EngineFault(tried.trial.operators, tried.verdict, frozenset()), ())
            self._warn(unshrunk, "it did not fail again; if it fails only at times, try --repeat")
            return
        trial, fault = result
        facts = facts_of(trial)
        if self._is_explained(facts, fault.verdict) or any(each.fault.is_same_as(fault) for each in self._findings):
            self._repeats[self._group_of(key, tried)] += 1
            return
        own_key = GRAPHS if len(trial.nodes) > 1 else trial.operators[0]
        finding = Finding(fault, facts, own_key, Condition(fault, tuple(sorted(fault.needs))))
        self._findings.append(finding)
        self._learn(finding)
        self.schedule.reward(own_key)
        self._leads.add(trial, fault)
        # Earlier findings only spare the writing, so that a second run tries just what the first did.
        earlier = [folder for folder, old in self._earlier.items() if old.is_same_as(fault) or fault.is_same_as(old)]
        draft = self._plan.scratch / str(next(self._numbers))
        filing = Filing(trial, fault, self._plan.setup, draft, earlier)
        self._start(file_fault, filing, partial(self._take_filed, finding, draft))

    def _take_filed(self, finding: Finding, draft: Path, filed: Filed | str) -> None:
        if isinstance(filed, str):
            self._findings.remove(finding)
            self._warn(finding.condition, filed)
            return
        if any(other.folder == filed.folder for other in self._findings):
            finding.result = filed.result
            return
        with signals_deferred():
            finding.is_new, finding.result, folder = filed.folder == draft, filed.result, filed.folder
            if finding.is_new:
                put_in_place(draft, folder := self._free_folder(finding.fault))
            finding.folder = folder
        self._on_finding(finding)

    def _warn(self, condition: Condition, cause: str) -> None:
        warning = f"{condition.summary}, but no case was written: {cause}"
        self.warnings.setdefault((condition.fault.operators, condition.fault.verdict.outcome), warning)

    def _free_folder(self, fault: EngineFault) -> Path:
        name = f"{'+'.join(fault.operators)}-{fault.verdict.outcome.name.lower()}"
        folders = (self._plan.out / f"{name}-{number}" for number in itertools.count(1))
        return next(folder for folder in folders if not (folder.exists() or folder.is_symlink()))

    def _settled_conditions(self, operators: tuple[str, ...]) -> list[frozenset[Fact]]:
        findings = [each for each in self._findings if set(each.fault.operators) <= set(operators)]
        for finding in findings:
            if self._evidence.counts[finding.key] > 1.25 * finding.learned_from:
                self._learn(finding)
        return [finding.condition.all_facts for finding in findings if finding.condition.is_settled]

    def _learn(self, finding: Finding) -> None:
        others = [other.fault for other in self._findings if other is not finding]
        finding.condition = self._evidence.condition_of(finding.fault, finding.facts, finding.key, others)
        finding.learned_from = self._evidence.counts[finding.key]
