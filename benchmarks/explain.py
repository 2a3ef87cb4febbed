"""How often `explain` names a real TVM fault inside a larger graph, and how long it takes in a real network."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.measure import PROJECT, Bench, show, timed

FAULTS, MOST_PER_OPERATOR, WIDTH = 20, 3, 8
PLANTED_IN = ("resnet50", "minilm")
_REAL, _UPGRADES = PROJECT / "benchmarks/real_faults", PROJECT / "tests/more/upgrades"
# Each with its target, the operators that count as its culprit, and its passes.
REAL_FAULTS = [
    (
        _REAL / "two_quantizations_in_a_row",
        "onnxruntime",
        ("QuantizeLinear", "DequantizeLinear"),
        ["DoubleQDQPairsRemover"],
    ),
    (_REAL / "quantized_sum", "onnxruntime", ("Add",), ["QDQSelectorActionTransformer"]),
    (_REAL / "layer_norm_overflows", "llvm", ("Pow",), []),
    (_REAL / "remainder_on_mnn", "mnn-convert", ("Mod",), []),
    (_UPGRADES / "float_weights_between_qdq", "onnxruntime@1.21.0", ("Conv",), ["WeightBiasQuantization"]),
    (_UPGRADES / "negative_indices", "llvm@0.26.0", ("GatherElements",), []),
]
BAD_SCHEDULE = """import tvm.s_tir, tvm.script
sound = tvm.s_tir.Schedule.mod.fget
def spoilt(schedule):
    text = sound(schedule).script()
    return tvm.script.from_source(text.replace("T.tanh", "T.atan")) if "T.tanh" in text else sound(schedule)
tvm.s_tir.Schedule.mod = property(spoilt)
"""


class _Host:
    """A chain of small dense layers."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node whose inputs are tensor names or weights, and returns the name of its output."""
        names = [value if isinstance(value, str) else self._weight(value) for value in inputs]
        output = f"host{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def dense(self, value: str, inputs: int, outputs: int) -> str:
        """Adds a product with random weights."""
        return self.node("MatMul", value, self.rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32))

    def layers(self, value: str) -> str:
        """Adds a random number of residual layers."""
        for _ in range(self.rng.integers(1, 10)):
            value = self.node("Add", value, self.node("LeakyRelu", self.dense(value, WIDTH, WIDTH)))
        return value

    def _weight(self, array: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"weight{len(self.weights)}"))
        return self.weights[-1].name


def main(bench: Bench) -> None:
    """Prints the tables for faults embedded in a host graph, for real faults, and for those planted in networks."""
    rows: list[list[Any]] = []
    for case, op_type in _embedded_faults(bench):
        found, _ = _explain(bench, case)
        rows.append([case.name, op_type, found["culprit"] and found["culprit"]["op_type"], _is_named(found)])
    show(["fault", "operator", "named", "right, with a reproducer"], rows)
    print(f"{sum(row[-1] for row in rows)} of {len(rows)}\n")

    rows = []
    for case, target, operators, passes in REAL_FAULTS:
        found, _ = _explain(bench, case, target)
        named = found["culprit"] and found["culprit"]["op_type"]
        rows.append(
            [case.name, target, named, ", ".join(found["passes"]), named in operators and found["passes"] == passes]
        )
    show(["fault from a bug report or a release", "target", "operator", "pass", "right"], rows)

    resnet50 = bench.suite("nets") / "resnet50"
    case = _with_two_quantizations(bench, resnet50)
    found, times = _against_a_cold_run(bench, case, "onnxruntime")
    is_right = found["passes"] == ["DoubleQDQPairsRemover"] and bool(found["reproducer"])
    rows = [["resnet50, a pass of onnxruntime", *times, is_right]]
    case = _with_a_bad_schedule(bench, resnet50)
    found, times = _against_a_cold_run(bench, case, "planted", "--config", case / "suite.yaml")
    is_right = found["passes"] == ["harness.ScheduleLoops"] and _is_named(found)
    rows.append(["resnet50, a pass of llvm-fast", *times, is_right])
    for name in PLANTED_IN:
        found, times = _against_a_cold_run(bench, _plant(bench, bench.suite("nets") / name), "llvm")
        rows.append([name, *times, _is_named(found)])
    show(["fault planted in", "cold run", "explain", "ratio", "right, with a reproducer"], rows)


def _against_a_cold_run(bench: Bench, case: Path, target: str, *options: object) -> tuple[dict[str, Any], list[str]]:
    """Returns the finding, and the cells for the time of a cold run, that of `explain` and their ratio."""
    cold = bench.run(case, f"--target={target}", "--no-cache", *options, green=False).seconds
    found, seconds = _explain(bench, case, target, *options)
    return found, [f"{cold:.1f} s", f"{seconds:.1f} s", f"{seconds / cold:.1f}x"]


def _explain(bench: Bench, case: Path, target: str = "llvm", *options: object) -> tuple[dict[str, Any], float]:
    out = bench.new_folder()
    options += ("--target", target, "--no-cache", "--out", out / "case", "--json", out / "f.json")
    seconds = timed("-m", "harness", "explain", case, *options, check=False)
    return json.loads((out / "f.json").read_text()), seconds


def _is_named(found: dict[str, Any]) -> bool:
    return bool(found["reproducer"]) and [node["node"] for node in found["nodes"]] == ["fault"]


def _embedded_faults(bench: Bench) -> list[tuple[Path, str]]:
    """Embeds the node tests that stock TVM gets wrong and onnxruntime passes, and returns those that still fail."""
    root, rng = bench.new_folder(), np.random.default_rng(0)
    wrong = bench.stock_verdicts()["wrong"]
    results = bench.run(
        bench.suite("ops"), "--target=onnxruntime", *(f"-k={name}" for name in wrong), green=False
    ).report["results"]
    operators: dict[str, str] = {}
    for name in (result["case"] for result in results if result["status"] == "passed"):
        source = bench.suite("ops") / name
        model = onnx.load(source / "model.onnx")
        if (
            len(model.graph.node) == 1
            and list(operators.values()).count(model.graph.node[0].op_type) < 2 * MOST_PER_OPERATOR
        ):
            _embed(model, source / "test_data_set_0", root / name, _Host(rng))
            operators[name] = model.graph.node[0].op_type
    timed("-m", "harness", "record", root, check=False)
    taken: Counter[str] = Counter()
    ranked = []
    for result in bench.run(root, green=False).report["results"]:
        if result["stage"] == "compare":
            taken[op_type := operators[result["case"]]] += 1
            ranked.append((taken[op_type], root / result["case"], op_type))
    return [(case, op_type) for _, case, op_type in sorted(ranked)[:FAULTS]]


def _embed(model: onnx.ModelProto, data: Path, folder: Path, host: _Host) -> None:
    inputs, outputs = (
        [numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(data.glob(f"{kind}*"))]
        for kind in ("input", "output")
    )
    fault = onnx.NodeProto.FromString(model.graph.node[0].SerializeToString())
    fault.name = "fault"
    value = host.layers("start")
    fed = dict(zip((each.name for each in model.graph.input), inputs, strict=True))
    if inputs[0].dtype in (np.float16, np.float32, np.float64, np.int32):
        # Adding zero makes the operator depend on the layers before it, and keeps the values that show its fault.
        zero = host.node("Reshape", host.node("Mul", host.dense(value, WIDTH, 1), np.float32(0)), np.array([1]))
        fault.input[0] = host.node(
            "Add", fault.input[0], host.node("Cast", zero, to=model.graph.input[0].type.tensor_type.elem_type)
        )
    host.nodes.append(fault)
    for name, array in zip(filter(None, fault.output), outputs, strict=True):
        row = host.node("Reshape", host.node("Cast", name, to=onnx.TensorProto.FLOAT), np.array([1, -1]))
        row = host.node("Tanh", host.node("Where", host.node("IsNaN", row), np.float32(0.5), row))
        value = host.node("Add", value, host.dense(row, max(array.size, 1), WIDTH))
    start, end = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH])
        for name in ("start", host.layers(value))
    )
    graph = helper.make_graph(host.nodes, "host", [start, *model.graph.input], [end], host.weights)
    folder.mkdir()
    onnx.save(
        helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)),
        folder / "model.onnx",
    )
    (folder / "config.yaml").write_text("tolerance: 1e-4\n")
    for name, array in (fed | {"start": host.rng.normal(size=(1, WIDTH)).astype(np.float32)}).items():
        (folder / f"{name}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())


def _plant(bench: Bench, source: Path) -> Path:
    """Adds a term that is zero by ONNX's definition and not on TVM, which ignores `detect_positive`."""

    def add(host: _Host) -> None:
        host.node("IsInf", host.node("Mul", "before", np.float32(np.inf)), detect_positive=0, detect_negative=0)
        host.nodes[-1].name = "fault"
        flags = host.node("Cast", host.nodes[-1].output[0], to=onnx.TensorProto.FLOAT)
        host.node("Add", "before", host.node("Mul", "before", flags))

    return _half_way_through(bench, source, add)


def _with_two_quantizations(bench: Bench, source: Path) -> Path:
    def add(host: _Host) -> None:
        value = "before"
        for scale in (np.float32(400), np.float32(5)):  # the values there reach about 800
            value = host.node(
                "DequantizeLinear", host.node("QuantizeLinear", value, scale, np.uint8(128)), scale, np.uint8(128)
            )

    case = _half_way_through(bench, source, add)
    timed("-m", "harness", "record", case)
    return case


def _with_a_bad_schedule(bench: Bench, source: Path) -> Path:
    def add(host: _Host) -> None:
        host.node("Tanh", "before")
        host.nodes[-1].name = "fault"

    case, planted = _half_way_through(bench, source, add), bench.new_folder()
    timed("-m", "harness", "record", case)
    (planted / "sitecustomize.py").write_text(BAD_SCHEDULE)
    keys = f"target: {{kind: llvm, mcpu: native, opt-level: 1}}, pipeline: fast, env: {{PYTHONPATH: {planted}}}"
    (case / "suite.yaml").write_text(f"targets: {{planted: {{{keys}}}}}")
    return case


def _half_way_through(bench: Bench, source: Path, add: Callable[[_Host], None]) -> Path:
    """Copies a case, and splices in the nodes that `add` makes. They start from the tensor `before`."""
    case = Path(shutil.copytree(source, bench.new_folder() / source.name))
    model = onnx.load(case / "model.onnx")
    if model.opset_import[0].version < 10:  # where IsInf begins
        model = onnx.version_converter.convert_version(model, 11)
    nodes = list(model.graph.node)
    position = next(n for n in range(len(nodes) // 2, len(nodes)) if nodes[n].op_type in ("Conv", "MatMul"))
    host, name = _Host(np.random.default_rng(0)), nodes[position].output[0]
    nodes[position].output[0] = "before"
    add(host)
    host.nodes[-1].output[0] = name
    graph = model.graph
    nodes[position + 1 : position + 1] = host.nodes
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, [*graph.initializer, *host.weights]))
    onnx.save(model, case / "model.onnx")
    (case / "config.yaml").write_text("tolerance: 1e-4\n")
    return case
