import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.measure import PROJECT, Bench
from harness.support.machine import describe_machine

NAMES = [
    "changed",
    "speed",
    "release",
    "real_models",
    "samples",
    "scale",
    "conformance",
    "history",
    "explain",
    "fuzz",
    "cluster",
    "upgrades",
    "slowdowns",
    "slow_operators",
    "memory",
    "excuses",
    "page",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
parser.add_argument("--suites", type=Path, default=PROJECT / "build/suites", help="where built suites are kept")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")
print("{cpu}, {cores} cores\n".format(**describe_machine()))
for name in arguments.names or NAMES:
    with tempfile.TemporaryDirectory() as scratch:
        importlib.import_module(f"benchmarks.{name}").main(Bench(arguments.suites, Path(scratch)))
