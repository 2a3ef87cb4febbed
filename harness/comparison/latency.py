"""Times one or two programs, and says whether one is slower. Nothing is assumed of the noise's distribution."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.results import Latency

Timer = Callable[[int], list[float]]

CONFIDENCE = 0.99
# A difference under this is not worth a line in a report: where a model lands in memory makes as much.
NOTICEABLE = 1.1
SAMPLING_SECONDS = 60.0  # the most that one measurement samples for, once it has its fewest rounds
FEWEST_ROUNDS, MOST_ROUNDS = 5, 401
_USUAL_ROUNDS = 11
# A quick model gets more rounds, for as long as they cost next to nothing.
_CHEAP_ROUNDS, _CHEAP_SECONDS = 101, 0.4
_WARM_UP_SECONDS, _ROUND_SECONDS = 0.03, 0.002
_DEVIATIONS, _MAD_TO_DEVIATION = 5, 1.4826


def is_slower(now: float, before: Sequence[float], factor: float, margin: float = 0.0) -> bool:
    """Whether a time is over `factor` times the median of earlier ones, and beyond their noise.

    That is five standard deviations over their median, and `margin` over the slowest. One earlier time has no noise.
    """
    usual = statistics.median(before)
    deviation = _MAD_TO_DEVIATION * statistics.median(abs(each - usual) for each in before)
    return now > max(factor * usual, usual + _DEVIATIONS * deviation, max(before) + margin)


def is_over(latency: Latency, factor: float) -> bool:
    """Whether the target is slower than the baseline that it was timed against."""
    return latency.ratio is not None and is_slower(latency.ratio, [1], factor)


def is_under(latency: Latency, factor: float) -> bool:
    """Whether the baseline is the slower one."""
    return latency.ratio is not None and is_slower(1, [latency.ratio], factor)


def measure(
    timer: Timer, baseline: Timer | None, threads: int, bound: float | None = None, seconds: float = SAMPLING_SECONDS
) -> Latency:
    """Samples until the ratio's interval lies on one side of `bound`, or until the seconds or the rounds are spent.

    Each round times both programs, in a random order, so that whatever slows the machine slows the two alike.
    """
    timers = [timer, baseline] if baseline else [timer]
    counts = [_runs_for_a_round(each) for each in timers]
    medians: list[list[float]] = [[] for _ in timers]
    order, started = random.Random(0), time.monotonic()
    for rounds in range(1, MOST_ROUNDS + 1):
        for side in order.sample(range(len(timers)), len(timers)):
            medians[side].append(statistics.median(timers[side](counts[side])))
        if baseline and rounds % 2 == 0:  # with an odd number, the median ratio is one that a round had
            continue
        spent = time.monotonic() - started
        if rounds >= FEWEST_ROUNDS and spent > seconds:
            break
        has_enough = rounds >= (_CHEAP_ROUNDS if spent < _CHEAP_SECONDS else _USUAL_ROUNDS)
        if has_enough and (not baseline or _is_settled(_ratios(*medians), bound)):
            break
    latency = Latency(*median_with_interval(medians[0]), counts[0] * len(medians[0]), threads)
    if not baseline:
        return latency
    ratio, low, high = median_with_interval(_ratios(*medians))
    latency = replace(latency, ratio=ratio, ratio_low=low, ratio_high=high)
    (ours, theirs), middle = medians, _ratios(*medians).index(ratio)
    return replace(latency, baseline_median=statistics.median(theirs), median_round=(theirs[middle], ours[middle]))


def _ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [our_time / their_time for our_time, their_time in zip(ours, theirs, strict=True)]


def _is_settled(ratios: Sequence[float], bound: float | None) -> bool:
    """Whether the interval is clear of the bound, and bears out a difference that a report would list."""
    median, low, high = median_with_interval(ratios)
    if bound and low <= bound <= high:
        return False
    return not (low <= NOTICEABLE < median or median < 1 / NOTICEABLE <= high)


def _runs_for_a_round(timer: Timer) -> int:
    """Warms the program up, and gives the number of runs that fill one round."""
    timer(1)
    seconds = timer(1)
    while sum(seconds) < _WARM_UP_SECONDS and len(seconds) < 1000:
        seconds += timer(len(seconds))
    return math.ceil(_ROUND_SECONDS / max(statistics.median(seconds), 1e-6))


def median_with_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """Gives the median and a distribution-free confidence interval for it (sign test).

    Fewer than eight samples have no such interval, and give their range.
    """
    ordered, count = sorted(samples), len(samples)
    left_out, chance = 0, 0.5**count
    while 2 * (chance := chance + math.comb(count, left_out + 1) * 0.5**count) <= 1 - CONFIDENCE:
        left_out += 1
    return statistics.median(ordered), ordered[left_out], ordered[-1 - left_out]
