"""This tree against the last release, on the same suites, in runs that alternate."""

import statistics
import subprocess

from benchmarks.measure import PROJECT, Bench, show, timed

RELEASE = "4ecf010"
WORK = [("small", "llvm"), ("small", "onnxruntime"), ("nets", "llvm"), ("nets", "llvm-fast")]
COLD_RUNS, WARM_RUNS = 3, 9


def main(bench: Bench) -> None:
    trees = [bench.new_folder(), PROJECT]
    archive = subprocess.run(["git", "archive", RELEASE], cwd=PROJECT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "x"], cwd=trees[0], input=archive, check=True)
    timed("-m", "compileall", "-q", *(tree / "harness" for tree in trees))
    rows = []
    for name, target in WORK:
        for state, runs in (("cold", COLD_RUNS), ("warm", WARM_RUNS)):
            rounds = []
            for _ in range(runs):
                if state == "cold":
                    caches = {tree: bench.new_folder() for tree in trees}
                words = [bench.suite(name), "--target", target, "--cache-dir"]
                is_green = target != "onnxruntime"  # which lacks some of the operators
                rounds.append([timed(tree / "run_tests.py", *words, caches[tree], check=is_green) for tree in trees])
            then, now = map(statistics.median, zip(*rounds, strict=True))
            rows.append([name, target, state, f"{then:.2f} s", f"{now:.2f} s", f"{now / then:.2f}"])
    show(["suite", "target", "cache", RELEASE, "this tree", "ratio"], rows)
