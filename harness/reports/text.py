"""Makes other people's text safe to print."""

import re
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


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def rounded(seconds: float, digits: int = 3) -> float:
    return float(f"{seconds:.{digits}g}")


def duration(seconds: float, digits: int = 3) -> str:
    seconds = rounded(seconds, digits)
    scale, unit = next(((scale, unit) for scale, unit in ((1, "s"), (1e3, "ms")) if seconds * scale >= 1), (1e6, "µs"))
    decimals = digits - 1 - Decimal(f"{seconds * scale:.{digits}g}").adjusted()
    return f"{seconds * scale:.{max(decimals, 0)}f} {unit}"


def durations(before: float, now: float, ratio: float) -> tuple[str, str]:
    """Writes two times so that dividing them gives the ratio, as `ratio_text` writes it.

    A ratio that is measured round by round is not quite that of the two medians. `before` then gives way to the time
    that the ratio implies, with as many digits as that takes.
    """
    shown = ratio_text(ratio)
    implied = rounded(now) / (float(shown) or ratio)
    for seconds, digits in ((before, 3), (implied, 3), (implied, 4), (implied, 5)):
        if ratio_text(rounded(now) / rounded(seconds, digits)) == shown:
            break
    return duration(seconds, digits), duration(now)
