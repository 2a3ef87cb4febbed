"""What another build costs, how many releases `bisect` tries, and how far a verdict on latency can be trusted."""

import json
import shutil
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from benchmarks.measure import PROJECT, Bench, show, timed

UPGRADES = PROJECT / "tests/more/upgrades"
ROUNDS, AGAINST_ITSELF, SLOWED = 7, 200, 100
# A build whose every inference keeps the core busy for half as long again.
SLOWER_BUILD = """import time, onnxruntime
sound = onnxruntime.InferenceSession.run
def run(*arguments):
    start = time.perf_counter()
    outputs = sound(*arguments)
    end = start + 1.5 * (time.perf_counter() - start)
    while time.perf_counter() < end:
        pass
    return outputs
onnxruntime.InferenceSession.run = run
"""


def main(bench: Bench) -> None:
    cache = ("--cache-dir", bench.new_folder())
    answer = bench.scratch / "answer.json"
    ends = ("--target=onnxruntime", "--good=1.18.1", "--bad=1.32.0")
    timed("-m", "harness", "bisect", UPGRADES / "float_weights_between_qdq", *ends, "--json", answer, *cache)
    found = json.loads(answer.read_text())
    print(f"bisect names {found['first_bad']}, and tries {len(found['tried'])} releases\n")
    _overhead(bench, cache)
    _alarms(bench, cache)


def _overhead(bench: Bench, cache: tuple[object, ...]) -> None:
    rows = []
    for title, root in (("one small case", UPGRADES / "negative_indices"), ("nets", bench.suite("nets"))):
        for target, package in (("onnxruntime", "onnxruntime"), ("llvm-fast", "apache-tvm")):
            names = [target, f"{target}@{version(package)}"]
            rounds = [[bench.run(root, "--target", name, *cache).seconds for name in names] for _ in range(1 + ROUNDS)]
            installed, build = map(statistics.median, zip(*rounds[1:], strict=True))
            rows.append([title, target, f"{installed:.2f} s", f"{build:.2f} s", f"{build / installed:.2f}x"])
    show(["suite", "target", "installed", "as a build", "ratio"], rows)


def _alarms(bench: Bench, cache: tuple[object, ...]) -> None:
    root, slower = bench.new_folder(), bench.new_folder()
    (slower / "sitecustomize.py").write_text(SLOWER_BUILD)
    (slower / "suite.yaml").write_text(f"targets: {{slower: {{engine: onnxruntime, env: {{PYTHONPATH: {slower}}}}}}}")
    for number in range(AGAINST_ITSELF):
        _dense_case(root / f"{number:03}", size=32 << number % 4)
    options = ("--baseline=onnxruntime", "--max-slowdown=1.2", "--config", slower / "suite.yaml", *cache)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_loop:
        try:
            itself = bench.run(root, f"--target=onnxruntime@{onnxruntime.__version__}", *options, green=False).report
            for folder in sorted(root.iterdir())[SLOWED:]:
                shutil.rmtree(folder)
            slowed = bench.run(root, "--target=slower", *options, green=False).report
        finally:
            busy_loop.kill()
    rows = []
    for title, report in (("against itself", itself), ("1.5 times as slow", slowed)):
        ratio = statistics.median(result["latency"]["ratio"] for result in report["results"])
        listed = sum(change["kind"] in ("slower", "faster") for change in report["changes"]["items"])
        rows.append([title, len(report["results"]), report["summary"]["failed"], listed, f"{ratio:.2f}"])
    show(["beside a busy loop", "comparisons", "failed at 1.2", "listed as slower or faster", "median ratio"], rows)


def _dense_case(folder: Path, size: int) -> None:
    header = f'<ir_version: 8, opset_import: ["": 17]> g (float[{size},{size}] x) => (float[{size},{size}] y)'
    model = onnx.parser.parse_model(header + " { y = MatMul (x, w) }")
    x, w = np.random.default_rng(size).standard_normal((2, size, size), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", x @ w)
    (folder / "config.yaml").write_text("tolerance: 1e-4")
