"""Helpers for every format: escaping other people's text, grouping, counts, durations and sizes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import TypeVar

from harness.results import Latency, Status, ratio_text

T = TypeVar("T")
K = TypeVar("K")
SCREENFUL = 50  # lines
SUMMARY_MARKER = re.compile("TEST_(?=CASE|NAME)")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Spells out the control characters, except for tabs and line feeds."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Spells out all control characters, tabs and line feeds too."""
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def escape_summary_markers(text: str) -> str:
    """Breaks up what a dashboard would take for a summary line. A shell reads the two quotes as nothing."""
    return SUMMARY_MARKER.sub("TEST_''", text)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups items by a key, in the order of their first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def status_counts(counts: Counter[Status]) -> str:
    """Writes counts of results, as in "730 passed, 67 failed"."""
    return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])


def counted(number: int, noun: str) -> str:
    """Writes a number with its noun, as in "1 case" or "2,000 cases"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_reasons(counts: Mapping[str, int], most: int, opening: str, noun: str) -> list[str]:
    """Returns the first lines, and then one that adds up the counts of the others."""
    others = sum(list(counts.values())[most:])
    return list(counts)[:most] + ([f"{opening} for other reasons: {counted(others, noun)}"] if others else [])


def shortened(text: str, most: int) -> str:
    """Truncates a text, with an ellipsis."""
    return text if len(text) <= most else f"{text[:most]}…"


def rounded(seconds: float, digits: int = 3) -> float:
    """Rounds to significant digits."""
    return float(f"{seconds:.{digits}g}")


def duration(seconds: float, digits: int = 3) -> str:
    """Writes a time in s, ms or µs, to significant digits."""
    seconds = rounded(seconds, digits)
    if seconds >= 1:
        scale, unit = 1, "s"
    elif seconds >= 1e-3:
        scale, unit = 1_000, "ms"
    else:
        scale, unit = 1_000_000, "µs"
    decimals = digits - 1 - Decimal(f"{seconds * scale:.{digits}g}").adjusted()
    return f"{seconds * scale:.{max(decimals, 0)}f} {unit}"


def size(count: int) -> str:
    """Writes a number of bytes in MB or kB."""
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def both_times(latency: Latency) -> str:
    """Writes the ratio, with two measured times that have it: the medians, or else those of the median round."""
    candidates = {"": (latency.baseline_median, latency.median), " in the median round": latency.median_round}
    for where, times in candidates.items():
        if times and times[0] and (shown := durations(times[0], times[1], latency.ratio or 1)):
            return f"{' -> '.join(shown)}{where}, {latency.comparison}"
    return latency.comparison


def durations(before: float, now: float, ratio: float) -> tuple[str, str] | None:
    """Writes two times with the digits that it takes for them to give the ratio. Returns None if they do not."""
    for digits in (3, 4, 5, 6):
        if ratio_text(rounded(now, digits) / rounded(before, digits)) == ratio_text(ratio):
            return duration(before, digits), duration(now, digits)
    return None
