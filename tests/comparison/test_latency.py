"""The timers here make up their times, and move a clock of their own. benchmarks/slowdowns.py has real ones."""

import itertools
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.comparison import latency as module
from harness.comparison.latency import is_over, is_slower, is_under, measure, median_with_interval
from harness.results import Latency


@pytest.fixture
def timer_of(monkeypatch):
    """Makes a timer of an endless series of times."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def timer_of(times):
        def timer(runs):
            seconds = list(itertools.islice(times, runs))
            clock.now += sum(seconds)
            return seconds

        return timer

    return timer_of


def steady(seconds):
    return itertools.repeat(seconds)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=101))
def test_an_interval_holds_its_median(samples):
    median, low, high = median_with_interval(samples)
    assert min(samples) <= low <= median <= high <= max(samples)


@pytest.mark.parametrize(("count", "low"), [(5, 1), (11, 1), (15, 3), (18, 4), (12, 2), (20, 4), (50, 16), (100, 37)])
def test_the_interval_is_that_of_the_sign_test_at_99_percent(count, low):
    assert median_with_interval(range(count, 0, -1)) == ((count + 1) / 2, low, count + 1 - low)


def test_a_drift_of_the_machine_cancels_out(timer_of):
    clock = itertools.count(1000)
    latency = measure(timer_of(1.5e-4 * tick for tick in clock), timer_of(1e-4 * tick for tick in clock), 3)
    assert 1.49 < latency.ratio_low <= latency.ratio <= latency.ratio_high < 1.51
    assert latency.median / latency.baseline_median == pytest.approx(1.5, 0.01)
    assert latency.threads == 3


@pytest.mark.parametrize(("seconds", "runs"), [(0.0007, 3 * 101), (0.015, 27), (0.5, 11), (7, 9), (100, 5)])
def test_how_long_one_program_is_sampled(timer_of, seconds, runs):
    assert measure(timer_of(steady(seconds)), None, 1) == Latency(seconds, seconds, seconds, runs, p95=seconds)


@pytest.mark.parametrize(("every", "p95"), [(10, 0.0009), (50, 0.0001)])
def test_the_95th_percentile_is_of_single_runs_and_not_of_rounds(timer_of, every, p95):
    latency = measure(timer_of(itertools.cycle([0.0001] * (every - 1) + [0.0009])), None, 1)
    assert (latency.median, latency.p95) == (0.0001, p95)


def test_the_sides_take_turns_in_the_same_order_every_time(timer_of):
    def order():
        calls = []
        measure(
            timer_of(calls.append(1) or 0.5 for _ in steady(0)), timer_of(calls.append(2) or 0.5 for _ in steady(0)), 1
        )
        return calls

    assert order() == order()


def test_the_warm_up_is_not_counted(timer_of):
    times = itertools.chain([9, 0.001], [0.01] * 3, steady(0.003))
    assert measure(timer_of(times), None, 1).high == 0.003


def test_one_stall_hides_no_slowdown(timer_of):
    baseline = itertools.chain([0.05] * 6, [0.2], steady(0.05))
    latency = measure(timer_of(steady(0.1)), timer_of(baseline), 1, bound=1.2)
    assert (latency.ratio_low, latency.runs) == (2, 13)


@pytest.mark.parametrize(
    ("ratios", "bound", "seconds", "rounds"),
    [
        ([1.3, 1.15, 1.3], 1.2, 60, 401),
        ([1.3, 1.15, 1.3], 1.2, 2.25, 21),
        ([1.3, 1.15, 1.3], 1.4, 60, 11),
        ([1.3, 1.15, 1.3], None, 60, 11),
        ([1.3, 1.05, 1.3], None, 60, 401),
        ([1.05, 1.3, 1.05], None, 60, 11),
        ([0.8, 0.95, 0.8], None, 60, 401),
        ([0.95, 0.8, 0.95], None, 60, 11),
        ([0.8, 0.85, 0.8], None, 60, 11),
    ],
)
def test_it_samples_on_while_the_interval_has_the_bound_in_it(timer_of, ratios, bound, seconds, rounds):
    # Every second time is the middle ratio but for one in twenty, so the median is the first and the interval has both.
    series = itertools.cycle([*ratios[:2] * 9, ratios[0], ratios[2]])
    latency = measure(timer_of(0.05 * ratio for ratio in series), timer_of(steady(0.05)), 1, bound, seconds)
    assert latency.runs == rounds
    assert latency.ratio == pytest.approx(ratios[0], 0.07)


@pytest.mark.parametrize("burst", [1, 3])
def test_a_slowdown_is_caught_in_noise(timer_of, burst):
    noise = random.Random(0)

    def noisy(seconds):
        while True:
            yield seconds * noise.lognormvariate(0, 0.2) * (burst if noise.random() < 0.2 else 1)

    def alarms(slowdown):
        return sum(
            is_over(measure(timer_of(noisy(0.02 * slowdown)), timer_of(noisy(0.02)), 1, 1.2), 1.2) for _ in range(40)
        )

    assert (alarms(1), alarms(1.5)) == (0, 40)


@pytest.mark.parametrize(
    ("now", "before", "margin", "slower"),
    [
        (3, [2], 0, False),
        (3.1, [2], 0, True),
        (3.1, [2], 1.2, False),
        (3.1, [2, 2, 3.2], 0, False),
        (9.4, [1, 2, 3], 0, False),
        (9.5, [1, 2, 3], 0, True),
    ],
)
def test_slower_is_over_the_factor_and_beyond_the_noise(now, before, margin, slower):
    assert is_slower(now, before, 1.5, margin) is slower


def test_a_ratio_is_judged_by_its_median():
    def sides(ratio):
        latency = Latency(1, 1, 1, 5, ratio=ratio, ratio_low=0.1, ratio_high=9)
        return is_over(latency, 1.25), is_under(latency, 1.25)

    assert list(map(sides, [1.3, 1.25, 0.8, 0.75, None])) == [(1, 0), (0, 0), (0, 0), (0, 1), (0, 0)]


@pytest.mark.parametrize(
    ("ratios", "bound", "is_settled"),
    [
        ([1.25] * 3, 1.25, False),
        ([1.1, 1.2, 1.2], None, False),
        ([1.0, 1.1, 1.1], None, True),
        ([0.8, 0.8, 1 / 1.1], None, False),
        ([1 / 1.1, 1 / 1.1, 1.0], None, True),
    ],
)
def test_an_interval_that_ends_on_a_bound_is_not_clear_of_it(ratios, bound, is_settled):
    assert module._is_settled(ratios, bound) is is_settled


def test_a_program_that_takes_no_time_is_warmed_up_and_timed_all_the_same(timer_of):
    assert measure(timer_of(steady(0)), None, 1).runs == pytest.approx(2000 * 101, 0.001)


def test_the_times_of_the_round_with_the_median_ratio_are_kept(timer_of):
    draw = random.Random(0)
    times = [[draw.uniform(1, 2) for _ in range(20)] for _ in range(2)]
    latency = measure(*(timer_of(iter(each)) for each in times), 1, seconds=17)
    theirs, ours = latency.median_round
    assert (ours, theirs) in zip(*times, strict=True)
    assert ours / theirs == latency.ratio
