"""Makes trials, of one node or of several, inside a worker of the reference."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from harness.fuzzing.examples import load_examples
from harness.fuzzing.facts import Fact, facts_of, features_of
from harness.fuzzing.references import run_on_onnxruntime, with_agreed_values
from harness.fuzzing.trial import Node, Trial, at_opset
from harness.fuzzing.values import EXTREME, pick
from harness.fuzzing.variation import Varier, settings_and_indices
from harness.tensors.signature import Tensors
from harness.workers.link import Link

_ATTEMPTS, _CANDIDATES = 12, 4
_MOST_NODES = 6
# What optimisers fuse, fold and move. Graphs take most of their nodes from these.
_OFTEN_OPTIMISED = {
    *("Add", "AveragePool", "BatchNormalization", "Cast", "Clip", "Concat", "Conv", "Div", "Gemm", "MatMul"),
    *("MaxPool", "Mul", "Pad", "ReduceMean", "Relu", "Reshape", "Sigmoid", "Slice", "Softmax", "Sub", "Transpose"),
}
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Order:
    """What to make. Equal orders give equal trials."""

    seed: tuple[int, ...]
    operators: tuple[str, ...]  # to choose from
    is_graph: bool
    opsets: tuple[int, ...]
    examples: Path
    avoid: tuple[frozenset[Fact], ...] = ()  # the conditions of faults that have been seen often enough
    seen: Counter[object] = field(default_factory=Counter)  # how many earlier trials have had each feature
    lead: Trial | None = None  # is taken as it is, if it is valid


def generate(order: Order, link: Link) -> Trial | None:
    """Returns a trial that both references agree on, or None if a few attempts gave none.

    Compiling a trial takes many times as long as making one. So it makes several, and takes the least familiar.
    """
    if order.lead and (lead := with_agreed_values(order.lead, link)):
        return lead
    generator = _Generator(order, link)
    wanted: list[tuple[float, Trial]] = []
    known: list[tuple[float, Trial]] = []
    for _ in range(_ATTEMPTS):
        trial = generator.graph() if order.is_graph else generator.single()
        if trial and (trial := with_agreed_values(trial, link)):
            facts = facts_of(trial)
            novelty = math.fsum(4.0 ** -min(order.seen[feature], 20) for feature in features_of(facts))
            (known if any(condition <= facts for condition in order.avoid) else wanted).append((novelty, trial))
        if len(wanted) == (1 if order.is_graph else _CANDIDATES):
            break
    return max(wanted or known, key=lambda pair: pair[0], default=(0, None))[1]


def _with_defaults(example: Trial) -> Trial:
    """Leaves out all that is optional. Optimisers mostly fuse such plain nodes, and the examples have few."""
    (node,) = example.nodes
    required = {name: value for name, value in node.attributes.items() if node.schema.attributes[name].required}
    is_variadic = node.schema.max_input > len(node.schema.inputs)
    inputs = node.inputs if is_variadic else node.inputs[: node.schema.min_input]
    return example.with_nodes([replace(node, inputs=inputs, attributes=required)])


class _Generator:
    def __init__(self, order: Order, link: Link) -> None:
        self._order, self._link = order, link
        self._rng = np.random.default_rng(order.seed)
        self._examples = load_examples(order.examples)
        self._varier = Varier(self._rng, self._examples, order.opsets)

    def single(self) -> Trial | None:
        """Makes a few changes to an example."""
        example = pick(self._rng, self._examples[self._order.operators[0]])
        opset = max((each for each in self._order.opsets if each <= example.opset), default=self._order.opsets[0])
        return self._varied(example, opset, pick(self._rng, (0, 1, 2, 2, 3, 3, 4, 5, 7)))

    def graph(self) -> Trial | None:
        """Joins nodes, each of which reads what an earlier one computes."""
        rng = self._rng
        opset, size = pick(rng, self._order.opsets[len(self._order.opsets) // 3 :]), pick(rng, (2, 2, 2, 3, 3, 4, 5, 6))
        quantizes = set(_QUANTIZERS) <= set(self._order.operators) and rng.random() < 0.25
        graph = None
        for _ in range(4 * size):
            if graph and len(graph.nodes) >= size:
                break
            with contextlib.suppress(Exception):
                longer = self._with_another_node(graph, opset)
                graph = run_on_onnxruntime(longer, self._link) or graph
        if not graph or len(graph.nodes) < 2 - quantizes:
            return None
        for name in rng.permutation([*graph.given, *graph.results]).tolist() if quantizes else []:
            if graph.values[name].dtype == np.float32 and len(graph.nodes) + 2 <= _MOST_NODES:
                graph = run_on_onnxruntime(self._quantized(graph, name), self._link) or graph
        return replace(graph, exposed=frozenset(name for name in graph.results if rng.random() < 0.1))

    def _varied(self, example: Trial, opset: int, changes: int, keeps_opset: bool = False) -> Trial | None:
        """Tries changes to an example, and keeps those that leave it valid."""
        if not onnx.defs.has(example.operators[0], opset):
            return None
        trial = at_opset(example, opset)
        for _ in range(3 * changes):
            if not changes:
                break
            with contextlib.suppress(Exception), np.errstate(all="ignore"):  # a change that does not apply
                for changed in self._varier.variants(trial):
                    if (changed.opset == opset or not keeps_opset) and run_on_onnxruntime(changed, self._link):
                        trial, changes = changed, changes - 1
                        break
        return trial

    def _with_another_node(self, graph: Trial | None, opset: int) -> Trial:
        """Appends a node. It raises, or gives an invalid graph, if the node that it draws does not fit."""
        rng, operators = self._rng, self._order.operators
        usual = sorted(_OFTEN_OPTIMISED.intersection(operators))
        operator = pick(rng, usual if usual and rng.random() < 0.6 else operators)
        example = pick(rng, self._examples[operator])
        if rng.random() < 0.3:
            example = _with_defaults(example)
        alone = self._varied(example, opset, int(rng.integers(4)), keeps_opset=True)
        assert alone
        (node,), number = alone.nodes, len(graph.nodes) if graph else 0
        names = {name: f"{name}_{number}" for name in (*node.inputs, *node.outputs) if name}
        if graph:
            source = graph.results[-1] if rng.random() < 0.7 else pick(rng, graph.results)
            slot = node.inputs[0] if rng.random() < 0.8 else pick(rng, list(alone.given))
            assert (
                slot not in settings_and_indices(node) or (abs(graph.values[source]) < EXTREME).all()
            )  # it may be a size
            alone = self._fitted(alone, slot, graph.values[source])
            names[slot] = source
            # A value that two nodes share, or that one node reads twice.
            for name, array in alone.given.items():
                alike = [
                    n for n, other in graph.values.items() if (other.shape, other.dtype) == (array.shape, array.dtype)
                ]
                if name != slot and name not in alone.constants and alike and rng.random() < 0.3:
                    names[name] = pick(rng, alike)
        # As in real models, most weights are constant.
        constants = alone.constants.union(name for name in node.inputs[1:] if name and rng.random() < 0.7)
        graph = graph or Trial((), {})
        own = {names[name]: name for name in alone.given if names[name] not in graph.values}
        return Trial(
            (*graph.nodes, node.renamed(names)),
            graph.given | {new: alone.given[old] for new, old in own.items()},
            graph.constants.union(new for new, old in own.items() if old in constants),
        )

    def _fitted(self, alone: Trial, slot: str, value: np.ndarray) -> Trial:
        """Gives a node's other inputs the dtype and the sizes that go with this value in one of its slots."""
        old = alone.given[slot].shape
        sizes = dict(zip(old[::-1], value.shape[::-1], strict=False))
        dims = {
            name: list(value.shape) if array.shape == old else [sizes.get(size, size) for size in array.shape]
            for name, array in alone.data.items()
        }
        return self._varier.with_dims(self._varier.with_dtype(alone, slot, value.dtype), dims)

    def _quantized(self, graph: Trial, name: str) -> Trial:
        """Passes a tensor through QuantizeLinear and DequantizeLinear. A constant is stored as integers instead."""
        rng, opset = self._rng, graph.opset
        dtype = pick(rng, [np.int8, np.uint8])
        largest = float(np.nan_to_num(np.abs(graph.values[name]), posinf=0).max(initial=0)) or 1
        scale = np.array(largest / pick(rng, (61, 113, 171)), np.float32)
        zero = np.array(pick(rng, (0, 0, 3)) + (dtype is np.uint8) * pick(rng, (0, 128)), dtype)
        given: Tensors = {f"{name}_scale": scale, f"{name}_zero": zero}
        pair = [
            Node("QuantizeLinear", opset, (name, *given), (f"{name}_q",)),
            Node("DequantizeLinear", opset, (f"{name}_q", *given), (f"{name}_dq",)),
        ]
        if name in graph.constants:
            steps = np.nan_to_num(np.round(graph.given[name] / scale)) + zero
            given[f"{name}_q"] = np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
            del pair[0]
        start = next((at + 1 for at, node in enumerate(graph.nodes) if name in node.outputs), 0)
        nodes = [*graph.nodes[:start], *pair, *(node.renamed({name: f"{name}_dq"}) for node in graph.nodes[start:])]
        return replace(graph, given=graph.given | given, constants=graph.constants.union(given)).with_nodes(nodes)
