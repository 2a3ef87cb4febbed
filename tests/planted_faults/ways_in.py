"""The last axis of the matrix: each way to start a run. Each takes a suite's folder, and says what a user sees."""

import json
import re
import subprocess
import sys
from typing import NamedTuple
from xml.etree import ElementTree

from helpers import in_process
from helpers.folders import counts, run_script

import harness

REPORTS = {"json": "report.json", "junit": "report.xml", "markdown": "report.md", "html": "report.html"}
FLAGS = [f"--{kind}={name}" for kind, name in REPORTS.items()]
SUITE = ["models", "--config=suite.yaml"]
COUNTED_AS = {"failure": "failed", "error": "blocked", "skipped": "skipped", None: "passed"}


class Told(NamedTuple):
    exit_status: int
    summary: dict  # as the summary lines count
    by_source: dict  # for each report, what each case counts as


def the_command(folder, pattern, *flags):
    done = run_script(*SUITE, "-k", pattern, *FLAGS, *flags, cwd=folder)
    return _told_by(done, folder)


def last_failed(folder, pattern):
    """Whatever was red in a first run must be red again in a second, which runs nothing else."""
    first = the_command(folder, pattern)
    again = run_script(*SUITE, "-k", pattern, "--last-failed", "--junit=again.xml", cwd=folder)
    red = {case: status for case, status in first.by_source["junit"].items() if status == "failed"}
    assert _junit(folder / "again.xml") == (red or first.by_source["junit"])
    return first._replace(exit_status=again.returncode)


def harness_run(folder, pattern):
    files = {kind: folder / name for kind, name in REPORTS.items()}
    report = harness.run(folder / "models", config=folder / "suite.yaml", patterns=pattern, **files)
    returned = {result.case: result.status.counted_as for result in report.results}
    return Told(report.exit_status, report.summary, _report_files(folder, report.summary) | {"returned": returned})


def shards(folder, pattern):
    for part in "12":
        in_process.run_script(*SUITE, "-k", pattern, f"--shard={part}/2", f"--json={part}.json", cwd=folder)
    return _told_by(in_process.cli("merge", "1.json", "2.json", *FLAGS, cwd=folder), folder)


def dask(folder, pattern, scheduler):
    return the_command(folder, pattern, f"--scheduler={scheduler}")


def pytest_plugin(folder, pattern):
    options = ["--model-root=models", "--model-config=suite.yaml", "--junitxml=pytest.xml", "-k", pattern]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder, capture_output=True, text=True)
    outcomes = {name.removesuffix("[pr]"): outcome for name, outcome in _junit(folder / "pytest.xml").items()}
    said = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", done.stdout.splitlines()[-1])}
    summary = {kind: said.get(word, 0) for kind, word in [("blocked", "error"), ("skipped", "xfailed")]}
    return Told(
        done.returncode, summary | {kind: said.get(kind, 0) for kind in ("failed", "passed")}, {"pytest": outcomes}
    )


WAYS_IN = {way.__name__: way for way in (the_command, harness_run, shards, dask, pytest_plugin)}


def _told_by(done, folder):
    summary = counts(done.stdout)
    last_line = json.loads(done.stdout.splitlines()[-1].removeprefix("TEST_CASE="))
    assert (last_line["failed"], last_line["passed"]) == (summary["failed"] + summary["blocked"], summary["passed"])
    return Told(done.returncode, summary, _report_files(folder, summary))


def _report_files(folder, summary):
    text = {kind: (folder / name).read_text() for kind, name in REPORTS.items()}
    # The Markdown names only the first few cases of a cause, so it is checked by its heading and its counts.
    assert text["markdown"].startswith("# ❌" if summary["failed"] else "# ✅")
    assert "| pr | {passed} | {failed} | {blocked} | 0 | {skipped} | 0 |".format(**summary) in text["markdown"]
    page = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', text["html"], re.DOTALL)[1])["report"]
    reports = {"json": json.loads(text["json"]), "html": page}
    statuses = {
        kind: {result["case"]: harness.Status(result["status"]).counted_as for result in report["results"]}
        for kind, report in reports.items()
    }
    return statuses | {"junit": _junit(folder / REPORTS["junit"])}


def _junit(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {
        case.get("name"): COUNTED_AS[next((child.tag for child in case if child.tag in COUNTED_AS), None)]
        for case in cases
    }
