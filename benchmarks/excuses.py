"""What it costs to compare a large wrong output with the baseline's, element by element."""

import json

import numpy as np

from benchmarks.measure import Bench, show

ELEMENTS = 25_000_000
MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[N] x) => (float[N] y) { y = Neg (x) }'
# onnxruntime, with every output off by the variable OFF.
BUILD = """import os, numpy, onnxruntime
sound = onnxruntime.InferenceSession.run
def run(*arguments):
    return [output + numpy.float32(os.environ["OFF"]) for output in sound(*arguments)]
onnxruntime.InferenceSession.run = run
"""
BUILDS = {"main": 1, "same": 1, "near": 1.01, "worse": 2}
GATES = {"same": "wrong in the same bits", "near": "nearly as wrong", "worse": "twice as wrong"}


def main(bench: Bench) -> None:
    case, folder = bench.new_folder(), bench.new_folder()
    x = np.random.default_rng(0).random(ELEMENTS, np.float32)
    np.save(case / "x.npy", x)
    np.save(case / "y.npy", -x)
    (case / "model.onnxtxt").write_text(MODEL)
    (case / "config.yaml").write_text("tolerance: 1e-4")
    (folder / "sitecustomize.py").write_text(BUILD)
    targets = {
        name: {"engine": "onnxruntime", "env": {"PYTHONPATH": str(folder), "OFF": off, "NAME": name}}
        for name, off in BUILDS.items()
    }
    (folder / "suite.yaml").write_text(json.dumps({"targets": targets, "jobs": 1, "no_cache": True}))
    options = ("--config", folder / "suite.yaml")
    alone = bench.run(case, *options, "--target=near", green=False)
    rows = [["with no baseline", "failed", f"{alone.seconds:.1f} s", f"{alone.peak_bytes / 1e6:,.0f} MB"]]
    for target, title in GATES.items():
        run = bench.run(case, *options, "--target", target, "--baseline=main", green=False)
        ratios = f"{run.seconds / alone.seconds:.1f}x", f"{run.peak_bytes / alone.peak_bytes:.2f}x"
        rows.append([title, run.report["results"][0]["status"], *ratios])
    show([f"an output of {4 * ELEMENTS / 1e6:.0f} MB, all wrong", "status", "time", "peak memory"], rows)
