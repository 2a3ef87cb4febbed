"""Tells a wrong result from one that a correct engine could give too, by rounding differently."""

from collections.abc import Callable
from functools import partial

import numpy as np

from harness.comparison.differences import distances
from harness.fuzzing.references import SHARE_OF_TOLERANCE, run_on_onnxruntime
from harness.fuzzing.trial import Trial
from harness.models.graphs.graph import DATA_MOVEMENT
from harness.tensors.signature import Array, Tensors
from harness.workers.link import Link

_RANDOM_DIRECTIONS = 4
_MARGIN = 1.9  # times the largest change seen, since a few tries need not find the worst; under two quantized steps
# These round what they have computed inexactly, even from round inputs.
_ROUNDING_INSIDE = ("DynamicQuantizeLinear", "GridSample", "QLinearConv", "QLinearMatMul")

_Direction = Callable[[tuple[int, ...]], Array]  # gives a number from -1 to 1 for each element


def is_beyond_rounding(failed: tuple[Trial, Tensors], link: Link) -> bool:
    """Says whether the target's outputs are further off than other rounding moves the reference's."""
    trial, actual = failed
    rng = np.random.default_rng(0)
    directions: list[_Direction] = [np.ones, partial(np.full, fill_value=-1.0)]
    directions += [lambda dims: rng.choice([-1, 1], dims) * rng.uniform(0.5, 1, dims)] * _RANDOM_DIRECTIONS
    others = []
    for direction in directions:
        if not (results := _with_other_rounding(trial, direction, link)):
            return False
        others.append(results)
    return any(_is_outside(trial, name, array, [each[name] for each in others]) for name, array in actual.items())


def _is_outside(trial: Trial, name: str, actual: Array, others: list[Array]) -> bool:
    right = trial.computed[name]
    moved = [other for other in others if trial.first_difference({name: other}, SHARE_OF_TOLERANCE)]
    if actual.dtype != right.dtype:
        return True
    if any(other.shape != right.shape for other in moved):
        return False
    if actual.shape != right.shape:
        return True
    reach = _MARGIN * max((distances(other.ravel(), right.ravel()).max() for other in moved), default=0)
    is_near = distances(actual.ravel(), right.ravel()) <= reach if moved else np.zeros(right.size, bool)
    return bool(trial.first_difference({name: np.where(is_near.reshape(right.shape), right, actual)}))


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
            results[name], values[name] = array, _nudged(array, direction, node.operator in DATA_MOVEMENT)
    return results


def _is_round(array: Array) -> Array:
    """Marks the small multiples of a quarter. Sums and products of those are exact, so their ties and halves count."""
    with np.errstate(all="ignore"):
        return (np.abs(array.astype(float)) <= 16) & (array.astype(float) % 0.25 == 0)


def _nudged(array: Array, direction: _Direction, is_exact: Array | bool) -> Array:
    if array.dtype.kind != "f":
        return array
    step = 2 * np.finfo(np.float16).eps if array.dtype == np.float16 else 16 * np.finfo(np.float32).eps
    with np.errstate(all="ignore"):
        return np.where(is_exact, array, array * (1 + float(step) * direction(array.shape))).astype(array.dtype)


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
