"""Runs whole processes, and measures them."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

PROJECT = Path(__file__).resolve().parent.parent
BASELINE = PROJECT / "benchmarks/baseline.py"
_MEASURE = """import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[2:])
with open(sys.argv[1], "w") as facts:
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=facts)
sys.exit(status)"""


@dataclass(frozen=True)
class Measured:
    """One whole run, with its JSON report."""

    seconds: float
    report: dict[str, Any]
    peak_bytes: int  # of its largest process

    def stage_seconds(self, stage: str) -> float:
        return sum(result["seconds"][stage] for result in self.report["results"])


@dataclass(frozen=True)
class Bench:
    """Builds suites on first use, and times runs of the harness on them."""

    suites: Path
    scratch: Path

    def suite(self, name: str) -> Path:
        folder = self.suites / name
        if not folder.exists():
            draft = self.suites / f".{name}"
            shutil.rmtree(draft, ignore_errors=True)
            if name == "small":
                for case in self.stock_verdicts()["passed"]:
                    shutil.copytree(self.suite("ops") / case, draft / case)
            else:
                timed("-m", "benchmarks.suites", name, draft)
            draft.rename(folder)
        return folder

    def stock_verdicts(self) -> dict[str, list[str]]:
        """The node tests by what the baseline script makes of them: passed, wrong or error."""
        path = self.suites / "stock.json"
        if not path.exists():
            timed(BASELINE, self.suite("ops"), path)
        return json.loads(path.read_text())

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, root: Path, *options: object, green: bool = True) -> Measured:
        """With `green`, a run in which anything fails is no measurement."""
        report = self.scratch / "report.json"
        seconds, peak = _measured([PROJECT / "run_tests.py", root, "--json", report, *options], green)
        return Measured(seconds, json.loads(report.read_text("utf-8")), peak)


def timed(*arguments: object, check: bool = True) -> float:
    return _measured(arguments, check)[0]


def _measured(arguments: Sequence[object], check: bool) -> tuple[float, int]:
    """Through a small process, since a child of this one would count our memory as its own peak."""
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile("r") as facts:
        command = [sys.executable, "-S", "-c", _MEASURE, facts.name, sys.executable, *map(str, arguments)]
        if subprocess.run(command, stdout=log, stderr=log).returncode and check:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read().decode(errors='replace')[-3000:]}")
        seconds, kilobytes = facts.read().split()
    return float(seconds), 1024 * int(kilobytes)


def show(headers: list[str], rows: list[list[Any]]) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)
