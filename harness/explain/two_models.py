"""Compares a model with its reference model, layer by layer."""

import math

import numpy as np
from onnx import numpy_helper

from harness.comparison.differences import widened
from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Finding, Kind, Layer
from harness.explain.probe_worker import Question
from harness.jobs.reference import counterpart, other_feed
from harness.models.graphs.cutting import Cutter
from harness.tensors.signature import Array, Tensors

_WORST_LAYERS = 5
# One layer is the culprit only if it adds this much more noise than the next.
_DOMINANT_DB = 10


def compare_layers(failing: FailingGraph) -> Finding:
    """Both models run on the reference engine, so that what differs is the models alone."""
    cutter = failing.cutter
    positions = cutter.ancestors(failing.rules)
    if not failing.learn_values(positions):
        raise Undecided(f"no reference runs the model: {failing.reference_error}")
    matches = _Matches(failing, _other_values(failing))
    names = [name for name in cutter.tensors_of(positions) if name in matches.theirs and name not in cutter.constant]
    if not names:
        raise Undecided("the two models have no float tensor of the same name and shape")
    fed = {name: matches.as_ours(name) for name in names}
    alone = failing.on(
        failing.reference,
        "each layer with the other model's inputs",
        cutter.severed(positions, failing.values | fed, names),
    )
    layers = []
    for name in names:
        theirs, ours = matches.theirs[name], matches.as_float(name, failing.values[name])
        segment = cutter.ancestors([name], set(names) - {name})
        own = _snr_db(matches.as_float(name, alone.outputs[name]), theirs) if name in alone.outputs else None
        node = failing.describe(failing.computing_node(tuple(segment)))
        layers.append(Layer(matches.their_names[name], node, _cosine(ours, theirs), _snr_db(ours, theirs), own))
    worst = sorted((layer for layer in layers if layer.own_snr_db is not None), key=lambda layer: layer.own_snr_db or 0)
    finding = Finding(Kind.MODELS_DIFFER, "the two models differ", layers=layers, worst_layers=worst[:_WORST_LAYERS])
    first, second = [*(layer.own_snr_db or 0 for layer in worst), math.inf, math.inf][:2]
    if worst and first + _DOMINANT_DB <= second:
        finding.culprit, finding.nodes = worst[0].node, [worst[0].node]
        finding.summary += f", and the error enters at {worst[0].node.title}, which gives {worst[0].tensor!r}"
    elif worst:
        finding.summary += f"; {len(worst)} layers add to the error, and none adds most of it"
    return finding


def _other_values(failing: FailingGraph) -> Tensors:
    """Every tensor of the other model. Its outputs also go by the names of ours."""
    model, other = failing.model, failing.other_model
    names = {name: counterpart(name, model, other) for name in failing.names}
    inputs = other_feed(failing.opened, failing.data_set, failing.loaded, names).inputs_at(0, {})
    cutter = Cutter(graph := other.skeleton(inputs, list(names.values())))
    positions = cutter.ancestors(graph.output_names)
    part = cutter.part(positions, inputs, cutter.tensors_of(positions))
    question = Question(
        other.of_part(part), [part.inputs[name] for name in part.graph.input_names], part.outputs, failing.reference
    )
    (answer,) = failing.prober.ask(f"every tensor of {other.files.path.name}", question)
    if answer.error:
        raise Undecided(f"{failing.reference.name} cannot run {other.files.path.name}: {answer.error}")
    pairs = zip(failing.rules, graph.output_names, strict=False)
    return answer.outputs | {ours: answer.outputs[theirs] for ours, theirs in pairs if theirs in answer.outputs}


class _Matches:
    """Which of our tensors stands for which of theirs."""

    def __init__(self, failing: FailingGraph, others: Tensors) -> None:
        self._values, nodes = failing.values, failing.cutter.nodes
        self.their_names: dict[str, str] = {}
        self._scales: dict[str, tuple[Array, Array]] = {}
        quantized = {node.input[0]: node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
        restored = {node.input[0]: node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        small = {t.name: t for t in failing.whole.graph.proto.graph.initializer if math.prod(t.dims) == 1}
        for name, theirs in others.items():
            # What the next layer sees is the tensor after its pair of quantizers.
            ours = restored.get(quantized.get(name, ""), name)
            # onnxruntime's quantizer keeps no float tensor between two quantized operators.
            if ours not in self._values and {f"{name}_scale", f"{name}_zero_point"} <= small.keys():
                scale, zero = (
                    widened(numpy_helper.to_array(small[f"{name}_{part}"])) for part in ("scale", "zero_point")
                )
                ours = f"{name}_quantized"
                self._scales[ours] = scale, zero
            is_alike = ours in self._values and self._values[ours].shape == theirs.shape and theirs.size
            if (
                is_alike
                and "float" in theirs.dtype.name
                and ("float" in self._values[ours].dtype.name or ours in self._scales)
            ):
                self.their_names[ours] = name
        self.theirs = {ours: widened(others[name]) for ours, name in self.their_names.items()}

    def as_float(self, name: str, array: Array) -> Array:
        scale, zero = self._scales.get(name, (np.ones(()), np.zeros(())))
        return (widened(array) - zero) * scale

    def as_ours(self, name: str) -> Array:
        """Their value, as our model would hold it."""
        dtype, values = self._values[name].dtype, self.theirs[name]
        if name in self._scales:
            scale, zero = self._scales[name]
            values = np.clip(np.rint(values / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)


def _finite(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Where they are finite and we are not, we count as far off."""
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
