"""An engine gets the user's own model, and is blamed only for what it does with a valid one."""

import numpy as np
import pytest
from helpers.folders import NEG, cli, make_case, onnx_model, onnx_text, report_of, verdict, verdicts, write_files

from harness.engines.cache import Cache

pytestmark = pytest.mark.new_workers

# Runs `change` on a module of TVM's once that is imported.
PLANT = """import importlib.machinery, sys, types

def change(module):
    {change}

class Plant:
    def find_spec(self, name, path, target=None):
        if name == "{module}":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), change(module))
            return spec

sys.meta_path.insert(0, Plant())
"""
FRONTEND = "tvm.relax.frontend.onnx.onnx_frontend"
GROWING = "inputs: {s: {dims: [1]}}\noutputs: [y]\nstream: {steps: 5, state: {n: s}}"
POSITIONS = """g (float[1] x, float[N] s) => (float[1] y, float[M] n) <int64 one = {1}, int64 zero = {0}> {
    n = Concat <axis = 0> (s, x) old = Shape (s) new = Shape (n) start = Gather (old, zero) end = Gather (new, zero)
    positions = Range (start, end, one) numbers = Cast <to = 1> (positions) y = ReduceSum (numbers) }"""
TOTAL = "g (float[1] x, float[N] s) => (float[1] y, float[M] n) { n = Concat <axis = 0> (s, x) y = ReduceSum (n) }"
UNSORTED = "g (float[2] x) => (float[2] y) { y = Neg (t) t = Abs (x) }"


def plant(folder, monkeypatch, module, change):
    code = PLANT.format(module=module, change=change)
    monkeypatch.setenv("PYTHONPATH", str(write_files(folder / "plant", {"sitecustomize.py": code})))


@pytest.mark.slow
def test_a_fault_in_tvms_range_shows_in_a_long_stream(tmp_path, monkeypatch):
    case = make_case(tmp_path / "case", POSITIONS, GROWING, x="1 1 1 1 1", y="1 2 3 4 5")
    assert verdict(case, "llvm").status == "passed"
    # It is right at step 0.
    wrong = "module.Range.get_converter = lambda opset: lambda *_: module.relax.const([1], 'int64')"
    plant(tmp_path, monkeypatch, FRONTEND, wrong)
    assert verdict(case, "llvm").message.startswith("step 1: y")


@pytest.mark.slow
def test_a_stream_that_tvm_takes_with_symbolic_dims_is_compiled_once_after_its_first_step(tmp_path):
    case = make_case(tmp_path / "case", TOTAL, GROWING, x="1 2 3 4 5", y="1 3 6 10 15")
    result = verdict(case, "llvm", cache_dir=tmp_path / "cache")
    assert (result.status, result.notes[-1:]) == ("passed", ["TVM compiled the growing steps once, with symbolic dims"])
    assert sum(entry.path.name.startswith("program") for entry in Cache(tmp_path / "cache").entries()) == 2


def test_a_model_whose_ir_version_is_refused_fails_and_still_serves_as_a_reference(tmp_path):
    files = {"model.onnxtxt": onnx_text(NEG).replace("ir_version: 8", "ir_version: 99")}
    result = verdict(make_case(tmp_path, files=files))
    assert result.status == "failed"
    assert "Unsupported model IR version: 99" in result.message
    assert verdict(tmp_path, "onnx-reference", reference="onnxruntime").status == "passed"


@pytest.mark.slow
def test_an_invalid_model_is_called_that_and_gets_no_bug_report(tmp_path):
    make_case(tmp_path / "models/unsorted", UNSORTED, x="1 -2", y="-1 -2")
    make_case(
        tmp_path / "models/mixed", "g (float[1] x, int64[1] k) => (float[1] y) { y = Add (x, k) }", x="1", k="1", y="2"
    )
    make_case(
        tmp_path / "models/shapeless",
        "g (float[-1] x) => (float[] y) <float[2] b = {1, 1}> { y = Add (x, b) }",
        x="1 2",
        y="0 1",
    )
    results = verdicts(tmp_path / "models", "llvm")
    flipped = "g (float[1,2] x) => (float[2,1] y) { y = Transpose <perm = [-1, 0]> (x) }"
    assert "checker rejects" in verdict(make_case(tmp_path / "perm", flipped, x="1 2", y="1 2")).message
    assert {result.status for result in results.values()} == {"failed"}
    assert ["ONNX's checker rejects" in result.message for result in results.values()] == [True, False, True]
    assert verdict(tmp_path / "models/unsorted").message == ""
    done = cli("explain", tmp_path / "models/unsorted", "--out", tmp_path / "out")
    assert "no culprit: ONNX's checker rejects" in done.stdout
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_name_that_c_cannot_have_is_given_as_the_cause(tmp_path):
    for number, name in enumerate(["gpu_0/data_0", "/x.0", "x:0"]):
        model = onnx_model(NEG)
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        config = f"inputs: {{'{name}': {{file: x.txt}}}}"
        make_case(tmp_path / str(number), None, config, {"model.onnx": model}, x="1 2 3 4", y="-1 -2 -3 -4")
    slash, leading, legal = verdicts(tmp_path, "c").values()
    assert slash.stage == "compile"
    assert "input 'gpu_0/data_0' into C source" in slash.message
    assert "input '/x.0' into C source" in leading.message
    assert legal.status == "passed"


def hiding(name, user):
    """TVM's own function `user` keeps what is removed, as it would where that has only moved."""
    copy = "types.FunctionType(f.__code__, dict(f.__globals__), f.__name__, f.__defaults__, f.__closure__)"
    return f"f = module.{user}; g = {copy}; g.__kwdefaults__ = f.__kwdefaults__; module.{user} = g; del module.{name}"


MOVED = {
    "importer": (FRONTEND, hiding("ONNXGraphImporter", "from_onnx")),
    "libraries": ("tvm", "del module.base._LOADED_LIBS"),
    "mutator": ("tvm", "import tvm.relax; del module.relax.PyExprMutator"),
    "kernels": ("tvm", "import tvm.relax; del module.relax.ExternFunc"),
    "blocks": ("tvm", "import tvm.relax; del module.ir.TensorLoad; vars(module.tirx).pop('BufferLoad', None)"),
    "hash": ("tvm", "import tvm.relax, tvm_ffi; del tvm_ffi.structural_hash"),
    "thread_pool": ("tvm", "import tvm_ffi; tvm_ffi.remove_global_func('runtime.config_threadpool')"),
    "loader": ("tvm", "import tvm_ffi; tvm_ffi.remove_global_func('relax.ExecutableLoadFromFile')"),
    "tensors": ("tvm", "import tvm_ffi; tvm_ffi.remove_global_func('runtime.TVMTensorCopyToBytes')"),
}


@pytest.mark.slow
@pytest.mark.parametrize("moved", MOVED)
def test_a_moved_internal_of_tvm_costs_no_verdict(tmp_path, monkeypatch, moved):
    weights = np.arange(2000, dtype=np.float32)
    files = {"model.onnx": onnx_model("g (float[1] x) => (float[2000] y) { y = Mul (x, w) }", w=weights)}
    make_case(tmp_path / "models/right", None, files=files, x="2", y=2 * weights)
    make_case(tmp_path / "models/wrong", None, files=files, x="2", y=weights)
    plant(tmp_path, monkeypatch, *MOVED[moved])
    for _ in ("cold", "warm"):
        results = report_of(tmp_path / "models", ["llvm"], cache_dir=tmp_path / "cache").results
        assert [(r.status, r.stage) for r in results] == [("passed", None), ("failed", "compare")], results[0].message
