"""Runs the case on one build, and says which side of the change that build is on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from harness.cases.case import Case
from harness.comparison.latency import is_slower
from harness.comparison.symptoms import KnownFailure
from harness.config.options import MEASUREMENT_OPTIONS, Options
from harness.engines.targets import Target
from harness.errors import HarnessError
from harness.reports.progress import Observer
from harness.reports.text import duration, shortened
from harness.results import Exit, Latency, Result, Status
from harness.runner import run_suite
from harness.suite.selection import Selection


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
    subject: str | None = None  # of a commit


@dataclass
class Answer:
    """The two builds on either side of the change, and any between them that could not be ruled out."""

    last_good: str | None = None
    first_bad: str | None = None
    between: list[str] = field(default_factory=list)


class Trials:
    """Tries the good end first, then the bad one, and judges each later build by those two."""

    def __init__(self, case: Case, options: Options, max_slowdown: float | None, say: Callable[[str], None]) -> None:
        self.tried: list[Trial] = []
        self.subject_of: Callable[[str], str | None] = lambda build: None
        self.check_build: Callable[[], None] = lambda: None  # raises if the build changed while the case ran
        # It is the failure itself that is looked for, so nothing may excuse it.
        self.case = replace(case, targets={n: replace(each, known_failure=None) for n, each in case.targets.items()})
        self._options = replace(options.for_verdicts_alone(MEASUREMENT_OPTIONS), benchmark=bool(max_slowdown))
        self._max_slowdown, self._say = max_slowdown, say
        self._good_latency: Latency | None = None
        self._fault: KnownFailure | None = None

    def label(self, build: str) -> str:
        """A release, or a commit with its subject."""
        return f"{build} ({shortened(subject, 200)})" if (subject := self.subject_of(build)) else build

    def check_good(self, build: str, target: Target, stays: bool) -> None:
        """`stays` says that this build can still be run when others are, so that they can be timed against it."""
        result = self._run(target)
        if result.status is not Status.PASSED and not result.built_only:
            self._keep(build, Verdict.BAD if result.status is Status.FAILED else Verdict.PASSED_OVER, result)
            raise NothingToFind(f"the good end, {self.label(build)}, is {result.status}: {result.message}")
        if stays and self._max_slowdown:
            self._options = replace(self._options, baseline=target.name, max_slowdown=self._max_slowdown)
        self._good_latency = result.latency
        self._keep(build, Verdict.GOOD, result)

    def check_bad(self, build: str, target: Target) -> None:
        result = self._run(target)
        if result.status is Status.FAILED:
            self._fault = KnownFailure.of(result.stage, result.failures)
        if (verdict := self._keep(build, self._verdict(result), result)) is not Verdict.BAD:
            how = f"is {result.status}: {result.message}"
            if verdict is Verdict.GOOD:
                how = f"is not over {self._max_slowdown:g} times as slow" if self._max_slowdown else "passes"
            raise NothingToFind(f"the bad end, {self.label(build)}, {how}")

    def judge(self, build: str, target: Target) -> Verdict:
        result = self._run(target)
        return self._keep(build, self._verdict(result), result)

    def pass_over(self, build: str, why: str) -> Verdict:
        return self._note(Trial(build, Verdict.PASSED_OVER, why))

    def _run(self, target: Target) -> Result:
        """A run of its own, with new workers: the last ones have the last build loaded."""
        options, selection = replace(self._options, targets=[target]), Selection([self.case])
        report = run_suite([self.case.folder], options, _Installs(self._say), selection=selection)
        if report.exit_status == Exit.INTERRUPTED:
            raise KeyboardInterrupt
        self.check_build()
        return report.results[0]

    def _verdict(self, result: Result) -> Verdict:
        if self._max_slowdown:
            return self._verdict_on_speed(result, self._max_slowdown)
        if result.status is Status.PASSED or result.built_only:
            return Verdict.GOOD
        is_alike = self._fault and not self._fault.difference(result.stage, result.failures)
        return Verdict.BAD if result.status is Status.FAILED and is_alike else Verdict.PASSED_OVER

    def _verdict_on_speed(self, result: Result, max_slowdown: float) -> Verdict:
        if not (result.latency and self._good_latency):
            return Verdict.PASSED_OVER
        if result.latency.ratio:
            is_bad = result.is_too_slow
        else:
            is_bad = is_slower(result.latency.median, [self._good_latency.median], max_slowdown)
        return Verdict.BAD if is_bad else Verdict.GOOD

    def _keep(self, build: str, verdict: Verdict, result: Result) -> Verdict:
        message = result.message
        if result.latency:
            message = result.latency.comparison if result.latency.ratio else duration(result.latency.median)
        return self._note(Trial(build, verdict, message, result.engine, result.latency))

    def _note(self, trial: Trial) -> Verdict:
        self.tried.append(replace(trial, subject=self.subject_of(trial.build)))
        message = f": {trial.message}" if trial.message else ""
        self._say(f"[{len(self.tried)}] {self.label(trial.build)}: {trial.verdict}{message}")
        return trial.verdict


class _Installs(Observer):
    """Of a run's progress, shows only that a release is being installed."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def say(self, text: str) -> None:
        self._say(text)
