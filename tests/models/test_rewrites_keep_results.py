"""All the rewrites together: on onnxruntime, the rewritten graph gives what the original gives."""

import itertools
import random
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers.chains import sized
from helpers.nested_graphs import nested_graph
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from harness.models.graphs.graph import Graph
from harness.models.graphs.inlining import inlined
from harness.models.graphs.rewrites import exposed
from harness.models.graphs.specialise import shape_inputs, specialised

pytestmark = pytest.mark.slow

RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
# Its axes are int32, as the specification allows. Once they are a constant, onnxruntime refuses them; TVM does not.
REFUSED_WHEN_FIXED = "test_negative_pad_axes"


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
    return {value.name: array for value, array in zip(session.get_outputs(), outputs, strict=True)}


def rewritten(model, inputs):
    """Yields each distinct form that TVM may be given."""
    tensors = [name for node in model.graph.node for name in node.output if name]
    graph = inlined(sized(exposed(Graph(model), tensors[-1:]), inputs))
    assert not graph.proto.functions
    fixed = {name: inputs[name] for name in shape_inputs(graph, inputs)}
    forms = [graph, specialised(graph, fixed), specialised(graph, fixed, as_operands=True)]
    return (proto for proto, _ in itertools.groupby(form.proto for form in forms))


def check(cases, at_least):
    """A case counts only if onnxruntime runs the original."""
    compared, faults = 0, {}
    for name, model, inputs in cases:
        try:
            expected = run(model, inputs)
        except Exception:
            continue
        compared += 1
        try:
            for form in rewritten(model, inputs):
                got = run(form, inputs)
                for output, array in expected.items():
                    np.testing.assert_array_equal(got[output], array, strict=True)
        except Exception as error:
            faults[name] = " ".join(str(error).split())[:300]
    assert not faults, f"{len(faults)} of {compared} differ"
    assert compared >= at_least


def copy_of(model):
    return Graph(model).copy().proto


def measured(model):
    """Each output also gives its shape to a Reshape and a ConstantOfShape, so that its inferred dims are used."""
    model = copy_of(model)
    for name in [value.name for value in model.graph.output]:
        model.graph.node.extend(
            [
                helper.make_node("Shape", [name], [f"{name} shape"]),
                helper.make_node("ConstantOfShape", [f"{name} shape"], [f"{name} zeros"]),
                helper.make_node("Reshape", [name, f"{name} shape"], [f"{name} again"]),
            ]
        )
        model.graph.output.extend(onnx.ValueInfoProto(name=f"{name} {part}") for part in ("zeros", "again"))
    return model


def in_opset_17(model):
    model = copy_of(model)
    for opset in model.opset_import:
        opset.version = min(opset.version, 17)
    return measured(model)


def in_a_function(model):
    """The first node becomes a local function, and its attributes the function's defaults."""
    model = copy_of(model)
    node = model.graph.node[0]
    inputs, outputs = (list(dict.fromkeys(filter(None, names))) for names in (node.input, node.output))
    function = helper.make_function("local", "F", inputs, outputs, [node], model.opset_import, [], node.attribute)
    for attribute in function.node[0].attribute:
        attribute.CopyFrom(onnx.AttributeProto(name=attribute.name, ref_attr_name=attribute.name, type=attribute.type))
    node.CopyFrom(helper.make_node("F", inputs, outputs, domain="local"))
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.ir_version = max(model.ir_version, 9)
    return model


@pytest.fixture(scope="module")
def node_suite():
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        graph = test.model.graph
        has_tensors = all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))
        is_random = any(node.op_type.startswith(RANDOM) for node in graph.node)
        if has_tensors and not is_random and test.name != REFUSED_WHEN_FIXED:
            given = test.data_sets[0][0]
            arrays = [numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else np.asarray(a) for a in given]
            cases.append((test.name, test.model, {v.name: a for v, a in zip(graph.input, arrays, strict=False)}))
    return cases


def test_onnxs_node_suite(node_suite):
    check(((name, measured(model), inputs) for name, model, inputs in node_suite), at_least=1500)


@pytest.mark.parametrize(("variant", "at_least"), [(in_opset_17, 800), (in_a_function, 1100)])
def test_variants_of_its_single_nodes(node_suite, variant, at_least):
    cases = ((name, variant(model), inputs) for name, model, inputs in node_suite if len(model.graph.node) == 1)
    check(cases, at_least)


def test_graphs_with_functions_and_branches():
    check(((seed, *nested_graph(seed)) for seed in range(200)), at_least=200)


def image(*sides):
    return np.arange(np.prod(sides), dtype=np.float32).reshape(1, 1, *sides)


def window(draw):
    padding = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID", None, None, None])
    attributes = {"auto_pad": padding} if padding else {"pads": [draw.randint(0, 1), draw.randint(0, 1)]}
    return attributes | {"strides": [draw.randint(1, 4)], "dilations": draw.choice([None, None, [2]])}


def pool(draw):
    attributes = window(draw) | {"kernel_shape": [draw.randint(1, 4)], "ceil_mode": draw.randint(0, 1)}
    return draw.choice(["MaxPool", "AveragePool", "LpPool"]), [image(draw.randint(1, 9))], attributes


def conv_transpose(draw):
    attributes = window(draw) | draw.choice([{}, {"output_padding": [1]}, {"output_shape": [draw.randint(2, 9)]}])
    return "ConvTranspose", [image(draw.randint(1, 5)), image(draw.randint(1, 3))], attributes


def resize(draw):
    x = image(draw.choice([3, 10]), draw.choice([7, 30]))
    if draw.random() < 0.7:
        return "Resize", [x, None, np.float32([1, 1, draw.randint(4, 20) / 10, draw.randint(1, 6) / 3])], {}
    policy, axes = draw.choice(["not_larger", "not_smaller"]), draw.choice([[2, 3], [-2, -1]])
    sizes = np.array([draw.randint(1, 12), draw.randint(1, 12)])
    return "Resize", [x, None, None, sizes], {"keep_aspect_ratio_policy": policy, "axes": axes}


def float_range(draw):
    return "Range", [np.array(draw.randint(*span) / 10, np.float32) for span in ((-9, 1), (0, 20), (1, 3))], {}


def slicing(draw):
    start, end = (draw.choice([draw.randint(-7, 7), 2**63 - 1, -(2**63)]) for _ in range(2))
    return "Slice", [image(4), *np.array([[start], [end], [2], [draw.choice([1, 2, -1, -2])]])], {}


@pytest.mark.parametrize("operator", [pool, conv_transpose, resize, float_range, slicing])
def test_operators_whose_dims_are_hard_to_infer(operator):
    def case(seed):
        draw = random.Random(seed)
        op_type, operands, attributes = operator(draw)
        names = ["" if array is None else f"x{position}" for position, array in enumerate(operands)]
        inputs = {name: array for name, array in zip(names, operands, strict=True) if name}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
            for name, array in inputs.items()
        ]
        node = helper.make_node(op_type, names, ["y"], **attributes)
        graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name="y")])
        opset = helper.make_opsetid("", draw.choice([19, 22]))
        return seed, measured(helper.make_model(graph, opset_imports=[opset], ir_version=10)), inputs

    check(map(case, range(400)), at_least=250)
