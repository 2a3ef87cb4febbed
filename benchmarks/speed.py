"""Whole runs against the serial script on stock TVM."""

import statistics
from pathlib import Path

from benchmarks.measure import BASELINE, Bench, Measured, show, timed

SUITES = {"nets": ["llvm-fast", "llvm"], "small": ["llvm"], "tensors": ["llvm"]}
WARM_RUNS, INFERENCE_RUNS = 3, 5
# One sample of a suite that takes seconds is mostly noise.
ROUNDS = {"tensors": 7}


def main(bench: Bench) -> None:
    rows = []
    caches: dict[tuple[str, str], Path] = {}
    for name, targets in SUITES.items():
        suite = bench.suite(name)
        baselines = []
        cold: dict[str, list[Measured]] = {target: [] for target in targets}
        warm: dict[str, list[Measured]] = {target: [] for target in targets}
        for _ in range(ROUNDS.get(name, 1)):
            baselines.append(timed(BASELINE, suite))
            for target in targets:
                options: list[object] = ["--target", target]
                options += ["--tolerance", "1e-4"] if name == "nets" else []
                caches[name, target] = bench.new_folder()
                options += ["--cache-dir", caches[name, target]]
                cold[target].append(bench.run(suite, *options))
                warm[target] += [bench.run(suite, *options) for _ in range(WARM_RUNS)]
        baseline = statistics.median(baselines)
        for target in targets:
            seconds = [statistics.median(run.seconds for run in runs[target]) for runs in (cold, warm)]
            rows.append([name, target, f"{baseline:.1f} s", *(f"{s:.1f} s, {baseline / s:.1f}x" for s in seconds)])
    show(["suite", "target", "script", "empty cache", "warm cache"], rows)

    # With one worker, so that no model shares the cores with another.
    run_stage = {}
    for target in (*SUITES["nets"], "onnxruntime"):
        options = ["--target", target, "--jobs=1", "--cache-dir", caches.get(("nets", target)) or bench.new_folder()]
        runs = [bench.run(bench.suite("nets"), *options) for _ in range(INFERENCE_RUNS)]
        run_stage[target] = statistics.median(run.stage_seconds("run") for run in runs)
    fast = run_stage["llvm-fast"]
    show(
        ["`run` stage over nets", "seconds", "over llvm-fast"],
        [[t, f"{s:.2f}", f"{s / fast:.2f}"] for t, s in run_stage.items()],
    )
