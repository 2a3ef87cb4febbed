"""How often `explain --baseline` names a slowed operator in ResNet-50, and how often it blames an equal build."""

import json
import statistics
from typing import Any

from benchmarks.measure import PROJECT, Bench, show, timed

# The operator, its copies and its weights; see `slowed_operator`. Each makes the model 15% to 45% slower.
PLANTED = ["Conv 14 64x3x7x7", "Conv 3 256x256x3x3", "MaxPool 20", "Gemm 512", "Sum 6"]
TRIES_EACH, EQUAL_TRIES = 4, 20
ENGINES: dict[str, dict[str, Any]] = {
    "onnxruntime": {"engine": "onnxruntime"},
    "tvm": {"engine": "tvm", "target": {"kind": "llvm", "mcpu": "native", "opt-level": 1}, "pipeline": "fast"},
}


def main(bench: Bench) -> None:
    """Prints a row for each engine and planted slowdown, and one for two equal builds."""
    rows = []
    for engine in ENGINES:
        for slowed in (*PLANTED, "Nothing 1"):
            tries = [_explain(bench, engine, slowed) for _ in range(TRIES_EACH if slowed in PLANTED else EQUAL_TRIES)]
            named = [found["culprit"]["op_type"] for found, _ in tries if found["culprit"]]
            right = named.count(slowed.split()[0])
            reproduced = sum(bool(found["reproducer"]) for found, _ in tries)
            ratios = [found["slowdown"]["latency"]["ratio"] for found, _ in tries if found["slowdown"]]
            ratio = f"{statistics.median(ratios):.2f}x" if ratios else ""
            seconds = statistics.median(seconds for _, seconds in tries)
            rows.append([engine, slowed, ratio, len(tries), right, len(named) - right, reproduced, f"{seconds:.0f} s"])
    show(["engine", "slowed", "the model", "tries", "named", "another named", "reproducers", "time"], rows)


def _explain(bench: Bench, engine: str, slowed: str) -> tuple[dict[str, Any], float]:
    folder = bench.new_folder()
    planted = {"PYTHONPATH": str(PROJECT / "benchmarks/slowed_operator"), "ENGINE": engine}
    targets = {
        name: ENGINES[engine] | {"env": planted | {"SLOWED": what}}
        for name, what in (("main", "None 1"), ("pr", slowed))
    }
    (folder / "suite.yaml").write_text(json.dumps({"targets": targets, "target": "pr", "baseline": "main"}))
    options = ["--config", folder / "suite.yaml", "--cache-dir", bench.scratch / "cache"]
    options += ["--out", folder / "out", "--json", folder / "found.json"]
    seconds = timed("-m", "harness", "explain", bench.suite("nets") / "resnet50", *options, check=False)
    return json.loads((folder / "found.json").read_text()), seconds
