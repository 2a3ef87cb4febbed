"""Tells a wrong result from one that a correct engine could give too, by rounding differently."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from harness.fuzzing.references import SHARE_OF_TOLERANCE, run_on_onnxruntime
from harness.fuzzing.trial import Trial
from harness.models.graphs.graph import DATA_MOVEMENT
from harness.tensors.signature import Array, Tensors
from harness.workers.link import Link

# A few tries show whether rounding matters at all. It takes more to find how far it moves each element.
_FIRST_TRIES, _TRIES = 6, 30
_STEP, _FLOAT16_STEP = 16 * float(np.finfo(np.float32).eps), 2 * float(np.finfo(np.float16).eps)
_MARGIN = 0.45  # of the range seen, on each side; one quantized step either way then stays under two
# These round what they have computed inexactly, even from round inputs.
_ROUNDING_INSIDE = ("DynamicQuantizeLinear", "GridSample", "QLinearConv", "QLinearMatMul")

_Direction = Callable[[tuple[int, ...]], Array]  # gives a number from -1 to 1 for each element


def is_only_rounding(failed: tuple[Trial, Tensors], link: Link) -> bool:
    """Says whether other rounding can move each element of the reference's outputs to where the target has it."""
    trial, actual = failed
    rng = np.random.default_rng(0)
    directions: list[_Direction] = [np.ones, partial(np.full, fill_value=-1.0)]
    directions += [lambda dims: rng.choice([-1, 1], dims) * rng.uniform(0.5, 1, dims)] * (_TRIES - 2)

    def results_of(directions: list[_Direction]) -> list[Tensors]:
        results = (_with_other_rounding(trial, direction, link) for direction in directions)
        return [{name: each[name] for name in actual} for each in results if each]

    others = results_of(directions[:_FIRST_TRIES])
    if not any(trial.first_difference(other, SHARE_OF_TOLERANCE) for other in others):
        return False
    possible = [trial.computed, *others, *results_of(directions[_FIRST_TRIES:])]
    return all(_is_possible(trial, name, array, [each[name] for each in possible]) for name, array in actual.items())


def _is_possible(trial: Trial, name: str, actual: Array, possible: list[Array]) -> bool:
    """Says whether each element is in the range of the possible ones, or within the tolerance of the first of them."""
    alike = [each for each in possible if (each.shape, each.dtype) == (actual.shape, actual.dtype)]
    if not alike:
        return False
    seen = np.array(alike)
    is_seen = ((seen == actual) | (np.isnan(seen) & np.isnan(actual))).any(axis=0)
    low, high = np.fmin.reduce(seen.astype(float)), np.fmax.reduce(seen.astype(float))
    with np.errstate(all="ignore"):
        margin = _MARGIN * np.nan_to_num(high - low, posinf=0)
        is_in_range = (low < high) & (low - margin <= actual) & (actual <= high + margin)
    unexplained = np.where(is_seen | is_in_range, alike[0], actual)
    return not replace(trial, computed=trial.computed | {name: alike[0]}).first_difference({name: unexplained})


def _with_other_rounding(trial: Trial, direction: _Direction, link: Link) -> Tensors | None:
    """Runs the nodes one by one. Each float moves by a few units in its last place, and a requantized value by one."""
    keeps_round_values, requantized = set(_ROUNDING_INSIDE).isdisjoint(trial.operators), _requantized(trial)
    values = {name: _nudged(a, direction, keeps_round_values & _is_round(a)) for name, a in trial.given.items()}
    results: Tensors = {}
    for node in trial.nodes:
        if not (ran := run_on_onnxruntime(Trial((), values).with_nodes([node]), link)):
            return None
        for name, array in ran.computed.items():
            if name in requantized:
                limits, steps = np.iinfo(array.dtype), np.sign(direction(array.shape))
                array = np.asarray(np.clip(array + steps, limits.min, limits.max), array.dtype)
            # A tiny result may come from terms near 1, as in log(1 + x), and then has their error.
            results[name], values[name] = array, _nudged(array, direction, node.operator in DATA_MOVEMENT, least=_STEP)
    return results


def _is_round(array: Array) -> Array:
    """Marks the small multiples of a quarter. Sums and products of those are exact, so their ties and halves count."""
    with np.errstate(all="ignore"):
        return (np.abs(array.astype(float)) <= 16) & (array.astype(float) % 0.25 == 0)


def _nudged(array: Array, direction: _Direction, is_exact: Array | bool, least: float = 0) -> Array:
    """Moves each float by a few units in its last place, or by about `least` if that is more. A 0 stays as it is."""
    if array.dtype.kind != "f":
        return array
    step = _FLOAT16_STEP if array.dtype == np.float16 else _STEP
    with np.errstate(all="ignore"):
        moved = array + np.sign(array) * np.maximum(step * np.abs(array.astype(float)), least) * direction(array.shape)
        return np.where(is_exact | ~np.isfinite(array), array, moved).astype(array.dtype)


def _requantized(trial: Trial) -> set[str]:
    """Returns the results of quantized kernels, written out or fused by an optimiser. No two round alike."""
    dequantized: set[str] = set()
    found = set()
    for node in trial.nodes:
        follows_a_dequantizer = not dequantized.isdisjoint(node.inputs)
        if node.operator.startswith("QLinear") or (node.operator == "QuantizeLinear" and follows_a_dequantizer):
            found.add(node.outputs[0])
        if node.operator == "DequantizeLinear" or follows_a_dequantizer:
            dequantized.update(filter(None, node.outputs))
    return found
