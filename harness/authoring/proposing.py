"""Proposes the rule for an output that is compared with another model's."""

from collections.abc import Sequence
from typing import Any

from harness.authoring.case_files import tolerance_for
from harness.comparison.compare import Expected, compare
from harness.comparison.cosine import Cosine
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.tensors.signature import Array, Tensors

# Past the last of each, the models are not alike, and the case is left to fail.
_COSINES = (0.9999, 0.999, 0.995, 0.99, 0.98, 0.97, 0.95, 0.9)
_TOLERANCES = (1e-3, 1e-2, 0.05)
# Another engine rounds otherwise, and so lands at another distance.
_MARGIN = 2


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
