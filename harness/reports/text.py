"""Makes other people's text safe to print."""

import re
from collections.abc import Mapping
from decimal import Decimal

from harness.results import ratio_text

SUMMARY_MARKER = re.compile("TEST_(?=CASE|NAME)")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Spells out the control characters, except for tabs and line feeds."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def defused(text: str) -> str:
    """Breaks up what a dashboard would take for a summary line. A shell reads the two quotes as nothing."""
    return SUMMARY_MARKER.sub("TEST_''", text)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_reasons(counts: Mapping[str, int], most: int, opening: str, noun: str) -> list[str]:
    """Gives the first lines, and then one that adds up the counts of the others."""
    others = sum(list(counts.values())[most:])
    return list(counts)[:most] + ([f"{opening} for other reasons: {counted(others, noun)}"] if others else [])


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def rounded(seconds: float, digits: int = 3) -> float:
    return float(f"{seconds:.{digits}g}")


def duration(seconds: float, digits: int = 3) -> str:
    seconds = rounded(seconds, digits)
    scale, unit = next(((scale, unit) for scale, unit in ((1, "s"), (1e3, "ms")) if seconds * scale >= 1), (1e6, "µs"))
    decimals = digits - 1 - Decimal(f"{seconds * scale:.{digits}g}").adjusted()
    return f"{seconds * scale:.{max(decimals, 0)}f} {unit}"


def durations(before: float, now: float, ratio: float) -> tuple[str, str] | None:
    """Writes two times with the digits that it takes for them to give the ratio. Gives None if they do not."""
    for digits in (3, 4, 5, 6):
        if ratio_text(rounded(now, digits) / rounded(before, digits)) == ratio_text(ratio):
            return duration(before, digits), duration(now, digits)
    return None
