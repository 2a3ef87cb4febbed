"""Chooses what each output of a new case is held to. A bound follows from precision, and never from an error."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.authoring.case_files import OutputBound, Steps
from harness.authoring.recipe import Recipe
from harness.authoring.running import OtherModel, Runner
from harness.authoring.seeding import InputTrial
from harness.cases.case import DEFAULT_TOLERANCE
from harness.comparison.classes import count_of_scores
from harness.comparison.compare import Expected, compare, severity
from harness.comparison.differences import widened
from harness.comparison.rules import Cosine
from harness.comparison.tolerance import Criteria, Tolerance
from harness.errors import BadInput, HarnessError, UsageError
from harness.results import OutputResult
from harness.tensors.containers import is_container, tensors_in
from harness.tensors.precision import FLOAT32_TOLERANCE, QUANTIZED_TOLERANCE, Precision, least_precise, tolerance_for
from harness.tensors.signature import Array, Tensors

QUANTIZED_COSINE = 0.99
_MAGNIFIED = 20  # times one rounding
_SAME_SCALE = 0.15  # how far the sizes of two outputs may differ without a remark


@dataclass(frozen=True)
class BoundChooser:
    """Chooses bounds from the user's flags and the precision of the case's model and, with --against, the other."""

    recipe: Recipe
    own: Runner
    other: OtherModel | None

    def bound_of(self, name: str, output: Array) -> OutputBound:
        """Returns the user's bound for an output with these values, or else the default one."""
        output = self._typical_tensor(name, output)
        return self._users_bound(output) or self._default(name, output)[0]

    def _typical_tensor(self, name: str, output: Array) -> Array:
        """Returns the output or, for a container, a tensor whose bound suits all its items."""
        if not is_container(output):
            return output
        dtype = self.own.model.dtype_of(name)
        # One item without vectors rules out a cosine.
        return min(tensors_in(output), key=_has_vectors, default=np.empty(0, np.float32 if dtype is None else dtype))

    def choose(self, trial: InputTrial) -> tuple[dict[str, OutputBound], list[str]]:
        """Returns the bound of each output, and notes for the user. Raises UsageError for a choice that cannot hold."""
        bounds = {name: self.bound_of(name, steps[0]) for name, steps in trial.expected.items()}
        if self.recipe.cosine and not any("cosine" in bound for bound in bounds.values()):
            raise UsageError("--cosine would check nothing, as no output is made of vectors of floats")
        if self.recipe.top_k and not any("top_k" in bound for bound in bounds.values()):
            raise UsageError(f"--top-k would check nothing, as no output has more than {self.recipe.top_k} scores")
        if self.other:
            for name, bound in bounds.items():
                if has_a_rule(bound) and (mask := _mask_for(trial.expected[name][0], trial.feed.given_at(0))):
                    bound["mask"] = mask
            ours = self.own.run(trial.feed, list(bounds))
            return bounds, [self._how_far_apart(name, ours[name], trial, bounds[name]) for name in bounds]
        if self.recipe.tolerance is not None or self.recipe.model.kernel:
            return bounds, []
        in_float32 = [name for name, bound in bounds.items() if bound == {"tolerance": FLOAT32_TOLERANCE}]
        notes, wider = [], 10 * FLOAT32_TOLERANCE
        for name in _ill_conditioned(in_float32, trial, self.own):
            bounds[name] = {"tolerance": wider}
            notes.append(f"the model magnifies the rounding of its inputs, so {name} gets a tolerance of {wider:g}")
        return bounds, notes

    def _users_bound(self, output: Array) -> OutputBound:
        """Returns as much of the user's own choice as can hold for this output."""
        if tolerance_for(output.dtype) is None:
            return {}
        cosine = self.recipe.cosine if self.recipe.cosine and _has_vectors(output) else None
        top_k = self.recipe.top_k if (count_of_scores(output) or 0) > (self.recipe.top_k or 0) else None
        chosen = {"tolerance": self.recipe.tolerance, "cosine": cosine, "top_k": top_k}
        return {key: bound for key, bound in chosen.items() if bound is not None}

    def _default(self, name: str, output: Array) -> tuple[OutputBound, str]:
        ours = self.own.model.precision_of(name)
        if not self.other:
            return bound_for(output, ours), ""
        return bound_between(output, ours, self.other.model.precision_of(self.other.name_of(name)))

    def _how_far_apart(self, name: str, ours: Steps, trial: InputTrial, bound: OutputBound) -> str:
        """Returns a note on how far an output is from the other model's. That figure has no say in the bound."""
        theirs, feed = trial.expected[name], trial.feed
        masks = [feed.given_at(step)[bound["mask"]] if "mask" in bound else None for step in range(feed.steps)]
        note = f"{name} {_distance(ours, theirs, masks)}; it is held to {bound_text(bound) or 'equality'}"
        if bound and not self._users_bound(typical := self._typical_tensor(name, theirs[0])):
            note += f", which suits {self._default(name, typical)[1]}; --tolerance or --cosine sets another"
        if "cosine" in bound and "tolerance" not in bound:
            ratio = _norm(tensors_in(*ours)) / (_norm(tensors_in(*theirs)) or 1)
            if abs(ratio - 1) > _SAME_SCALE:
                note += f"; beware that it is {ratio:.2g} times the other model's in size, which a cosine does not see"
        return note


def has_a_rule(bound: OutputBound) -> bool:
    """Says whether a bound has a rule over vectors."""
    return "cosine" in bound or "top_k" in bound


def bound_text(bound: OutputBound) -> str:
    """Writes a bound, as in "tolerance 0.01 and cosine 0.99". It is empty for an output that has none."""
    return " and ".join(f"{key} {bound[key]:g}" for key in ("tolerance", "cosine", "top_k") if key in bound)


def bound_for(output: Array, precision: Precision) -> OutputBound:
    """Returns the default bound for one model on two engines."""
    tolerance = tolerance_for(output.dtype, precision.computed_in)
    return {} if tolerance is None else {"tolerance": tolerance}


def bound_between(output: Array, ours: Precision, theirs: Precision) -> tuple[OutputBound, str]:
    """Returns the default bound between two models, and the words for what it suits."""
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


def _norm(steps: Steps) -> float:
    return math.hypot(*(np.linalg.norm(np.nan_to_num(widened(step), posinf=0, neginf=0).ravel()) for step in steps))


def _has_vectors(output: Array) -> bool:
    """Says whether a cosine would check anything."""
    ones = np.ones(output.shape)
    try:
        return bool(compare("", ones, Expected(ones), Criteria(None, (Cosine(1),))).figures)
    except BadInput:
        return False


def _mask_for(output: Array, inputs: Tensors) -> str | None:
    """Names an input that seems to mark the padding among the output's vectors."""
    for name, mask in inputs.items():
        fits = mask.ndim < output.ndim and output.shape[: mask.ndim] == mask.shape
        if fits and "mask" in name.lower() and mask.any():
            return name
    return None


def _distance(ours: Steps, theirs: Steps, masks: Sequence[Array | None]) -> str:
    """Says how far an output is from the other model's, at its worst step."""

    def worst(criteria: Criteria) -> OutputResult:
        steps = zip(ours, (Expected(step, has_dtype=False) for step in theirs), masks, strict=True)
        return max((compare("", got, want, criteria, mask) for got, want, mask in steps), key=severity)

    result = worst(Criteria(Tolerance(0)))
    if result.relative_max_diff is None:
        return f"differs ({result.failure.detail})" if result.failure else "is equal"
    words = f"has a relative max diff of {result.relative_max_diff:.2g}"
    with contextlib.suppress(BadInput):  # it has no vectors
        if figures := worst(Criteria(None, (Cosine(1),))).figures:
            words += f" and a least cosine of {figures[0].value:.4f}"
    return words


def _ill_conditioned(outputs: list[str], trial: InputTrial, own: Runner) -> list[str]:
    """Names the outputs that magnify one rounding of the inputs, and so the many inside any engine.

    Only the reference is asked, so no target's disagreement can widen a tolerance. Noise far over the usual tolerance
    is a jump, as of Floor, which says nothing about the rest of the output.
    """
    if not outputs:
        return []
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
