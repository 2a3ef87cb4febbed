import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers.folders import onnx_model, report_of, write_files
from helpers.tflite import tensor, tflite

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(size=(5, 3, 1, 1)).astype(np.float32)
IMAGE = rng.normal(size=(2, 3, 4, 6)).astype(np.float32)
CONVOLVED = np.einsum("nchw,oc->nohw", IMAGE, WEIGHTS[:, :, 0, 0])
CONVOLUTION = tflite(
    [
        tensor("x", [2, 4, 6, 3]),
        tensor("w", [5, 1, 1, 3], buffer=1),
        tensor("b", [5], buffer=2),
        tensor("y", [2, 4, 6, 5]),
    ],
    [(schema.BuiltinOperator.CONV_2D, [0, 1, 2], 3, schema.Conv2DOptionsT(schema.Padding.SAME, 1, 1))],
    [0],
    [WEIGHTS, np.zeros(5, np.float32)],
)
MODELS = {
    "conv": onnx_model("g (float[N,3,H,W] x) => (float[N,5,H,W] y) { c = Conv (x, w) y = Tanh (c) }", w=WEIGHTS),
    "two": onnx_model("g (float[2] q, float[2] p) => (float[2] z, float[2] d) { z = Add (p, q) d = Sub (p, q) }"),
    "unused": onnx_model("g (float[1] u, float[2] x) => (float[2] y) { y = Neg (x) }"),
    "indices": onnx_model("g (float[3] x, int64[1] i) => (int64[1] y) { m = ArgMax (x) y = Add (m, i) }"),
    "branch": onnx_model("""g (float[2] x) => (float[2] y) <float zero = {0}> {
        s = ReduceSum <keepdims = 0> (x)
        c = Greater (s, zero)
        y = If (c) <then_branch = t () => (float[2] a) { a = Neg (x) },
            else_branch = e () => (float[2] b) { b = Abs (x) }>
    }"""),
}
# The package's `mnnconvert` command would install packages and send telemetry; this is the converter alone.
CONVERT = (
    "import sys, _tools; _tools.mnnconvert(['', '-f', 'ONNX', '--modelFile', sys.argv[1], '--MNNModel', *sys.argv[2:]])"
)


def from_tensorflow(work):
    """A convolution that takes and gives MNN's padded layout, in a model that says that it came from TensorFlow."""
    (work / "m.tflite").write_bytes(CONVOLUTION)
    command = [sys.executable, "-c", CONVERT.replace("ONNX", "TFLITE"), "m.tflite", "tf.mnn", "--keepInputFormat=0"]
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    return {
        "m.mnn": (work / "tf.mnn").read_bytes(),
        "input.json": '{"inputs": [{"name": "x", "shape": [2, 4, 6, 3]}]}',
        "x.txt": IMAGE.transpose(0, 2, 3, 1),
        "y.txt": CONVOLVED.transpose(0, 2, 3, 1),
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    work = tmp_path_factory.mktemp("mnn")
    models = {}
    for name, model in MODELS.items():
        write_files(work, {"m.onnx": model})
        subprocess.run([sys.executable, "-c", CONVERT, "m.onnx", name], cwd=work, check=True, capture_output=True)
        models[name] = {"temp.bin": (work / name).read_bytes()}
    write_files(work, {"m.onnx": MODELS["conv"]})
    command = [sys.executable, "-c", CONVERT, "m.onnx", "apart", "--saveExternalData"]
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    apart = {"temp.bin": (work / "apart").read_bytes(), "config.txt": "input_names = x\ninput_dims = 2x3x4x6"}
    apart |= {"x.txt": IMAGE, "y.txt": np.tanh(CONVOLVED)}
    weights = (work / "apart.weight").read_bytes()
    conv = models["conv"] | {"x.txt": IMAGE, "y.txt": np.tanh(CONVOLVED), "c.txt": CONVOLVED}
    described = "input_names = x\ninput_dims = 2x3x4x6\noutput_names = "
    cases = {
        "resized": conv | {"config.txt": described + "y"},
        "intermediate": conv | {"config.txt": described + "c,y"},
        "through_the_module_api": conv | {"config.txt": described + "c,y\ncontrol_flow = true"},
        "first_by_name": models["two"] | {"input_0.txt": "1 2", "output.txt": "1 2"},
        "indices": models["indices"]
        | {"config.yaml": "{}", "x.txt": "1 9 2", "i.npy": np.array([1000]), "y.npy": np.array([1001])},
        "branch": models["branch"]
        | {"config.txt": "control_flow = 1\ndata_type = float", "x.txt": "3 -1", "y.txt": "-3 1"},
        "wrong_index": models["indices"] | {"config.yaml": "{}", "x.txt": "1 9 2", "i.txt": "1000", "y.txt": "1002"},
        "failed_resize": models["two"]
        | {"config.txt": "input_names = p,q\ninput_dims = 2,3\noutput_names = z", "p.txt": "1 2"}
        | {"q.txt": "1 2 3", "z.txt": "0 0"},
        "weights_apart": apart | {"temp.bin.weight": weights},
        "weights_missing": apart,
        "weights_cut_short": apart | {"temp.bin.weight": weights[:-4]},
        "unused_input": models["unused"]
        | {"config.txt": "input_names = u,x", "u.txt": "0", "x.txt": "1 2", "y.txt": "-1 -2"},
        "another_rank": models["unused"]
        | {"config.txt": "input_names = x\ninput_dims = 2x1", "x.txt": "1 2", "y.txt": "-1 -2"},
        "converter_check": models["branch"] | {"input.json": '{"outputs": ["y"]}', "x.txt": "3 -1", "0.txt": "-3 1"},
        "from_tensorflow": from_tensorflow(work),
        "unknown_tensor": conv | {"config.txt": described + "nope", "nope.txt": "1"},
        "corrupt": {"temp.bin": "junk" * 50, "input_0.txt": "1", "output.txt": "1"},
    }
    for name, files in cases.items():
        write_files(work / "tree" / name, files)
    return {result.case: result for result in report_of(work / "tree").results}


@pytest.mark.parametrize(
    "name",
    [
        *("resized", "intermediate", "through_the_module_api", "first_by_name", "indices", "branch"),
        *("weights_apart", "unused_input", "another_rank", "converter_check", "from_tensorflow"),
    ],
)
def test_passes_on_mnn_by_default(results, name):
    assert (results[name].target, results[name].status) == ("mnn", "passed"), results[name].message


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("wrong_index", "failed", "not equal"),
        ("failed_resize", "failed", "could not resize the model to p [2], q [3]"),
        ("weights_missing", "blocked", "temp.bin.weight"),
        ("weights_cut_short", "blocked", "cut short"),
        ("unknown_tensor", "blocked", "nope"),
        ("corrupt", "blocked", "temp.bin"),
    ],
)
def test_faults(results, name, status, cause):
    assert results[name].status == status
    assert cause in results[name].message
