"""What every engine is held to. Each has a row here, and `check_contract` runs it in a real worker."""

import os
import subprocess
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from helpers.folders import make_case, onnx_model, report_of, write_files

import harness
from harness.cases.discovery import case_at
from harness.engines.registry import BUILT_IN
from harness.jobs.started import task_on
from harness.support.machine import usable_cores
from harness.workers.pool import Pool

SIZE = 256  # large enough for an engine to use its threads
rng = np.random.default_rng(0)
W, FIRST, SECOND = rng.normal(size=(3, SIZE, SIZE)).astype(np.float32)


def as_onnx(folder):
    graph = f"g (float[{SIZE},{SIZE}] x) => (float[{SIZE},{SIZE}] y) {{ y = MatMul (x, w) }}"
    write_files(folder, {"model.onnx": onnx_model(graph, w=W)})


def as_mnn(folder):
    from harness.engines.mnn.converter import CONVERT

    as_onnx(folder)
    subprocess.run([sys.executable, "-c", CONVERT, "model.onnx", "m.mnn"], cwd=folder, check=True, capture_output=True)
    (folder / "model.onnx").unlink()


def as_tflite(folder):
    from ai_edge_litert import schema_py_generated as schema
    from helpers.tflite import tensor, tflite

    tensors = [tensor("x", [SIZE, SIZE]), tensor("w", [SIZE, SIZE], buffer=1), tensor("y", [SIZE, SIZE])]
    dense = (schema.BuiltinOperator.FULLY_CONNECTED, [0, 1, -1], 2, schema.FullyConnectedOptionsT())
    write_files(folder, {"model.tflite": tflite(tensors, [dense], [0], [W.T.copy()])})


def as_kernel(folder):
    """It works in place, as a user's function may."""
    code = "import numpy, pathlib\nw = numpy.load(pathlib.Path(__file__).with_name('w.bin'))\n"
    write_files(folder, {"model.py": code + "def reference(x):\n    x[:] = x @ w\n    return x", "w.npy": W})
    (folder / "w.npy").rename(folder / "w.bin")


def as_export(folder):
    """It writes to its input and to a buffer."""
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("w", torch.from_numpy(W - 1))

        def forward(self, x):
            return x.copy_(x @ self.w.add_(1)).clone()

    folder.mkdir()
    torch.export.save(torch.export.export(Net(), (torch.zeros(SIZE, SIZE),)), folder / "model.pt2")


class Row(NamedTuple):
    target: str
    write_model: object
    compiles: bool
    idle_setting: str  # for an engine with no settings, any key
    output: str = "y"


ROWS = {
    "tvm": Row("llvm-fast", as_onnx, True, "disabled_passes: [FuzeOps]"),
    "onnxruntime": Row("onnxruntime", as_onnx, True, "disabled_optimizers: [PadFusion]"),
    "onnx-reference": Row("onnx-reference", as_onnx, False, "options: {fast: 1}"),
    "openvino": Row("openvino", as_onnx, True, "options: {PERFORMANCE_HIN: LATENCY}"),
    "mnn": Row("mnn", as_mnn, True, "precision: highest"),
    "mnn-convert": Row("mnn-convert", as_onnx, True, "precision: highest"),
    "litert": Row("litert", as_tflite, True, "xnpack: false"),
    "torch": Row("torch", as_export, False, "opt_level: 3", "clone"),
    "numpy": Row("numpy", as_kernel, False, "options: {fast: 1}"),
}


class Seen(NamedTuple):
    stages: list
    inputs: dict
    outputs: list
    threads: int  # of the process
    asks_while_timed: int  # calls to the context, each of which is a message if the engine is another build


def observe(argument, link):
    """In a worker: runs the first data set, the second, and the first again."""
    from harness.jobs.session import Session
    from harness.models.formats import open_model

    case, target, output = argument
    stages, enter = [], link.enter
    link.enter = lambda stage: (stages.append(stage), enter(stage))
    session, first = Session(target, open_model(case.files), link), {"x": FIRST.copy()}
    outputs = [session.run(inputs, [output])[output] for inputs in (first, {"x": SECOND.copy()}, first)]
    threads, asks = len(os.listdir("/proc/self/task")), []  # noqa: PTH208
    seen_stages, timer = list(stages), session.timer(first, [output])
    session.cores = lambda: asks.append("cores") or target.threads
    timer(2)
    return Seen(seen_stages, first, outputs, threads, len(asks))


def check_contract(engine, folder):
    row, case = ROWS[engine], folder / "case"
    row.write_model(case)
    files = {}
    for name, x in (("first", FIRST), ("second", SECOND), ("again", FIRST)):
        files |= {f"{name}/x.npy": x, f"{name}/{row.output}.npy": x @ W}
    config = f"tolerance: 1e-4\ninputs: [x]\noutputs: [{row.output}]\ndata_sets: [first, second, again]"
    make_case(case, None, config, files)

    with Pool(1) as pool:
        targets = [replace(BUILT_IN[row.target], threads=threads) for threads in (1, 2)]
        one, two = (pool.call(task_on(t, observe, (case_at(case), t, row.output), 120)).value for t in targets)
    for seen in (one, two):
        assert seen.stages == ["import", *(["compile"] if row.compiles else []), "run", "run", "run"]
        assert seen.asks_while_timed == 0
        np.testing.assert_array_equal(seen.inputs["x"], FIRST)
        for output, x in zip(seen.outputs, (FIRST, SECOND, FIRST), strict=True):
            np.testing.assert_allclose(output, x @ W, atol=1e-3)
    assert two.threads > one.threads or usable_cores() == 1

    (result,) = report_of(case, [row.target], allow_code=True, repeat=2, threads=3).results
    assert (result.status, result.threads, len(result.outputs)) == ("passed", 3, 3)

    write_files(folder, {"suite.yaml": f"targets: {{idle: {{engine: {engine}, {row.idle_setting}}}}}"})
    try:
        refusal = report_of(case, config=folder / "suite.yaml", allow_code=True).results[0].status
    except harness.UsageError:
        refusal = "blocked"
    assert refusal == "blocked"
