import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers.folders import UNKNOWN_TO_TVM, crashing_case, make_case, report_of, write_files
from helpers.in_process import run_script

from harness import Report
from harness.reports import json_report, junit, markdown
from harness.results import Fault

NASTY = "<script>document.title='owned'<\\script><img src=x onerror=alert(1)>|*a* &amp; \x1b[31m\x07"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    make_case(root / "suite/good")
    make_case(root / "suite" / NASTY)
    for name in ("det1", "det2"):
        make_case(root / "suite" / name, UNKNOWN_TO_TVM, x="1 2 3 4", y="-2")
    report_of(root / "suite", history=root / "h.db")
    make_case(root / "suite" / NASTY, y="-1 2 -3 -8")
    report = report_of(root / "suite", history=root / "h.db")
    report.results[0].log = "</script><!-- \0 \udcff ]]>"
    return report


def test_json_reads_back_whole(report, tmp_path):
    write_files(tmp_path, {"r.json": json_report.render(report).encode("utf-8", "backslashreplace")})
    assert json_report.read_report(tmp_path / "r.json") == report


def test_junit_is_well_formed_and_counts_as_the_summary_does(report):
    root = ElementTree.fromstring(junit.render(report).encode())
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "3", "0"]
    first = root.find("testsuite/testcase")
    assert first.get("name") == NASTY.replace("\x1b", "\\x1b").replace("\x07", "\\x07")
    assert "rerun: " in first.find("failure").text
    assert ElementTree.fromstring(junit.render(Report(faults=[Fault("no case")]))).get("errors") == "1"


def test_markdown_groups_causes_and_keeps_text_as_text(report):
    from markdown_it import MarkdownIt

    page = MarkdownIt("commonmark").enable("table").render(markdown.render(report))
    assert "Det: not supported (2 red, at import)" in page
    assert "|*a* &amp;amp;" in page
    assert not any(tag in page for tag in ("<script", "<img", "<em>"))


@pytest.mark.parametrize("flag", ["--json", "--html", "--junit", "--markdown", "--history"])
def test_a_path_that_cannot_be_written_is_refused_before_the_run(tmp_path, flag):
    done = run_script(make_case(tmp_path), flag, tmp_path / "x.txt/report")
    assert done.returncode == 2
    assert "[1/1]" not in done.stderr
    assert "cannot write" in done.stderr


@pytest.mark.slow
def test_the_pytest_plugin_gives_the_same_verdicts_and_is_inert_unless_asked(tmp_path):
    def run_pytest(*options):
        return subprocess.run(
            [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
        ).stdout

    crashing_case(tmp_path / "models/crash")
    make_case(tmp_path / "models/good")
    make_case(tmp_path / "models/known", config="targets: {llvm: {known_failure: {stage: compare}}}", y="0 0 0 0")
    make_case(tmp_path / "models/skipped", config="targets: {llvm: {skip: later}}")
    write_files(tmp_path, {"test_own.py": "def test_own(): assert 1 + 1 == 2"})
    output = run_pytest("--model-root", "models", "--model-target", "llvm")
    assert "1 failed, 1 passed, 1 skipped, 1 xfailed" in output
    assert "failed at run: crashed with SIGSEGV" in output
    assert "collected 1 item\n" in run_pytest()
    assert "no such folder" in run_pytest("--model-root", "nowhere")
