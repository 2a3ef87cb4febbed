"""Compares a model with its reference model, layer by layer, and names the place at which the two part."""

import math
from collections.abc import Iterator
from dataclasses import replace

from harness.explain.failing_graph import FailingGraph, computing_node
from harness.explain.finding import Finding, Kind, LayerComparison, NotSeenAgain
from harness.explain.two_models.difference import DIFFER, blame_region
from harness.explain.two_models.distances import cosine, is_numeric, snr_db
from harness.explain.two_models.other_graph import OtherGraph
from harness.explain.two_models.regions import smallest_region
from harness.explain.two_models.substitution import NO_WORSE, decides_the_case, error_left
from harness.explain.two_models.tensor_pairs import TensorPairs
from harness.tensors.precision import Precision

# One layer is the culprit only if it adds this much more noise than the next.
_DOMINANT_DB = 10
# Rounding leaves a layer's signal at least this far over its noise: in float32, and in float16 or bfloat16.
_ROUNDING_DB, _SHORT_ROUNDING_DB = 100, 40
_ADDED_UP_DB = 20  # what the rounding of all layers may take from that
_AGREEING_DB = 40  # the models agree again in a tensor that is this much closer than an earlier one and the outputs


def compare_layers(failing: FailingGraph, fails: bool) -> Finding:
    """Finds where two models part: at the first difference that is enough to fail the case, if there is one."""
    positions = failing.learn_values_up_to(failing.criteria)
    other = OtherGraph.of(failing)
    pairs = TensorPairs(failing, other, positions)
    layers = _layers(failing, other, pairs, positions)
    precisions = _precisions(failing, other)
    if layers and any(precision.is_quantized for precision in precisions):
        return _by_the_dominant_layer(failing, other, pairs, layers, fails)
    has_short_floats = any(precision.is_reduced for precision in precisions)
    rounding_db = _SHORT_ROUNDING_DB if has_short_floats else _ROUNDING_DB
    if ends := next(_verified_differences(failing, other, pairs, layers, rounding_db), None):
        return blame_region(failing, other, smallest_region(failing, other, *ends), layers)

    finding = Finding(
        Kind.MODELS_DIFFER, f"{DIFFER}, and no layer could be shown to cause it", layers=list(layers.values())
    )
    # Rounding adds up over the layers.
    outputs = [layers[name].snr_db if name in layers else -math.inf for name in failing.criteria]
    if any(_is_off(decibels, rounding_db - _ADDED_UP_DB) for decibels in outputs):
        return replace(finding, kind=Kind.UNDECIDED)
    if has_short_floats:
        return _by_the_dominant_layer(failing, other, pairs, layers, fails=False)
    if fails and failing.meets_criteria(failing.values, {name: pairs.as_ours(name) for name in failing.criteria}):
        raise NotSeenAgain
    return replace(finding, summary="the two models differ only by rounding")


def _by_the_dominant_layer(
    failing: FailingGraph, other: OtherGraph, pairs: TensorPairs, layers: dict[str, LayerComparison], fails: bool
) -> Finding:
    """Blames the layer that adds most of the error. That suits a quantized model, in which every layer adds some."""
    finding = Finding(Kind.MODELS_DIFFER, DIFFER, layers=list(layers.values()))
    if not (name := _dominant_layer(finding, layers)):
        noisy = sum(layer.own_snr_db is not None for layer in layers.values())
        return replace(finding, summary=f"{DIFFER}; {noisy} layers add to the error, and none adds most of it")
    if fails and not (region := smallest_region(failing, other, name, pairs.their_names[name])).ours:
        return blame_region(failing, other, region, layers)
    worst = layers[name]
    summary = f"{DIFFER}, and the error enters at {worst.node.title}, which gives {worst.tensor!r}"
    blamed = failing.blame(Kind.MODELS_DIFFER, summary, [_computing_node(failing, name, set(layers))])
    return replace(blamed, culprit=worst.node, layers=finding.layers)


def _precisions(failing: FailingGraph, other: OtherGraph) -> list[Precision]:
    """Returns how precisely each model computes the outputs that are examined."""
    ours, theirs = failing.model, failing.opened.reference_model
    return [*map(ours.precision_of, failing.output_names), *map(theirs.precision_of, other.outputs.values())]


def _layers(
    failing: FailingGraph, other: OtherGraph, pairs: TensorPairs, positions: list[int]
) -> dict[str, LayerComparison]:
    """Compares each pair of tensors: as the models run, and with our layer given their inputs. The keys are ours."""
    cutter = failing.cutter
    names = [name for name in cutter.tensors_of(positions) if name in pairs.theirs and name not in cutter.constant]
    if not names:
        return {}
    severed = cutter.severed(positions, failing.values | {name: pairs.as_ours(name) for name in names}, names)
    alone = failing.on_reference("each layer with the other model's inputs", severed).outputs
    shown = {theirs: ours for ours, theirs in other.outputs.items()}
    layers = {}
    for name in names:
        tensor, theirs, ours = pairs.their_names[name], pairs.theirs[name], pairs.as_float(name, failing.values[name])
        own = snr_db(pairs.as_float(name, alone.get(name, failing.values[name])), theirs)
        node = failing.describe(_computing_node(failing, name, set(names)))
        if tensor in other.cutter.producers:
            node = replace(node, layer=node.layer or other.describe(other.cutter.producers[tensor]).layer)
        layers[name] = LayerComparison(shown.get(tensor, tensor), node, cosine(ours, theirs), snr_db(ours, theirs), own)
    return layers


def _computing_node(failing: FailingGraph, name: str, paired: set[str]) -> int:
    return computing_node(failing.cutter, failing.cutter.ancestors([name], paired - {name}))


def _dominant_layer(finding: Finding, layers: dict[str, LayerComparison]) -> str | None:
    """Returns our tensor of the layer that adds far more noise than any other, if one does."""
    if not finding.worst_layers:
        return None
    worst, *rest = finding.worst_layers
    if rest and (worst.own_snr_db or 0) + _DOMINANT_DB > (rest[0].own_snr_db or 0):
        return None
    return next(name for name, layer in layers.items() if layer is worst)


def _verified_differences(
    failing: FailingGraph, other: OtherGraph, pairs: TensorPairs, layers: dict[str, LayerComparison], rounding_db: float
) -> Iterator[tuple[str, str]]:
    """Yields the pairs of tensors whose layers differ. First come those that alone fail the case, in their order."""

    differing = [
        name
        for name, layer in layers.items()
        if _is_off(layer.snr_db, rounding_db) and _is_off(layer.own_snr_db, rounding_db)
    ]
    differing = [name for name in differing if _reaches_the_outputs(failing, name, layers)]
    slight = []
    for name in differing:
        ends = name, pairs.their_names[name]
        if error_left(failing, other, ends) <= NO_WORSE:
            if decides_the_case(failing, other, ends):
                yield ends
            slight.append(ends)
    for name, their_name in other.outputs.items():
        ours, theirs = failing.values[name], other.values.get(their_name)
        is_computed = name in failing.cutter.producers and their_name in other.cutter.producers
        if (
            is_computed
            and theirs is not None
            and is_numeric(ours)
            and is_numeric(theirs)
            and ours.shape != theirs.shape
        ):
            yield name, their_name
    if len(slight) == len(differing):  # or else the cause may be among those that could not be verified
        yield from slight


def _is_off(decibels: float | None, bound: float) -> bool:
    return decibels is not None and decibels < bound


def _reaches_the_outputs(failing: FailingGraph, name: str, layers: dict[str, LayerComparison]) -> bool:
    """Says whether some way from a tensor to an output passes no later tensor in which the models agree again."""
    outputs = [layers[each].snr_db or 0 for each in failing.criteria if each in layers]
    bound = min(max([layers[name].snr_db or 0, *outputs]) + _AGREEING_DB, _ROUNDING_DB)
    agreeing = {each for each, layer in layers.items() if not _is_off(layer.snr_db, bound)} - set(failing.criteria)
    return failing.cutter.producers[name] in failing.cutter.ancestors(failing.criteria, agreeing)
