"""What `fuzz` finds in TVM in ten minutes, how soon it finds a planted or a known fault, and whether its memory grows.

To compare it with another generator, set OTHER_GENERATOR to a script that takes the node tests' folder, their JSON
report on llvm, a folder to write cases into, and how many to write for each operator.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import psutil

from benchmarks.measure import PROJECT, Bench, show, timed

SECONDS, CASES_OF_THE_OTHER = 600, 60
# By operator, the words that the condition of its planted fault should have.
PLANTED = {
    "LeakyRelu": "`alpha` is set",
    "Neg": "int16",
    "Concat": "`axis` is -2",
    "Conv": "`group` is set",
    "GridSample": "`padding_mode` is border",
    "Gemm": "float16",
}


@dataclass(frozen=True)
class Fuzzed:
    """One run of `fuzz`."""

    report: dict[str, Any]
    appeared: dict[str, float]  # by case: the seconds after which its folder was there
    memory: list[int]  # of all its processes, every second

    def seconds_to(self, finding: dict[str, Any]) -> float:
        return self.appeared.get(finding["case"], self.report["seconds"])


def main(bench: Bench) -> None:
    _on_tvm(bench)
    suite = bench.scratch / "suite.yaml"
    suite.write_text(
        f"targets: {{pr: {{engine: tvm, env: {{PYTHONPATH: {PROJECT / 'tests/helpers/hidden_faults'}}}}}}}"
    )
    rows = []
    for operator, words in PLANTED.items():
        run = _fuzz(bench, "--config", suite, "--target=pr", "--baseline=llvm", "--operators", operator, "--seconds=20")
        rows.append(_row(f"{operator}: {words}", run, [f for f in run.report["findings"] if words in f["condition"]]))
    old = "--target=onnxruntime@1.20.1", "--operators=Pad,AveragePool"
    _fuzz(bench, *old, "--cases=1")  # which installs it
    run = _fuzz(bench, *old, "--seconds=110")
    rows.append(_row("Pad_Fusion", run, [f for f in run.report["findings"] if "Pad_Fusion" in f["passes"]]))
    show(["fault", "written after", "findings with it", "all findings"], rows)


def _on_tvm(bench: Bench) -> None:
    node_tests = bench.run(bench.suite("ops"), "--no-cache", green=False).report
    failing = {operator for operator, _ in _failures(bench.suite("ops"), node_tests)}

    def row(name: str, seconds: float, cases: int, failures: list[tuple[str, str]]) -> list[object]:
        operators, wrong = {operator for operator, _ in failures}, {o for o, stage in failures if stage == "compare"}
        return [name, f"{seconds:.0f} s", f"{cases:,}", len(operators), len(wrong), len(operators - failing)]

    rows = []
    if script := os.environ.get("OTHER_GENERATOR"):
        (verdicts := bench.scratch / "node_tests.json").write_text(json.dumps(node_tests))
        seconds = timed(script, bench.suite("ops"), verdicts, cases := bench.new_folder(), CASES_OF_THE_OTHER)
        other = bench.run(cases, "--no-cache", green=False)
        rows.append(
            row(
                Path(script).name, seconds + other.seconds, len(other.report["results"]), _failures(cases, other.report)
            )
        )
    run = _fuzz(bench, "--seconds", SECONDS)
    in_time = [f for f in run.report["findings"] if len(f["operators"]) == 1 and run.seconds_to(f) <= SECONDS]
    rows.append(row("fuzz", SECONDS, run.report["tried"], [(f["operators"][0], f["stage"]) for f in in_time]))
    show(["on llvm", "time", "cases", "operators", "with wrong results", "that pass their node tests"], rows)
    half = len(run.memory) // 2
    early, late = max(run.memory[:half]), max(run.memory[half:])
    print(f"{len(run.report['findings'])} findings in {run.report['seconds']:.0f} s")
    print(f"peak memory: {early / 1e6:.0f} MB in the first half, and {late / early:.2f}x that in the second\n")


def _failures(root: Path, report: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the operator and the stage of each failed case of one node."""
    failed = [result for result in report["results"] if result["status"] == "failed"]
    graphs = [onnx.load(root / result["case"] / "model.onnx").graph for result in failed]
    return [(g.node[0].op_type, result["stage"]) for g, result in zip(graphs, failed, strict=True) if len(g.node) == 1]


def _row(fault: str, run: Fuzzed, findings: list[dict[str, Any]]) -> list[object]:
    seconds = f"{min(map(run.seconds_to, findings)):.0f} s" if findings else "missed"
    return [fault, seconds, len(findings), len(run.report["findings"])]


def _fuzz(bench: Bench, *options: object) -> Fuzzed:
    folder, started, memory = bench.new_folder(), time.time(), []
    appeared: dict[str, float] = {}
    command = [sys.executable, "-m", "harness", "fuzz", folder / "found", "--json", folder / "report.json", *options]
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # a process has just ended
            memory.append(sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        for case in folder.glob("found/[!.]*"):
            appeared.setdefault(str(case), time.time() - started)
        time.sleep(1)
    return Fuzzed(json.loads((folder / "report.json").read_text("utf-8")), appeared, memory)
