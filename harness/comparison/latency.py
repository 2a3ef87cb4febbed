"""Times one or two programs, and says how sure the figures are. Nothing is assumed of the noise's distribution."""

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
_FEWEST_ROUNDS, _MOST_ROUNDS = 11, 101
_BUDGET_SECONDS, _WARM_UP_SECONDS, _ROUND_SECONDS = 0.4, 0.03, 0.002


def measure(timer: Timer, baseline: Timer | None, threads: int) -> Latency:
    """Each round times both, in a random order, so that whatever slows the machine slows the two alike."""
    timers = [timer, baseline] if baseline else [timer]
    counts = [_runs_for_a_round(each) for each in timers]
    medians: list[list[float]] = [[] for _ in timers]
    order, deadline = random.Random(0), time.monotonic() + _BUDGET_SECONDS
    while len(medians[0]) < _FEWEST_ROUNDS or (len(medians[0]) < _MOST_ROUNDS and time.monotonic() < deadline):
        for side in order.sample(range(len(timers)), len(timers)):
            medians[side].append(statistics.median(timers[side](counts[side])))
    latency = Latency(*median_with_interval(medians[0]), counts[0] * len(medians[0]), threads)
    if not baseline:
        return latency
    ratio, low, high = median_with_interval([ours / theirs for ours, theirs in zip(*medians, strict=True)])
    return replace(latency, ratio=ratio, ratio_low=low, ratio_high=high, baseline_median=statistics.median(medians[1]))


def _runs_for_a_round(timer: Timer) -> int:
    """Also warms the program up."""
    timer(1)
    seconds = timer(1)
    while sum(seconds) < _WARM_UP_SECONDS and len(seconds) < 1000:
        seconds += timer(len(seconds))
    return math.ceil(_ROUND_SECONDS / max(statistics.median(seconds), 1e-6))


def median_with_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The interval lies between two of the samples, chosen by how a fair coin falls."""
    ordered, count = sorted(samples), len(samples)
    left_out, chance = 0, 0.5**count
    while 2 * (chance := chance + math.comb(count, left_out + 1) * 0.5**count) <= 1 - CONFIDENCE:
        left_out += 1
    return statistics.median(ordered), ordered[left_out], ordered[-1 - left_out]


def joined(first: Latency, second: Latency) -> Latency:
    """Two measurements of one ratio, with an interval that covers both."""
    assert (
        first.ratio and first.ratio_low and first.ratio_high and second.ratio and second.ratio_low and second.ratio_high
    )
    return replace(
        first,
        runs=first.runs + second.runs,
        ratio=math.sqrt(first.ratio * second.ratio),
        ratio_low=min(first.ratio_low, second.ratio_low),
        ratio_high=max(first.ratio_high, second.ratio_high),
    )


def is_over(latency: Latency | None, bound: float) -> bool:
    return bool(latency and latency.ratio_low and latency.ratio_low > bound)


def is_under(latency: Latency | None, bound: float) -> bool:
    return bool(latency and latency.ratio_high and latency.ratio_high < bound)
