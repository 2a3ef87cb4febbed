"""Rules out the failures that a correct engine could have too: those of rounding, and of integers that overflow."""

from collections.abc import Callable, Set
from functools import partial

import numpy as np

from harness.comparison.differences import distances
from harness.fuzzing.references import SHARE_OF_TOLERANCE, evaluated, outputs_on_onnxruntime, run_on_onnxruntime
from harness.fuzzing.trial import Node, Trial
from harness.models.graphs.graph import DATA_MOVEMENT
from harness.tensors.signature import Array, Tensors
from harness.workers.link import Link

_RANDOM_DIRECTIONS = 4
# These round what they have computed inexactly, even from round inputs.
_ROUNDING_INSIDE = ("DynamicQuantizeLinear", "GridSample", "QLinearConv", "QLinearMatMul")

_Direction = Callable[[tuple[int, ...]], Array]  # gives a number from -1 to 1 for each element


def is_beyond_doubt(failed: tuple[Trial, Tensors], link: Link) -> bool:
    """Says whether a trial has one right answer, from which the target's outputs differ by more than rounding."""
    trial, actual = failed
    if any(_leaves_the_integers(trial, node) for node in trial.nodes):
        return False
    # So far onnxruntime has run it with every tensor as an output.
    if trial.first_difference(outputs_on_onnxruntime(trial, link), SHARE_OF_TOLERANCE):
        return False
    rng = np.random.default_rng(0)
    directions: list[_Direction] = [np.ones, partial(np.full, fill_value=-1.0)]
    directions += [lambda dims: rng.choice([-1, 1], dims) * rng.uniform(0.5, 1, dims)] * _RANDOM_DIRECTIONS
    for direction in directions:
        nudged = _with_other_rounding(trial, direction, link)
        if not nudged or trial.first_difference(nudged, SHARE_OF_TOLERANCE):
            return False
    if not (actual and (requantized := _requantized(trial))):
        return True
    stepped = [_with_other_rounding(trial, direction, link, requantized) for direction in directions]
    return any(_is_outside(actual[name], trial, name, [each[name] for each in stepped if each]) for name in actual)


def _with_other_rounding(
    trial: Trial, direction: _Direction, link: Link, stepped: Set[str] = frozenset()
) -> Tensors | None:
    """Runs the nodes one by one, and moves each float by a few units in its last place before it is read.

    The `stepped` tensors are quantized, and are moved by one step.
    """
    keeps_round_values = set(_ROUNDING_INSIDE).isdisjoint(trial.operators)
    values = {
        name: _nudged(array, direction, keeps_round_values & _is_round(array)) for name, array in trial.given.items()
    }
    results: Tensors = {}
    for node in trial.nodes:
        if not (ran := run_on_onnxruntime(Trial((), values).with_nodes([node]), link)):
            return None
        for name, array in ran.computed.items():
            if name in stepped:
                limits = np.iinfo(array.dtype)
                array = np.asarray(
                    np.clip(array + np.sign(direction(array.shape)), limits.min, limits.max), array.dtype
                )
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


def _is_outside(actual: Array, trial: Trial, name: str, allowed: list[Array]) -> bool:
    """Says whether an output is further from the right one than any of the allowed ones is."""
    right = trial.computed[name]
    if (actual.shape, actual.dtype) != (right.shape, right.dtype):
        return True
    reach = max(
        (np.nan_to_num(distances(a.ravel(), right.ravel())).max(initial=0) for a in allowed if a.shape == right.shape),
        default=0,
    )
    is_near = (distances(actual.ravel(), right.ravel()) <= reach).reshape(right.shape)
    return bool(trial.first_difference({name: np.where(is_near, right, actual)}))


def _leaves_the_integers(trial: Trial, node: Node) -> bool:
    """Says whether a node's integer result overflows, or is a fraction that the specification does not round."""
    result, own_type = trial.computed[node.outputs[0]], node.schema.outputs[0].type_str
    data = [name for _, name, declared in node.given_inputs() if declared.type_str == own_type]
    if result.dtype.kind not in "iu" or not data or node.operator.startswith(("Bit", "Q")):
        return False
    alone = trial.with_nodes([node])
    try:
        exact = evaluated(alone.with_values({name: alone.given[name].astype(float) for name in data}))[node.outputs[0]]
    except Exception:  # the operator takes no floats, and so does no arithmetic that could be checked
        return False
    exact = np.trunc(exact) if node.operator == "Div" else exact
    return not np.allclose(result.astype(float), exact, rtol=1e-12, atol=1e-9)
