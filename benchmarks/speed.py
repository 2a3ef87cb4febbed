"""Whole runs against the serial script on stock TVM."""

import statistics

from benchmarks.measure import BASELINE, Bench, Measured, show, timed

SUITES = {"nets": ["llvm-fast", "llvm"], "small": ["llvm"], "tensors": ["llvm"]}
WARM_RUNS = 3
# One sample of a suite that takes seconds is mostly noise.
ROUNDS = {"tensors": 7}


def main(bench: Bench) -> None:
    rows = []
    run_stage: dict[str, float] = {}
    for name, targets in SUITES.items():
        suite = bench.suite(name)
        baselines = []
        cold: dict[str, list[Measured]] = {target: [] for target in targets}
        warm: dict[str, list[Measured]] = {target: [] for target in targets}
        for _ in range(ROUNDS.get(name, 1)):
            baselines.append(timed(BASELINE, suite))
            for target in targets:
                options = ["--target", target, "--cache-dir", bench.new_folder()]
                options += ["--tolerance", "1e-4"] if name == "nets" else []
                cold[target].append(bench.run(suite, *options))
                warm[target] += [bench.run(suite, *options) for _ in range(WARM_RUNS)]
        baseline = statistics.median(baselines)
        for target in targets:
            seconds = [statistics.median(run.seconds for run in runs[target]) for runs in (cold, warm)]
            rows.append([name, target, f"{baseline:.1f} s", *(f"{s:.1f} s, {baseline / s:.1f}x" for s in seconds)])
            if name == "nets":
                run_stage[target] = _median_run_stage(warm[target])
    show(["suite", "target", "baseline", "empty cache", "warm cache"], rows)

    runs = [bench.run(bench.suite("nets"), "--target", "onnxruntime") for _ in range(WARM_RUNS)]
    run_stage["onnxruntime"] = _median_run_stage(runs)
    fast = run_stage["llvm-fast"]
    show(
        ["`run` stage over nets", "seconds", "over llvm-fast"],
        [[t, f"{s:.2f}", f"{s / fast:.2f}"] for t, s in run_stage.items()],
    )


def _median_run_stage(runs: list[Measured]) -> float:
    return statistics.median(run.stage_seconds("run") for run in runs)
