"""Pairs the tensors of a case's model with those of the model that it is compared against."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from onnx import numpy_helper

from harness.comparison.differences import widened
from harness.explain.failing_graph import FailingGraph
from harness.explain.two_models.distances import data_tensors, is_numeric, near_pairs
from harness.explain.two_models.other_graph import OtherGraph
from harness.models.graphs.cutting import Cutter
from harness.models.graphs.export_names import module_of
from harness.tensors.signature import Array, Tensors

_NEAR = 0.05  # tensors that are further apart are not taken for each other by their values


class TensorPairs:
    """Pairs them by name and by value. `their_names` has the pairs, and `theirs` the values, both by our names."""

    def __init__(self, failing: FailingGraph, other: OtherGraph, positions: Sequence[int]) -> None:
        self._values, self._cutter, self._other = failing.values, failing.cutter, other
        self.their_names: dict[str, str] = {}
        self._scales: dict[str, tuple[Array, Array]] = {}
        their_tensors = other.cutter.tensors_of(other.cutter.ancestors(other.outputs.values()))
        self._add_pairs(other.outputs.items())
        ours = data_tensors(failing.cutter, failing.cutter.tensors_of(positions), failing.values)
        by_value = list(_mutually_nearest(ours, data_tensors(other.cutter, their_tensors, other.values)))
        same_names = [(name, name) for name in their_tensors]
        # An optimiser keeps most names. An exporter's may stand for another step, as after it has folded two layers.
        for pairs in (same_names, by_value) if other.is_onnx else (by_value, self._by_module(positions), same_names):
            self._add_pairs(pairs)
        self.theirs = {ours: widened(other.values[name]) for ours, name in self.their_names.items()}

    def _add_pairs(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Adds those of the pairs whose tensors are alike in kind and still free."""
        nodes, taken = self._cutter.nodes, set(self.their_names.values())
        quantized = {node.input[0]: node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
        restored = {node.input[0]: node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        scalars = {t.name: t for t in self._cutter.graph.proto.graph.initializer if math.prod(t.dims) == 1}
        for name, their_name in pairs:
            # What the next layer sees is the tensor after its pair of quantizers.
            ours = restored.get(quantized.get(name, ""), name)
            # onnxruntime's quantizer keeps no float tensor between two quantized operators.
            if ours not in self._values and {f"{name}_scale", f"{name}_zero_point"} <= scalars.keys():
                scale = widened(numpy_helper.to_array(scalars[f"{name}_scale"]))
                zero = widened(numpy_helper.to_array(scalars[f"{name}_zero_point"]))
                ours = f"{name}_quantized"
                self._scales[ours] = scale, zero
            if ours in self.their_names or their_name in taken or ours not in self._values:
                continue
            own, theirs = self._values[ours], self._other.values.get(their_name)
            if theirs is None or not (is_numeric(own) and is_numeric(theirs)) or own.shape != theirs.shape:
                continue
            if _is_float(theirs) == (_is_float(own) or ours in self._scales):
                self.their_names[ours] = their_name
                taken.add(their_name)

    def _by_module(self, positions: Sequence[int]) -> Iterator[tuple[str, str]]:
        """Pairs what each call of a module gives, by the module paths that the exporter has left in our graph."""
        ours = _results_of_calls(
            self._cutter, {position: module_of(self._cutter.nodes[position]) for position in positions}
        )
        their_positions = self._other.cutter.ancestors(self._other.outputs.values())
        theirs = _results_of_calls(self._other.cutter, {p: self._other.describe(p).layer for p in their_positions})
        for module, results in ours.items():
            yield from zip(results, theirs.get(module, ()), strict=False)

    def as_float(self, name: str, array: Array) -> Array:
        """Returns one of our tensors as floats, dequantized if need be."""
        scale, zero = self._scales.get(name, (np.ones(()), np.zeros(())))
        return (widened(array) - zero) * scale

    def as_ours(self, name: str) -> Array:
        """Returns their value as our model would hold it."""
        dtype, values = self._values[name].dtype, self._other.values[self.their_names[name]]
        if name in self._scales:
            scale, zero = self._scales[name]
            values = np.clip(np.rint(widened(values) / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)


def _mutually_nearest(ours: Tensors, theirs: Tensors) -> Iterator[tuple[str, str]]:
    """Yields the pairs in which each is the nearest to the other. A tensor of one value would match too many."""
    ours = {name: array for name, array in ours.items() if array.size == 1 or array.min() != array.max()}
    distances = near_pairs(ours, theirs, _NEAR)
    our_least: dict[str, float] = {}
    their_least: dict[str, float] = {}
    for (name, their_name), apart in distances.items():
        our_least[name] = min(apart, our_least.get(name, math.inf))
        their_least[their_name] = min(apart, their_least.get(their_name, math.inf))
    return (pair for pair, apart in distances.items() if apart == our_least[pair[0]] == their_least[pair[1]])


def _results_of_calls(cutter: Cutter, modules: dict[int, str | None]) -> dict[str, list[str]]:
    """Returns, for each module, the last tensor of each stretch of its nodes."""
    computing = [position for position in modules if cutter.constant.isdisjoint(cutter.nodes[position].output)]
    results: dict[str, list[str]] = {}
    for module, (*_, last) in itertools.groupby(computing, modules.get):
        if module:
            results.setdefault(module, []).append(cutter.outputs_of([last])[0])
    return results


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name
