"""Chooses what each output of a new case is held to. A bound follows from precision, and never from an error."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.authoring.case_files import Steps
from harness.authoring.recipe import Recipe
from harness.authoring.running import OtherModel, Runner
from harness.authoring.seeding import Trial
from harness.cases.case import DEFAULT_TOLERANCE
from harness.comparison.compare import Expected, badness, compare
from harness.comparison.cosine import Cosine
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput, HarnessError, UsageError
from harness.results import OutputResult
from harness.tensors.precision import FLOAT32_TOLERANCE, QUANTIZED_TOLERANCE, Precision, least_precise, tolerance_for
from harness.tensors.signature import Array, Tensors

QUANTIZED_COSINE = 0.99
_MAGNIFIED = 20

Bound = dict[str, Any]  # an output's settings in config.yaml; empty for one that must be equal


def choose_bounds(
    recipe: Recipe, trial: Trial, own: Runner, other: OtherModel | None
) -> tuple[dict[str, Bound], list[str]]:
    """Gives the bound of each output, and notes for the user. Raises UsageError for a choice that cannot hold."""
    chosen = {name: _chosen(steps[0], recipe.tolerance, recipe.cosine) for name, steps in trial.expected.items()}
    if recipe.cosine and not any("cosine" in bound for bound in chosen.values()):
        raise UsageError("--cosine would check nothing, as no output is made of vectors of floats")
    return _for_two_models(trial, own, other, chosen) if other else _for_one_model(trial, own, chosen)


def _for_one_model(trial: Trial, own: Runner, chosen: dict[str, Bound]) -> tuple[dict[str, Bound], list[str]]:
    left = [name for name in trial.expected if not chosen[name]]
    bounds = chosen | {name: bound_for(trial.expected[name][0], own.model.precision_of(name)) for name in left}
    in_float32 = [name for name in left if bounds[name] == {"tolerance": FLOAT32_TOLERANCE}]
    magnifying = _magnify_rounding(in_float32, trial, own) if in_float32 and not own.model.files.kernel else []
    wider = 10 * FLOAT32_TOLERANCE
    notes = [
        f"the model magnifies the rounding of its inputs, so {n} gets a tolerance of {wider:g}" for n in magnifying
    ]
    return bounds | {name: {"tolerance": wider} for name in magnifying}, notes


def _for_two_models(
    trial: Trial, own: Runner, other: OtherModel, chosen: dict[str, Bound]
) -> tuple[dict[str, Bound], list[str]]:
    """Notes how far apart the two models are. That figure has no say in the bound."""
    feed, bounds, notes = trial.feed, {}, []
    for name, ours in own.run(feed, list(trial.expected)).items():
        theirs = trial.expected[name]
        precisions = own.model.precision_of(name), other.model.precision_of(other.name_of(name))
        usual, suited = bound_between(theirs[0], *precisions)
        bounds[name] = bound = chosen[name] or usual
        rule = " and ".join(f"{key} {value:g}" for key, value in bound.items()) or "equality"
        if usual and not chosen[name]:
            rule += f", which suits {suited}; --tolerance or --cosine sets another"
        if mask := "cosine" in bound and _mask_for(theirs[0], feed.given_at(0)):
            bound["mask"] = mask
        masks = [feed.given_at(step)[mask] if mask else None for step in range(feed.steps)]
        notes.append(f"{name} {_distance(ours, theirs, masks)}; it is held to {rule}")
    return bounds, notes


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
        bound = {"cosine": QUANTIZED_COSINE} if _has_vectors(output) else {"tolerance": DEFAULT_TOLERANCE.relative}
        return bound, "a quantized model"
    return {"tolerance": tolerance}, least_precise([*floats, output.dtype.name]) or output.dtype.name


def _chosen(output: Array, tolerance: float | None, cosine: float | None) -> Bound:
    """As much of the user's own choice as can hold for this output."""
    if tolerance_for(output.dtype) is None:
        return {}
    chosen = {"tolerance": tolerance, "cosine": cosine if cosine and _has_vectors(output) else None}
    return {key: bound for key, bound in chosen.items() if bound is not None}


def _has_vectors(output: Array) -> bool:
    """Whether a cosine would check anything."""
    ones = np.ones(output.shape)
    try:
        return bool(compare("", ones, Expected(ones), Criteria(None, (Cosine(1),))).figures)
    except BadInput:
        return False


def _mask_for(output: Array, inputs: Tensors) -> str | None:
    """Names an input that seems to mark the padding among the output's vectors."""
    fitting = (n for n, mask in inputs.items() if mask.ndim < output.ndim and output.shape[: mask.ndim] == mask.shape)
    return next((name for name in fitting if "mask" in name.lower() and inputs[name].any()), None)


def _distance(ours: Steps, theirs: Steps, masks: Sequence[Array | None]) -> str:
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


def _magnify_rounding(outputs: list[str], trial: Trial, own: Runner) -> list[str]:
    """Names the outputs that magnify one rounding of the inputs, and so the many inside any engine.

    Only the reference is asked, so no target's disagreement can widen a tolerance. Noise far over the usual tolerance
    is a jump, as of Floor, which says nothing about the rest of the output.
    """
    floats = [name for name, array in trial.feed.given_at(0).items() if array.dtype == np.float32]
    nudged = trial.feed.mapped(lambda array: np.asarray(np.nextafter(array, 2 * array)), floats)
    try:
        moved = own.run(nudged, outputs)
    except HarnessError:  # the nudged values may change a dim
        return []

    def noise(name: str) -> float:
        pairs = zip(moved[name], trial.expected[name], strict=True)
        return max(compare("", a, Expected(b), Criteria(Tolerance(0))).relative_max_diff or 0 for a, b in pairs)

    return [name for name in outputs if _MAGNIFIED * np.finfo(np.float32).eps < noise(name) < 3 * FLOAT32_TOLERANCE]
