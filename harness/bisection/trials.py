"""Runs the case on one build, and says which side of the change that build is on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from harness.cases.case import Case
from harness.comparison.symptoms import KnownFailure, symptoms_of
from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import HarnessError
from harness.jobs.job import Timing
from harness.reports.text import duration
from harness.results import Latency, Result, Status
from harness.suite.execution import Executor
from harness.suite.planning import Planner


class Verdict(StrEnum):
    """What a build says about the change."""

    GOOD = "good"
    BAD = "bad"
    PASSED_OVER = "passed over"


class NothingToFind(HarnessError):
    """An end is not what it was said to be."""


@dataclass(frozen=True)
class Trial:
    """One build that was tried."""

    build: str
    verdict: Verdict
    message: str = ""
    engine: str = ""
    latency: Latency | None = None


@dataclass
class Answer:
    """The two builds on either side of the change, and any between them that could not be judged."""

    last_good: str | None = None
    first_bad: str | None = None
    between: list[str] = field(default_factory=list)


class Trials:
    """Tries the good end first, then the bad one, and judges each later build by those two."""

    def __init__(self, case: Case, options: Options, max_slowdown: float | None, say: Callable[[str], None]) -> None:
        self.tried: list[Trial] = []
        self._case, self._options, self._max_slowdown, self._say = case, options, max_slowdown, say
        self._good: Target | None = None
        self._good_latency: Latency | None = None
        self._fault: KnownFailure | None = None

    def check_good(self, build: str, target: Target, stays: bool) -> None:
        """`stays` says that this build can still be run when others are, so that they can be timed against it."""
        result = self._run(target)
        if result.status is not Status.PASSED and not result.built_only:
            self._keep(build, Verdict.BAD if result.status is Status.FAILED else Verdict.PASSED_OVER, result)
            raise NothingToFind(f"the good end, {build}, is {result.status}: {result.message}")
        self._good, self._good_latency = target if stays else None, result.latency
        self._keep(build, Verdict.GOOD, result)

    def check_bad(self, build: str, target: Target) -> None:
        result = self._run(target)
        if result.status is Status.FAILED and result.stage and not self._max_slowdown:
            self._fault = KnownFailure(result.stage, "", symptoms_of(result.failures))
        if (verdict := self._keep(build, self._verdict(result), result)) is not Verdict.BAD:
            how = f"is {result.status}: {result.message}"
            if verdict is Verdict.GOOD:
                how = f"is not over {self._max_slowdown:g} times as slow" if self._max_slowdown else "passes"
            raise NothingToFind(f"the bad end, {build}, {how}")

    def judge(self, build: str, target: Target) -> Verdict:
        result = self._run(target)
        return self._keep(build, self._verdict(result), result)

    def pass_over(self, build: str, why: str) -> Verdict:
        return self._keep(build, Verdict.PASSED_OVER, Result(self._case.id, build, Status.BLOCKED, message=why))

    def _run(self, target: Target) -> Result:
        (job,) = Planner(self._options).plan(self._case, [target])
        if isinstance(job, Result):
            return job
        if self._max_slowdown:
            job = replace(job, timing=Timing(self._options.threads, self._good))
        # New workers each time: the last ones have the last build loaded.
        with Executor(self._options, self._say, []) as executor:
            return executor.outcome(job).result

    def _verdict(self, result: Result) -> Verdict:
        if self._max_slowdown:
            if not (result.latency and self._good_latency):
                return Verdict.PASSED_OVER
            ratio = result.latency.ratio or result.latency.median / self._good_latency.median
            return Verdict.BAD if ratio > self._max_slowdown else Verdict.GOOD
        if result.status is Status.PASSED or result.built_only:
            return Verdict.GOOD
        is_alike = result.status is Status.FAILED and self._fault and self._fault.covers(result)
        return Verdict.BAD if is_alike else Verdict.PASSED_OVER

    def _keep(self, build: str, verdict: Verdict, result: Result) -> Verdict:
        message = result.message
        if result.latency:
            message = result.latency.comparison if result.latency.ratio else duration(result.latency.median)
        self.tried.append(Trial(build, verdict, message, result.engine, result.latency))
        self._say(f"[{len(self.tried)}] {build}: {verdict}" + (f": {message}" if message else ""))
        return verdict
