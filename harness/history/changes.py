"""What has changed: since the runs before, or against a baseline, which is a past of one run."""

import itertools
import statistics
from collections.abc import Collection, Iterator, Sequence

from harness.comparison.latency import NOTICEABLE, is_over, is_slower, is_under
from harness.comparison.symptoms import KnownFailure, has_worsened
from harness.history.records import RunRecord, Sample
from harness.reports.text import duration
from harness.results import BUILD_STAGES, Change, ChangeKind, Changes, Result, Stage, Status

FLAKY_FLIPS = 3
TIMED_RUNS, LATENCY_SLOWDOWN, STAGE_SLOWDOWN, SMALLEST_SLOWDOWN_SECONDS = 3, 1.2, 1.5, 0.05
_AGAINST_A_BASELINE = {ChangeKind.NEWLY_FAILING: ChangeKind.BROKEN, ChangeKind.ERROR_GROWING: ChangeKind.ERROR_GREW}

_Found = Iterator[tuple[ChangeKind, str]]


def changes_against_baseline(before: Result, now: Result, difference: str | None) -> list[Change]:
    """Lists what differs in one result. `difference` says how its failure goes beyond the baseline's, if it does."""
    sample = Sample.of(now, 1)
    if now.is_too_slow:
        sample = sample._replace(status=Status.PASSED)
    found = list(_changes_in([Sample.of(before, 1)], sample, difference, "on the baseline"))
    if (latency := now.latency) and latency.baseline_median:
        detail = f"{duration(latency.baseline_median)} -> {duration(latency.median)}, {latency.comparison}"
        if now.is_too_slow or is_over(latency, NOTICEABLE):
            found.append((ChangeKind.SLOWER, detail))
        elif is_under(latency, NOTICEABLE):
            found.append((ChangeKind.FASTER, detail))
    return [Change(_AGAINST_A_BASELINE.get(kind, kind), *now.key, detail) for kind, detail in found]


def changes_between(earlier: Sequence[RunRecord], now: RunRecord, found: Collection[str] | None = None) -> Changes:
    """Lists what differs in a whole run.

    `earlier` is oldest first, and ends with the run to compare with. `found` has every case, selected or not.
    """
    last = earlier[-1]
    changes = Changes(last.label, versions=list(_differences_in_setting(last, now)))
    timed = [run for run in earlier if _hardware(run) == _hardware(now)]
    known_cases = {case for case, _ in last.samples}
    for key, sample in now.samples.items():
        if key in last.samples:
            past = [run.samples[key] for run in earlier if key in run.samples]
            kinds = list(_changes_in(past, sample, _difference(past[-1], sample), "last time"))
            kinds += _slowdowns([run.samples[key] for run in timed if key in run.samples], sample)
        elif key[0] not in known_cases and not last.shard and last.patterns in ([], now.patterns):
            kinds = [(ChangeKind.ADDED, _outcome(sample))]
        else:
            kinds = []
        changes.items += [
            Change(kind, *key, detail, kind is ChangeKind.ADDED and sample.status.is_red) for kind, detail in kinds
        ]

    if found is None and now.complete and not now.is_partial:
        found = {case for case, _ in now.samples}
    if found is not None:
        gone = ((key, sample) for key, sample in last.samples.items() if key[0] not in found)
        changes.items += [Change(ChangeKind.VANISHED, *key, f"last time: {sample.status}") for key, sample in gone]
    changes.sort()
    return changes


def _hardware(run: RunRecord) -> tuple[str | None, ...]:
    return run.machine.get("cpu"), run.machine.get("cores")


def _differences_in_setting(last: RunRecord, now: RunRecord) -> Iterator[str]:
    before, after = (
        run.versions | {"suite commit": (run.commit or "")[:10], "cpu": run.machine.get("cpu", "")}
        for run in (last, now)
    )
    for name in after:
        if before.get(name) and after[name] and before[name] != after[name]:
            yield f"{name}: {before[name]} -> {after[name]}"
    if set(last.targets) != set(now.targets) and now.targets:
        yield f"targets: {', '.join(last.targets)} -> {', '.join(now.targets)}"


def _outcome(sample: Sample) -> str:
    status = f"{sample.status} at {sample.stage}" if sample.stage else str(sample.status)
    return f"{status}: {sample.message}" if sample.message else status


def _changes_in(past: list[Sample], now: Sample, difference: str | None, then: str) -> _Found:
    """Compares one result with its past. `then` names the last of that past, in words."""
    before = past[-1]
    is_fixed = now.works or (now.built_only and before.stage in BUILD_STAGES)
    if now.broken and (not before.broken or (now.status.is_red and not before.status.is_red)):
        yield ChangeKind.NEWLY_FAILING, _outcome(now)
    elif now.broken and difference:
        yield ChangeKind.FAILS_DIFFERENTLY, f"{difference}; {then}: {_outcome(before)}"
    elif is_fixed and before.broken:
        listed = "; still listed as a known failure" if now.status is Status.XPASSED else ""
        yield ChangeKind.FIXED, f"{then}: {_outcome(before)}{listed}"
    elif now.status is Status.SKIPPED and before.status is not Status.SKIPPED:
        yield ChangeKind.NO_LONGER_RUN, now.message
    # A blocked run says nothing about the engine.
    verdicts = [sample.works for sample in (*past, now) if sample.status not in (Status.SKIPPED, Status.BLOCKED)]
    flips = sum(first != second for first, second in itertools.pairwise(verdicts))
    if flips >= FLAKY_FLIPS:
        yield ChangeKind.FLAKY, f"changed its verdict {flips} times in {len(verdicts)} runs"
    yield from _error_growth(past, now)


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


def _error_growth(past: list[Sample], now: Sample) -> _Found:
    if not (now.works and now.accuracy):
        return
    earlier = [s.accuracy for s in past if s.works and s.accuracy and s.accuracy.rule == now.accuracy.rule]
    earlier.sort(key=lambda accuracy: accuracy.error)
    # Against the least, so that a slow creep shows; over the greatest, so that it is said only while it grows.
    if earlier and now.accuracy.error > earlier[-1].error and has_worsened(earlier[0], now.accuracy):
        yield ChangeKind.ERROR_GROWING, f"{earlier[0]} -> {now.accuracy}, with a tolerance of {now.tolerance:g}"


def _slowdowns(past: list[Sample], now: Sample) -> _Found:
    latencies = [sample.latency for sample in past if sample.latency and sample.threads == now.threads]
    is_timed = bool(now.latency) and len(latencies) >= TIMED_RUNS
    if now.latency and is_timed and is_slower(now.latency, latencies, LATENCY_SLOWDOWN):
        usually = duration(statistics.median(latencies))
        yield ChangeKind.SLOWER, f"one inference took {duration(now.latency)}; usually {usually}"
    for stage in (Stage.COMPILE,) if is_timed else (Stage.COMPILE, Stage.RUN):
        seconds = now.seconds_in(stage)
        if not now.works or seconds < SMALLEST_SLOWDOWN_SECONDS:
            continue
        alike = [s for s in past if s.works and (stage is Stage.RUN or bool(s.cache_hit) == bool(now.cache_hit))]
        alike = [s for s in alike if stage is not Stage.RUN or s.run_threads == now.run_threads]
        times = [sample.seconds_in(stage) for sample in alike if sample.repeat == now.repeat]
        if len(times) >= TIMED_RUNS and is_slower(seconds, times, STAGE_SLOWDOWN, SMALLEST_SLOWDOWN_SECONDS):
            yield ChangeKind.SLOWER, f"{stage} took {seconds:.2f} s; usually {statistics.median(times):.2f} s"
