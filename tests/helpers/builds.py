"""Builds of the real onnxruntime that differ from the installed one by a few lines."""

from helpers.folders import write_files

_PATCH = """import os, time
import numpy as np
import onnxruntime

sound = onnxruntime.InferenceSession.run

def run(session, names, inputs):
    (y, *others), x = sound(session, names, inputs), next(iter(inputs.values()), None)
    {change}
    return [y, *others]

onnxruntime.InferenceSession.run = run
"""


def patched(folder, change):
    """`change` is a line that sees the first input `x`, and may alter the first output `y`."""
    return write_files(folder, {"sitecustomize.py": _PATCH.format(change=change)})


def suite_of(folder, **changes):
    """A suite file with a target for each change."""
    lines = [
        f"  {name}: {{engine: onnxruntime, env: {{PYTHONPATH: {patched(folder / name, change)}}}}}"
        for name, change in changes.items()
    ]
    return write_files(folder, {"suite.yaml": "targets:\n" + "\n".join(lines)}) / "suite.yaml"
