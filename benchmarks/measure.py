"""Runs whole processes, and measures them."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

PROJECT = Path(__file__).resolve().parent.parent
BASELINE = PROJECT / "benchmarks/baseline.py"


@dataclass(frozen=True)
class Measured:
    """One whole run, with its JSON report."""

    seconds: float
    report: dict[str, Any]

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
        seconds = timed(PROJECT / "run_tests.py", root, "--json", report, *options, check=green)
        return Measured(seconds, json.loads(report.read_text("utf-8")))


def timed(*arguments: object, check: bool = True) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if check and done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - started


def show(headers: list[str], rows: list[list[Any]]) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)
