"""A year of nightly runs of 2,000 cases: how long each question takes, as a whole process."""

import random

from benchmarks.measure import Bench, show, timed
from harness.history.database import open_history
from harness.history.records import RunRecord
from harness.results import Report, Result, Stage, Status

NIGHTS, CASES = 365, 2000


def main(bench: Bench) -> None:
    path, rng = bench.new_folder() / "history.db", random.Random(0)
    with open_history(path, create=True) as history:
        for night in range(NIGHTS):
            results = [Result(f"case{n}", "llvm", Status.PASSED, seconds={"run": rng.random()}) for n in range(CASES)]
            for result in results[:night]:
                result.status, result.stage, result.message = Status.FAILED, Stage.IMPORT, "an unsupported operator"
            history.add(RunRecord.of(Report(results, started="2026-01-01T00:00:00")))
    start = timed("-m", "harness", "--help")
    questions = {"the runs": [], "one case": ["--case", "case200"], "two runs": ["--compare", "1", str(NIGHTS)]}
    times = {name: timed("-m", "harness", "history", path, *options) for name, options in questions.items()}
    show(
        ["question", "seconds", "over `--help`"], [[name, f"{s:.2f}", f"{s / start:.1f}x"] for name, s in times.items()]
    )
    print(f"{path.stat().st_size / 1e6:.0f} MB\n")
