"""Runs the case on one build, and says which side of the change that build is on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from harness.bisection.repository import Repository
from harness.cases.case import Case
from harness.comparison.latency import is_slower
from harness.comparison.symptoms import KnownFailure
from harness.config.options import MEASUREMENT_OPTIONS, Options
from harness.engines.targets import Target
from harness.errors import HarnessError, listing
from harness.reports.text import duration, shortened
from harness.results import Exit, Latency, Result, Status
from harness.runner import run_suite
from harness.suite.execution import Executor
from harness.suite.selection import Selection


class Verdict(StrEnum):
    """What a build says about the change."""

    GOOD = "good"
    BAD = "bad"
    PASSED_OVER = "passed over"


class NothingToFind(HarnessError):
    """An end is not what it was said to be."""


@dataclass(frozen=True)
class TriedBuild:
    """A release or a commit that was tried, with its verdict."""

    build: str
    verdict: Verdict
    message: str = ""
    engine: str = ""
    latency: Latency | None = None
    subject: str | None = None  # of a commit


@dataclass
class BisectResult:
    """The two builds on either side of the change, and any between them that could not be ruled out."""

    last_good: str | None = None
    first_bad: str | None = None
    between: list[str] = field(default_factory=list)


class Trials:
    """Tries the good end first, then the bad one, and judges each later build by those two.

    With a `repository` the builds are its commits, and otherwise they are releases.
    """

    def __init__(
        self,
        case: Case,
        options: Options,
        max_slowdown: float | None,
        repository: Repository | None,
        say: Callable[[str], None],
    ) -> None:
        self.tried: list[TriedBuild] = []
        # It is the failure itself that is looked for, so nothing may excuse it.
        self.case = replace(case, targets={n: replace(each, known_failure=None) for n, each in case.targets.items()})
        self._options = replace(options.for_verdicts_alone(MEASUREMENT_OPTIONS), benchmark=bool(max_slowdown))
        self._max_slowdown, self._repository, self.say = max_slowdown, repository, say
        self._good_latency: Latency | None = None
        self._fault: KnownFailure | None = None

    def label(self, build: str) -> str:
        """Names a build for the user: a release, or a commit with its subject."""
        subject = self._subject(build)
        return f"{build} ({shortened(subject, 200)})" if subject else build

    def check_good(self, build: str, target: Target) -> None:
        """Tries the good end. Raises NothingToFind unless it passes."""
        result = self._run(target)
        if result.status is not Status.PASSED and not result.built_only:
            self._record_result(build, Verdict.BAD if result.status is Status.FAILED else Verdict.PASSED_OVER, result)
            raise NothingToFind(f"the good end, {self.label(build)}, is {result.status}: {result.message}")
        if self._max_slowdown and not self._repository:  # a commit is gone once the next one is checked out
            self._options = replace(self._options, baseline=target.name, max_slowdown=self._max_slowdown)
        self._good_latency = result.latency
        self._record_result(build, Verdict.GOOD, result)

    def check_bad(self, build: str, target: Target) -> None:
        """Tries the bad end, and notes how it fails. Raises NothingToFind unless it is bad."""
        result = self._run(target)
        if result.status is Status.FAILED:
            self._fault = KnownFailure.of(result.stage, [failure.in_any_sample() for failure in result.failures])
        if (verdict := self._record_result(build, self._verdict(result), result)) is not Verdict.BAD:
            how = f"is {result.status}: {result.message}"
            if verdict is Verdict.GOOD:
                how = f"is not over {self._max_slowdown:g} times as slow" if self._max_slowdown else "passes"
            raise NothingToFind(f"the bad end, {self.label(build)}, {how}")

    def judge(self, build: str, target: Target) -> Verdict:
        """Tries a build between the ends. It is bad only if it fails as the bad end does."""
        result = self._run(target)
        return self._record_result(build, self._verdict(result), result)

    def pass_over(self, build: str, why: str) -> Verdict:
        """Records a build that could not be tried."""
        return self._record(TriedBuild(build, Verdict.PASSED_OVER, why))

    def summary(self, result: BisectResult) -> list[str]:
        """Returns the lines that tell the user where the change lies."""
        lines = [f"last good: {self.label(str(result.last_good))}", f"first bad: {self.label(str(result.first_bad))}"]
        if result.between:
            passed_over = {each.build for each in self.tried if each.verdict is Verdict.PASSED_OVER}
            how = "judged" if passed_over.issuperset(result.between) else "ruled out"
            suspects = listing(map(self.label, result.between), 20)
            lines.append(f"the change lies in that range; these could not be {how}: {suspects}")
        return lines

    def _subject(self, build: str) -> str | None:
        return self._repository.git.subject(build) if self._repository else None

    def _run(self, target: Target) -> Result:
        """Runs the case with new workers, since the last ones have the last build loaded."""
        options, selection = replace(self._options, targets=[target]), Selection([self.case])
        with Executor(options, self.say) as executor:
            report = run_suite([self.case.folder], options, selection=selection, executor=executor)
        if report.exit_status == Exit.INTERRUPTED:
            raise KeyboardInterrupt
        if self._repository:
            self._repository.check_heads()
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

    def _record_result(self, build: str, verdict: Verdict, result: Result) -> Verdict:
        message = result.message
        if result.latency:
            message = result.latency.comparison if result.latency.ratio else duration(result.latency.median)
        return self._record(TriedBuild(build, verdict, message, result.engine, result.latency))

    def _record(self, trial: TriedBuild) -> Verdict:
        self.tried.append(replace(trial, subject=self._subject(trial.build)))
        message = f": {trial.message}" if trial.message else ""
        self.say(f"[{len(self.tried)}] {self.label(trial.build)}: {trial.verdict}{message}")
        return trial.verdict
