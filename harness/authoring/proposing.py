"""Proposes the rule for an output whose dtype alone does not settle it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from harness.authoring.case_files import FLOAT32_TOLERANCE, tolerance_for
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, compare
from harness.comparison.cosine import Cosine
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.tensors.signature import Array, Tensors

# Past the last of each, the models are not alike, and the case is left to fail.
_COSINES = (0.9999, 0.999, 0.995, 0.99, 0.98, 0.97, 0.95, 0.93, 0.9)
_TOLERANCES = (1e-3, 1e-2, 0.05)
# Another engine rounds otherwise, and so lands at another distance.
_MARGIN = 1.5
_MAGNIFIED = 20


def proposed_rule(name: str, pairs: Sequence[tuple[Array, Array]], inputs: Tensors) -> tuple[dict[str, Any], str]:
    """The output's settings, and the reason for them. `pairs` has ours and theirs, for several inputs."""
    first = pairs[0][0]
    usual = tolerance_for(first.dtype)
    if usual is None:
        return {}, f"{name} must be equal"
    diffs = [compare(name, ours, Expected(theirs), Criteria(Tolerance(0))).relative_max_diff for ours, theirs in pairs]
    if None in diffs:
        return {"tolerance": usual}, f"{name} differs in its shape, its dtype or its NaNs"
    diff = max(each or 0 for each in diffs)
    if diff * _MARGIN <= usual or first.ndim == 0 or first.shape[-1] < 2:
        bound = next((each for each in (usual, *_TOLERANCES) if diff * _MARGIN <= each), _TOLERANCES[-1])
        return {"tolerance": bound}, f"{name} has a relative max diff of {diff:.2g}, so its tolerance is {bound:g}"
    results = [compare(name, ours, Expected(theirs), Criteria(None, (Cosine(1),))) for ours, theirs in pairs]
    least = min(result.accuracy.value if result.accuracy else 0 for result in results)
    bound = next((each for each in _COSINES if (1 - least) * _MARGIN <= 1 - each), _COSINES[-1])
    masks = [
        n for n, a in inputs.items() if "mask" in n.lower() and a.ndim < first.ndim and first.shape[: a.ndim] == a.shape
    ]
    reason = (
        f"{name} has a relative max diff of {diff:.2g} and a least cosine of {least:.4f}, so its rule is cosine {bound}"
    )
    return {"cosine": bound} | ({"mask": masks[0]} if masks else {}), reason


def nudged_feed(feed: Feed) -> Feed:
    """Each float32 input, one unit in the last place further from zero."""

    def nudged(array: Array) -> Array:
        return np.asarray(np.nextafter(array, 2 * array)) if array.dtype == np.float32 else array

    stepped = {name: [nudged(np.asarray(step)) for step in steps] for name, steps in feed.stepped.items()}
    return replace(feed, stepped=stepped, initial={name: nudged(array) for name, array in feed.initial.items()})


def tolerance_for_noise(nudged: Sequence[Array], steps: Sequence[Array], usual: float) -> float | None:
    """A model that magnifies one rounding of its inputs so much does the same to the many inside any engine.

    Noise far over the usual tolerance is a jump, as of Floor, which says nothing about the rest of the output.
    """
    results = [
        compare("", got, Expected(want), Criteria(Tolerance(0))) for got, want in zip(nudged, steps, strict=True)
    ]
    noise = max(result.relative_max_diff or 0 for result in results)
    return (
        10 * usual if usual == FLOAT32_TOLERANCE and _MAGNIFIED * np.finfo(np.float32).eps < noise < 3 * usual else None
    )
