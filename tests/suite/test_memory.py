"""The memory that `--benchmark` measures, and the table that sets the targets side by side."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers.explaining import planted
from helpers.folders import make_case, onnx_model, report_of
from helpers.in_process import cli

from harness import Report, Result, Stage, Status
from harness.comparison.memory import leaks_more, takes_more
from harness.history.keeping import add_to_history
from harness.reports import console, junit, markdown
from harness.reports.json_report import read_report
from harness.results import Latency, Memory

MB = 1_000_000
KEEPS_ITS_STRINGS = "kept.extend(each for array in inputs.values() for each in array.flat)"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnxruntime", "llvm", "openvino"])
def test_the_peak_has_the_weights_whatever_ran_before(tmp_path, target):
    for name, rows in (("a_large", 10_000), ("b_small", 10), ("c_large", 10_000)):
        weights = np.random.default_rng(rows).normal(size=(rows, 1000)).astype(np.float32)
        model = onnx_model(f"g (float[1,{rows}] x) => (float[1,1000] y) {{ y = MatMul (x, w) }}", w=weights)
        files = {"model.onnx": model, "x.npy": np.ones((1, rows), "f4"), "y.npy": weights.sum(0, keepdims=True)}
        make_case(tmp_path / name, None, "tolerance: 1e-4", files)
    large, small, again = (result.memory for result in report_of(tmp_path, [target], benchmark=True).results)
    assert 38 * MB < min(large.peak, again.peak) <= max(large.peak, again.peak) < 95 * MB
    assert small.peak < 5 * MB
    assert (large.growth, small.growth, again.growth) == (0, 0, 0)


def test_a_leak_that_only_new_strings_show_is_listed_against_the_baseline(tmp_path):
    words = "".join(f"{'word' * 100}{number}\n" for number in range(4))
    make_case(tmp_path / "case", "g (string[4] x) => (string[4] y) { y = Identity (x) }", x=words, y=words)
    planted(tmp_path, after_a_run=KEEPS_ITS_STRINGS)
    options = {"config": tmp_path / "s.yaml", "baseline": "onnxruntime", "json": tmp_path / "r.json"}
    report = report_of(tmp_path / "case", benchmark=True, **options)
    memory = json.loads((tmp_path / "r.json").read_text())["results"][0]["memory"]
    assert 1500 < memory["growth"] < 2500
    assert memory["baseline_growth"] == 0
    assert "leaks" in [change.kind for change in report.changes.items]
    assert report.ok
    assert read_report(tmp_path / "r.json").results[0].memory == report.results[0].memory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ("session.room = np.ones(5_000_000)", ["more memory"]),
        ("kept[:] = [*kept[-300:], os.urandom(5000)]", []),
        ("cycle = [os.urandom(5000)]; cycle.append(cycle)", []),
        ("session.last = [os.urandom(500_000)]; session.last.append(session.last)", []),
    ],
    ids=["a larger buffer", "a cache that fills", "garbage", "the last run's garbage"],
)
def test_what_is_no_leak(tmp_path, change, kinds):
    planted(tmp_path, after_a_run=change)
    report = report_of(make_case(tmp_path / "case"), config=tmp_path / "s.yaml", baseline="onnxruntime", benchmark=True)
    assert [each.kind for each in report.changes.items if each.kind not in ("slower", "faster")] == kinds


@pytest.mark.parametrize(
    ("peak", "before", "is_more"),
    [
        (130 * MB, [100 * MB], True),
        (120 * MB, [100 * MB], False),
        (4 * MB, [0], False),
        (130 * MB, [100 * MB, 125 * MB], False),
        (MB, [], False),
    ],
)
def test_a_peak_has_to_be_clearly_higher(peak, before, is_more):
    assert takes_more(peak, before) == is_more


def test_a_leak_has_to_be_new_or_clearly_faster():
    assert [leaks_more(*pair) for pair in ((0, 0), (40, 0), (2100, 2000), (9000, 2000))] == [False, True, False, True]


def timed(target, seconds, peak, growth=0, threads=1):
    latency = Latency(seconds, seconds, seconds, 11, threads, p95=2 * seconds)
    return Result("net", target, Status.PASSED, latency=latency, memory=Memory(peak, growth))


def test_the_history_lists_a_new_leak_and_a_higher_peak_once(tmp_path):
    def night(*figures, **more):
        changes = add_to_history(Report(results=[timed("a", 0.01, *figures, **more)]), tmp_path / "h.db", None).changes
        return changes and [(change.kind, change.detail) for change in changes.items]

    assert night(100 * MB) is None
    assert night(101 * MB) == []
    assert night(300 * MB, threads=4) == []
    assert night(200 * MB, 2000) == [
        ("leaks", "2.0 kB with each run; before: none"),
        ("more memory", "a peak of 200.0 MB; before: 101.0 MB"),
    ]
    assert night(200 * MB, 2100) == []
    assert "200.0 MB, leaks 2.1 kB" in cli("history", tmp_path / "h.db", "--case", "net").stdout


def test_every_report_has_the_table_with_the_fastest_first_and_no_time_for_a_wrong_result():
    wrong = Result("net", "wrong", Status.FAILED, Stage.COMPARE)
    report = Report(results=[wrong, timed("slow", 0.5, 20 * MB, 300), timed("quick", 0.002, 90 * MB)])
    rows = [
        ["net", "quick", "equal", "2.00 ms", "4.00 ms", "90.0 MB", "none"],
        ["net", "slow", "equal", "500 ms", "1.00 s", "20.0 MB", "0.3 kB"],
        ["net", "wrong", "failed at compare", "", "", "", ""],
    ]
    assert "\n".join(f"| {' | '.join(row)} |" for row in rows) in markdown.render(report)
    for text in (console.render(report), ElementTree.fromstring(junit.render(report)).findtext(".//system-out")):
        assert " ".join(" ".join(map(" ".join, rows)).split()) in " ".join(text.split())
    assert "percentile" not in markdown.render(Report(results=[wrong]))
