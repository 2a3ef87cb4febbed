"""Faults that need several threads, and those that come and go without them."""

import pytest
import yaml
from helpers.explaining import explain, operators_of, planted, recorded, script_status
from helpers.folders import report_of

pytestmark = pytest.mark.slow

GRAPH = "g (float[4] x) => (float[4] y) { a = Abs (x) b = Cos (a) y = Exp (b) }"
# It spoils the result of the Cos, and with it whatever else the run gives.
SPOILS = """session.count = getattr(session, "count", 0) + 1
if "Cos" in operators and {}:
    spoilt = [name for name in names if not name.startswith("a") and (len(names) == 1 or not name.endswith("y'"))]
    outputs = [output + (name in spoilt) for name, output in zip(names, outputs)]"""


@pytest.fixture
def work(tmp_path):
    recorded(tmp_path, GRAPH, x="1 -2 3 -4")
    return tmp_path


def test_a_race_gets_the_threads_and_the_repeats_that_show_it(work):
    planted(work, after_a_run=SPOILS.format("session.threads > 2 and session.count % 5 == 0"))
    finding = explain(work, "--threads=3", "--repeat=2")
    assert (operators_of(finding), finding["needs_threads"], finding["passes"]) == (["Cos"], True, [])
    assert "one thread cures it" in finding["text"]
    assert "race" in finding["text"]
    assert yaml.safe_load(finding["workaround"])["threads"] == 1
    assert yaml.safe_load((work / "out/config.yaml").read_text())["repeat"] > 50
    assert not report_of(work / "out", config=work / "out/suite.yaml").ok
    assert report_of(work / "out", config=work / "out/suite.yaml", threads=1).ok
    assert script_status(work) == 3


def test_a_fault_of_every_run_with_threads_is_not_called_a_race(work):
    planted(work, after_a_run=SPOILS.format("session.threads > 1"))
    finding = explain(work, "--threads=2")
    assert (finding["needs_threads"], finding["flakiness"]) == (True, None)
    assert "race" not in finding["text"]


def test_a_fault_that_comes_and_goes_with_one_thread_too_is_not_put_down_to_threads(work):
    planted(work, after_a_run=SPOILS.format("session.count % 30 == 1 + 9 * (session.threads == 1)"))
    finding = explain(work, "--threads=2")
    assert (operators_of(finding), finding["needs_threads"], finding["workaround"]) == (["Cos"], False, None)
    assert "comes and goes" in finding["text"]
