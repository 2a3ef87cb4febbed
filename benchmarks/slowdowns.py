"""How often `--max-slowdown 1.2` catches a build that is 1.5 times as slow, and how often it blames an equal one."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.measure import PROJECT, Bench, show

EQUAL, SLOWED = 200, 100
# The builds sleep, so several runs can share two cores. That adds real noise to the planted one.
SHARDS = 10
NOISES = {"20% noise": 0.0, "20% noise, and 3x in one run of five": 0.2}
# onnxruntime, whose every inference takes 20 ms times SLOWDOWN, with noise that is drawn anew each time.
BUILD = """import os, random, time, onnxruntime
sound = onnxruntime.InferenceSession.run
def run(*arguments):
    burst = 3 if random.random() < float(os.environ["BURSTS"]) else 1
    time.sleep(0.02 * float(os.environ["SLOWDOWN"]) * burst * max(random.gauss(1, 0.2), 0.1))
    return sound(*arguments)
onnxruntime.InferenceSession.run = run
"""
CASE = {
    "model.onnxtxt": '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg (x) }',
    "config.yaml": "tolerance: 1e-4",
    "x.txt": "1 2",
    "y.txt": "-1 -2",
}


def main(bench: Bench) -> None:
    rows = []
    for noise, bursts in NOISES.items():
        for slowdown, count in ((1.0, EQUAL), (1.5, SLOWED)):
            results = _gate(bench.new_folder(), count, slowdown, bursts)
            failed = sum(result["status"] == "failed" for result in results)
            ratio, runs = (statistics.median(r["latency"][key] for r in results) for key in ("ratio", "runs"))
            rows.append([noise, f"{slowdown:g}x", len(results), failed, f"{ratio:.2f}", f"{runs:.0f}"])
    show(["a model of 20 ms", "slowdown", "comparisons", "failed at 1.2", "median ratio", "median rounds"], rows)


def _gate(folder: Path, count: int, slowdown: float, bursts: float) -> list[dict[str, Any]]:
    """Runs `count` copies of the case on a slowed build against its baseline, and gives the results."""
    for number in range(count):
        (case := folder / f"models/{number}").mkdir(parents=True)
        for name, text in CASE.items():
            (case / name).write_text(text)
    (folder / "build").mkdir()
    (folder / "build/sitecustomize.py").write_text(BUILD)
    variables = {"PYTHONPATH": str(folder / "build"), "BURSTS": bursts}
    targets = {
        name: {"engine": "onnxruntime", "env": variables | {"SLOWDOWN": factor}}
        for name, factor in (("main", 1), ("pr", slowdown))
    }
    suite = {"targets": targets, "target": "pr", "baseline": "main", "max_slowdown": 1.2, "jobs": 1, "no_cache": True}
    (folder / "suite.yaml").write_text(json.dumps(suite))
    command = [sys.executable, str(PROJECT / "run_tests.py"), "models", "--config=suite.yaml"]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    parts = range(1, SHARDS + 1)
    for run in [
        subprocess.Popen([*command, f"--shard={n}/{SHARDS}", f"--json={n}.json"], cwd=folder, **quiet) for n in parts
    ]:
        run.wait()
    return [result for part in parts for result in json.loads((folder / f"{part}.json").read_text())["results"]]
