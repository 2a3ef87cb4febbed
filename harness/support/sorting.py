"""Sorts names as people count."""

import re


def natural_order(name: str) -> tuple[str, str]:
    """Returns a key by which `img2` comes before `img10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name
