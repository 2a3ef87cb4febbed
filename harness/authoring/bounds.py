"""Chooses what each output of a new case is held to. A bound follows from precision, and never from an error."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.authoring.case_files import Steps
from harness.cases.case import DEFAULT_TOLERANCE
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, badness, compare
from harness.comparison.cosine import Cosine
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput
from harness.results import OutputResult
from harness.tensors.precision import FLOAT32_TOLERANCE, QUANTIZED_TOLERANCE, Precision, tolerance_for
from harness.tensors.signature import Array, Tensors

QUANTIZED_COSINE = 0.99
_MAGNIFIED = 20

Bound = dict[str, Any]  # an output's settings in config.yaml; empty for one that must be equal


def bound_for(output: Array, precision: Precision) -> Bound:
    """For one model on two engines."""
    tolerance = tolerance_for(output.dtype, precision.computed_in)
    return {} if tolerance is None else {"tolerance": tolerance}


def bound_between(output: Array, ours: Precision, theirs: Precision) -> tuple[Bound, str]:
    """For two models. Gives the bound, and what it suits."""
    floats = [ours.computed_in, theirs.computed_in]
    if ours.weights_in != theirs.weights_in:
        floats += [ours.weights_in, theirs.weights_in]
    if (tolerance := tolerance_for(output.dtype, *floats)) is None:
        return {}, output.dtype.name
    if ours.is_quantized and theirs.is_quantized:
        return {"tolerance": max(tolerance, QUANTIZED_TOLERANCE)}, "two quantized models"
    if ours.is_quantized or theirs.is_quantized:
        bound = {"cosine": QUANTIZED_COSINE} if has_vectors(output) else {"tolerance": DEFAULT_TOLERANCE.relative}
        return bound, "a quantized model"
    widening = (name for name in floats if name and tolerance_for(output.dtype, name) != tolerance_for(output.dtype))
    return {"tolerance": tolerance}, max(
        widening, key=lambda name: tolerance_for(output.dtype, name) or 0, default=output.dtype.name
    )


def chosen_bound(output: Array, tolerance: float | None, cosine: float | None) -> Bound:
    """As much of the user's own choice as can hold for this output."""
    if tolerance_for(output.dtype) is None:
        return {}
    chosen = {"tolerance": tolerance, "cosine": cosine if cosine and has_vectors(output) else None}
    return {key: bound for key, bound in chosen.items() if bound is not None}


def has_vectors(output: Array) -> bool:
    """Whether a cosine would check anything."""
    ones = np.ones(output.shape)
    try:
        return bool(compare("", ones, Expected(ones), Criteria(None, (Cosine(1),))).figures)
    except BadInput:
        return False


def mask_for(output: Array, inputs: Tensors) -> str | None:
    """Names an input that seems to mark the padding among the output's vectors."""
    fitting = (n for n, mask in inputs.items() if mask.ndim < output.ndim and output.shape[: mask.ndim] == mask.shape)
    return next((name for name in fitting if "mask" in name.lower() and inputs[name].any()), None)


def distance(ours: Steps, theirs: Steps, masks: Sequence[Array | None]) -> str:
    """Says how far an output is from the other model's, at its worst step."""

    def worst(criteria: Criteria) -> OutputResult:
        steps = zip(ours, theirs, masks, strict=True)
        return max((compare("", got, Expected(want), criteria, mask) for got, want, mask in steps), key=badness)

    result = worst(Criteria(Tolerance(0)))
    if result.relative_max_diff is None:
        return "is equal" if result.passed else "differs in its shape, its dtype, its NaNs or its strings"
    words = f"has a relative max diff of {result.relative_max_diff:.2g}"
    with contextlib.suppress(BadInput):  # it has no vectors
        if figures := worst(Criteria(None, (Cosine(1),))).figures:
            words += f" and a least cosine of {figures[0].value:.4f}"
    return words


def nudged_feed(feed: Feed) -> Feed:
    """Each float32 input, one unit in the last place further from zero."""
    names = [name for name, array in feed.given_at(0).items() if array.dtype == np.float32]
    return feed.mapped(lambda array: np.asarray(np.nextafter(array, 2 * array)), names)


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
