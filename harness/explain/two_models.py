"""Compares a model with its reference model, layer by layer, and names the place at which the two part."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from harness.errors import listing
from harness.explain.failing_graph import FailingGraph, computing_node
from harness.explain.finding import Difference, Finding, Kind, LayerComparison, Undecided
from harness.explain.other_graph import OtherGraph
from harness.explain.regions import LARGEST_REGION, Region, agree_again_after, decides_the_case, smallest_region
from harness.explain.tensor_pairs import TensorPairs, comparable, distance, is_numeric
from harness.results import Culprit
from harness.tensors.signature import Array

# One layer is the culprit only if it adds this much more noise than the next.
_DOMINANT_DB = 10
# Rounding leaves a layer's signal at least this far over its noise: in float32, and in float16 or bfloat16.
_ROUNDING_DB, _SHORT_ROUNDING_DB = 100, 40
_DIFFER = "the two models differ"


def compare_layers(failing: FailingGraph, fails: bool) -> Finding:
    """Finds where two models part. In a case that `fails`, that is the first difference which is enough to fail it."""
    positions = failing.cutter.ancestors(failing.criteria)
    if not failing.learn_values(positions):
        raise Undecided(f"no reference runs the model: {failing.reference_error}")
    other = OtherGraph.of(failing)
    pairs = TensorPairs(failing, other, positions)
    layers = _layers(failing, other, pairs, positions)
    finding = Finding(Kind.MODELS_DIFFER, _DIFFER, layers=list(layers.values()))
    dominant = _dominant_layer(finding, layers)

    models = (
        (failing.model, failing.output_names[0]),
        (failing.opened.reference_model, other.outputs[next(iter(failing.criteria))]),
    )
    precisions = [model.precision_of(output) for model, output in models]
    is_quantized = any(precision.is_quantized for precision in precisions)
    if fails and not is_quantized:
        rounding_db = _SHORT_ROUNDING_DB if any(precision.is_reduced for precision in precisions) else _ROUNDING_DB
        if ends := next(_verified_differences(failing, other, pairs, layers, rounding_db), None):
            return _blame_region(failing, other, smallest_region(failing, other, *ends), layers)
    if not layers:
        raise Undecided("the two models have no tensor of the same shape to compare")
    if all(layer.own_snr_db is None or layer.own_snr_db > _ROUNDING_DB for layer in layers.values()):
        return replace(finding, summary="no layer of the two models differs by more than rounding")
    their_name = pairs.their_names.get(dominant or "", "")
    is_sound = dominant and (
        is_quantized or dominant in failing.criteria or agree_again_after(failing, other, dominant, their_name)
    )
    if not (dominant and is_sound):
        noisy = sum(layer.own_snr_db is not None for layer in layers.values())
        return replace(finding, summary=f"{_DIFFER}; {noisy} layers add to the error, and none adds most of it")
    if fails and not (region := smallest_region(failing, other, dominant, their_name)).ours:
        return _blame_region(failing, other, region, layers)
    worst = layers[dominant]
    summary = f"{_DIFFER}, and the error enters at {worst.node.title}, which gives {worst.tensor!r}"
    blamed = failing.blame(Kind.MODELS_DIFFER, summary, [_computing_node(failing, dominant, set(layers))])
    return replace(blamed, culprit=worst.node, layers=finding.layers)


def _layers(
    failing: FailingGraph, other: OtherGraph, pairs: TensorPairs, positions: list[int]
) -> dict[str, LayerComparison]:
    """Compares each pair of tensors: as the models run, and with our layer given their inputs. The keys are ours."""
    cutter = failing.cutter
    if not (
        names := [name for name in cutter.tensors_of(positions) if name in pairs.theirs and name not in cutter.constant]
    ):
        return {}
    severed = cutter.severed(positions, failing.values | {name: pairs.as_ours(name) for name in names}, names)
    alone = failing.on_reference("each layer with the other model's inputs", severed).outputs
    shown = {theirs: ours for ours, theirs in other.outputs.items()}
    layers = {}
    for name in names:
        tensor, theirs, ours = pairs.their_names[name], pairs.theirs[name], pairs.as_float(name, failing.values[name])
        own = _snr_db(pairs.as_float(name, alone.get(name, failing.values[name])), theirs)
        node = failing.describe(_computing_node(failing, name, set(names)))
        if tensor in other.cutter.producers:
            node = replace(node, layer=node.layer or other.describe(other.cutter.producers[tensor]).layer)
        layers[name] = LayerComparison(
            shown.get(tensor, tensor), node, _cosine(ours, theirs), _snr_db(ours, theirs), own
        )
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

    def is_off(decibels: float | None) -> bool:
        return decibels is not None and decibels < rounding_db

    differing = [name for name, layer in layers.items() if is_off(layer.snr_db) and is_off(layer.own_snr_db)]
    slight = []
    for name in differing:
        ends = name, pairs.their_names[name]
        # Two tensors that merely have the same name differ too, but do not stand for each other.
        if name in failing.criteria or agree_again_after(failing, other, *ends):
            if decides_the_case(failing, other, *ends):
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
    yield from slight


def _blame_region(
    failing: FailingGraph, other: OtherGraph, region: Region, layers: dict[str, LayerComparison]
) -> Finding:
    """Makes the finding for a region. The layers after it are left out, since they only inherit its error."""
    start = min(region.ours, default=failing.cutter.producers.get(region.our_end, 0))
    shown = [layer for name, layer in layers.items() if failing.cutter.producers[name] < start]
    ours, theirs = list(map(failing.describe, region.ours)), list(map(other.describe, region.theirs))
    if max(len(ours), len(theirs)) > LARGEST_REGION:
        where = f"somewhere in the {len(ours or theirs)} nodes from {(ours or theirs)[0].title} on"
        return Finding(Kind.MODELS_DIFFER, f"{_DIFFER} {where}", layers=shown)

    own_name = failing.model.files.path.name
    their_node = other.describe(computing_node(other.cutter, region.theirs)) if theirs else None
    if ours:
        finding = failing.blame(Kind.MODELS_DIFFER, "", region.ours).with_notes(
            *_changed_attributes(failing, other, region)
        )
        culprit = failing.describe(computing_node(failing.cutter, region.ours))
        culprit = replace(culprit, layer=culprit.layer or (their_node.layer if their_node else None))
        summary = f"{_DIFFER} first at {culprit.title}" + ("" if theirs else f", which {other.name} does not have")
    else:
        assert their_node
        finding, culprit = Finding(Kind.MODELS_DIFFER, ""), their_node
        summary = f"{_DIFFER}: {own_name} lacks {listing(node.title for node in theirs)} of {other.name}"
    ends = failing.values[region.our_end], other.values[region.their_end]
    if ends[0].shape == ends[1].shape:
        tensor = region.our_end if region.our_end in failing.criteria else region.their_end
        shown.append(LayerComparison(tensor, culprit, _cosine(*ends), _snr_db(*ends), _snr_db(*ends)))
    else:
        finding = finding.with_notes(
            f"it gives dims {list(ends[0].shape)}, where {other.name} has {list(ends[1].shape)}"
        )
    gone = _gone(ours, theirs) if other.is_onnx or not ours else []
    difference = Difference(own_name, ours, other.name, theirs, gone, region.our_end)
    return replace(finding, summary=summary, culprit=culprit, layers=shown, difference=difference)


def _gone(ours: list[Culprit], theirs: list[Culprit]) -> list[Culprit]:
    """Returns those of their nodes for which we have no node of the same operator."""
    left, gone = Counter(node.op_type for node in ours), []
    for node in theirs:
        left[node.op_type] -= 1
        if left[node.op_type] < 0:
            gone.append(node)
    return gone


def _changed_attributes(failing: FailingGraph, other: OtherGraph, region: Region) -> list[str]:
    """Returns a note on the attributes that differ, where the region is one node of the same operator in both."""
    if not other.is_onnx or (len(region.ours), len(region.theirs)) != (1, 1):
        return []
    ours, theirs = failing.cutter.nodes[region.ours[0]], other.cutter.nodes[region.theirs[0]]
    if ours.op_type != theirs.op_type:
        return []
    own, their = ({attribute.name: attribute for attribute in node.attribute} for node in (ours, theirs))
    changed = [name for name in own | their if own.get(name) != their.get(name)]
    if changed:
        return [f"these attributes differ: {listing(changed)}"]
    return ["its attributes are the same in both, so it is its weights, its opset or the tensors that it reads"]


def _cosine(ours: Array, theirs: Array) -> float:
    ours, theirs = comparable(ours, theirs)
    norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return round(float(ours @ theirs / norms), 6) if norms else float(np.array_equal(ours, theirs))


def _snr_db(ours: Array, theirs: Array) -> float | None:
    apart = distance(ours, theirs)
    return round(-20 * math.log10(min(apart, 1e30)), 1) if apart else None
