import contextlib

import numpy as np
import onnx
import pytest
from helpers.chains import CONSTANTS, chain_graph, chains, feeds, graph_of, run, shapes, sized
from hypothesis import given
from hypothesis import strategies as st

from harness.models.graphs.graph import Graph, names_read, opsets_of
from harness.models.graphs.inference import ShapeInference
from harness.models.graphs.inlining import inlined
from harness.models.graphs.misfits import input_faults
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


X = {"x": np.float32([[-4, 2, 1], [3, -8, 6]]), "c": np.array(True)}


def with_functions(nodes, *functions, imports='"" : 18,'):
    """Each function is its opset and its text, with an overload between them if it has one."""
    text = f'<ir_version: 10, opset_import: [{imports} "l" : 1]> g (float[2,3] x) => (float[2,3] y) {{ {nodes} }}'
    for opset, *overload, body in functions:
        text += f'<domain: "l", overload: "{"".join(overload)}", opset_import: ["" : {opset}, "l" : 1]> {body}'
    return Graph(onnx.parser.parse_model(text))


LEAKY = "Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"


@pytest.mark.parametrize(
    ("given", "declared", "overload", "slope"),
    [
        ("", "k", "", 0.5),
        ("", "k: float = 0.25", "", 0.25),
        ("<k = 2.0>", "k: float = 0.25", "", 2),
        ("", "k", ":b", 3),
    ],
)
def test_a_nested_call_takes_the_nearest_value_of_an_attribute(given, declared, overload, slope):
    outer = f"Outer <{declared}> (a) => (b) {{ b = l.Leaky{overload} <slope: float = @k> (a) }}"
    functions = (18, outer), (18, LEAKY), (18, "b", LEAKY.replace("0.5", "3.0"))
    graph = inlined(with_functions(f"y = l.Outer {given} (x)", *functions))
    assert operators(graph) == ["LeakyRelu"]
    assert graph.proto.graph.node[0].attribute[0].f == slope


@pytest.mark.parametrize(
    ("opset", "node", "model_opset", "is_inlined"),
    [
        (17, "Relu", 18, True),
        (13, "Relu", 18, True),
        (21, "Relu", 13, True),
        (11, "Softmax <axis = 0>", 13, False),
        (13, "Softmax <axis = 0>", 11, False),
        (17, "ReduceMean <axes = [0]>", 18, False),
        (20, "Gelu", 18, False),
    ],
)
def test_a_function_of_another_opset_is_inlined_only_if_it_means_the_same(opset, node, model_opset, is_inlined):
    function = (opset, f"F (a) => (b) {{ t = l.Leaky (a) b = {node} (t) }}")
    graph = inlined(with_functions("y = l.F (x)", function, (model_opset, LEAKY), imports=f'"" : {model_opset},'))
    assert operators(graph) == (["LeakyRelu", "Relu"] if is_inlined else ["F"])
    assert [function.name for function in graph.proto.functions] == ([] if is_inlined else ["F", "Leaky"])


def test_inlining_imports_the_opsets_that_only_functions_had():
    assert opsets_of(inlined(with_functions("y = l.Leaky (x)", (18, LEAKY), imports="")).proto)[""] == 18


def test_a_function_may_give_its_input_back():
    graph = with_functions("t, u = l.F (x) y = Sub (t, u)", (18, "F (a) => (a, b) { b = Neg (a) }"))
    np.testing.assert_array_equal(run(inlined(graph), X)[0], 2 * X["x"])


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(onnx.checker.ValidationError):
        inlined(with_functions("y = l.F (x)", (18, "F (a) => (b) { b = l.F (a) }")))


POOL = "MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)"


def branches(then, otherwise=None):
    return f"If (c) <then_branch = a () => {then}, else_branch = b () => {otherwise or then}>"


@pytest.mark.parametrize(
    ("node", "dims"),
    [
        (POOL, (1, 1, 3)),
        (branches(f"(float[1,1,4] p) {{ p = {POOL} }}"), (1, 1, 3)),
        (branches("(float[1,1,9] p) { p = Neg (x) }", f"(float[1,1,9] p) {{ p = {POOL} }}"), (1, 1, None)),
        ("Resize (x, , twice)", (1, 1, 10)),
        ("Resize (x, , inexact)", (1, 1, None)),
    ],
)
def test_an_inferred_dim_is_the_real_one_or_unknown(node, dims):
    scales = {"twice": np.float32([1, 1, 2]), "inexact": np.float32([1, 1, 1.4])}
    graph = graph_of(f"g (float[1,1,5] x, bool c) => (float[1,1,N] z) {{ y = {node} z = Neg (y) }}", **scales)
    inferred = ShapeInference.of_whole(graph.proto).info("y").dims
    assert tuple(dim if isinstance(dim, int) else None for dim in inferred) == dims


def test_a_branch_keeps_its_own_tensor_of_an_outer_name():
    choice = branches("(float[3,2] p) <int64[2] s = {3, 2}> { p = Reshape (x, s) }")
    graph = graph_of(f"""g (float[2,3] x, bool c) => (float[3,2] y, float[2,3] z) {{
        s = Shape (x) y = {choice} z = Reshape (x, s)
    }}""")
    assert names_read(graph.proto.graph.node[1]) == ["c", "x"]
    assert [array.shape for array in run(specialised(graph, {}), X)] == [(3, 2), (2, 3)]


def test_an_input_is_not_fixed_for_its_namesake_in_a_branch():
    choice = branches("(float[3,2] p) <int64[2] s = {3, 2}> { p = Reshape (x, s) }")
    graph = graph_of(
        f"g (float[2,3] x, bool c, int64[2] s) => (float[3,2] y, int64[2] z) {{ y = {choice} z = Neg (s) }}"
    )
    assert shape_inputs(graph, X | {"s": np.array([1, 2])}) == []


def test_a_tensor_can_be_fed_though_an_earlier_branch_has_its_name():
    choice = branches("(float[2,3] t) { t = Neg (x) }")
    graph = graph_of(f"g (float[2,3] x, bool c) => (float[2,3] y) {{ u = {choice} t = Abs (u) y = Add (t, u) }}")
    inputs = X | {"t": np.ones((2, 3), np.float32)}
    np.testing.assert_array_equal(run(sized(graph, inputs), inputs)[0], 1 - X["x"])


def test_an_input_is_not_blamed_for_what_fails_only_once_it_is_fixed():
    def reference(part):
        with contextlib.suppress(Exception):
            return dict(zip(part.outputs, run(part.graph, part.inputs), strict=True))

    graph = graph_of("g (float[2,3] x, int64[2] pads, int32[1] axes) => (float[A,B] y) { y = Pad (x, pads, , axes) }")
    graph.proto.opset_import[0].version = 18
    assert not list(input_faults(graph, X | {"pads": np.array([1, 1]), "axes": np.int32([1])}, [], reference))
