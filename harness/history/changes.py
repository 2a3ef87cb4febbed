"""What has changed: since the runs before, or against a baseline, which is a past of one run."""

import itertools
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from harness.comparison.latency import MIN_REPORTED_RATIO, is_slower, is_slower_than_its_baseline, is_under
from harness.comparison.memory import leaks_more, takes_more
from harness.comparison.symptoms import KnownFailure, has_worsened
from harness.history.records import PastSample, RunRecord, Sample
from harness.reports.samples import broken_samples
from harness.reports.text import both_times, duration, rounded, size
from harness.results import COMPILE_STAGES, Change, ChangeKind, Changes, Key, Result, Stage, Status, ratio_text

FLAKY_FLIPS = 3
TIMED_RUNS, LATENCY_SLOWDOWN, STAGE_SLOWDOWN, SMALLEST_SLOWDOWN_SECONDS = 3, 1.2, 1.5, 0.05
_AGAINST_A_BASELINE = {ChangeKind.NEWLY_FAILING: ChangeKind.BROKEN, ChangeKind.ERROR_GROWING: ChangeKind.ERROR_GREW}


class _Difference(NamedTuple):
    """A change, without its case and target."""

    kind: ChangeKind
    detail: str
    ratio: float | None = None
    stage: Stage | None = None

    def at(self, key: Key) -> Change:
        return Change(self.kind, *key, self.detail, ratio=self.ratio, stage=self.stage)


def changes_against_baseline(before: Result, now: Result, difference: str | None) -> list[Change]:
    """Lists what differs in one result. `difference` says how its failure goes beyond the baseline's, if it does."""
    old, new = Sample.of(before, 1), Sample.of(now, 1)
    if now.is_too_slow:
        new = new._replace(status=Status.PASSED)
    found = [
        *_verdict_change(old, new, difference, "on the baseline"),
        *_newly_skipped(old, new),
        *_error_growth([old], new),
    ]
    if now.samples and now.samples.broken and now.status.is_right:  # a failure's message names them
        grown = [each.detail for each in found if each.kind is ChangeKind.ERROR_GROWING]
        found = [each for each in found if each.kind is not ChangeKind.ERROR_GROWING]
        found.append(_Difference(ChangeKind.ERROR_GREW, "; ".join([*grown, broken_samples(now.samples)])))
    if latency := now.latency:
        if is_slower_than_its_baseline(now):
            found.append(_Difference(ChangeKind.SLOWER, both_times(latency), latency.ratio))
        elif is_under(latency, MIN_REPORTED_RATIO):
            found.append(_Difference(ChangeKind.FASTER, both_times(latency), latency.ratio))
    if memory := now.memory:
        on_the_baseline = old._replace(peak=memory.baseline_peak, growth=memory.baseline_growth, threads=new.threads)
        found += _memory_changes([on_the_baseline], new, "on the baseline")
    return [each._replace(kind=_AGAINST_A_BASELINE.get(each.kind, each.kind)).at(now.key) for each in found]


def changes_between(
    earlier: Sequence[RunRecord],
    now: RunRecord,
    found: Collection[str] | None = None,
    older_verdicts: Mapping[Key, PastSample] | None = None,
) -> Changes:
    """Lists what differs in a whole run.

    `earlier` is oldest first, and ends with the run to compare with. `found` has every case, selected or not.
    `older_verdicts` has the last verdict from before `earlier`, for the results that have none in it.
    """
    last = earlier[-1]
    changes = Changes(last.label, versions=list(_version_changes(earlier, now)))
    timed = [run for run in earlier if _hardware(run) == _hardware(now)]
    known_cases = {case for case, _ in last.samples}
    has_every_case = bool(known_cases) and not last.shard and last.patterns in ([], now.patterns)
    compared = 0
    for key, sample in now.samples.items():
        if sample.is_untested:
            changes.is_partial = True
            continue
        past = _past_of(key, earlier, older_verdicts or {})
        is_new = has_every_case and key[0] not in known_cases
        is_compared = sample.was_tried and any(each.sample.was_tried for each in past)
        compared += is_compared
        if sample.was_tried and not is_new and not (is_compared and key in last.samples):
            changes.is_partial = True
        times = [run.samples[key] for run in timed if key in run.samples]
        costs = [*_slowdowns(times, sample), *_memory_changes(times, sample, "before")]
        differences = [*_changes_in(past, sample, last), *costs] if past else []
        if differences:
            changes.items += [each.at(key) for each in differences]
        elif is_new:
            changes.items.append(Change(ChangeKind.ADDED, *key, _outcome(sample), sample.status.is_red))
        elif sample.status.is_red and not past:
            changes.items.append(Change(ChangeKind.NO_PAST, *key, _outcome(sample)))
    changes.compared = compared

    if found is None and now.complete and not now.patterns and not now.shard:
        found = {case for case, _ in now.samples}
    if found is not None:
        gone = ((key, sample) for key, sample in last.samples.items() if key[0] not in found)
        changes.items += [Change(ChangeKind.VANISHED, *key, f"last time: {sample.status}") for key, sample in gone]
    changes.sort()
    return changes


def _past_of(key: Key, earlier: Sequence[RunRecord], older_verdicts: Mapping[Key, PastSample]) -> list[PastSample]:
    """Returns the earlier results, oldest first, without those that were not tested."""
    past = [older_verdicts[key]] if key in older_verdicts else []
    past += [PastSample(run, run.samples[key]) for run in earlier if key in run.samples]
    return [each for each in past if not each.sample.is_untested]


def _hardware(run: RunRecord) -> tuple[str | None, ...]:
    return run.machine.get("cpu"), run.machine.get("cores")


def _version_changes(earlier: Sequence[RunRecord], now: RunRecord) -> Iterator[str]:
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
    return f"{sample.status_text}: {sample.message}" if sample.message else sample.status_text


def _to_compare_with(past: list[PastSample], now: Sample) -> PastSample:
    """Picks the last result that was not skipped. After a block, a failure on either side goes by the last verdict."""
    verdicts = [each for each in past if each.sample.has_verdict]
    if verdicts and now.has_verdict and (now.is_failing or verdicts[-1].sample.is_failing):
        return verdicts[-1]
    tried = [each for each in past if each.sample.was_tried]
    return tried[-1] if tried else past[-1]


def _changes_in(past: list[PastSample], now: Sample, last: RunRecord) -> Iterator[_Difference]:
    """Compares one result with its past."""
    run, before = _to_compare_with(past, now)
    then = "last time" if run is last else f"in {run.label}"
    for found in _verdict_change(before, now, _how_failures_differ(before, now), then):
        is_after_a_gap = found.kind is ChangeKind.NEWLY_FAILING and not (run is last and before.has_verdict)
        yield found._replace(detail=f"{found.detail}; {then}: {before.status}") if is_after_a_gap else found
    yield from _newly_skipped(past[-1].sample, now)
    samples = [each.sample for each in past]
    passes = [sample.status.is_right for sample in (*samples, now) if sample.status.is_right or sample.status.is_wrong]
    flips = sum(first != second for first, second in itertools.pairwise(passes))
    if flips >= FLAKY_FLIPS:
        yield _Difference(ChangeKind.FLAKY, f"changed its verdict {flips} times in {len(passes)} runs")
    yield from _error_growth(samples, now)


def _verdict_change(before: Sample, now: Sample, difference: str | None, then: str) -> Iterator[_Difference]:
    """Finds a new, different or fixed failure. `then` says in words when or where `before` was."""
    has_turned_red = now.status.is_red and not before.status.is_red
    if now.is_failing and (has_turned_red or not before.is_failing):
        yield _Difference(ChangeKind.NEWLY_FAILING, _outcome(now))
    elif now.is_failing and difference:
        yield _Difference(ChangeKind.FAILS_DIFFERENTLY, f"{difference}; {then}: {_outcome(before)}")
    elif _is_fixed(before, now):
        listed = "; still listed as a known failure" if now.status is Status.XPASSED else ""
        yield _Difference(ChangeKind.FIXED, f"{then}: {_outcome(before)}{listed}")


def _is_fixed(before: Sample, now: Sample) -> bool:
    """A target that only compiles can show that a failure to import or compile is gone."""
    return before.is_failing and (now.status.is_right or (now.built_only and before.stage in COMPILE_STAGES))


def _newly_skipped(before: Sample, now: Sample) -> Iterator[_Difference]:
    if now.status is Status.SKIPPED and before.status is not Status.SKIPPED and not _is_fixed(before, now):
        yield _Difference(ChangeKind.NO_LONGER_RUN, now.message)


def _how_failures_differ(before: Sample, now: Sample) -> str | None:
    """Says how tonight's failure goes beyond the last one, if both are failures."""
    if not (before.is_failing and now.is_failing):
        return None
    if all(sample.failures and all(failure.stage for failure in sample.failures) for sample in (before, now)):
        known = KnownFailure.of(before.failures[0].stage, before.failures)
        return known.difference(now.failures[0].stage, now.failures)
    # Without the stage of each failure, as for a case that never ran, only the outlines can be compared.
    if (before.status is Status.BLOCKED, before.stage) != (now.status is Status.BLOCKED, now.stage):
        return _outcome(now)
    for old, new in ((before.kind, now.kind), (before.symptoms, now.symptoms)):
        if old and new and old != new:
            return f"it went from {old} to {new}"
    return f"it went from {before.accuracy} to {now.accuracy}" if has_worsened(before.accuracy, now.accuracy) else None


def _error_growth(past: list[Sample], now: Sample) -> Iterator[_Difference]:
    if not (now.status.is_right and now.accuracy):
        return
    earlier = [s.accuracy for s in past if s.status.is_right and s.accuracy and s.accuracy.rule == now.accuracy.rule]
    earlier.sort(key=lambda accuracy: accuracy.error)
    # Against the least, so that a slow creep shows; over the greatest, so that it is said only while it grows.
    if earlier and now.accuracy.error > earlier[-1].error and has_worsened(earlier[0], now.accuracy):
        detail = f"{earlier[0]} -> {now.accuracy}, with a tolerance of {now.tolerance:g}"
        yield _Difference(ChangeKind.ERROR_GROWING, detail)


def _slowdowns(past: list[Sample], now: Sample) -> Iterator[_Difference]:
    latencies = [sample.latency for sample in past if sample.latency and sample.threads == now.threads]
    is_timed = bool(now.latency) and len(latencies) >= TIMED_RUNS
    if now.latency and is_timed and is_slower(now.latency, latencies, LATENCY_SLOWDOWN):
        yield _slowdown(None, now.latency, latencies)
    for stage in (Stage.COMPILE,) if is_timed else (Stage.COMPILE, Stage.RUN):
        seconds = now.seconds_in(stage)
        if not now.status.is_right or seconds < SMALLEST_SLOWDOWN_SECONDS:
            continue
        alike = [s for s in past if s.status.is_right and _conditions(s, stage) == _conditions(now, stage)]
        times = [sample.seconds_in(stage) for sample in alike]
        if len(times) >= TIMED_RUNS and is_slower(seconds, times, STAGE_SLOWDOWN, SMALLEST_SLOWDOWN_SECONDS):
            yield _slowdown(stage, seconds, times)


def _memory_changes(past: list[Sample], now: Sample, then: str) -> Iterator[_Difference]:
    """Finds a new leak, and a peak that is clearly higher. `then` says in words when or where the past was."""
    measured = [sample for sample in past if sample.peak is not None and sample.threads == now.threads]
    if now.peak is None or not measured:
        return
    if now.growth and leaks_more(now.growth, growth := measured[-1].growth or 0):
        yield _Difference(
            ChangeKind.LEAKS, f"{size(now.growth)} with each run; {then}: {size(growth) if growth else 'none'}"
        )
    if takes_more(now.peak, peaks := [sample.peak or 0 for sample in measured]):
        detail = f"a peak of {size(now.peak)}; {then}: {size(peaks[-1])}"
        yield _Difference(ChangeKind.MORE_MEMORY, detail, now.peak / peaks[-1] if peaks[-1] else None)


def _conditions(sample: Sample, stage: Stage) -> tuple[int, int]:
    """Returns what must be equal for two times of a stage to be comparable."""
    return sample.repeat, sample.run_threads if stage is Stage.RUN else bool(sample.cache_hit)


def _slowdown(stage: Stage | None, seconds: float, earlier: list[float]) -> _Difference:
    took, usual = f"{stage or 'one inference'} took {duration(seconds)}", statistics.median(earlier)
    if not usual:
        return _Difference(ChangeKind.SLOWER, f"{took}; usually too quick to measure", None, stage)
    ratio = rounded(seconds) / rounded(usual)
    return _Difference(ChangeKind.SLOWER, f"{took}; usually {duration(usual)} ({ratio_text(ratio)}x)", ratio, stage)
