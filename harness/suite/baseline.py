"""Judges each result against what a baseline made of the same case."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from harness.comparison.latency import NOTICEABLE, is_over, is_under
from harness.comparison.symptoms import fails_the_same_way, has_worsened
from harness.errors import listing
from harness.reports.text import duration
from harness.results import UNFINISHED, BaselineResult, Change, ChangeKind, Changes, FailureKind, Result, Status


class Baseline:
    """The results of one target, by case."""

    def __init__(self, name: str, results: Mapping[str, Result]) -> None:
        self._name, self._results = name, results

    def passed(self, case: str) -> bool:
        return case in self._results and self._results[case].status is Status.PASSED

    def ran(self, case: str) -> bool:
        return case in self._results and _has_run(self._results[case])

    def judged(self, result: Result, expected: Result) -> Result:
        """`expected` is the result with the known failures taken into account. No list excuses what it broke."""
        if not (old := self._results.get(result.case)):
            return expected
        judged = expected
        if result.status is Status.FAILED and old.status is Status.FAILED and fails_the_same_way(old, result):
            judged = replace(result, status=Status.XFAILED, known_failure=f"fails on the baseline, {self._name}, too")
        elif expected.status is Status.XFAILED and old.status in (Status.PASSED, Status.FAILED):
            judged = result
        brief = BaselineResult(self._name, old.status, old.stage, old.message, old.engine, old.relative_max_diff)
        return replace(judged, baseline=brief)

    def changes(self, results: list[Result]) -> Changes:
        changes = Changes(f"the baseline {self._name}", baseline=self._name)
        engines = {
            (r.target, r.baseline.engine, r.engine) for r in results if r.baseline and r.baseline.engine and r.engine
        }
        changes.versions = [f"{target}: {old} -> {new}" for target, old, new in sorted(engines)]
        for result in results:
            if old := self._results.get(result.case):
                changes.items += [Change(kind, *result.key, detail) for kind, detail in _differences(old, result)]
        changes.sort()
        return changes

    def warnings(self, results: list[Result]) -> list[str]:
        """One for each reason why the baseline said nothing about a case that the target ran."""
        cases: dict[str, dict[str, None]] = {}
        for result in results:
            old = self._results.get(result.case)
            if old and _has_run(result) and not _has_run(old):
                cases.setdefault(old.message, {})[result.case] = None
        return [
            f"the baseline did not run, and excuses nothing: {why} [{listing(names, 3)}]"
            for why, names in cases.items()
        ]


def _has_run(result: Result) -> bool:
    return result.built_only or result.status not in (Status.BLOCKED, Status.SKIPPED)


def _differences(old: Result, new: Result) -> Iterator[tuple[ChangeKind, str]]:
    if not _has_run(old) or UNFINISHED in new.failures:
        return
    is_right = not any(failure.kind is not FailureKind.SLOWER for failure in new.failures)
    outcome = f"{new.status} at {new.stage}: {new.message}" if new.stage else f"{new.status}: {new.message}"
    if new.status is Status.SKIPPED and not new.built_only:
        yield ChangeKind.NO_LONGER_RUN, new.message
    elif not is_right and old.status is not Status.FAILED:
        yield ChangeKind.BROKEN, outcome
    elif not is_right and new.status is not Status.XFAILED:
        yield ChangeKind.FAILS_DIFFERENTLY, f"{outcome}; on the baseline, at {old.stage}: {old.message}"
    elif is_right and old.status is Status.FAILED:
        yield ChangeKind.FIXED, f"on the baseline it fails at {old.stage}: {old.message}"
    elif is_right and has_worsened(old.accuracy, new.accuracy):
        yield ChangeKind.ERROR_GREW, f"{old.accuracy} -> {new.accuracy}"
    if (latency := new.latency) and latency.baseline_median:
        detail = f"{duration(latency.baseline_median)} -> {duration(latency.median)}, {latency.comparison}"
        if is_over(latency, NOTICEABLE) or new.status is Status.FAILED:
            yield ChangeKind.SLOWER, detail
        elif is_under(latency, 1 / NOTICEABLE):
            yield ChangeKind.FASTER, detail
