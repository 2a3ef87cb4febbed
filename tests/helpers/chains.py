"""Random chains of operators, for the property tests of graph rewrites."""

import numpy as np
import onnxruntime
from helpers.folders import onnx_model
from hypothesis import strategies as st

from harness.models.graphs.rewrites import resized
from harness.models.onnx.model import detach_weights
from harness.tensors.signature import TensorInfo

# Each takes a matrix t{n} to a matrix t{m}.
STEPS = [
    "t{m} = Relu (t{n})",
    "t{m} = Transpose (t{n})",
    "t{m} = Concat <axis = 1> (t{n}, t{n})",
    "s{m} = Shape (t{n}) r{m} = Gather (s{m}, flip) t{m} = Reshape (t{n}, r{m})",
    "s{m} = Size (t{n}) f{m} = Cast <to = 1> (s{m}) t{m} = Div (t{n}, f{m})",
    "s{m} = Shape <start = -1> (t{n}) d{m} = Add (s{m}, k) e{m} = Div (d{m}, two) t{m} = Slice (t{n}, zero, e{m}, one)",
    "t{m}, i{m} = TopK (t{n}, one)",
    "r{m} = Concat <axis = 0> (k, one) t{m} = Tile (t{n}, r{m})",
]
CONSTANTS = {"flip": np.array([1, 0]), "zero": np.array([0]), "one": np.array([1]), "two": np.array([2])}
chains = st.lists(st.sampled_from(STEPS), min_size=1, max_size=6)
shapes = st.tuples(st.integers(1, 4), st.integers(1, 4))


def graph_of(text, **weights):
    return detach_weights(onnx_model(text, **weights), None)


def chain_graph(steps, dims="A,B"):
    body = " ".join(step.format(n=n, m=n + 1) for n, step in enumerate(steps))
    return graph_of(f"g (float[{dims}] t0, int64[1] k) => (float[C,D] t{len(steps)}) {{ {body} }}", **CONSTANTS)


def feeds(shape, k=2):
    return {"t0": np.random.default_rng(0).normal(size=shape).astype(np.float32), "k": np.array([k])}


def sized(graph, inputs):
    return resized(graph, {name: TensorInfo.of(array) for name, array in inputs.items()})


def run(graph, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph.whole().SerializeToString(), options)
    return session.run(None, {name: inputs[name] for name in graph.input_names})
