"""Turns a region in which two models differ into a finding."""

from collections import Counter
from dataclasses import replace

from harness.errors import listing
from harness.explain.failing_graph import FailingGraph, computing_node
from harness.explain.finding import Difference, Finding, Kind, LayerComparison
from harness.explain.shrinking import LARGEST_GROUP
from harness.explain.two_models.distances import cosine, snr_db
from harness.explain.two_models.other_graph import OtherGraph
from harness.explain.two_models.regions import Region
from harness.results import Culprit

DIFFER = "the two models differ"


def blame_region(
    failing: FailingGraph, other: OtherGraph, region: Region, layers: dict[str, LayerComparison]
) -> Finding:
    """Makes the finding for a region. The layers after it are left out, since they only inherit its error."""
    start = min(region.ours, default=failing.cutter.producers.get(region.our_end, 0))
    shown = [layer for name, layer in layers.items() if failing.cutter.producers[name] < start]
    ours, theirs = list(map(failing.describe, region.ours)), list(map(other.describe, region.theirs))
    if max(len(ours), len(theirs)) > LARGEST_GROUP:
        where = f"somewhere in the {len(ours or theirs)} nodes from {(ours or theirs)[0].title} on"
        return Finding(Kind.MODELS_DIFFER, f"{DIFFER} {where}", layers=shown)

    own_name = failing.model.files.path.name
    their_node = other.describe(computing_node(other.cutter, region.theirs)) if theirs else None
    if ours:
        notes = _changed_attributes(failing, other, region)
        finding = failing.blame(Kind.MODELS_DIFFER, "", region.ours).with_notes(*notes)
        culprit = failing.describe(computing_node(failing.cutter, region.ours))
        culprit = replace(culprit, layer=culprit.layer or (their_node.layer if their_node else None))
        summary = f"{DIFFER} first at {culprit.title}" + ("" if theirs else f", which {other.name} does not have")
    else:
        assert their_node
        finding, culprit = Finding(Kind.MODELS_DIFFER, ""), their_node
        summary = f"{DIFFER}: {own_name} lacks {listing(node.title for node in theirs)} of {other.name}"
    ends = failing.values[region.our_end], other.values[region.their_end]
    if ends[0].shape == ends[1].shape:
        tensor = region.our_end if region.our_end in failing.criteria else region.their_end
        shown.append(LayerComparison(tensor, culprit, cosine(*ends), snr_db(*ends), snr_db(*ends)))
    else:
        our_dims, their_dims = (list(end.shape) for end in ends)
        finding = finding.with_notes(f"it gives dims {our_dims}, where {other.name} has {their_dims}")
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
