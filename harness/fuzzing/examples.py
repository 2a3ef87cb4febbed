"""The valid examples that trials start from: the node tests of the installed onnx package."""

import functools
import pickle
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from harness.fuzzing.trial import DTYPES, Node, Trial, attribute_value
from harness.models.graphs.graph import opsets_of, subgraphs
from harness.workers.link import Link

Examples = dict[str, list[Trial]]  # by operator
MOST_ELEMENTS = 4096  # of any tensor; ONNX's evaluator loops over them in Python


def save_examples(path: Path, link: Link) -> dict[str, int]:
    """Saves the examples for the workers. Returns each operator with how many attributes and inputs it has."""
    from onnx.backend.test.case.node import collect_testcases

    examples: Examples = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in sorted(tests, key=lambda test: test.name):
        if example := _example(test):
            examples[example.operators[0]].append(example)
    path.write_bytes(pickle.dumps(dict(examples)))
    schemas = {operator: onnx.defs.get_schema(operator) for operator in sorted(examples)}
    return {operator: len(schema.attributes) + len(schema.inputs) for operator, schema in schemas.items()}


@functools.cache
def load_examples(path: Path) -> Examples:
    """Reads what `save_examples` wrote."""
    return pickle.loads(path.read_bytes())


def _example(test: Any) -> Trial | None:
    """Converts a test of one standard node on plain tensors, and crops the large ones."""
    graph = test.model.graph
    node, *others = graph.node
    if others or node.domain or any(subgraphs(node)):
        return None
    given, expected = ([_array(value) for value in side] for side in test.data_sets[0])
    if not all(a is not None and a.dtype in DTYPES for a in given + expected):
        return None
    given = [array if array.size <= MOST_ELEMENTS else array[(slice(5),) * array.ndim] for array in given]
    attributes = {each.name: attribute_value(each) for each in sorted(node.attribute, key=lambda each: each.name)}
    own = Node(node.op_type, opsets_of(test.model)[""], tuple(node.input), tuple(node.output), attributes)
    values = {value.name: np.array(array, order="C") for value, array in zip(graph.input, given, strict=True)}
    return Trial((own,), values, frozenset(own.settings))


def _array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None
