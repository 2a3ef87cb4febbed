"""Compares a model with its reference model, layer by layer."""

import math
from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from harness.comparison.differences import widened
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind, LayerComparison, Undecided
from harness.explain.probes import Probe
from harness.jobs.reference import counterpart, other_feed
from harness.models.graphs.cutting import Cutter
from harness.tensors.signature import Array, Tensors

# One layer is the culprit only if it adds this much more noise than the next.
_DOMINANT_DB = 10


def compare_layers(failing: FailingGraph) -> Finding:
    """Finds the layer at which two models part. Both run on the reference engine, so that only the models differ."""
    cutter = failing.cutter
    positions = cutter.ancestors(failing.criteria)
    if not failing.learn_values(positions):
        raise Undecided(f"no reference runs the model: {failing.reference_error}")
    pairs = _TensorPairs(failing, _other_values(failing))
    names = [name for name in cutter.tensors_of(positions) if name in pairs.theirs and name not in cutter.constant]
    if not names:
        raise Undecided("the two models have no float tensor of the same name and shape")
    severed = cutter.severed(positions, failing.values | {name: pairs.as_ours(name) for name in names}, names)
    alone = failing.on_reference("each layer with the other model's inputs", severed).outputs
    layers, position_of = [], {}
    for name in names:
        tensor, theirs, ours = pairs.their_names[name], pairs.theirs[name], pairs.as_float(name, failing.values[name])
        own = _snr_db(pairs.as_float(name, alone[name]), theirs) if name in alone else None
        position_of[tensor] = failing.computing_node(cutter.ancestors([name], set(names) - {name}))
        node = failing.describe(position_of[tensor])
        layers.append(LayerComparison(tensor, node, _cosine(ours, theirs), _snr_db(ours, theirs), own))

    finding = Finding(Kind.MODELS_DIFFER, "the two models differ", layers=layers)
    if not finding.worst_layers:
        return finding
    worst, *rest = finding.worst_layers
    if rest and (worst.own_snr_db or 0) + _DOMINANT_DB > (rest[0].own_snr_db or 0):
        noisy = sum(layer.own_snr_db is not None for layer in layers)
        return replace(finding, summary=f"{finding.summary}; {noisy} layers add to the error, and none adds most of it")
    summary = f"{finding.summary}, and the error enters at {worst.node.title}, which gives {worst.tensor!r}"
    return replace(failing.blame(Kind.MODELS_DIFFER, summary, [position_of[worst.tensor]]), layers=layers)


def _other_values(failing: FailingGraph) -> Tensors:
    """Returns every tensor of the other model. Its outputs also go by the names of ours."""
    model, other = failing.model, failing.opened.reference_model
    names = {name: counterpart(name, model, other) for name in failing.output_names}
    inputs = other_feed(failing.opened, failing.data_set, failing.loaded, names).inputs_at(0, {})
    cutter = Cutter(graph := other.skeleton(inputs, list(names.values())))
    positions = cutter.ancestors(graph.output_names)
    part = cutter.part(positions, inputs, cutter.tensors_of(positions))
    (ran,) = failing.prober.run(f"every tensor of {other.files.path.name}", Probe.of(other, part, failing.reference))
    if ran.error:
        raise Undecided(f"{failing.reference.name} cannot run {other.files.path.name}: {ran.error}")
    outputs = zip(failing.criteria, graph.output_names, strict=False)
    return ran.outputs | {ours: ran.outputs[theirs] for ours, theirs in outputs if theirs in ran.outputs}


class _TensorPairs:
    """Pairs the tensors of the case's model ("ours") with those of the reference model ("theirs")."""

    def __init__(self, failing: FailingGraph, others: Tensors) -> None:
        self._values, nodes = failing.values, failing.cutter.nodes
        self.their_names: dict[str, str] = {}
        self._scales: dict[str, tuple[Array, Array]] = {}
        quantized = {node.input[0]: node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
        restored = {node.input[0]: node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        scalars = {t.name: t for t in failing.whole.graph.proto.graph.initializer if math.prod(t.dims) == 1}
        for name, theirs in others.items():
            # What the next layer sees is the tensor after its pair of quantizers.
            ours = restored.get(quantized.get(name, ""), name)
            # onnxruntime's quantizer keeps no float tensor between two quantized operators.
            if ours not in self._values and {f"{name}_scale", f"{name}_zero_point"} <= scalars.keys():
                scale = widened(numpy_helper.to_array(scalars[f"{name}_scale"]))
                zero = widened(numpy_helper.to_array(scalars[f"{name}_zero_point"]))
                ours = f"{name}_quantized"
                self._scales[ours] = scale, zero
            if ours not in self._values or self._values[ours].shape != theirs.shape or not theirs.size:
                continue
            if "float" in theirs.dtype.name and ("float" in self._values[ours].dtype.name or ours in self._scales):
                self.their_names[ours] = name
        self.theirs = {ours: widened(others[name]) for ours, name in self.their_names.items()}

    def as_float(self, name: str, array: Array) -> Array:
        """Returns one of our tensors as floats, dequantized if need be."""
        scale, zero = self._scales.get(name, (np.ones(()), np.zeros(())))
        return (widened(array) - zero) * scale

    def as_ours(self, name: str) -> Array:
        """Returns their value as our model would hold it."""
        dtype, values = self._values[name].dtype, self.theirs[name]
        if name in self._scales:
            scale, zero = self._scales[name]
            values = np.clip(np.rint(values / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)


def _finite(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Keeps the elements where theirs is finite. Where ours is not, it counts as far off."""
    kept = np.isfinite(theirs)
    largest = 10 * np.abs(theirs[kept]).max(initial=1)
    return np.nan_to_num(ours[kept], nan=largest, posinf=largest, neginf=-largest), theirs[kept]


def _cosine(ours: Array, theirs: Array) -> float:
    ours, theirs = _finite(ours, theirs)
    norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return round(float(ours @ theirs / norms), 6) if norms else float(np.array_equal(ours, theirs))


def _snr_db(ours: Array, theirs: Array) -> float | None:
    ours, theirs = _finite(ours, theirs)
    noise = np.linalg.norm(ours - theirs)
    return round(20 * math.log10(max(float(np.linalg.norm(theirs) / noise), 1e-30)), 1) if noise else None
