"""The keys in another tool's config that its layout does not read: ours, misspelt ones, and those of a third tool."""

import difflib
import re
from collections.abc import Collection, Mapping

from harness.cases.case import Origin
from harness.comparison.rules import RULES
from harness.comparison.tolerance import TOLERANCE_KEYS, Criteria, Tolerance
from harness.errors import suggestion

CRITERIA_KEYS = (*TOLERANCE_KEYS, *(rule.key for rule in RULES))
_BOUND_WORDS = (*CRITERIA_KEYS, "threshold")

Bounds = dict[str, tuple[object, Origin]]  # by key: its value as the file gives it, and where


def criteria_from(bounds: Bounds) -> Criteria | None:
    """Makes criteria of the keys in CRITERIA_KEYS. Raises BadInput, with the line of the key at fault."""
    source = " and ".join(dict.fromkeys(origin.file.name for _, origin in bounds.values() if origin.file))
    numbers, tolerance, rules = {}, None, []
    for key, (value, origin) in bounds.items():
        try:
            if key in TOLERANCE_KEYS:
                numbers[key] = float(str(value))
                tolerance = Tolerance.given(source, **numbers)
            rules += [rule(float(str(value))) for rule in RULES if rule.key == key]
        except ValueError as error:
            raise origin.fault(f"{key}: {error}") from None
    return Criteria(tolerance, tuple(rules), source) if bounds else None


def check_unknown_keys(origins: Mapping[str, Origin], known: Collection[str]) -> list[str]:
    """Gives a warning for each key that is not `known`.

    Raises BadInput for one that looks like a misspelling or a bound: passing it over would check less than was meant.
    """
    warnings = []
    for key, origin in origins.items():
        if key in known:
            continue
        words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", key)]
        is_a_bound = any(word == "tol" or _is_near(word, _BOUND_WORDS) for word in words) or "tolerance" in key.lower()
        if _is_near(key.lower(), known):
            raise origin.fault(f"unknown key {key!r}; {suggestion(key.lower(), known)}")
        if is_a_bound or _is_near(key.lower(), CRITERIA_KEYS):
            where = "" if "tolerance" in known else " in config.yaml"
            raise origin.fault(f"unknown key {key!r}; a bound is set{where} with one of: {', '.join(CRITERIA_KEYS)}")
        warnings.append(str(origin.fault(f"unknown key {key!r}; {suggestion(key, known)}")))
    return warnings


def _is_near(word: str, known: Collection[str]) -> bool:
    """Says whether a word is a typo of a known one: a letter or two away, or with its letters in another order."""
    return bool(difflib.get_close_matches(word, known, cutoff=0.8)) or sorted(word) in map(sorted, known)
