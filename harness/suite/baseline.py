"""Says what has changed against a baseline, and which cases it has no say on."""

from collections.abc import Iterable

from harness.history.changes import changes_against_baseline
from harness.jobs.measurement import Measurement
from harness.results import Changes, Fault, Report, Result, Status
from harness.suite.verdict import decide, difference_from_baseline, has_run, is_same_code

_Pair = tuple[Measurement, Measurement]  # a target's, and the baseline's of the same case


def compare_with_baseline(report: Report, name: str, pairs: Iterable[_Pair], max_slowdown: float | None) -> None:
    """Gives the report its changes, and a fault for each reason why the baseline could not be had."""
    changes = Changes(f"the baseline {name}", baseline=name)
    results = {result.key: result for result in report.results}
    gaps: dict[str, dict[str, None]] = {}
    faults: dict[str, None] = {}
    compared = 0
    for measured, baseline in pairs:
        now, before = results[measured.key], decide(baseline)
        if not has_run(before) and before.status.is_red and now.status is not Status.BLOCKED:
            faults[f"not compared with the baseline {name}: {before.message}"] = None
        if now.is_untested:  # each report opens with why
            changes.is_partial = True
            continue
        why = _why_not_compared(measured, baseline, before)
        if why:
            gaps.setdefault(why, {})[now.case] = None
        elif max_slowdown and before.failures and (now.status.is_right or now.status is Status.XFAILED):
            gaps.setdefault("its time, since the baseline fails", {})[now.case] = None
        if has_run(before):
            compared += 1
            difference = None if why or not before.failures else difference_from_baseline(measured, baseline)
            changes.items += changes_against_baseline(before, now, difference)
    changes.compared = compared
    changes.not_compared = {why: list(cases) for why, cases in gaps.items()}
    changes.versions = _engines(report.results)
    changes.sort()
    report.changes = changes
    report.faults += map(Fault, faults)


def _why_not_compared(measured: Measurement, baseline: Measurement, before: Result) -> str | None:
    if not has_run(before):
        return f"the baseline is {before.status}: {before.message}"
    if is_same_code(measured, baseline):
        return f"{measured.target} is the same code as the baseline, with the same settings, so nothing is excused"
    return None


def _engines(results: list[Result]) -> list[str]:
    engines = {(r.target, r.baseline.engine, r.engine) for r in results if r.baseline}
    return [f"{target}: {old} -> {new}" for target, old, new in sorted(engines) if old and new]
