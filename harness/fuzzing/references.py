"""Decides whether a trial counts: it must be valid, and both references must agree.

All of this runs in a worker of onnxruntime, since a reference can crash on a generated model.
"""

import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from harness.engines.registry import BUILT_IN
from harness.fuzzing.examples import MOST_ELEMENTS
from harness.fuzzing.specification import is_left_open
from harness.fuzzing.trial import Node, Trial
from harness.jobs.session import Session
from harness.models.graphs.graph import Graph, tensor_info
from harness.models.model import ModelFiles, ReadyGraph
from harness.models.onnx import FORMAT
from harness.tensors.signature import Array, Tensors
from harness.workers.link import Link

REFERENCE = replace(BUILT_IN["onnxruntime"].as_written().as_reference(), name="onnxruntime as written")
# What is taken for right may use this share of the tolerance, and so may the rounding of the target.
SHARE_OF_TOLERANCE = 0.25
_MOST_FLOAT16_ELEMENTS = 256  # a longer sum in float16 is mostly rounding


def run_on_onnxruntime(trial: Trial, link: Link) -> Trial | None:
    """Returns the trial with the value of every tensor, or None if it is not valid."""
    try:
        exposed = replace(trial, computed={}).with_all_exposed()
        # Inference comes first, as it is quick, and onnxruntime crashes on some of what it rejects.
        inferred = onnx.shape_inference.infer_shapes(exposed.proto(), check_type=True, strict_mode=True).graph.output
        if trial.inputs.keys() - trial.data.keys():  # a size that is fed could take all the memory
            known = replace(exposed, constants=frozenset(trial.given))
            inferred = onnx.shape_inference.infer_shapes(known.proto()).graph.output
        largest = max(math.prod(tensor_info(value.type).static_dims or ()) for value in inferred)
        if largest > MOST_ELEMENTS or any(map(_is_too_large, trial.given.values())):
            return None
        computed = _outputs_on_onnxruntime(exposed, link)
    except Exception:  # the errors of onnx and onnxruntime have no common base
        return None
    return None if any(map(_is_too_large, computed.values())) else replace(trial, computed=computed)


def _outputs_on_onnxruntime(trial: Trial, link: Link) -> Tensors:
    """Runs the model as it is, without our own rewrites, so that a fault in those shows on the target."""
    session = Session(REFERENCE, ReadyGraph(ModelFiles(FORMAT, Path()), Graph(trial.proto())), link)
    try:
        return session.run(trial.inputs, trial.outputs)
    finally:
        session.forget_programs()


def with_agreed_values(trial: Trial, link: Link) -> Trial | None:
    """Returns the trial with the value of every tensor, if the checker and both references agree on it."""
    ran = run_on_onnxruntime(trial, link)
    if not ran:
        return None
    try:
        # With the outputs declared as computed, this also holds them against the schema's own shape inference.
        onnx.checker.check_model(ran.with_all_exposed().proto(), full_check=True)
        if is_left_open(ran) or any(_leaves_the_integers(ran, node) for node in ran.nodes):
            return None
        # With every tensor as an output, onnxruntime reuses no buffer, and so may give other values.
        as_it_is = _outputs_on_onnxruntime(ran, link) if len(ran.nodes) > 1 else {}
        if any(ran.first_difference(other, SHARE_OF_TOLERANCE) for other in (_evaluated(ran), as_it_is)):
            return None
    except Exception:
        return None
    return ran


def _is_too_large(array: Array) -> bool:
    return array.size > (_MOST_FLOAT16_ELEMENTS if array.dtype == np.float16 else MOST_ELEMENTS)


def _evaluated(trial: Trial) -> Tensors:
    """Runs ONNX's evaluator, and returns the result of every node."""
    exposed = trial.with_all_exposed()
    with warnings.catch_warnings(action="ignore"):
        results = ReferenceEvaluator(exposed.proto()).run(None, {n: a.copy() for n, a in exposed.inputs.items()})
    return {name: np.asarray(array) for name, array in zip(exposed.outputs, results, strict=True)}


def _leaves_the_integers(trial: Trial, node: Node) -> bool:
    """Says whether a node's integer result overflows, or is a fraction that the specification does not round."""
    result, own_type = trial.computed[node.outputs[0]], node.schema.outputs[0].type_str
    data = [name for _, name, declared in node.given_inputs() if declared.type_str == own_type]
    if result.dtype.kind not in "iu" or not data or node.operator.startswith(("Bit", "Q")):
        return False
    alone = trial.with_nodes([node])
    try:
        exact = _evaluated(alone.with_values({name: alone.given[name].astype(float) for name in data}))[node.outputs[0]]
    except Exception:  # the operator takes no floats, and so does no arithmetic that could be checked
        return False
    exact = np.trunc(exact) if node.operator == "Div" else exact
    return not np.allclose(result.astype(float), exact, rtol=1e-12, atol=1e-9)
