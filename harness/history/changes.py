"""What is different from the runs before."""

import itertools
import statistics
from collections.abc import Collection, Iterator, Sequence

from harness.comparison.symptoms import has_worsened
from harness.history.records import RunRecord, Sample
from harness.reports.text import duration
from harness.results import Change, ChangeKind, Changes, Stage, Status

FLAKY_FLIPS = 3
LATENCY_SLOWDOWN = 1.2
TIMED_RUNS, SLOWDOWN, DEVIATIONS, SMALLEST_SLOWDOWN_SECONDS = 3, 1.5, 5, 0.05
_MAD_TO_DEVIATION = 1.4826


def changes_between(earlier: Sequence[RunRecord], now: RunRecord, found: Collection[str] | None = None) -> Changes:
    """`earlier` is oldest first, and ends with the run to compare with. `found` has every case, selected or not."""
    last = earlier[-1]
    changes = Changes(last.label, versions=list(_differences_in_setting(last, now)))
    timed = [run for run in earlier if _hardware(run) == _hardware(now)]
    known_cases = {case for case, _ in last.samples}
    for key, sample in now.samples.items():
        if key in last.samples:
            past = [run.samples[key] for run in earlier if key in run.samples]
            kinds = [*_verdict_changes(past, sample), *_error_growth(past, sample)]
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
    return f"{sample.status} at {sample.stage}: {sample.message}" if sample.stage else str(sample.status)


def _verdict_changes(past: list[Sample], now: Sample) -> Iterator[tuple[ChangeKind, str]]:
    before = past[-1]
    if now.broken and (not before.broken or (now.status.is_red and not before.status.is_red)):
        yield ChangeKind.NEWLY_FAILING, _outcome(now)
    elif now.broken and (difference := _other_failure(before, now)):
        yield ChangeKind.FAILS_DIFFERENTLY, difference
    elif now.works and before.broken:
        listed = "; still listed as a known failure" if now.status is Status.XPASSED else ""
        yield ChangeKind.FIXED, f"last time: {before.status} at {before.stage}{listed}"
    elif now.status is Status.SKIPPED and before.status is not Status.SKIPPED:
        yield ChangeKind.NO_LONGER_RUN, now.message
    # A blocked run says nothing about the engine.
    verdicts = [sample.works for sample in (*past, now) if sample.status not in (Status.SKIPPED, Status.BLOCKED)]
    flips = sum(first != second for first, second in itertools.pairwise(verdicts))
    if flips >= FLAKY_FLIPS:
        yield ChangeKind.FLAKY, f"changed its verdict {flips} times in {len(verdicts)} runs"


def _other_failure(before: Sample, now: Sample) -> str | None:
    ways = [(sample.status is Status.BLOCKED, sample.stage) for sample in (before, now)]
    if ways[0] != ways[1] or (before.symptoms and now.symptoms and before.symptoms != now.symptoms):
        earlier = f"{before.status} at {before.stage}" if before.stage else before.status
        return f"{_outcome(now)}; last time: {earlier}, {before.symptoms or before.message}"
    if has_worsened(before.accuracy, now.accuracy):
        return f"it went from {before.accuracy} to {now.accuracy}"
    return None


def _error_growth(past: list[Sample], now: Sample) -> Iterator[tuple[ChangeKind, str]]:
    if not (now.works and now.accuracy):
        return
    earlier = [s.accuracy for s in past if s.works and s.accuracy and s.accuracy.rule == now.accuracy.rule]
    earlier.sort(key=lambda accuracy: accuracy.error)
    # Against the least, so that a slow creep shows; over the greatest, so that it is said only while it grows.
    if earlier and now.accuracy.error > earlier[-1].error and has_worsened(earlier[0], now.accuracy):
        yield ChangeKind.ERROR_GROWING, f"{earlier[0]} -> {now.accuracy}, with a tolerance of {now.tolerance:g}"


def _slowdowns(past: list[Sample], now: Sample) -> Iterator[tuple[ChangeKind, str]]:
    latencies = [sample.latency for sample in past if sample.latency and sample.threads == now.threads]
    is_timed = bool(now.latency) and len(latencies) >= TIMED_RUNS
    if now.latency and is_timed and now.latency > LATENCY_SLOWDOWN * max(latencies):
        usually = duration(statistics.median(latencies))
        yield ChangeKind.SLOWER, f"one inference took {duration(now.latency)}; usually {usually}"
    for stage in (Stage.COMPILE,) if is_timed else (Stage.COMPILE, Stage.RUN):
        seconds = now.seconds_in(stage)
        if not now.works or seconds < SMALLEST_SLOWDOWN_SECONDS:
            continue
        alike = [s for s in past if s.works and (stage is Stage.RUN or bool(s.cache_hit) == bool(now.cache_hit))]
        times = [sample.seconds_in(stage) for sample in alike if sample.repeat == now.repeat]
        if len(times) >= TIMED_RUNS:
            usual = statistics.median(times)
            noise = _MAD_TO_DEVIATION * statistics.median(abs(time - usual) for time in times)
            if seconds > max(usual + DEVIATIONS * noise, usual * SLOWDOWN, max(times) + SMALLEST_SLOWDOWN_SECONDS):
                yield ChangeKind.SLOWER, f"{stage} took {seconds:.2f} s; usually {usual:.2f} s"
