"""Times one or two programs, and says whether one is slower. Nothing is assumed of the noise's distribution."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.results import Latency, Result

Timer = Callable[[int], list[float]]

CONFIDENCE = 0.99
# A difference under this is not worth a line in a report: memory placement alone causes as much.
MIN_REPORTED_RATIO = 1.1
SAMPLING_SECONDS = 60.0  # the most that one measurement samples for, once it has its fewest rounds
FEWEST_ROUNDS, MOST_ROUNDS = 5, 401
_USUAL_ROUNDS = 11
# A quick model gets more rounds, for as long as they cost next to nothing.
_CHEAP_ROUNDS, _CHEAP_SECONDS = 101, 0.4
_WARM_UP_SECONDS, _ROUND_SECONDS = 0.03, 0.002
_SIGMAS, _MAD_TO_SIGMA = 5, 1.4826


def is_slower(now: float, before: Sequence[float], factor: float, margin: float = 0.0) -> bool:
    """Returns whether a time is over `factor` times the median of earlier ones, and is an outlier among them.

    An outlier is five standard deviations over their median, and `margin` over the slowest. The standard deviation is
    estimated from the median absolute deviation (MAD), so that of one earlier time is 0.
    """
    median = statistics.median(before)
    sigma = _MAD_TO_SIGMA * statistics.median(abs(each - median) for each in before)
    return now > max(factor * median, median + _SIGMAS * sigma, max(before) + margin)


def is_over(latency: Latency, factor: float) -> bool:
    """Returns whether the target is slower than the baseline that it was timed against."""
    return latency.ratio is not None and is_slower(latency.ratio, [1], factor)


def is_under(latency: Latency, factor: float) -> bool:
    """Returns whether the baseline is the slower one."""
    return latency.ratio is not None and is_slower(1, [latency.ratio], factor)


def is_slower_than_its_baseline(result: Result) -> bool:
    """Returns whether a result is past `--max-slowdown`, or else slower by enough to be reported."""
    return result.is_too_slow or bool(result.latency and is_over(result.latency, MIN_REPORTED_RATIO))


def measure(
    timer: Timer, baseline: Timer | None, threads: int, bound: float | None = None, seconds: float = SAMPLING_SECONDS
) -> Latency:
    """Times a program, and its ratio to the baseline, each as a median with a confidence interval.

    Sampling stops once the ratio's interval excludes `bound`, or the seconds or the rounds are spent. Samples are
    paired: each round times both programs in a random order, so that whatever slows the machine slows both alike.
    """
    timers = [timer, baseline] if baseline else [timer]
    counts = [_runs_for_a_round(each) for each in timers]
    medians: list[list[float]] = [[] for _ in timers]
    runs: list[list[float]] = [[] for _ in timers]
    order, started = random.Random(0), time.monotonic()
    for rounds in range(1, MOST_ROUNDS + 1):
        for side in order.sample(range(len(timers)), len(timers)):
            runs[side] += (times := timers[side](counts[side]))
            medians[side].append(statistics.median(times))
        if baseline and rounds % 2 == 0:  # with an odd number, the median ratio is one that a round had
            continue
        spent = time.monotonic() - started
        if rounds >= FEWEST_ROUNDS and spent > seconds:
            break
        has_enough = rounds >= (_CHEAP_ROUNDS if spent < _CHEAP_SECONDS else _USUAL_ROUNDS)
        if has_enough and (not baseline or _is_settled(_ratios(*medians), bound)):
            break
    p95 = sorted(runs[0])[math.ceil(0.95 * len(runs[0])) - 1]
    latency = Latency(*median_with_interval(medians[0]), len(runs[0]), threads, p95=p95)
    if not baseline:
        return latency
    ours, theirs = medians
    ratios = _ratios(ours, theirs)
    ratio, low, high = median_with_interval(ratios)
    latency = replace(latency, ratio=ratio, ratio_low=low, ratio_high=high)
    middle = ratios.index(ratio)
    return replace(latency, baseline_median=statistics.median(theirs), median_round=(theirs[middle], ours[middle]))


def confirmed(measure_new_copies: Callable[[], Latency], bound: float | None = None) -> Latency:
    """Measures a latency, and again if it differs from the baseline's. The smaller difference counts.

    One copy of a program can be slower than another for as long as it lives, so each call has to load both anew.
    """
    latency = measure_new_copies()
    if is_over(latency, min(MIN_REPORTED_RATIO, bound or MIN_REPORTED_RATIO)):
        return min(latency, measure_new_copies(), key=lambda each: each.ratio or 1)
    if is_under(latency, MIN_REPORTED_RATIO):
        return max(latency, measure_new_copies(), key=lambda each: each.ratio or 1)
    return latency


def _ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [our_time / their_time for our_time, their_time in zip(ours, theirs, strict=True)]


def _is_settled(ratios: Sequence[float], bound: float | None) -> bool:
    """Returns whether the confidence interval excludes the bound, and supports any difference that is reported."""
    median, low, high = median_with_interval(ratios)
    if bound and low <= bound <= high:
        return False
    return not (low <= MIN_REPORTED_RATIO < median or median < 1 / MIN_REPORTED_RATIO <= high)


def _runs_for_a_round(timer: Timer) -> int:
    """Warms the program up, and returns the number of runs that fill one round."""
    timer(1)
    seconds = timer(1)
    while sum(seconds) < _WARM_UP_SECONDS and len(seconds) < 1000:
        seconds += timer(len(seconds))
    return math.ceil(_ROUND_SECONDS / max(statistics.median(seconds), 1e-6))


def median_with_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """Returns the median and a distribution-free confidence interval for it (sign test).

    Fewer than eight samples have no such interval, and give their range.
    """
    ordered, count = sorted(samples), len(samples)
    left_out, tail = 0, (1 + count) * 0.5**count  # the binomial tail, if one more is left out at each end
    while 2 * tail <= 1 - CONFIDENCE:
        left_out += 1
        tail += math.comb(count, left_out + 1) * 0.5**count
    return statistics.median(ordered), ordered[left_out], ordered[-1 - left_out]
