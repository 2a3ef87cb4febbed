"""A case with many samples: its time against a bare loop, and its memory and its reports against their count."""

import statistics
from pathlib import Path

import numpy as np
import onnx

from benchmarks.measure import Bench, show, timed

PHOTOS, ROUNDS = 500, 3
# What a user would write: each sample through the model, and through the original unless its outputs are stored.
# The threads are the harness's own: two for the target, and one for the reference.
_LOOP = """import pathlib, sys
import numpy as np, onnxruntime as ort

def session(path, threads, optimise=True):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options)

samples, model, *other = sys.argv[1:]
ours = session(model, 2)
theirs = other and session(other[0], 1, other[1] == "optimised")
same = []
for path in sorted(pathlib.Path(samples).glob("*.npz")):
    with np.load(path) as sample:
        inputs = {"image": sample["image"]}
        expected = theirs.run(None, inputs)[0] if theirs else sample["logits"]
    same.append(ours.run(None, inputs)[0].argmax() == expected.argmax())
print(np.mean(same))
"""
_SMALL = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,1024] x) => (float[N,1024] y) { y = Softmax (x) }"""


def main(bench: Bench) -> None:
    _speed(bench)
    _scale(bench)


def _speed(bench: Bench) -> None:
    exports, loop = bench.suites / "resnet18_onnx", bench.new_folder() / "loop.py"
    if not (exports / "int8.onnx").exists():
        timed("-m", "benchmarks.quantized", exports)
    loop.write_text(_LOOP)
    photos, rng = bench.new_folder(), np.random.default_rng(0)
    for number in range(PHOTOS):  # the time does not depend on what they show
        np.savez(photos / f"{number}.npz", image=rng.normal(size=(1, 3, 224, 224)).astype(np.float32))
    original, int8 = exports / "float.onnx", exports / "int8.onnx"
    stored, live = _add(bench, original, photos), _add(bench, int8, photos, "--against", original, "--cosine=0.5")
    rows = []
    for title, case, words in (
        ("float32, stored outputs", stored, [original]),
        ("int8 against float32, whose optimiser is off in both", live, [int8, original, "as written"]),
        ("the same, with the loop's optimiser on", live, [int8, original, "optimised"]),
    ):
        pairs = [
            (timed(loop, case / "samples", *words), bench.run(case, "--target=onnxruntime").seconds)
            for _ in range(ROUNDS)
        ]
        bare, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
        rows.append([title, f"{bare:.1f} s", f"{ours:.1f} s", f"{statistics.median(b / a for a, b in pairs):.2f}x"])
    show([f"{PHOTOS} samples of ResNet-18", "bare loop", "harness", "ratio"], rows)


def _scale(bench: Bench) -> None:
    model, rows = bench.new_folder() / "model.onnx", []
    onnx.save(onnx.parser.parse_model(_SMALL), model)
    for form, is_wrong in (("a folder", False), ("one file", False), ("a folder", True)):
        runs = []
        for count in (1_000, 10_000):
            case = _small_case(bench.new_folder(), model, count, form == "a folder", is_wrong)
            page = bench.scratch / "report.html"
            run = bench.run(case, "--target=onnxruntime", "--html", page, green=not is_wrong)
            assert run.report["results"][0]["samples"]["passed"] == (0 if is_wrong else count)
            runs.append((run, (bench.scratch / "report.json").stat().st_size, page.stat().st_size))
        (few, *small), (many, *large) = runs
        memory = (
            f"{few.peak_bytes / 1e6:.0f} -> {many.peak_bytes / 1e6:.0f} MB, {many.peak_bytes / few.peak_bytes:.2f}x"
        )
        sizes = [f"{before / 1e3:.1f} -> {after / 1e3:.1f} kB" for before, after in zip(small, large, strict=True)]
        rows.append([f"{form}, all {'wrong' if is_wrong else 'right'}", memory, *sizes, f"{many.seconds:.1f} s"])
    show(["1,000 -> 10,000 samples", "peak memory", "JSON", "HTML", "time of 10,000"], rows)


def _small_case(folder: Path, model: Path, count: int, is_a_folder: bool, is_wrong: bool) -> Path:
    x = np.random.default_rng(0).normal(size=(count, 1, 1024)).astype(np.float32)
    y = np.exp(-x if is_wrong else x) / np.exp(x).sum(-1, keepdims=True)
    if is_a_folder:
        (folder / "samples").mkdir()
        for number in range(count):
            np.savez(folder / f"samples/{number}.npz", x=x[number], y=y[number])
    else:
        np.savez(folder / "samples.npz", x=x, y=y)
    samples = "samples" if is_a_folder else "samples.npz"
    (folder / "config.yaml").write_text(f"model: {model}\nsamples: {samples}\ntolerance: 0.0001\n")
    return folder


def _add(bench: Bench, model: Path, samples: Path, *words: object) -> Path:
    case = bench.new_folder() / "case"
    timed("-m", "harness", "add", model, case, "--link", "--samples", samples, "--target=onnxruntime", *words)
    return case
