import numpy as np
from helpers.chains import CONSTANTS, chain_graph, chains, feeds, graph_of, run, shapes, sized
from hypothesis import given
from hypothesis import strategies as st

from harness.models.graphs.rewrites import exposed
from harness.models.graphs.specialise import shape_inputs, specialised


def operators(graph):
    return [node.op_type for node in graph.proto.graph.node]


@given(chains, shapes, st.integers(1, 3))
def test_specialising_keeps_the_outputs_and_leaves_no_shape_to_work_out(steps, shape, k):
    inputs = feeds(shape, k)
    graph = sized(chain_graph(steps), inputs)
    special = specialised(graph, {name: inputs[name] for name in shape_inputs(graph, inputs)}, as_operands=True)
    np.testing.assert_allclose(run(special, inputs)[0], run(graph, inputs)[0], rtol=1e-6, strict=True)
    assert not {"Shape", "Size", "Gather", "Add"} & set(operators(special))
    before, after = (
        [(n.op_type, n.output[0]) for n in g.proto.graph.node if n.output[0][0] == "t"] for g in (graph, special)
    )
    assert before == after


@given(chains, shapes)
def test_a_resized_graph_equals_a_symbolic_one(steps, shape):
    inputs = feeds(shape)
    fixed = sized(chain_graph(steps, "5,6"), inputs)
    np.testing.assert_allclose(run(fixed, inputs)[0], run(chain_graph(steps), inputs)[0], rtol=1e-6, strict=True)


@given(chains, st.data())
def test_an_exposed_tensor_is_what_the_graph_up_to_it_gives(steps, data):
    depth, inputs = data.draw(st.integers(1, len(steps))), feeds((3, 4))
    outputs = run(exposed(chain_graph(steps), [f"t{depth}"]), inputs)
    np.testing.assert_allclose(outputs[0], run(chain_graph(steps[:depth]), inputs)[0], rtol=1e-6)
    np.testing.assert_allclose(outputs[-1], run(chain_graph(steps), inputs)[0], rtol=1e-6)


def test_data_is_never_computed_for_the_engine():
    text = """g (int64[2] a, float[4] x) => (int64[2] y, int64[1] s, float[N] z) {
        b = Add (one, two) y = Mul (a, b) s = Shape (x)
        n = ReduceSum (a) z = Slice (x, zero, n)
    }"""
    graph = graph_of(text, **CONSTANTS)
    assert shape_inputs(graph, {"a": np.array([1, 2]), "x": np.ones(4, np.float32)}) == []
    assert operators(specialised(graph, {})) == operators(graph)


def test_an_output_that_follows_from_shapes_stays_the_engines_work():
    text = """g (float[2,3] x) => (float[3,2] y, int64[2] z) {
        s = Shape (x) r = Gather (s, flip) y = Reshape (x, r) z = Identity (r)
    }"""
    special = specialised(graph_of(text, **CONSTANTS), {}, as_operands=True)
    assert operators(special) == ["Shape", "Gather", "Reshape", "Identity"]
    assert special.proto.graph.node[2].input[1] in [tensor.name for tensor in special.proto.graph.initializer]


def test_large_weights_survive_being_held_apart():
    weights = np.arange(5000, dtype=np.float32)
    graph = graph_of("g (float[1] x) => (float[5000] y) { y = Add (x, w) }", w=weights)
    assert graph.proto.ByteSize() < 500
    np.testing.assert_array_equal(run(graph, {"x": np.zeros(1, np.float32)})[0], weights)
