"""Builds case folders and calls the product as a user would."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import harness

PROJECT = Path(__file__).resolve().parents[2]
RESOURCES = PROJECT / "resources"
NEG = "g (float[4] x) => (float[4] y) { y = Neg (x) }"
# The faults of these four are planted; see planted/sitecustomize.py.
CRASHES_ON_TVM = "g (float[2] x) => (float[2] y) { y = Mish (x) }"
WRONG_ON_TVM = "g (float[2] x) => (float[2] y) { y = Softsign (x) }"
PRINTS_ON_TVM = "g (float[2] x) => (float[2] y) { y = Sign (x) }"
UNKNOWN_TO_TVM = "g (float[2,2] x) => (float y) { y = Det (x) }"
ENDLESS = """g (float[1] x) => (float[1] y) <bool go = {1}> {
  y = Loop ("", go, x) <body = b (int64 n, bool c, float[1] v) => (bool d, float[1] w) { d = Identity (c) w = Neg (v) }>
}"""
# For a test whose subject is not TVM, which takes seconds to compile for.
ONNXRUNTIME_THEN_LLVM = ["onnxruntime", pytest.param("llvm", marks=pytest.mark.slow)]


def onnx_text(graph, opset=17):
    return f'<ir_version: {8 if opset <= 17 else 10}, opset_import: ["" : {opset}]>\n{graph}'


def onnx_model(graph, opset=17, **weights):
    model = onnx.parser.parse_model(onnx_text(graph, opset))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez(path, **content)
        elif isinstance(content, np.ndarray) and path.suffix == ".npy":
            np.save(path, content)
        elif isinstance(content, np.ndarray) and path.suffix == ".pb":
            path.write_bytes(numpy_helper.from_array(content).SerializeToString())
        elif isinstance(content, np.ndarray):
            np.savetxt(path, content.reshape(-1))
        elif hasattr(content, "SerializeToString"):
            path.write_bytes(content.SerializeToString())
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def make_case(folder, graph=NEG, config="{}", files=None, opset=17, **tensors):
    """By default a sound case of one Neg. None leaves a file out."""
    tensors = {"x": "1 -2 3 4", "y": "-1 2 -3 -4"} | tensors if graph == NEG else tensors
    content = {"model.onnxtxt": graph and onnx_text(graph, opset), "config.yaml": config}
    return write_files(folder, content | {f"{name}.txt": text for name, text in tensors.items()} | (files or {}))


def crashing_case(folder, config="{}"):
    return make_case(folder, CRASHES_ON_TVM, config, opset=18, x="0 20", y="0 20")


def wrong_on_tvm_case(folder, config="{}"):
    return make_case(folder, WRONG_ON_TVM, config, x="1 -3", y="0.5 -0.75")


def report_of(root, targets=None, **options):
    """With one worker: pytest keeps every core busy already, and each worker imports its engines anew."""
    return harness.run(root, targets, **{"jobs": 1} | options)


def verdicts(root, target="onnxruntime", **options):
    return {result.case: result for result in report_of(root, [target], **options).results}


def verdicts_on_both(root):
    """By case and target, from one run."""
    return {result.key: result for result in report_of(root, ["llvm", "onnxruntime"]).results}


class VerdictsByTarget(dict):
    """The results of a root by case and target. A target runs when one of its results is first asked for."""

    def __init__(self, root):
        self._root = root

    def __missing__(self, key):
        self.update({result.key: result for result in report_of(self._root, [key[1]]).results})
        return self.get(key)


def verdict(folder, target="onnxruntime", **options):
    (result,) = harness.run(folder, [target], **options).results
    return result


def _call(command, **options):
    return subprocess.run([sys.executable, *map(str, command)], capture_output=True, encoding="utf-8", **options)


def run_script(*arguments, **options):
    return _call([PROJECT / "run_tests.py", *arguments], **options)


def cli(*arguments, **options):
    return _call(["-m", "harness", *arguments], **options)


def counts(stdout):
    return json.loads(stdout.splitlines()[-2].partition(": ")[2])


def install_engine(folder, monkeypatch, name, code):
    """As a package with an entry point would. `code` defines the class `Engine`."""
    entry = f"[model_harness.engines]\n{name} = {name}_engine:Engine"
    write_files(folder / f"{name}-1.dist-info", {"METADATA": f"Name: {name}\nVersion: 1", "entry_points.txt": entry})
    write_files(folder, {f"{name}_engine.py": code})
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}
