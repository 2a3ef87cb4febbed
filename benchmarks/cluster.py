"""What Dask adds to each case of the warm `small` suite."""

from distributed import LocalCluster

from benchmarks.measure import Bench, show
from harness.support.machine import usable_cores


def main(bench: Bench) -> None:
    suite, cache = bench.suite("small"), ["--cache-dir", bench.new_folder()]
    cases = len(bench.run(suite, *cache).report["results"])
    local = min(bench.run(suite, *cache).seconds for _ in range(3))
    options = {"n_workers": usable_cores(), "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        remote = min(bench.run(suite, *cache, "--scheduler", cluster.scheduler_address).seconds for _ in range(3))
    show(
        ["local", "on Dask", "added per case"],
        [[f"{local:.1f} s", f"{remote:.1f} s", f"{1000 * (remote - local) / cases:.1f} ms"]],
    )
