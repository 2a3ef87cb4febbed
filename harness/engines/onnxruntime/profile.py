"""Reads onnxruntime's own profile of a session."""

import json
import statistics
from collections import Counter
from pathlib import Path

import onnxruntime

_WITH_SUBGRAPHS = ("If", "Loop", "Scan")  # their time is that of the kernels inside, which have their own events


def seconds_by_kernel(session: onnxruntime.InferenceSession) -> dict[str, float]:
    """Ends the session's profile. Returns the time of each kind of kernel in a run, as a median over the runs."""
    file = Path(session.end_profiling())
    events = json.loads(file.read_bytes(), strict=False)
    file.unlink()
    runs: list[Counter[str]] = [Counter()]
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            runs[-1][event["args"]["op_name"]] += event["dur"]
        elif event["name"] == "model_run":
            runs.append(Counter())
    kernels = {kernel for run in runs for kernel in run}.difference(_WITH_SUBGRAPHS)
    return {kernel: statistics.median(run[kernel] for run in runs[:-1]) / 1e6 for kernel in kernels}
