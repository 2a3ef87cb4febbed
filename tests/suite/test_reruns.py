"""A rerun leaves the night's files alone, and `--last-failed` runs what was red."""

import json
import shlex
import subprocess
import sys

import pytest
from helpers.folders import ENDLESS, cli, counts, make_case, report_of, snapshot, write_files

import harness
from harness.cases.discovery import discover
from harness.config.options import Options
from harness.engines.registry import BUILT_IN
from harness.reports import json_report
from harness.results import UNFINISHED, BaselineResult, Failure, FailureKind, Result, Status
from harness.suite.last_failed import LastFailed

WRONG = "0 0 0 0"
NIGHT = """
target: [onnxruntime]
shard: 2/2
json: night/r.json
junit: night/r.xml
html: night/r.html
markdown: night/r.md
history: night/h.db
"""
slow = pytest.mark.slow


@slow
def test_the_printed_command_and_last_failed_cost_nothing_of_the_night(tmp_path):
    make_case(tmp_path / "m/a"), make_case(tmp_path / "m/b", y=WRONG), make_case(tmp_path / "m/d")
    write_files(tmp_path, {"s.yaml": NIGHT})
    cli("run", "m", "--config=s.yaml", cwd=tmp_path)
    write_files(
        tmp_path, {"s.yaml": f"{NIGHT}known_failures: night/k.yaml\nupdate_known_failures: true", "night/k.yaml": ""}
    )
    night = snapshot(tmp_path / "night")
    printed = shlex.split(json.loads((tmp_path / "night/r.json").read_text())["results"][0]["rerun"])[1:]
    for words in (printed, ["run", "m", "--config=s.yaml", "--last-failed"]):
        done = cli(*words, "--junit=mine.xml", cwd=tmp_path)
        assert counts(done.stdout) == {"blocked": 0, "failed": 1, "passed": 0, "skipped": 0}
        (tmp_path / "mine.xml").unlink()
    assert cli(*printed, "--target=misspelt", cwd=tmp_path).returncode == 2
    assert snapshot(tmp_path / "night") == night


@slow
def test_the_edit_loop(tmp_path):
    def ran(**options):
        report = report_of(tmp_path / "m", ["onnxruntime"], **options)
        return "".join(result.case for result in report.results), " ".join(report.warnings)

    make_case(tmp_path / "m/a"), make_case(tmp_path / "m/b", y=WRONG), make_case(tmp_path / "m/c", x=None)
    assert ran(last_failed=True) == (
        "abc",
        f"--last-failed has no earlier run of {tmp_path}/m to go by, so everything runs",
    )
    make_case(tmp_path / "m/b")
    assert ran(last_failed=True) == ("bc", "--last-failed runs only the 2 red results of earlier runs")
    ran(patterns="a")
    make_case(tmp_path / "m/c")
    assert ran(last_failed=True)[0] == "c"
    assert ran(last_failed=True) == ("abc", "--last-failed runs everything, since none of it was red when it last ran")


@slow
def test_such_a_run_is_not_taken_for_a_whole_one(tmp_path):
    root, history = tmp_path / "m", tmp_path / "h.db"
    make_case(root / "a"), make_case(root / "b", y=WRONG)
    report_of(root, ["onnxruntime"], history=history)
    report_of(root, ["onnxruntime"], history=history, last_failed=True)
    report_of(root, ["onnxruntime"], shard="1/2", json=tmp_path / "1.json")
    report_of(root, ["onnxruntime"], shard="2/2", json=tmp_path / "2.json", last_failed=True)
    assert "differ in their cases" in cli("merge", tmp_path / "1.json", tmp_path / "2.json").stderr
    make_case(root / "a", y=WRONG)
    changes = report_of(root, ["onnxruntime"], history=history).changes.items
    assert [(change.case, change.title) for change in changes] == [("a", "newly failing")]


def lists(roots, cache, results=None, targets=("llvm",), **options):
    """Notes the results, each a status or failure by case and target, and says what `--last-failed` would run."""
    cases = {case.id: case for found in discover(roots).values() for case in found}
    last_failed = LastFailed(roots, Options(cache_dir=cache, **options))
    noted = [Result(*key, status, failures=failures) for key, (status, *failures) in (results or {}).items()]
    last_failed.update(noted, cases)
    return last_failed.among(list(cases.values()), lambda _: [BUILT_IN[name] for name in targets])


def test_the_list_goes_by_root_and_target(tmp_path):
    one, two, cache = tmp_path / "one", tmp_path / "two", tmp_path / "cache"
    make_case(one / "a"), make_case(two / "a")
    (tmp_path / "link").symlink_to("one")
    red, green = [Status.FAILED], [Status.PASSED]
    lists([one, two], cache, {("one/a", "llvm"): red, ("one/a", "mnn"): green, ("two/a", "llvm"): green})
    assert lists([tmp_path / "link"], cache, targets=["llvm", "mnn"])[0] == {("a", "llvm")}
    assert lists([two], cache)[0] is None
    assert "leaves out what was red on llvm" in lists([one], cache, targets=["mnn"])[1]
    for path in cache.glob("*/*"):
        path.write_text("[1]")
    assert "no earlier run" in lists([one], cache)[1]


@pytest.mark.parametrize(
    ("later", "stays"),
    [
        ([Status.BLOCKED, UNFINISHED], True),
        ([Status.SKIPPED, Failure(FailureKind.UNAVAILABLE)], True),
        ([Status.XPASSED], True),
        ([Status.XFAILED], False),
        ([Status.SKIPPED], False),
    ],
)
def test_a_result_stays_listed_until_it_is_seen_not_to_be_red(tmp_path, later, stays):
    root = make_case(tmp_path / "m/a").parent
    make_case(root / "b")
    lists([root], tmp_path, {("a", "llvm"): [Status.FAILED]})
    failed, _ = lists([root], tmp_path, {("a", "llvm"): later, ("b", "llvm"): [Status.BLOCKED, UNFINISHED]})
    assert failed == ({("a", "llvm")} if stays else None)


def test_a_run_of_a_part_of_the_root_counts_and_so_does_one_of_more(tmp_path):
    root, red, green = tmp_path / "m", [Status.FAILED], [Status.PASSED]
    make_case(root / "v/a"), make_case(root / "v/b"), make_case(root / "v/c")
    lists([root], tmp_path, {("v/a", "llvm"): red})
    lists([root / "v"], tmp_path, {("a", "llvm"): green, ("b", "llvm"): red})
    assert lists([root], tmp_path, {("v/c", "llvm"): red})[0] == {("v/b", "llvm"), ("v/c", "llvm")}
    assert lists([root / "v"], tmp_path)[0] == {("b", "llvm"), ("c", "llvm")}
    (root / "v/b").rename(root / "v/new")
    assert "these were red, and are gone: b" in lists([root], tmp_path, {("v/c", "llvm"): green})[1]
    (root / "v/new").rename(root / "v/b")
    assert lists([root / "v"], tmp_path)[0] == {("b", "llvm")}


@slow
def test_a_killed_run_leaves_its_failures_listed_and_its_reports_unfinished(tmp_path):
    root, report = tmp_path / "m", tmp_path / "r.json"
    make_case(root / "a"), make_case(root / "b")
    words = [root, "--target=onnxruntime", "--jobs=2", "--shard=1/1", f"--json={report}"]
    assert cli("run", *words).returncode == 0
    make_case(root / "b", y=WRONG), make_case(root / "c", ENDLESS, x="1", y="1"), make_case(root / "d", config="[")
    command = [sys.executable, "-m", "harness", "run", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "failed" in line)
        run.kill()
    assert lists([root], None, targets=["onnxruntime"])[0] == {("b", "onnxruntime"), ("d", "onnxruntime")}
    assert json.loads(report.read_text())["exit_status"] == 130
    assert "r.json is from a run that has not finished" in cli("merge", report).stderr


@slow
@pytest.mark.parametrize("fault", ["timeot: 5", "targets: [", "json: r.json", "history: ~nobody9/h.db"])
def test_a_fault_in_the_suite_file_replaces_its_earlier_reports(tmp_path, monkeypatch, fault):
    monkeypatch.chdir(make_case(tmp_path))
    names = {"json": "r.json", "junit": "r.xml", "html": "r.html", "markdown": "r.md"}
    report_of(".", ["onnxruntime"], **names)
    green = {name: (tmp_path / name).read_bytes() for name in names.values()}
    write_files(tmp_path, {"s.yaml": "\n".join([fault, *(f"{key}: {name}" for key, name in names.items())])})
    assert cli("run", ".", "--config=s.yaml", "--rerun").returncode > 0
    assert [name for name in green if (tmp_path / name).read_bytes() != green[name]] == []
    assert cli("run", ".", "--config=s.yaml").returncode > 0
    assert [name for name in green if (tmp_path / name).read_bytes() == green[name]] == []


def test_a_wrong_call_from_python_replaces_earlier_reports_and_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = "title: Mine\nmarkdown: README.md\nhtml: index.html\njunit: new.xml\njson: r.json"
    mine = {"README.md": "# ✅ Mine\n\nA list of things to do.", "index.html": "<!doctype html>", "site.yaml": site}
    write_files(tmp_path, mine | {"r.json": json_report.render(harness.Report())})
    with pytest.raises(harness.UsageError, match="unknown key 'title'"):
        harness.run(".", config="site.yaml")
    assert json.loads((tmp_path / "r.json").read_text())["exit_status"] == 130
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != "r.json"} == mine


def test_a_report_that_cannot_be_written_leaves_no_earlier_green_one_beside_it(tmp_path):
    write_files(tmp_path, {"r.json": json_report.render(harness.Report())})
    with pytest.raises(harness.UsageError, match="not a regular file"):
        harness.run(make_case(tmp_path / "a"), json=tmp_path / "r.json", html=tmp_path)
    assert json.loads((tmp_path / "r.json").read_text())["exit_status"] == 130


def test_a_failure_that_only_a_baseline_excuses_stays_listed(tmp_path):
    root = make_case(tmp_path / "a")
    lists([root], tmp_path, {("a", "llvm"): [Status.FAILED]})
    excused = Result("a", "llvm", Status.XFAILED, baseline=BaselineResult("old", Status.FAILED))
    LastFailed([root], Options(cache_dir=tmp_path)).update([excused], {"a": discover([root])[root][0]})
    assert lists([root], tmp_path)[0] == {("a", "llvm")}


def test_no_cache_starts_no_list_and_lets_none_go_stale(tmp_path):
    root, cache = make_case(tmp_path / "a"), tmp_path / "cache"
    lists([root], cache, {("a", "llvm"): [Status.FAILED]}, no_cache=True)
    assert not cache.exists()
    lists([root], cache, {("a", "llvm"): [Status.PASSED]})
    assert lists([root], cache, {("a", "llvm"): [Status.FAILED]}, no_cache=True)[0] == {("a", "llvm")}


def test_a_suite_file_cannot_make_every_run_a_rerun(tmp_path):
    write_files(tmp_path, {"s.yaml": "last_failed: true"})
    with pytest.raises(harness.UsageError, match="unknown key 'last_failed'"):
        harness.run(tmp_path, config=tmp_path / "s.yaml")
