"""What has changed: since the runs before, or against a baseline, which is a past of one run."""

import itertools
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from harness.comparison.latency import NOTICEABLE, is_over, is_slower, is_under
from harness.comparison.symptoms import KnownFailure, has_worsened
from harness.history.records import Past, RunRecord, Sample
from harness.reports.text import durations, rounded
from harness.results import BUILD_STAGES, Change, ChangeKind, Changes, Key, Result, Stage, Status, ratio_text

FLAKY_FLIPS = 3
TIMED_RUNS, LATENCY_SLOWDOWN, STAGE_SLOWDOWN, SMALLEST_SLOWDOWN_SECONDS = 3, 1.2, 1.5, 0.05
_SHORTEST_SECONDS = 1e-7
_AGAINST_A_BASELINE = {ChangeKind.NEWLY_FAILING: ChangeKind.BROKEN, ChangeKind.ERROR_GROWING: ChangeKind.ERROR_GREW}


class _Found(NamedTuple):
    kind: ChangeKind
    detail: str
    ratio: float | None = None


def changes_against_baseline(before: Result, now: Result, difference: str | None) -> list[Change]:
    """Lists what differs in one result. `difference` says how its failure goes beyond the baseline's, if it does."""
    old, new = Sample.of(before, 1), Sample.of(now, 1)
    if now.is_too_slow:
        new = new._replace(status=Status.PASSED)
    found = [*_verdict_change(old, new, difference, "on the baseline"), *_skip(old, new), *_error_growth([old], new)]
    if (latency := now.latency) and latency.ratio and latency.baseline_median:
        detail = (
            f"{' -> '.join(durations(latency.baseline_median, latency.median, latency.ratio))}, {latency.comparison}"
        )
        if now.is_too_slow or is_over(latency, NOTICEABLE):
            found.append(_Found(ChangeKind.SLOWER, detail, latency.ratio))
        elif is_under(latency, NOTICEABLE):
            found.append(_Found(ChangeKind.FASTER, detail, latency.ratio))
    return [Change(_AGAINST_A_BASELINE.get(kind, kind), *now.key, text, ratio=ratio) for kind, text, ratio in found]


def changes_between(
    earlier: Sequence[RunRecord],
    now: RunRecord,
    found: Collection[str] | None = None,
    older_verdicts: Mapping[Key, Past] | None = None,
) -> Changes:
    """Lists what differs in a whole run.

    `earlier` is oldest first, and ends with the run to compare with. `found` has every case, selected or not.
    `older_verdicts` has the last verdict from before `earlier`, for the results that have none in it.
    """
    last = earlier[-1]
    changes = Changes(last.label, versions=list(_differences_in_setting(earlier, now)))
    timed = [run for run in earlier if _hardware(run) == _hardware(now)]
    known_cases = {case for case, _ in last.samples}
    has_every_case = bool(known_cases) and not last.shard and last.patterns in ([], now.patterns)
    compared = 0
    for key, sample in now.samples.items():
        recorded = [older_verdicts[key]] if older_verdicts and key in older_verdicts else []
        recorded += [Past(run, run.samples[key]) for run in earlier if key in run.samples]
        past = [each for each in recorded if not each.sample.is_untested]
        kinds: list[_Found] = []
        if sample.is_untested or (recorded and not past):
            changes.is_partial = True
        elif past:
            compared += sample.has_verdict
            kinds += _changes_in(past, sample, last)
            kinds += _slowdowns([run.samples[key] for run in timed if key in run.samples], sample)
        changes.items += [Change(kind, *key, detail, ratio=ratio) for kind, detail, ratio in kinds]
        if not kinds and has_every_case and key[0] not in known_cases and not sample.is_untested:
            changes.items.append(Change(ChangeKind.ADDED, *key, _outcome(sample), sample.status.is_red))
    changes.compared = compared

    if found is None and now.complete and not now.is_partial:
        found = {case for case, _ in now.samples}
    if found is not None:
        gone = ((key, sample) for key, sample in last.samples.items() if key[0] not in found)
        changes.items += [Change(ChangeKind.VANISHED, *key, f"last time: {sample.status}") for key, sample in gone]
    changes.sort()
    return changes


def _hardware(run: RunRecord) -> tuple[str | None, ...]:
    return run.machine.get("cpu"), run.machine.get("cores")


def _differences_in_setting(earlier: Sequence[RunRecord], now: RunRecord) -> Iterator[str]:
    last = earlier[-1]
    before, after = (
        run.versions | {"suite commit": (run.commit or "")[:10], "cpu": run.machine.get("cpu", "")}
        for run in (last, now)
    )
    # An engine that the last run lacked has the version that it had before.
    before = {name: version for run in earlier for name, version in run.versions.items()} | before
    for name in after:
        if before.get(name) and after[name] and before[name] != after[name]:
            yield f"{name}: {before[name]} -> {after[name]}"
    if set(last.targets) != set(now.targets) and last.targets and now.targets:
        yield f"targets: {', '.join(last.targets)} -> {', '.join(now.targets)}"


def _outcome(sample: Sample) -> str:
    status = f"{sample.status} at {sample.stage}" if sample.stage else str(sample.status)
    return f"{status}: {sample.message}" if sample.message else status


def _changes_in(past: list[Past], now: Sample, last: RunRecord) -> Iterator[_Found]:
    """Compares one result with its past, passing over the runs that skipped it."""
    verdicts = [each for each in past if each.sample.has_verdict]
    run, before = next((each for each in reversed(past) if each.sample.has_verdict or each.sample.broken), past[-1])
    # Once a blocked case runs again, what counts is how the engine did before. A plain recovery is still "fixed".
    if verdicts and now.has_verdict and (now.broken or verdicts[-1].sample.broken):
        run, before = verdicts[-1]
    then = "last time" if run is last else f"in {run.label}"
    for kind, detail, _ in _verdict_change(before, now, _difference(before, now), then):
        is_after_a_gap = kind is ChangeKind.NEWLY_FAILING and not (run is last and before.has_verdict)
        yield _Found(kind, f"{detail}; {then}: {before.status}" if is_after_a_gap else detail)
    yield from _skip(past[-1].sample, now)
    samples = [each.sample for each in past]
    works = [sample.works for sample in (*samples, now) if sample.works or sample.status.is_wrong]
    flips = sum(first != second for first, second in itertools.pairwise(works))
    if flips >= FLAKY_FLIPS:
        yield _Found(ChangeKind.FLAKY, f"changed its verdict {flips} times in {len(works)} runs")
    yield from _error_growth(samples, now)


def _verdict_change(before: Sample, now: Sample, difference: str | None, then: str) -> Iterator[_Found]:
    """`then` says in words when or where `before` was."""
    is_fixed = now.works or (now.built_only and before.stage in BUILD_STAGES)
    if now.broken and (not before.broken or (now.status.is_red and not before.status.is_red)):
        yield _Found(ChangeKind.NEWLY_FAILING, _outcome(now))
    elif now.broken and difference:
        yield _Found(ChangeKind.FAILS_DIFFERENTLY, f"{difference}; {then}: {_outcome(before)}")
    elif is_fixed and before.broken:
        listed = "; still listed as a known failure" if now.status is Status.XPASSED else ""
        yield _Found(ChangeKind.FIXED, f"{then}: {_outcome(before)}{listed}")


def _skip(before: Sample, now: Sample) -> Iterator[_Found]:
    now_builds = now.built_only and before.broken and before.stage in BUILD_STAGES
    if now.status is Status.SKIPPED and before.status is not Status.SKIPPED and not now_builds:
        yield _Found(ChangeKind.NO_LONGER_RUN, now.message)


def _difference(before: Sample, now: Sample) -> str | None:
    """Says how tonight's failure goes beyond the last one, if both are failures."""
    if not (before.broken and now.broken):
        return None
    if all(sample.failures and all(failure.stage for failure in sample.failures) for sample in (before, now)):
        known = KnownFailure.of(before.failures[0].stage, before.failures)
        return known.difference(now.failures[0].stage, now.failures)
    # Of a case that never ran, and of a failure that 0.1.0 recorded, only some words and one figure are known.
    if (before.status is Status.BLOCKED, before.stage) != (now.status is Status.BLOCKED, now.stage):
        return _outcome(now)
    for old, new in ((before.kind, now.kind), (before.symptoms, now.symptoms)):
        if old and new and old != new:
            return f"it went from {old} to {new}"
    return f"it went from {before.accuracy} to {now.accuracy}" if has_worsened(before.accuracy, now.accuracy) else None


def _error_growth(past: list[Sample], now: Sample) -> Iterator[_Found]:
    if not (now.works and now.accuracy):
        return
    earlier = [s.accuracy for s in past if s.works and s.accuracy and s.accuracy.rule == now.accuracy.rule]
    earlier.sort(key=lambda accuracy: accuracy.error)
    # Against the least, so that a slow creep shows; over the greatest, so that it is said only while it grows.
    if earlier and now.accuracy.error > earlier[-1].error and has_worsened(earlier[0], now.accuracy):
        detail = f"{earlier[0]} -> {now.accuracy}, with a tolerance of {now.tolerance:g}"
        yield _Found(ChangeKind.ERROR_GROWING, detail)


def _slowdowns(past: list[Sample], now: Sample) -> Iterator[_Found]:
    latencies = [sample.latency for sample in past if sample.latency and sample.threads == now.threads]
    is_timed = bool(now.latency) and len(latencies) >= TIMED_RUNS
    if now.latency and is_timed and is_slower(now.latency, latencies, LATENCY_SLOWDOWN):
        yield _slowdown("one inference", now.latency, latencies)
    for stage in (Stage.COMPILE,) if is_timed else (Stage.COMPILE, Stage.RUN):
        seconds = now.seconds_in(stage)
        if not now.works or seconds < SMALLEST_SLOWDOWN_SECONDS:
            continue
        alike = [s for s in past if s.works and (stage is Stage.RUN or bool(s.cache_hit) == bool(now.cache_hit))]
        alike = [s for s in alike if stage is not Stage.RUN or s.run_threads == now.run_threads]
        times = [sample.seconds_in(stage) for sample in alike if sample.repeat == now.repeat]
        if len(times) >= TIMED_RUNS and is_slower(seconds, times, STAGE_SLOWDOWN, SMALLEST_SLOWDOWN_SECONDS):
            yield _slowdown(stage, seconds, times)


def _slowdown(what: str, seconds: float, earlier: list[float]) -> _Found:
    # A stage that is too quick to be measured has a time of 0.
    usual = max(statistics.median(earlier), _SHORTEST_SECONDS)
    ratio = rounded(seconds) / rounded(usual)
    usually, took = durations(usual, seconds, ratio)
    return _Found(ChangeKind.SLOWER, f"{what} took {took}; usually {usually} ({ratio_text(ratio)}x)", ratio)
