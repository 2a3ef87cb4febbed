"""ONNX's node tests on each target, against stock TVM's verdicts."""

import sys
from collections import Counter

from benchmarks.measure import Bench, show

TARGETS = ("llvm", "llvm-fast", "onnxruntime", "openvino", "mnn-convert")
TVM_BUGS = ("test_isinf_negative", "test_isinf_positive", "test_roialign_mode_max")


def main(bench: Bench) -> None:
    stock = bench.stock_verdicts()
    options = [f"--target={target}" for target in TARGETS]
    report = bench.run(bench.suite("ops"), *options, "--cache-dir", bench.new_folder(), green=False).report
    verdicts = {
        target: {
            r["case"]: r["stage"] if r["status"] == "failed" else r["status"]
            for r in report["results"]
            if r["target"] == target
        }
        for target in TARGETS
    }
    kinds = ["passed", "import", "compile", "run", "compare", "blocked"]
    rows = [[target, *(Counter(verdicts[target].values())[kind] for kind in kinds)] for target in TARGETS]
    show(["target", *kinds], rows)

    llvm, fast = ({case for case, verdict in verdicts[target].items() if verdict == "passed"} for target in TARGETS[:2])
    lost, hidden = sorted(set(stock["passed"]) - llvm), sorted((llvm | fast).intersection(TVM_BUGS))
    print(f"stock TVM passes {len(stock['passed'])}; lost: {lost}; TVM bugs hidden: {hidden}")
    print(f"pass on llvm only: {sorted(llvm - fast)}; on llvm-fast only: {sorted(fast - llvm)}\n")
    if lost or hidden:
        sys.exit(1)
