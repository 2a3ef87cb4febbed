"""The cost of a case in a large suite, and the memory that reading takes."""

import shutil
import subprocess
import sys

from benchmarks.measure import PROJECT, Bench, show

# VmHWM is this process's own peak; getrusage would count that of its parent too.
PEAK = "int(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1]) * 1024"
RUN = f"""
import sys, time, harness
started = time.perf_counter()
assert harness.run(sys.argv[1], cache_dir=sys.argv[2], json=sys.argv[2] + "/report.json").ok
print(time.perf_counter() - started, {PEAK})
"""
READ = f"""
import pathlib, sys, numpy, pyarrow.compute
from harness.tensors.text import read_text_tensor
before = {PEAK}
print(read_text_tensor(pathlib.Path(sys.argv[1]), numpy.dtype("float32")).nbytes, {PEAK} - before)
"""


def main(bench: Bench) -> None:
    rows = []
    cache = bench.new_folder()
    for count in (1_000, 10_000):
        root = bench.new_folder()
        for number in range(count):
            shutil.copytree(PROJECT / "resources/layouts/mnn_described", root / str(number // 100) / str(number))
        seconds, peak = _numbers_from(RUN, root, cache)
        rows.append([f"{count:,}", f"{1000 * seconds / count:.2f} ms", f"{peak / 1e6:.0f} MB"])
    show(["cases", "per case", "parent's peak"], rows)

    file = bench.suite("tensors") / "relu/x.txt"
    array, peak = _numbers_from(READ, file)
    show(
        ["text file", "array", "peak while reading"],
        [[f"{n / 1e6:.0f} MB" for n in (file.stat().st_size, array, peak)]],
    )


def _numbers_from(script: str, *arguments: object) -> list[float]:
    return list(map(float, subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)]).split()))
