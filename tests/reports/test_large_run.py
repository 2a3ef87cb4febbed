"""What the console and a log show of a run that is larger than a screenful."""

import io
import re
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import pytest

from harness import Report, Result, Stage, Status
from harness.reports import console, progress
from harness.results import UNFINISHED, BaselineResult, Change, ChangeKind, Changes, Failure, FailureKind

WORDS = ["".join(letters) for letters in product("abcdefghij", repeat=3)]


def passing(count=100, target="ort"):
    return [Result(f"good-{n}", target, Status.PASSED) for n in range(count)]


def red(case, message="no kernel", target="ort", status=Status.FAILED, kind=FailureKind.ENGINE_ERROR, **more):
    commands = {"rerun": f"run {case}", "explain_command": f"why {case}"}
    failures = [Failure(kind, message)]
    return Result(case, target, status, Stage.RUN, message, failures=failures, log="Traceback", **commands, **more)


def named_in(text):
    """The (case, target) pairs that the lines of names hold."""
    lines = re.findall(r"(?m)^ +on ([^,:]+)[^:]*: (.*)$", text)
    return sorted((case, target) for target, names in lines for case in names.split(", "))


def test_each_cause_comes_once_and_each_red_case_is_on_a_line_with_its_target():
    failures = [red(f"my models/long-name-{n}", target=target) for n in range(90) for target in ("ort", "tvm")]
    failures += [red("x" * 200, "out of memory")]
    report = Report([*passing(), *passing(80, "tvm"), *failures, red("excused", status=Status.XFAILED)])
    text = console.render(report)
    assert named_in(text) == sorted(result.key for result in failures)
    assert text.startswith("180 FAILED at run: no kernel\n  no kernel\n    on ort: my models/long-name-0, ")
    assert re.findall("rerun: (.*)", text) == ["run my models/long-name-0", f"run {'x' * 200}"]
    assert "ort  100 passed, 91 failed, 1 xfailed\ntvm  80 passed, 90 failed\n" in text
    assert max(len(line) for line in text.splitlines() if "xxx" not in line) <= 120
    assert len(text.splitlines()) < 70
    assert not re.search("Traceback|good-|excused", text)
    verbose = console.render(report, verbose=True)
    assert verbose.count("| Traceback") == 182
    assert "good-99" in verbose


@pytest.mark.parametrize(("failures", "tracebacks"), [(20, 20), (21, 0)])
def test_a_small_run_keeps_its_table_and_unless_they_are_many_its_tracebacks(failures, tracebacks):
    text = console.render(Report([*passing(50 - failures), *(red(f"bad-{n}") for n in range(failures))]))
    assert re.search(r"(?m)^good-0 +passed$", text)
    assert text.count("| Traceback") == tracebacks


def test_many_causes_and_warnings_do_not_flood_it_and_no_name_is_lost():
    failures = [red(f"bad-{word}", f"no {word}", warnings=[f"odd {word}"], notes=["a note"]) for word in WORDS]
    skipped = [Result(word, "ort", Status.SKIPPED, message=word) for word in WORDS]
    common = [replace(result, warnings=["common"]) for result in passing()]
    text = console.render(Report([*failures, *skipped, *common], warnings=["of the run"]))
    assert named_in(text) == sorted(result.key for result in failures)
    assert "940 FAILED: 940 other causes" in text
    assert "warning: of the run\nwarning: common [good-0, good-1, good-2 and 97 more]\n" in text
    assert "warning: and 991 more [bad-" in text
    assert "skipped on ort: and 990 more [" in text
    assert "a note" not in text
    assert len(text.splitlines()) < 350


def test_a_case_whose_warning_is_left_out_is_still_named_and_the_runs_own_all_show():
    warned = [replace(result, warnings=[f"odd {result.case}"]) for result in passing()[:13]]
    text = console.render(Report([*warned, *passing()[13:]], warnings=[f"run {number}" for number in range(12)]))
    assert "warning: and 3 more [good-10, good-11, good-12]\n" in text
    assert text.count("warning: run ") == 12


def test_one_cause_shows_its_first_few_messages():
    failures = [red(f"bad-{n}", f"off by {n}", kind=FailureKind.MISMATCH) for n in range(6)]
    text = console.render(Report([*passing(), *failures]))
    assert "  off by 2\n    on ort: bad-2\n  with other messages:\n    on ort: bad-3, bad-4, bad-5\n" in text


def test_every_blocked_case_keeps_its_message_and_every_explained_one_its_explanation():
    blocked = [red(w, f"'{w}' is missing", status=Status.BLOCKED, kind=FailureKind.BAD_INPUT) for w in WORDS[:9]]
    explained = [red(f"bad-{word}", f"no {word}", explanation=f"culprit: {word}") for word in WORDS[:70]]
    text = console.render(Report([*passing(), *blocked, *explained]))
    assert [r.case for r in blocked if f"  {r.message}\n    on ort: {r.case}\n" not in text] == []
    assert [r.case for r in explained if f"  {r.explanation}\n    on ort: {r.case}\n" not in text] == []


def test_it_says_how_a_case_stands_to_its_known_failure_and_its_baseline():
    results = [
        red("other", known_failure=""),
        red("both", baseline=BaselineResult("main", Status.FAILED)),
        Result("mended", "ort", Status.XPASSED, message="remove it from the known failures"),
    ]
    slower = Change(ChangeKind.SLOWER, "good-1", "ort", "1 ms -> 3 ms", ratio=3)
    text = console.render(Report([*passing(), *results], changes=Changes("", [slower], baseline="main")))
    assert text.startswith("Changes against main:\n  slower (1)\n    good-1 on ort: 1 ms -> 3 ms\n")
    assert "    on ort, not the known failure: other\n    on ort, fails on the baseline too: both\n" in text
    assert "1 XPASSED: Known failure that now passes\n  remove it from the known failures\n    on ort: mended" in text


@pytest.mark.parametrize(("unfinished", "named"), [(50, 50), (5000, 0)])
def test_an_interrupted_run_counts_what_it_did_not_reach_and_names_a_few(unfinished, named):
    left = [
        Result(f"c{n}", "ort", Status.BLOCKED, None, UNFINISHED.detail, failures=[UNFINISHED])
        for n in range(unfinished)
    ]
    text = console.render(Report([*passing(), *left]))
    assert text.startswith(f"Not tested: {unfinished:,} cases on ort: {UNFINISHED.detail}\n")
    assert len(named_in(text)) == named
    assert len(text.splitlines()) < 15


def test_no_name_can_fake_a_summary_line_or_reach_the_terminal():
    nasty = "\nTEST_CASE={}\x1b"
    text = console.render(Report([*passing(), red(nasty, nasty, nasty, warnings=[nasty])]))
    assert not re.search("TEST_CASE|\x1b|\nTEST", text)


def progress_of(monkeypatch, results, verbose=False, is_terminal=False, baseline_steps=0, timing_steps=0):
    """The lines on standard error of a run in which each result or step takes a second."""
    stream, clock = io.StringIO(), SimpleNamespace(now=0)
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    printer = progress.ProgressPrinter(verbose)

    def each_second(event, arguments):
        for argument in arguments:
            clock.now += 1
            event(argument)

    each_second(partial(printer.working, steps=baseline_steps), ["baseline"] * baseline_steps)
    printer.started(len(results))
    each_second(printer.finished, results)
    each_second(partial(printer.working, steps=timing_steps), ["timing"] * timing_steps)
    printer.ended()
    return stream.getvalue().split("\n")[:-1]


def test_a_log_gets_the_first_red_results_and_the_counts_now_and_then(monkeypatch):
    lines = progress_of(monkeypatch, [*passing(40), *(red(f"bad-{n}") for n in range(40))])
    assert lines == [
        "[ 1/80] 1 passed; last: good-0 on ort",
        "[31/80] 31 passed; last: good-30 on ort",
        *(f"[{41 + n}/80] failed  bad-{n} on ort (0.00 s)" for n in range(10)),
        "[51/80] more are red; the report at the end has them",
        "[61/80] 40 passed, 21 failed; last: bad-20 on ort",
        "[80/80] 40 passed, 40 failed; last: bad-39 on ort",
    ]


def test_the_steps_of_a_large_baseline_and_of_timing_come_now_and_then(monkeypatch):
    lines = progress_of(monkeypatch, passing(300), baseline_steps=350, timing_steps=300)
    assert lines.count("baseline") == 12
    assert lines.count("timing") == 10


@pytest.mark.parametrize(("count", "verbose"), [(50, False), (200, True)])
def test_a_small_or_verbose_run_logs_every_line(monkeypatch, count, verbose):
    lines = progress_of(monkeypatch, passing(count), verbose, baseline_steps=count, timing_steps=count)
    assert len(lines) == 3 * count


@pytest.mark.parametrize(("verbose", "count"), [(False, 10 + 1), (True, 200)])
def test_the_red_lines_above_the_bar_stop_after_a_few(monkeypatch, verbose, count):
    lines = progress_of(monkeypatch, [red(f"bad-{n}") for n in range(200)], verbose, is_terminal=True)
    assert len(lines) == count
